"""The CPU back end: threaded, vectorised Numba kernels."""

from linkconv._cpu.conv import convolve, correlate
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

__all__ = [
    "block_keys",
    "convolve",
    "correlate",
    "distinct_cells",
    "link",
    "link_backward",
    "neighbour_table",
    "reached_keys",
    "reverse_table",
    "sort_keys",
    "sort_real_keys",
]
