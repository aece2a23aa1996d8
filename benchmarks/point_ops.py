"""Farthest-point sampling beside fpsample's, and neighbour searches beside SciPy's, on one indoor cloud."""

import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from benchmarks.harness import Bench, Row, with_backward
from mmae3d import ball_query, chamfer_distance, farthest_point_sample, gather_points, knn


def rooms(batch: int, count: int) -> tuple[Tensor, str]:
    """Real SUN RGB-D clouds if there are some, or else the walls of a box."""
    folder = Path(os.environ.get("LIDAR_SAMPLES", "samples"), "data/sunrgbd/sunrgbd_pc_bbox_votes_50k_v1_val")
    files = sorted(folder.glob("*_pc.npz"))[:batch]
    if len(files) == batch:
        return torch.from_numpy(np.stack([np.load(path)["pc"][:count, :3] for path in files])).float(), "SUN RGB-D"
    rays = torch.randn(batch, count, 3)
    return 1.5 * rays / rays.abs().amax(2, keepdim=True) + torch.tensor([0, 4, 0]), "synthetic"


def run(bench: Bench) -> Iterator[Row]:
    for count, samples, target in ((20_000, 2048, 2), (2048, 128, None), (50_000, 8192, None)):
        points, source = rooms(8 if bench.on_gpu else 1, count)
        yield from _rows(bench, points.to(bench.device), samples, f"{count:,} {source} points", target)

    a, b = (torch.rand(608, 32, 3, device=bench.device, requires_grad=True) for _ in range(2))

    def dense():
        table = torch.cdist(a, b).square()
        return table.min(1).values.mean(1) + table.min(2).values.mean(1)

    torch.testing.assert_close(chamfer_distance(a, b), dense())
    work = "Chamfer distance with backward, 608 pairs of 32 random points"
    yield bench.versus(
        work, with_backward(lambda: chamfer_distance(a, b), [a, b]), {"`torch.cdist`": with_backward(dense, [a, b])}
    )


def _rows(bench, points, samples, cloud, target):
    queries = gather_points(points, farthest_point_sample(points, samples))
    peers = _fpsample(points, queries) if not bench.on_gpu and importlib.util.find_spec("fpsample") else {}
    yield bench.versus(
        f"sampling {samples:,} of {cloud}", lambda: farthest_point_sample(points, samples), peers, target
    )
    nearest, in_ball = ({}, {}) if bench.on_gpu else _scipy(points, queries)
    yield bench.versus(f"32 nearest to {samples:,} of {cloud}", lambda: knn(queries, points, 32), nearest, target)
    work = f"64 within 0.2 m of {samples:,} of {cloud}"
    yield bench.versus(work, lambda: ball_query(queries, points, 0.2, 64), in_ball, target)


def _fpsample(points, chosen):
    import fpsample

    array, count = np.ascontiguousarray(points[0]), chosen.shape[1]
    # Near-ties may swap the order of two samples, so compare the sets.
    theirs = array[fpsample.fps_sampling(array, count, start_idx=0)]
    assert (cKDTree(theirs).query(chosen[0])[0] == 0).mean() > 0.99
    return {
        f"fpsample's bucket method, height {height}": lambda height=height: fpsample.bucket_fps_kdline_sampling(
            array, count, height, start_idx=0
        )
        for height in (3, 5, 7, 9)
    }


def _scipy(points, queries):
    """Each contender builds its tree, in SciPy's quickest way, and searches on torch's number of threads."""
    array, asked, workers = points[0].double().numpy(), queries[0].double().numpy(), torch.get_num_threads()

    def tree():
        return cKDTree(array, balanced_tree=False, compact_nodes=False)

    found = (gather_points(points, knn(queries, points, 32)) - queries[:, :, None]).norm(dim=3)[0]
    np.testing.assert_allclose(found, tree().query(asked, 32)[0], atol=1e-5)
    pairs = zip(ball_query(queries, points, 0.2, 64)[0], tree().query_ball_point(asked, 0.2), strict=True)
    assert np.mean([ours[ours >= 0].tolist() == theirs[:64] for ours, theirs in pairs]) > 0.99  # SciPy has float64
    return {"`cKDTree.query`": lambda: tree().query(asked, 32, workers=workers)}, {
        "`cKDTree.query_ball_point`": lambda: tree().query_ball_point(asked, 0.2, workers=workers, return_sorted=False),
        "`cKDTree.query`, bounded": lambda: tree().query(asked, 64, distance_upper_bound=0.2, workers=workers),
    }
