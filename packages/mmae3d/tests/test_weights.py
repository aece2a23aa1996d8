"""The model beside a plain rebuild under the authors' names: BGR input, all tokens embedded, features enlarged."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from mmae3d import PiMAE, camera_projection, convert_authors_weights

WIDE, NARROW, K = 16, 12, 5
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def holder(**parts):
    module = nn.Module()
    for name, part in parts.items():
        setattr(module, name, part)
    return module


def token(width):
    return nn.Parameter(torch.zeros(1, 1, width))


def sines(width):
    rates = torch.tensor([10000 ** (-k / (width / 4)) for k in range(width // 4)])
    cells = [(column * rates, row * rates) for row in range(4) for column in range(6)]
    return nn.Parameter(torch.stack([torch.cat([x.sin(), x.cos(), y.sin(), y.cos()]) for x, y in cells])[None], False)


def encoder():
    layers = [nn.TransformerEncoderLayer(WIDE, 4, 8, batch_first=True, norm_first=True) for _ in range(3)]
    return holder(layers=nn.Sequential(*layers))


def per_point(a, b, c):
    return nn.Sequential(nn.Conv1d(a, b, 1), nn.BatchNorm1d(b), nn.ReLU(), nn.Conv1d(b, c, 1))


def position(width):
    return nn.Sequential(nn.Linear(3, WIDE // 2), nn.GELU(), nn.Linear(WIDE // 2, width))


class Block(nn.Module):
    def __init__(self, width, heads, bias=True, eps=1e-6):
        super().__init__()
        self.heads, self.norm1, self.norm2 = heads, nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.attn = holder(qkv=nn.Linear(width, 3 * width, bias), proj=nn.Linear(width, width))
        self.mlp = holder(fc1=nn.Linear(width, 4 * width), fc2=nn.Linear(4 * width, width))

    def forward(self, x):
        heads = zip(*(part.chunk(self.heads, 2) for part in self.attn.qkv(self.norm1(x)).chunk(3, 2)), strict=True)
        x = x + self.attn.proj(torch.cat([(q @ k.mT / q.shape[2] ** 0.5).softmax(2) @ v for q, k, v in heads], 2))
        return x + self.mlp.fc2(F.gelu(self.mlp.fc1(self.norm2(x))))


def rebuild():
    net = holder(
        pc_branch=holder(
            MAE_encoder=holder(
                encoder=holder(first_conv=per_point(3, 8, WIDE), second_conv=per_point(2 * WIDE, 2 * WIDE, WIDE)),
                pos_embed=position(WIDE), blocks=encoder(), norm=nn.LayerNorm(WIDE),
            ),
            MAE_decoder=holder(
                blocks=nn.ModuleList(Block(NARROW, 3, False, 1e-5) for _ in range(2)), norm=nn.LayerNorm(NARROW)
            ),
            decoder_embed=nn.Linear(WIDE, NARROW), mask_token=token(NARROW), decoder_pos_embed=position(NARROW),
            increase_dim=nn.Sequential(nn.Conv1d(NARROW, 3 * K, 1)),
        ),
        img_branch=holder(
            patch_embed=holder(proj=nn.Conv2d(3, WIDE, 4, 4)), pos_embed=sines(WIDE), cls_token=token(WIDE),
            blocks=nn.Sequential(*(Block(WIDE, 4) for _ in range(3))), norm=nn.LayerNorm(WIDE),
            decoder_embed=nn.Linear(WIDE, NARROW), mask_token=token(NARROW), decoder_pos_embed=sines(NARROW),
            decoder_blocks=nn.Sequential(Block(NARROW, 3), Block(NARROW, 3)), decoder_norm=nn.LayerNorm(NARROW, 1e-6),
            decoder_pred=nn.Linear(NARROW, 48),
        ),
        cls_token=token(WIDE), modality_img_embedding=token(WIDE), modality_pc_embedding=token(WIDE),
        blocks=encoder(), norm=nn.LayerNorm(WIDE), decoder_modality_img_embed=token(NARROW),
        decoder_modality_pc_embed=token(NARROW), decoder_blocks=nn.Sequential(Block(NARROW, 3)),
        decoder_norm=nn.LayerNorm(NARROW, 1e-6), increase_dim_feat=nn.Sequential(nn.Conv1d(NARROW, K * NARROW, 1)),
    )  # fmt: skip
    for name, value in net.state_dict().items():
        if value.is_floating_point() and not name.endswith("pos_embed"):
            value += torch.randn_like(value) * 0.1
    return net.eval()


def run(net, centers, groups, pixels, camera, point_mask, patch_mask):
    """One sample. Gives the three losses, the hidden groups and the standardised picture."""
    pc, img, seen = net.pc_branch, net.img_branch, int((~patch_mask).sum())
    own = pc.MAE_encoder.encoder.first_conv(groups.mT)
    x = pc.MAE_encoder.encoder.second_conv(torch.cat([own.amax(2, True).expand_as(own), own], 1)).amax(2)
    x = pc.MAE_encoder.blocks.layers(
        (x + pc.MAE_encoder.pos_embed(centers) + net.modality_pc_embedding)[:, ~point_mask]
    )
    y = img.patch_embed.proj(pixels).flatten(2).mT + img.pos_embed + net.modality_img_embedding
    both = net.blocks.layers(torch.cat([net.cls_token, img.blocks(y[:, ~patch_mask]), x], 1))[:, 1:]
    y = img.mask_token.repeat(1, 24, 1)
    y[:, ~patch_mask] = img.decoder_embed(both[:, :seen])
    x = torch.cat([pc.decoder_embed(both[:, seen:]), pc.mask_token.repeat(1, 6, 1)], 1)
    places = pc.decoder_pos_embed(torch.cat([centers[~point_mask], centers[point_mask]]))
    both = [y + img.decoder_pos_embed + net.decoder_modality_img_embed, x + places + net.decoder_modality_pc_embed]
    y, x = net.decoder_norm(net.decoder_blocks(torch.cat(both, 1))).split([24, 10], 1)
    y = img.decoder_norm(img.decoder_blocks(y + img.decoder_pos_embed))
    for block in pc.MAE_decoder.blocks:
        x = block(x + places)
    x = pc.MAE_decoder.norm(x)[:, -6:].mT
    shapes = pc.increase_dim(x).mT.reshape(6, K, 3)
    picture = torch.einsum("hwpqc->chpwq", img.decoder_pred(y).view(4, 6, 4, 4, 3)).reshape(1, 3, 16, 24)
    table = torch.cdist(shapes, groups[point_mask]).square()
    seen_at = F.pad((groups + centers[:, None])[point_mask], (0, 1), value=1) @ camera.T
    grid = (seen_at[..., :2] / seen_at[..., 2:] + 0.5) / torch.tensor([12, 8]) - 1
    enlarged, inside = F.interpolate(y.mT.view(1, -1, 4, 6), (16, 24), mode="bilinear"), (grid.abs() < 1).all(2)
    assert 0 < inside.sum() < inside.numel()
    target = F.grid_sample(enlarged, grid[None], align_corners=False)[0].permute(1, 2, 0)
    losses = {
        "point": table.amin(1).mean() + table.amin(2).mean(),
        "image": F.avg_pool2d((picture - pixels).square(), 4).flatten(2)[..., patch_mask].mean(),
        "cross": (net.increase_dim_feat(x).mT.reshape(6, K, -1) - target)[inside].square().mean(),
    }
    return losses, shapes, picture


@pytest.mark.parametrize("bgr", [False, True])
@torch.no_grad()
def test_converted_weights_compute_what_the_rebuild_does(bgr):
    net = rebuild()
    sizes = {"image_size": (16, 24), "patch_size": 4, "samples": 40, "groups": 10, "group_size": K}
    model = PiMAE(width=WIDE, hidden=8, decoder_width=NARROW, **sizes).eval()
    checkpoint = {"base_model": {f"module.{name}": value for name, value in net.state_dict().items()}, "epoch": 1}
    model.load_state_dict(convert_authors_weights(checkpoint, bgr=bgr))
    image, camera = torch.rand(1, 3, 16, 24), camera_projection(torch.tensor([[[30, 0, 12], [0, 30, 8], [0, 0, 1]]]))
    out = model(torch.rand(1, 99, 3) * 2 + torch.tensor([-1, 2, -1]), image, camera)

    pixels = ((image.flip(1) if bgr else image) - MEAN) / STD
    masks = out.point_mask[0], out.patch_mask[0]
    losses, shapes, picture = run(net, out.centers[0], out.groups[0], pixels, camera[0], *masks)
    picture = (picture * STD + MEAN).clamp(0, 1)
    hidden = out.patch_mask.view(4, 6).repeat_interleave(4, 0).repeat_interleave(4, 1)
    torch.testing.assert_close(out.reconstruction, (picture.flip(1) if bgr else picture).where(hidden, image))
    torch.testing.assert_close(out.predicted_groups[out.point_mask], shapes)
    for name in {"point", "cross"} if bgr else losses:  # with BGR, the pixels' errors are weighted otherwise
        torch.testing.assert_close(out.losses[name], losses[name])


def test_a_foreign_weight_is_refused():
    with pytest.raises(ValueError, match="'backbone' is not a weight"):
        convert_authors_weights({"backbone": torch.zeros(1)})
