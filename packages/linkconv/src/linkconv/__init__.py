"""Sparse voxel tensors, sparse convolution and the LinK operator for PyTorch."""

from linkconv._devices import backend_name, describe_backend, use_reference
from linkconv.blocks import LinKBlock, LinKStage, ResidualBlock
from linkconv.conv import sparse_conv3d, sparse_conv_transpose3d, sparse_inverse_conv3d, submanifold_conv3d, upsample
from linkconv.layers import (
    GELU,
    BatchNorm,
    LayerNorm,
    LeakyReLU,
    Pointwise,
    ReLU,
    RowLinear,
    SparseConv3d,
    SparseConvTranspose3d,
    SparseInverseConv3d,
    SubmanifoldConv3d,
)
from linkconv.link import link_conv
from linkconv.tensor import SparseTensor, cat, to_dense
from linkconv.voxels import voxelize, voxelize_cells

__all__ = [
    "GELU",
    "BatchNorm",
    "LayerNorm",
    "LeakyReLU",
    "LinKBlock",
    "LinKStage",
    "Pointwise",
    "ReLU",
    "ResidualBlock",
    "RowLinear",
    "SparseConv3d",
    "SparseConvTranspose3d",
    "SparseInverseConv3d",
    "SparseTensor",
    "SubmanifoldConv3d",
    "backend_name",
    "cat",
    "describe_backend",
    "link_conv",
    "sparse_conv3d",
    "sparse_conv_transpose3d",
    "sparse_inverse_conv3d",
    "submanifold_conv3d",
    "to_dense",
    "upsample",
    "use_reference",
    "voxelize",
    "voxelize_cells",
]

_CUDA_LIBRARIES = ["cupy", "numba_cuda"]  # what the GPU kernels need; `_backends` reads this
