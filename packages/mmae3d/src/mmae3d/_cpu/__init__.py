"""The ops as Numba kernels, which skip whole boxes of points that cannot matter."""

from mmae3d._cpu.neighbours import ball_query, knn
from mmae3d._cpu.sampling import farthest_point_sample

__all__ = ["ball_query", "farthest_point_sample", "knn"]
