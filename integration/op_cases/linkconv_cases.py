import torch

import linkconv
import linkconv.compat.spconv as spconv
from integration.op_cases import TORCH_FUNC, Case, as_function, randn
from linkconv import SparseTensor
from linkconv_oracles import random_cells

PUBLIC = ["linkconv", "linkconv.compat", "linkconv.compat.spconv"]
EXCUSED = dict.fromkeys(["backend_name", "describe_backend", "use_reference"], "takes no tensor")
EXCUSED |= dict.fromkeys(["install", "ConvAlgo", "SparseModule", "assign_name_for_sparse_modules"], "takes no tensor")
EXCUSED |= dict.fromkeys(["Identity", "SparseIdentity", "RemoveGrid"], "returns its input")
EXCUSED |= dict.fromkeys(["SparseBatchNorm", "SparseReLU", "AddTable", "JoinTable", "ConcatTable"], "torch's own op")
EXCUSED |= {name: "its 3D form on a flat grid" for name in spconv.__all__ if name.endswith(("1d", "2d"))}
EXCUSED |= dict.fromkeys(["SparseGlobalAvgPool", "SparseGlobalMaxPool", "SparseAvgPool3d"], "as linkconv's own pooling")
EXCUSED |= {"PointToVoxel": "hard_voxelize, with no gradient as in spconv", "ToDense": "calls SparseConvTensor.dense"}
ROWS, SHAPE = 14, (4, 3, 3)


def on_cells(call, *shapes, channels=2):
    """`call(x, *weights)` on cells that stay the same between calls, as their maps then do."""

    def build(device):
        x = SparseTensor(randn(ROWS, channels, device=device), random_cells(ROWS, SHAPE).to(device), SHAPE, 2)

        def function(features, *weights):
            result = call(x.with_features(features), *weights)
            return result.features if isinstance(result, SparseTensor) else result

        return function, [x.features, *(randn(*shape, device=device) for shape in shapes)]

    return build


def layer(make, call=lambda module, x: module(x), *, channels=2, **options):
    def build(device):
        x = SparseTensor(randn(ROWS, channels, device=device), random_cells(ROWS, SHAPE).to(device), SHAPE, 2)
        return as_function(make(), lambda module, rows: call(module, x.with_features(rows)).features, x.features)

    return Case(build, **{"kernels": False} | options)


def voxels(reduce):
    def build(device):
        return lambda points: linkconv.voxelize(points, 2.0, reduce=reduce)[0].features, [randn(ROWS, 4, device=device)]

    return Case(build, may_raise=("vmap",))  # the number of voxels depends on the points


def hard_voxels(device):
    options = {"bounds": (-2, -2, -2, 2, 2, 2), "max_points": 2, "max_voxels": 5}
    return lambda points: linkconv.hard_voxelize(points, 2.0, **options), [randn(ROWS, 4, device=device)]


def spconv_layer(make):
    """A module of the spconv layer, on rows of which three repeat a cell."""

    def build(device):
        indices = random_cells(ROWS, SHAPE).int().to(device)
        x = spconv.SparseConvTensor(randn(ROWS + 3, 2, device=device), torch.cat([indices, indices[:3]]), SHAPE, 2)

        def call(module, rows):
            result = module(x.replace_feature(rows))
            return result.features if isinstance(result, spconv.SparseConvTensor) else result

        return as_function(make(), call, x.features)

    return Case(build, kernels=False)


def down_and_up():
    down, up = spconv.SparseConv3d(2, 2, (2, 1, 1), indice_key="a"), spconv.SparseInverseConv3d(2, 2, (2, 1, 1), "a")
    return spconv.SparseSequential(down, up)


def link(kernel, block_range):
    options = {"kernel": kernel, "block_size": 2, "block_range": block_range}
    return Case(on_cells(lambda x, frequencies: linkconv.link_conv(x, frequencies, **options), (2, 3)))


def coarser(x):
    return linkconv.sparse_conv3d(x, torch.eye(2).to(x.features).expand(2, 1, 1, 2, 2), stride=(2, 1, 1))


def with_residual(norm, x):
    return norm(x, x.with_features(x.features.sin()))


