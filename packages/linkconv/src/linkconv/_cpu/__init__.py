"""The CPU back end: threaded, vectorised Numba kernels."""

from linkconv._cpu.conv import convolve, correlate
from linkconv._cpu.hard_voxels import fill_voxels
from linkconv._cpu.link import link, link_backward
from linkconv._cpu.maps import (
    block_keys,
    distinct_cells,
    neighbour_table,
    reached_keys,
    reverse_table,
    sort_keys,
    sort_real_keys,
)
from linkconv._cpu.norm import moments, normalise, normalise_backward
from linkconv._cpu.voxels import cell_range, merge_rows, point_cells, point_rows, take_rows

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
    "moments",
    "neighbour_table",
    "normalise",
    "normalise_backward",
    "point_cells",
    "point_rows",
    "reached_keys",
    "reverse_table",
    "sort_keys",
    "sort_real_keys",
    "take_rows",
]
