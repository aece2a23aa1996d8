"""spconv's tensor, and how its index columns lie on linkconv's grids."""

import copy
import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from linkconv._devices import check_same_device
from linkconv._duplicates import RowCells
from linkconv._grid import Grid, Map
from linkconv._window import Triple
from linkconv.tensor import SparseTensor, as_indices


class ConvAlgo(enum.Enum):
    """spconv's choice of kernel. Convolutions accept it and ignore it.

    Attributes:
        Native: gather, multiply and scatter. With it, spconv's max pooling gives nothing below zero, and so does ours.
        MaskImplicitGemm: spconv's default on a GPU.
        MaskSplitImplicitGemm: a variant of that.

    Example:
        >>> ConvAlgo.Native.value
        0
    """

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


def expand_nd(ndim: int, value: Any) -> list[int]:
    """One number, or one for each axis, as a list of `ndim`."""
    value = value.tolist() if hasattr(value, "tolist") else value
    values = list(value) if isinstance(value, Sequence) else [value] * ndim
    if len(values) != ndim:
        raise ValueError(f"expected one number or {ndim}, but got {value!r}")
    return [int(item) for item in values]


def in_3d(values: Sequence[int], filler: int) -> Triple:
    """A 1D or 2D grid is a 3D one whose first axes are one cell long."""
    if len(values) > 3:
        raise NotImplementedError(f"linkconv has 1D, 2D and 3D grids, but this one is {len(values)}D")
    x, y, z = *[filler] * (3 - len(values)), *map(int, values)
    return x, y, z


class Geometry:
    """The cells and maps under one `indices` tensor. Programs edit and replace those, so each use checks `fits`."""

    def __init__(self, cells: RowCells, indices: Tensor) -> None:
        self.cells, self.indices = cells, indices
        self.version = None if indices.is_inference() else indices._version

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"version": None}  # a tensor's version does not survive pickling

    @staticmethod
    def of_grid(grid: Grid, ndim: int) -> "Geometry":
        with torch.inference_mode(False):  # inference tensors have no version
            coords = grid.coords if ndim == 3 else grid.coords[:, [0, *range(4 - ndim, 4)]]
            return Geometry(RowCells(grid), coords.int())

    def fits(self, x: "SparseConvTensor") -> bool:
        grid = self.cells.grid
        if x.indices is not self.indices or (in_3d(x.spatial_shape, 1), x.batch_size) != (grid.shape, grid.batch):
            return False
        if self.version is not None:
            return x.indices._version == self.version
        return torch.equal(self.cells.to_rows(grid.coords), _coords(x.indices))


@dataclass
class IndiceData:
    """What a layer leaves under its `indice_key`. The fields up to `algo` have spconv's names."""

    indices: Tensor
    out_indices: Tensor
    spatial_shape: list[int]
    out_spatial_shape: list[int]
    is_subm: bool
    ksize: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    algo: ConvAlgo | None
    geometry: Geometry  # of the layer's input
    neighbours: Map | None  # None for a submanifold layer, whose map is cached in the geometry


