"""The ops as Numba CUDA kernels: a block of threads for each cloud that is sampled, and a thread for each query."""

from typing import Any

import numpy as np
import torch
from numba import cuda
from torch import Tensor

from mmae3d._launch import CUDA_THREADS, helper, run_numba


def farthest_point_sample(out: Tensor, points: Tensor) -> None:
    run_numba(_sample, len(points) * CUDA_THREADS, out, points, points.new_full(points.shape[:2], torch.inf))


def knn(out: Tensor, queries: Tensor, points: Tensor) -> None:
    run_numba(_knn, out.shape[0] * out.shape[1], out, queries, points, points.new_empty(out.shape))


def ball_query(out: Tensor, queries: Tensor, points: Tensor, limit: Tensor) -> None:
    run_numba(_ball_query, out.shape[0] * out.shape[1], out, queries, points, limit)


@helper
def _distance(points: Any, cloud: int, row: int, point: tuple) -> float:
    x, y, z = points[cloud, row, 0] - point[0], points[cloud, row, 1] - point[1], points[cloud, row, 2] - point[2]
    return x * x + y * y + z * z


def _sample(out: Any, points: Any, nearest: Any) -> None:
    farthest = cuda.shared.array(CUDA_THREADS, np.float64)
    rows = cuda.shared.array(CUDA_THREADS, np.int64)
    thread, threads = cuda.threadIdx.x, cuda.blockDim.x
    for cloud in range(cuda.blockIdx.x, len(points), cuda.gridsize(1) // threads):
        last = 0
        for slot in range(1, out.shape[1]):
            sample = points[cloud, last, 0], points[cloud, last, 1], points[cloud, last, 2]
            best, best_row = np.float32(-1), 0
            for row in range(thread, points.shape[1], threads):
                distance = min(nearest[cloud, row], _distance(points, cloud, row, sample))
                nearest[cloud, row] = distance
                if distance > best:
                    best, best_row = distance, row
            farthest[thread], rows[thread] = best, best_row
            cuda.syncthreads()
            step = threads // 2
            while step:
                if thread < step:
                    mine, other = farthest[thread], farthest[thread + step]
                    if other > mine or (other == mine and rows[thread + step] < rows[thread]):
                        farthest[thread], rows[thread] = other, rows[thread + step]
                cuda.syncthreads()
                step //= 2
            last = rows[0]
            if thread == 0:
                out[cloud, slot] = last
            cuda.syncthreads()  # all have read the winner before it is overwritten


def _knn(out: Any, queries: Any, points: Any, distances: Any) -> None:
    k = out.shape[2]
    for item in range(cuda.grid(1), out.shape[0] * out.shape[1], cuda.gridsize(1)):
        cloud, query = item // out.shape[1], item % out.shape[1]
        point = queries[cloud, query, 0], queries[cloud, query, 1], queries[cloud, query, 2]
        best, rows, bound = distances[cloud, query], out[cloud, query], np.float32(0)
        for row in range(points.shape[1]):
            distance = _distance(points, cloud, row, point)
            if row < k or distance < bound:
                slot = min(row, k - 1)
                while slot > 0 and best[slot - 1] > distance:
                    best[slot], rows[slot] = best[slot - 1], rows[slot - 1]
                    slot -= 1
                best[slot], rows[slot] = distance, row
                bound = best[min(row, k - 1)]


def _ball_query(out: Any, queries: Any, points: Any, limit: Any) -> None:
    for item in range(cuda.grid(1), out.shape[0] * out.shape[1], cuda.gridsize(1)):
        cloud, query, filled = item // out.shape[1], item % out.shape[1], 0
        point, bound = (queries[cloud, query, 0], queries[cloud, query, 1], queries[cloud, query, 2]), limit[0]
        for row in range(points.shape[1]):
            if _distance(points, cloud, row, point) < bound:
                out[cloud, query, filled] = row
                filled += 1
                if filled == out.shape[2]:
                    break
