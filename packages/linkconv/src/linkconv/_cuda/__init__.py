"""The back end for NVIDIA GPUs: Numba CUDA for maps, CuPy for LinK and Triton for convolution."""

from linkconv._cuda.conv import convolve, correlate
from linkconv._cuda.link import link, link_backward
from linkconv._cuda.maps import block_keys, distinct_cells, neighbour_table, reached_keys, reverse_table

# For these, torch's own kernels are already the fast ones here.
from linkconv._reference import (
    cell_range,
    fill_voxels,
    merge_rows,
    point_cells,
    point_rows,
    sort_keys,
    sort_real_keys,
    take_rows,
)

__all__ = [
    "block_keys",
    "cell_range",
    "convolve",
    "correlate",
    "distinct_cells",
    "fill_voxels",
    "link",
    "link_backward",
    "merge_rows",
    "neighbour_table",
    "point_cells",
    "point_rows",
    "reached_keys",
    "reverse_table",
    "sort_keys",
    "sort_real_keys",
    "take_rows",
]
