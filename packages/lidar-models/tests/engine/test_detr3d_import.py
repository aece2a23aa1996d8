"""What the importer reads from a 3DETR checkpoint, and what it refuses. test_golden_parity.py checks the values."""

import argparse

import pytest
import torch
from torch import nn

from lidar_models import import_checkpoint, load_model

WIDTH = 8
ARGUMENTS = {"nqueries": 5, "preenc_npoints": 16, "enc_nhead": 2, "dec_nhead": 2, "enc_activation": "relu"}
# From colours of 0 to 255, as the authors' loaders give them to the network.
LOADERS = {
    "3detr-sunrgbd": lambda colors: colors / 255 - 0.5,
    "3detr-scannet": lambda colors: (colors - torch.tensor([109.8, 97.2, 83.8])) / 256,
}


def authors_network(classes, bins, inputs=3):
    """Modules under the authors' names, with three encoder layers and two decoder layers."""

    def named(**modules):
        return nn.ModuleDict(modules)

    def block(*dropout):
        return nn.Conv1d(WIDTH, WIDTH, 1, bias=False), nn.BatchNorm1d(WIDTH), nn.ReLU(), *dropout

    def layers(*modules):
        return named(layers=nn.Sequential(*modules))

    groups = {
        f"layer{index}": named(conv=nn.Conv2d(before, after, 1, bias=False), bn=named(bn=nn.BatchNorm2d(after)))
        for index, (before, after) in enumerate([(inputs, 4), (4, 6), (6, WIDTH)])
    }
    outputs = {"sem_cls": classes + 1, "center": 3, "size": 3, "angle_cls": bins, "angle_residual": bins}
    heads = {
        f"{name}_head": layers(*block(nn.Dropout()), *block(nn.Dropout()), nn.Conv1d(WIDTH, size, 1))
        for name, size in outputs.items()
    }
    return named(
        pre_encoder=named(mlp_module=named(**groups)),
        encoder=layers(*(nn.TransformerEncoderLayer(WIDTH, 2, 12) for _ in range(3))),
        encoder_to_decoder_projection=layers(*block(), *block(), *block()),
        pos_embedding=nn.ParameterDict({"gauss_B": torch.randn(3, WIDTH // 2)}),
        query_projection=layers(nn.Conv1d(WIDTH, WIDTH, 1), nn.ReLU(), nn.Conv1d(WIDTH, WIDTH, 1)),
        decoder=nn.TransformerDecoder(nn.TransformerDecoderLayer(WIDTH, 2, 10), 2, nn.LayerNorm(WIDTH)),
        mlp_heads=named(**heads),
    ).eval()


def imported(folder, recipe, weights, settings=None, **arguments):
    torch.save({"model": weights, "args": argparse.Namespace(**ARGUMENTS | arguments)}, folder / "best.pth")
    import_checkpoint(recipe, folder / "best.pth", out=folder / "run", settings=settings)
    return load_model(folder / "run", device="cpu")


@pytest.mark.parametrize(("recipe", "classes", "bins"), [("3detr-sunrgbd", 10, 12), ("3detr-scannet", 18, 1)])
@torch.no_grad()
def test_colours_reach_the_first_layer_as_the_authors_loader_gives_them(tmp_path, recipe, classes, bins):
    authors = authors_network(classes, bins, inputs=6)
    model = imported(tmp_path, recipe, authors.state_dict(), {"model.points": 32})
    xyz, colors, first = torch.randn(40, 3), torch.randint(256, (40, 3)), authors.pre_encoder.mlp_module.layer0
    theirs = first.bn.bn(first.conv(torch.cat([xyz, LOADERS[recipe](colors)], 1)[:, :, None, None])).flatten(1)
    rows = torch.cat([xyz, colors], 1)
    points = model.network_arguments(torch.cat([xyz, colors / 255], 1), None)[0]
    torch.testing.assert_close(model.network.groups[:2](points), theirs)
    assert model.config.input_channels == ("x", "y", "z", "red", "green", "blue")
    assert model.predict(rows).boxes.shape[1] == 7


def test_sizes_come_from_the_file_unless_they_are_given(tmp_path):
    model = imported(tmp_path, "3detr-scannet", authors_network(18, 1).state_dict(), {"model.queries": 7})
    read = {"encoder_depth": 3, "encoder_hidden": 12, "decoder_depth": 2, "decoder_hidden": 10, "width": WIDTH}
    read |= {"group_channels": (4, 6), "tokens": 16, "heads": 2, "queries": 7}
    assert read.items() <= model.config.model.model_dump().items()
    assert model.config.input_channels == ("x", "y", "z")


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({"encoder.interim_downsampling.mlp_module.layer0.conv.weight": torch.ones(1)}, {}, "the masked encoder"),
        ({"pos_embedding.gauss_B": None}, {}, "sine position codes"),
        ({"decoder.norm.bias": torch.ones(16)}, {}, "a decoder of another width"),
        ({}, {"enc_activation": "gelu"}, "the encoder activation gelu"),
        ({}, {"dec_nhead": 4}, "another number of heads"),
        (authors_network(18, 1).state_dict(), {}, "18 classes; import it as 3detr-scannet$"),
        ({"decoder.layers.1.norm3.bias": None}, {}, r"decoder\.1\.norms\.2\.bias is absent in the file"),
        ({"pre_encoder.mlp_module.layer0.conv.weight": None}, {}, "not a 3DETR checkpoint"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(tmp_path, changes, arguments, message):
    weights = authors_network(10, 12).state_dict() | changes
    with pytest.raises(ValueError, match=rf"best\.pth: .*{message}"):
        imported(tmp_path, "3detr-sunrgbd", weights, **arguments)
    assert not (tmp_path / "run").exists()
