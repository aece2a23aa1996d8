"""The API of `spconv.pytorch`, on linkconv's ops. It needs no spconv, and its modules have spconv's names."""

from linkconv.compat.spconv import conv as conv
from linkconv.compat.spconv import core as core
from linkconv.compat.spconv import functional as functional
from linkconv.compat.spconv import identity as identity
from linkconv.compat.spconv import modules as modules
from linkconv.compat.spconv import ops as ops
from linkconv.compat.spconv import pool as pool
from linkconv.compat.spconv import spatial as spatial
from linkconv.compat.spconv import tables as tables
from linkconv.compat.spconv import utils as utils
from linkconv.compat.spconv.conv import (
    SparseConv1d,
    SparseConv2d,
    SparseConv3d,
    SparseConvTranspose1d,
    SparseConvTranspose2d,
    SparseConvTranspose3d,
    SparseInverseConv1d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SubMConv1d,
    SubMConv2d,
    SubMConv3d,
)
from linkconv.compat.spconv.conv import SparseConv4d as SparseConv4d
from linkconv.compat.spconv.conv import SparseConvTranspose4d as SparseConvTranspose4d
from linkconv.compat.spconv.conv import SparseInverseConv4d as SparseInverseConv4d
from linkconv.compat.spconv.conv import SubMConv4d as SubMConv4d
from linkconv.compat.spconv.core import ConvAlgo, SparseConvTensor
from linkconv.compat.spconv.identity import Identity
from linkconv.compat.spconv.modules import (
    RemoveGrid,
    SparseBatchNorm,
    SparseIdentity,
    SparseModule,
    SparseReLU,
    SparseSequential,
    ToDense,
    assign_name_for_sparse_modules,
)
from linkconv.compat.spconv.pool import (
    SparseAvgPool1d,
    SparseAvgPool2d,
    SparseAvgPool3d,
    SparseGlobalAvgPool,
    SparseGlobalMaxPool,
    SparseMaxPool1d,
    SparseMaxPool2d,
    SparseMaxPool3d,
)
from linkconv.compat.spconv.pool import SparseMaxPool4d as SparseMaxPool4d
from linkconv.compat.spconv.tables import AddTable, ConcatTable, JoinTable
from linkconv.compat.spconv.utils import PointToVoxel

__all__ = [
    "AddTable",
    "ConcatTable",
    "ConvAlgo",
    "Identity",
    "JoinTable",
    "PointToVoxel",
    "RemoveGrid",
    "SparseAvgPool1d",
    "SparseAvgPool2d",
    "SparseAvgPool3d",
    "SparseBatchNorm",
    "SparseConv1d",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseConvTranspose1d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseGlobalAvgPool",
    "SparseGlobalMaxPool",
    "SparseIdentity",
    "SparseInverseConv1d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool1d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseReLU",
    "SparseSequential",
    "SubMConv1d",
    "SubMConv2d",
    "SubMConv3d",
    "ToDense",
    "assign_name_for_sparse_modules",
]
