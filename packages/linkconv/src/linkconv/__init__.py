"""Sparse voxel tensors, sparse convolution and the LinK operator for PyTorch."""

from linkconv import compat as compat
from linkconv._devices import backend_name, describe_backend, use_reference
from linkconv.blocks import LinKBlock, LinKStage, ResidualBlock
from linkconv.conv import sparse_conv3d, sparse_conv_transpose3d, sparse_inverse_conv3d, submanifold_conv3d, upsample
from linkconv.hard_voxels import hard_voxelize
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
from linkconv.pooling import global_avg_pool, global_max_pool, sparse_add, sparse_avg_pool3d, sparse_max_pool3d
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
    "global_avg_pool",
    "global_max_pool",
    "hard_voxelize",
    "link_conv",
    "sparse_add",
    "sparse_avg_pool3d",
    "sparse_conv3d",
    "sparse_conv_transpose3d",
    "sparse_inverse_conv3d",
    "sparse_max_pool3d",
    "submanifold_conv3d",
    "to_dense",
    "upsample",
    "use_reference",
    "voxelize",
    "voxelize_cells",
]

_CUDA_LIBRARIES = ["cupy", "numba_cuda"]  # what the GPU kernels need; `_backends` reads this