class SparseConvTensor:
    """spconv's sparse tensor. Its attributes may be replaced, and its indices edited in place.

    Args:
        features: (N, C).
        indices: (N, 1 + D) integers: the batch index, then the cell along each of 1 to 3 axes. Rows may repeat.
        spatial_shape: the grid's cells along each axis.
        batch_size: the number of clouds.
        indice_dict: what earlier layers left under their `indice_key`.
        grid: has no effect. Nor have `voxel_num`, `benchmark` and the other tuning arguments.

    Example:
        >>> SparseConvTensor(torch.ones(1, 8), torch.tensor([[0, 1, 2]]).int(), [4, 5], 1).dense().shape
        torch.Size([1, 8, 4, 5])
    """

    def __init__(
        self, features: Tensor, indices: Tensor, spatial_shape: Sequence[int], batch_size: int,
        grid: Tensor | None = None, voxel_num: Tensor | None = None, indice_dict: dict | None = None,
        benchmark: bool = False, permanent_thrust_allocator: bool = False, enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:  # fmt: skip
        if features.ndim != 2 or indices.ndim != 2 or indices.shape[1] != 1 + len(spatial_shape):
            raise ValueError(
                f"expected features (N, C) and indices (N, {1 + len(spatial_shape)}), "
                f"but got {tuple(features.shape)} and {tuple(indices.shape)}"
            )
        self._features, self.indices = features, indices
        self.spatial_shape, self.batch_size = [int(size) for size in spatial_shape], int(batch_size)
        self.indice_dict: dict[Any, IndiceData] = {} if indice_dict is None else indice_dict
        self.grid: Tensor | None = torch.empty(0) if grid is None else grid
        self.voxel_num, self.benchmark, self.force_algo = voxel_num, benchmark, force_algo
        self.benchmark_record: dict = {}
        self.thrust_allocator = self.int8_scale = self._timer = None
        self._geometry: Geometry | None = None

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """The cells of a channels-last tensor (B, *spatial_shape, C) that are not all zero."""
        occupied = (x != 0).any(-1)
        return cls(x[occupied], occupied.nonzero().int().contiguous(), x.shape[1:-1], x.shape[0])

    @property
    def features(self) -> Tensor:
        """(N, C). It may be assigned to, as in spconv 1."""
        return self._features

    @features.setter
    def features(self, features: Tensor) -> None:
        self._features = features

    @property
    def spatial_size(self) -> int:
        """The number of cells in one cloud's grid."""
        return math.prod(self.spatial_shape)

    @property
    def is_quantized(self) -> bool:
        """Whether the features are torch's qint8, which the layers refuse."""
        return self.features.dtype == torch.qint8

    def q_scale(self) -> float:
        """The scale of quantised features."""
        return self.features.q_scale()

    def dequantize(self) -> "SparseConvTensor":
        """A tensor with float features."""
        return self.replace_feature(self.features.dequantize())

    def shadow_copy(self) -> "SparseConvTensor":
        """A new tensor that shares this one's features, indices and maps."""
        twin = copy.copy(self)
        twin.spatial_shape = [int(size) for size in self.spatial_shape]
        return twin

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        """A new tensor with the features (N, C'), which shares this one's indices and maps."""
        twin = self.shadow_copy()
        twin._features = feature
        return twin

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        """A new tensor of the rows that an index or a mask picks, with an empty `indice_dict`."""
        twin = self.replace_feature(self.features[valid_indices])
        twin.indices, twin.indice_dict, twin._geometry = self.indices[valid_indices], {}, None
        return twin

    def find_indice_pair(self, key: Any) -> IndiceData | None:
        """What a layer left under an `indice_key`, or None."""
        return None if key is None else self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> Tensor:
        """A dense tensor (B, C, *spatial_shape), or (B, *spatial_shape, C). A repeated cell takes its first row."""
        cells = cells_of(self)
        dense = SparseTensor._on_grid(cells.to_cells(self.features), cells.grid).to_dense()
        dense = dense.view(*dense.shape[:2], *self.spatial_shape)
        return dense if channels_first else dense.movedim(1, -1).contiguous()

    def minus(self) -> "SparseConvTensor":
        """A tensor with the features negated."""
        return self.replace_feature(-self.features)

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        return self.replace_feature(self.features + (other if isinstance(other, Tensor) else other.features))

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"


def check_tensor(x: Any) -> None:
    """Refuse what no layer can take."""
    if not isinstance(x, SparseConvTensor):
        raise TypeError(
            f"expected a SparseConvTensor of linkconv.compat.spconv, but got a {type(x).__module__}.{type(x).__name__}"
            "; call linkconv.compat.install() before anything imports spconv"
        )
    if x.features.is_quantized:
        raise NotImplementedError("spconv's int8 tensors are not supported; call dequantize() first")


def geometry_of(x: SparseConvTensor) -> Geometry:
    """The geometry of a tensor's indices as they are now: its own, one in its `indice_dict`, or a new one."""
    if len(x.features) != len(x.indices):
        raise ValueError(f"the tensor has {len(x.features)} rows of features, but {len(x.indices)} of indices")
    check_same_device(features=x.features, indices=x.indices)
    known = x._geometry, *(data.geometry for data in x.indice_dict.values())
    geometry = next((item for item in known if item is not None and item.fits(x)), None)
    if geometry is None:
        shape = in_3d(x.spatial_shape, 1)
        geometry = Geometry(RowCells.of(_coords(x.indices), shape, int(x.batch_size)), x.indices)
    x._geometry = geometry
    return geometry


def cells_of(x: SparseConvTensor) -> RowCells:
    """The distinct cells of a tensor's rows."""
    return geometry_of(x).cells


def moved_to(x: SparseConvTensor, features: Tensor, geometry: Geometry) -> SparseConvTensor:
    """A tensor like `x` on other cells, with its own copy of the `indice_dict`."""
    out, shape = x.replace_feature(features), geometry.cells.grid.shape
    assert shape is not None
    out.indices, out.spatial_shape = geometry.indices, list(shape[-len(x.spatial_shape) :])
    out.indice_dict, out._geometry = dict(x.indice_dict), geometry
    return out


def _coords(indices: Tensor) -> Tensor:
    """A copy (N, 4) of indices, with zeros for the axes that they lack."""
    coords = as_indices(indices, "indices", copy=True)
    if coords.shape[1] == 4:
        return coords
    return torch.cat([coords[:, :1], F.pad(coords[:, 1:], (4 - coords.shape[1], 0))], dim=1)
