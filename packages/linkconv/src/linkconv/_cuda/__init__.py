"""The back end for NVIDIA GPUs: Numba CUDA for maps, CuPy for LinK and Triton for convolution."""

from linkconv._cuda.conv import convolve, correlate
from linkconv._cuda.link import link, link_backward
from linkconv._cuda.maps import block_keys, distinct_cells, neighbour_table, reached_keys, reverse_table
from linkconv._reference import sort_keys, sort_real_keys  # torch's radix sort is already the fast one here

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
