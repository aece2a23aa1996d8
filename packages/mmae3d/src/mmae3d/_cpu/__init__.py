"""The ops as Numba kernels, which skip whole boxes of points that cannot matter."""

from mmae3d._cpu.balls import ball_query
from mmae3d._cpu.neighbours import knn
from mmae3d._cpu.sampling import farthest_point_sample

__all__ = ["ball_query", "farthest_point_sample", "knn"]