WEIGHT, BIAS = (2, 1, 1, 2, 3), (3,)  # few taps, as the emulated kernels are slow
CASES = {
    "SparseTensor": Case(on_cells(lambda x: SparseTensor(x.features.sin(), x.coords) + x), kernels=False),
    "cat": Case(on_cells(lambda x: linkconv.cat([x, x])), kernels=False),
    "to_dense": Case(on_cells(linkconv.to_dense), kernels=False),
    "voxelize": voxels("mean"),
    "voxelize, first": voxels("first"),
    "voxelize_cells": Case(
        on_cells(lambda x: linkconv.voxelize_cells(x.coords[:, 1:] // 2, x.features, reduce="max")[0])
    ),
    "submanifold_conv3d": Case(on_cells(linkconv.submanifold_conv3d, (3, 1, 1, 2, 3), BIAS)),
    "sparse_conv3d": Case(on_cells(lambda x, w, b: linkconv.sparse_conv3d(x, w, b, stride=2), WEIGHT, BIAS)),
    "sparse_conv_transpose3d": Case(on_cells(lambda x, w: linkconv.sparse_conv_transpose3d(x, w, stride=2), WEIGHT)),
    "sparse_inverse_conv3d": Case(on_cells(lambda x, w: linkconv.sparse_inverse_conv3d(coarser(x), w), WEIGHT)),
    "upsample": Case(on_cells(lambda x: linkconv.upsample(x, x))),
    "upsample, far": Case(on_cells(lambda x: linkconv.upsample(x, x, stride=3)), kernels=False),
    "hard_voxelize": Case(hard_voxels, may_raise=("vmap",)),
    "sparse_max_pool3d": Case(on_cells(lambda x: linkconv.sparse_max_pool3d(x, (2, 1, 1), stride=1))),
    "sparse_avg_pool3d": Case(on_cells(lambda x: linkconv.sparse_avg_pool3d(x, (2, 1, 1), stride=1))),
    "global_max_pool": Case(on_cells(linkconv.global_max_pool), kernels=False),
    "global_avg_pool": Case(on_cells(linkconv.global_avg_pool), kernels=False),
    "sparse_add": Case(on_cells(lambda x: linkconv.sparse_add([x, linkconv.upsample(x, x)])), kernels=False),
    "link_conv": link("cos", 3),
    "link_conv, sin": link("sin", 1),
    "link_conv, cos_x": link("cos_x", 2),
    "SubmanifoldConv3d": layer(lambda: linkconv.SubmanifoldConv3d(2, 3, (2, 1, 1), bias=True)),
    "SparseConv3d": layer(lambda: linkconv.SparseConv3d(2, 3, (2, 1, 1), stride=2)),
    "SparseConvTranspose3d": layer(lambda: linkconv.SparseConvTranspose3d(2, 3, (2, 1, 1)), lambda up, x: up(x, x)),
    "SparseInverseConv3d": layer(lambda: linkconv.SparseInverseConv3d(2, 3, (2, 1, 1)), lambda up, x: up(coarser(x))),
    # As with torch's own, running statistics cannot be updated under torch.func.
    "BatchNorm": layer(lambda: linkconv.BatchNorm(16, relu=True), with_residual, channels=16, may_raise=TORCH_FUNC),
    "BatchNorm, eval": layer(lambda: linkconv.BatchNorm(16).eval(), channels=16),
    "LayerNorm": layer(lambda: linkconv.LayerNorm(4), channels=4),
    "ReLU": layer(linkconv.ReLU),
    "LeakyReLU": layer(linkconv.LeakyReLU),
    "GELU": layer(linkconv.GELU),
    "Pointwise": layer(lambda: linkconv.Pointwise(torch.nn.Linear(2, 3))),
    "RowLinear": Case(
        lambda device: as_function(linkconv.RowLinear(2, 3), lambda f, rows: f(rows), randn(1024, 2, device=device)),
        kernels=False,
    ),
    "ResidualBlock": layer(lambda: linkconv.ResidualBlock(2, 4).eval()),
    "LinKBlock": layer(lambda: linkconv.LinKBlock(4, block_size=2, block_range=2, kernel="cos_x"), channels=4),
    "LinKStage": layer(lambda: linkconv.LinKStage(4, block_size=2, block_range=1).eval(), channels=4),
    "SparseConvTensor": spconv_layer(spconv.ToDense),
    "SparseSequential": spconv_layer(lambda: spconv.SparseSequential(torch.nn.BatchNorm1d(2), torch.nn.ReLU()).eval()),
    "SubMConv3d": spconv_layer(lambda: spconv.SubMConv3d(2, 3, (3, 1, 1))),
    "SubMConv3d, pointwise": spconv_layer(lambda: spconv.SubMConv3d(2, 3, 1)),
    "SparseMaxPool3d": spconv_layer(lambda: spconv.SparseMaxPool3d((2, 1, 1))),
    "SparseConv3d, spconv's, and its inverse": spconv_layer(down_and_up),
    "SparseConvTranspose3d, spconv's": spconv_layer(lambda: spconv.SparseConvTranspose3d(2, 3, (2, 1, 1))),
}
