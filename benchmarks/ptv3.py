"""The published PTv3, from points to logits, beside the same network on spconv and torch's fused attention."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F

from benchmarks.harness import INSTALLED, Bench, Peer, Row, with_backward, within
from benchmarks.peers import fused_attention, spconv, spconv_grid, spconv_layer, spconv_peer, voxelize_plainly
from lidar_models import create_model
from lidar_models.models.voxels import floor_cells
from serialize_pc.nn import Level, serialized_attention


def run(bench: Bench) -> Iterator[Row]:
    yield from headline(bench)
    model = create_model("ptv3-semantickitti").to(bench.device).eval()
    ours = torch.no_grad()(lambda: model(bench.points, bench.batch))
    ours()
    yield Row("… its peak memory", bench.peak_megabytes(ours), "the limit", 1500, None if bench.on_gpu else 1, "MB")
    if bench.on_gpu:  # there, ours is torch's fused attention
        return

    for rows, heads, width, size in (None, 4, 16, 1024), (None, 3, 24, 128), (1000, 2, 16, 1024):
        cells = bench.cells(0.05)[:rows]
        level, qkv = Level.of(cells[:, 1:]), torch.randn(len(cells), 3, heads, width, requires_grad=True)
        sides = [
            lambda level=level, qkv=qkv, size=size, form=form: form(qkv, level, patch_size=size)
            for form in (serialized_attention, fused_attention)
        ]
        work = f"attention, {len(cells):,} points, {heads} heads of {width}, patches of {size}"
        for name, wrap in ("forward", torch.no_grad()), ("forward + backward", lambda f, x=qkv: with_backward(f, [x])):
            peer = Peer("torch's fused attention", INSTALLED, wrap(sides[1]))
            yield bench.versus(f"{work}, {name}", wrap(sides[0]), [peer])


def headline(bench: Bench) -> Iterator[Row]:
    model = create_model("ptv3-semantickitti").to(bench.device).eval()
    ours, peers = torch.no_grad()(lambda: model(bench.points, bench.batch)), []
    if spconv:
        twin = SpconvTwin(model.network)
        theirs = torch.no_grad()(lambda: twin(bench.points, bench.batch))
        peers = [spconv_peer(theirs, within(1e-2 if bench.on_gpu else 1e-4), beside="fused attention")]
    yield bench.versus("PTv3, inference", ours, peers, None if bench.on_gpu else 1.8)


def linear(layer, rows):
    return F.linear(rows, layer.weight, layer.bias)


class SpconvTwin:
    """Runs our network's weights, in evaluation mode, with no linkconv op. It does get our fast curves and patches."""

    def __init__(self, network):
        self.voxel_size, self.network, self.layers = network.voxel_size, network.backbone, {}

    def __call__(self, points, batch):
        network = self.network
        coords, first, inverse = voxelize_plainly(floor_cells(points, self.voxel_size), batch)
        level = Level.of(coords[:, 1:], coords[:, 0], headroom=1)
        grid = self.conv(network.stem, spconv.SparseConvTensor(points[first], *spconv_grid(coords)), "stem")
        x, skips = F.gelu(network.stem_norm.norm(grid.features)), []
        x, grid = self.stage(network.encoder[0], x, x, level, grid)
        for pool, stage in zip(network.pools, network.encoder[1:], strict=True):
            coarse, parents, starts = level.pooled()
            skips.append((x, parents, level, grid))
            x = F.embedding_bag(level.serialization.order[0], linear(pool.proj, x), starts, mode="max")
            x, level = F.gelu(pool.norm(x)), coarse
            grid = spconv.SparseConvTensor(x, *spconv_grid(torch.cat([level.batch[:, None], level.cells], dim=1)))
            x, grid = self.stage(stage, x, x, level, grid)
        for unpool, stage in zip(reversed(network.unpools), reversed(network.decoder), strict=True):
            skip, parents, level, grid = skips.pop()
            skip = F.gelu(unpool.skip_norm(linear(unpool.skip_proj, skip)))
            x, _ = self.stage(stage, skip + F.gelu(unpool.norm(linear(unpool.proj, x)))[parents], skip, level, grid)
        return network.head(x)[inverse]

    def conv(self, layer, grid, key):
        if layer not in self.layers:
            self.layers[layer] = spconv_layer("SubMConv3d", layer.weight, indice_key=key).eval()
        return self.layers[layer](grid)

    def stage(self, stage, x, convolved, level, grid):
        for block in stage.blocks:
            xcpe, attention = block.xcpe, block.attention
            grid = self.conv(xcpe.conv, grid.replace_feature(convolved), "level")
            x = x + xcpe.norm(linear(xcpe.linear, grid.features.add_(xcpe.conv.bias)))
            qkv = linear(attention.qkv, block.attention_norm(x)).unflatten(1, (3, attention.heads, -1))
            x = x + linear(attention.proj, fused_attention(qkv, level, attention.patch_size, attention.order_index))
            convolved = x = x + linear(block.mlp[2], F.gelu(linear(block.mlp[0], block.mlp_norm(x))))
        return x, grid
