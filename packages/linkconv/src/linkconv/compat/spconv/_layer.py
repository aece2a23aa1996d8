"""What spconv's convolutions and pooling layers share: a window, an `indice_key` and a class for each dimension."""

from typing import Any

import torch
from torch import Tensor

from linkconv._grid import Map
from linkconv._window import Triple, Window
from linkconv.compat.spconv.core import (
    ConvAlgo,
    Geometry,
    IndiceData,
    SparseConvTensor,
    check_tensor,
    expand_nd,
    geometry_of,
    in_3d,
    moved_to,
)
from linkconv.compat.spconv.modules import SparseModule
from linkconv.compat.spconv.ops import window_of

VOXEL_COUNT = "max_num_voxels_during_training"  # the buffer of `record_voxel_count`, which checkpoints hold


class WindowLayer(SparseModule):
    """A layer whose output cells each read a window of input cells."""

    ndim: int
    _docstring: str  # of a family, such as SubMConv1d to SubMConv3d

    def __init_subclass__(cls, ndim: int | None = None, **options: Any) -> None:
        """`class SubMConv2d(_Submanifold, ndim=2)` is the family's member for 2D grids."""
        super().__init_subclass__(**options)
        if ndim is not None:
            tensor = f"SparseConvTensor(torch.ones(1, 4), torch.ones(1, {ndim + 1}).int(), {[4] * ndim}, 2)"
            cls.ndim = ndim
            cls.__doc__ = cls.__doc__ or cls._docstring.format(name=cls.__name__, ndim=ndim, tensor=tensor)

    def __init__(
        self, ndim: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any, *, subm: bool,
        indice_key: str | None, algo: ConvAlgo | None, record_voxel_count: bool, name: str | None,
    ) -> None:  # fmt: skip
        super().__init__(name)
        if not 1 <= ndim <= 3:
            raise NotImplementedError(f"{type(self).__name__} is {ndim}D, but linkconv has 1D, 2D and 3D grids")
        self.ndim, self.subm, self.indice_key, self.algo = ndim, subm, indice_key, algo
        self.kernel_size, self.stride = expand_nd(ndim, kernel_size), expand_nd(ndim, stride)
        self.padding, self.dilation = expand_nd(ndim, padding), expand_nd(ndim, dilation)
        self.record_voxel_count = record_voxel_count
        if record_voxel_count and not subm:
            self.register_buffer(VOXEL_COUNT, torch.zeros(1, dtype=torch.int32))
        self._window()  # refuses bad sizes now

    def get_max_num_voxels(self) -> Tensor | None:
        """The most rows that the layer has given, if it has `record_voxel_count`."""
        return self._buffers.get(VOXEL_COUNT)

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "indice_key"
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def _window(self) -> Window:
        if self.subm:  # spconv ignores a submanifold layer's stride and padding
            return Window.centred(in_3d(self.kernel_size, 1), in_3d(self.dilation, 1))
        return window_of(self.kernel_size, self.stride, self.padding, self.dilation)

    def _check_input(self, x: SparseConvTensor) -> None:
        check_tensor(x)
        if len(x.spatial_shape) != self.ndim:
            raise ValueError(f"{type(self).__name__} is {self.ndim}D, but its input's shape is {x.spatial_shape}")

    def _reach(
        self, x: SparseConvTensor, transposed: bool = False, output_padding: Triple = (0, 0, 0)
    ) -> tuple[Tensor, Map, SparseConvTensor]:
        """The features of the input's cells, the map to the cells that they reach, and the output but for features."""
        if x.find_indice_pair(self.indice_key) is not None:
            raise ValueError(f"the indice_key {self.indice_key!r} is taken; only submanifold layers can share one")
        source = geometry_of(x)
        grid, neighbours = source.cells.grid.derive(self._window(), transposed, output_padding)
        out = moved_to(x, x.features, Geometry.of_grid(grid, self.ndim))
        self._record(x, out, source, neighbours)
        if (most := self.get_max_num_voxels()) is not None:
            most.clamp_(min=len(out.indices))
        return source.cells.to_cells(x.features), neighbours, out

    def _record(self, x: SparseConvTensor, out: SparseConvTensor, source: Geometry, neighbours: Map | None) -> None:
        if self.indice_key is not None:
            out.indice_dict[self.indice_key] = IndiceData(
                x.indices, out.indices, list(x.spatial_shape), list(out.spatial_shape), self.subm, self.kernel_size,
                self.stride, self.padding, self.dilation, self.algo, source, neighbours,
            )  # fmt: skip
