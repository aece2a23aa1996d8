"""The CPU back end of attention and pooling: threaded, vectorised Numba kernels."""

from serialize_pc.nn._cpu.attention import attend, attend_backward
from serialize_pc.nn._cpu.maxima import group_argmax, group_maxima

__all__ = ["attend", "attend_backward", "group_argmax", "group_maxima"]
