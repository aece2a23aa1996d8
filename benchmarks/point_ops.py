"""Farthest-point sampling beside fpsample's, and neighbour searches beside SciPy's, on one indoor cloud."""

import importlib.util
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from benchmarks.harness import INSTALLED, Bench, Peer, Row, assert_close, assert_mostly_equal, with_backward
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

    assert_close(chamfer_distance(a, b), dense())
    work = "Chamfer distance with backward, 608 pairs of 32 random points"
    peer = Peer("`torch.cdist`", INSTALLED, with_backward(dense, [a, b]), _check_chamfer_gradients)
    yield bench.versus(work, with_backward(lambda: chamfer_distance(a, b), [a, b]), [peer])


def headline(bench: Bench) -> Iterator[Row]:
    points, source = rooms(1, 20_000)
    yield next(_rows(bench, points.to(bench.device), 2048, f"20,000 {source} points", 2))


def _check_chamfer_gradients(ours, theirs):
    """`cdist` rounds through a matrix product, so it may take the other of two neighbours that nearly tie."""
    for own, other in zip(ours, theirs, strict=True):
        assert ((own - other).abs() < 1e-3 * own.abs().max()).double().mean() > 0.999


def _rows(bench, points, samples, cloud, target):
    queries, on_cpu = gather_points(points, farthest_point_sample(points, samples)), not bench.on_gpu
    peers = fpsample_peers(points, samples) if on_cpu and importlib.util.find_spec("fpsample") else []
    work = f"farthest point sampling, {samples:,} of {cloud}"
    yield bench.versus(work, lambda: farthest_point_sample(points, samples), peers, target)
    peers = [scipy_knn(queries, points, 32)] if on_cpu else []
    yield bench.versus(f"32 nearest to {samples:,} of {cloud}", lambda: knn(queries, points, 32), peers, target)
    peers = scipy_balls(queries, points, 0.2, 64) if on_cpu else []
    work = f"64 within 0.2 m of {samples:,} of {cloud}"
    yield bench.versus(work, lambda: ball_query(queries, points, 0.2, 64), peers, target)


def fpsample_peers(points: Tensor, count: int) -> list[Peer]:
    import fpsample

    clouds = [np.ascontiguousarray(cloud) for cloud in points]

    def sample(height):
        return [fpsample.bucket_fps_kdline_sampling(cloud, count, height, start_idx=0) for cloud in clouds]

    def check(_, theirs):
        """It starts at the first point of its tree, so we start there too. Near-ties may swap two samples."""
        for cloud, rows in zip(clouds, theirs, strict=True):
            restarted = np.concatenate([cloud[rows[:1]], cloud])
            ours = restarted[farthest_point_sample(torch.from_numpy(restarted)[None], count)[0]]
            same = (cKDTree(cloud[rows]).query(ours)[0] == 0).mean()
            assert same > 0.99, f"only {same:.1%} of the samples are the same"

    name = "fpsample, bucket method of height {}"
    return [Peer(name.format(height), INSTALLED, partial(sample, height), check) for height in (3, 5, 6, 7, 9)]


def scipy_search(method: str, queries: Tensor, points: Tensor, *arguments, **options):
    """Builds each cloud's tree, in SciPy's quickest way, and searches on torch's number of threads."""
    pairs, workers = list(zip(points.double().numpy(), queries.double().numpy(), strict=True)), torch.get_num_threads()

    def search(cloud, asked):
        tree = cKDTree(cloud, balanced_tree=False, compact_nodes=False)
        return getattr(tree, method)(asked, *arguments, workers=workers, **options)

    return lambda: [search(*pair) for pair in pairs]


def scipy_knn(queries: Tensor, points: Tensor, k: int) -> Peer:
    def check(ours, theirs):  # by distance, as ties may go either way
        distances = (gather_points(points, ours) - queries[:, :, None]).norm(dim=3)
        assert_close(distances, np.stack([found[0] for found in theirs]))

    return Peer("SciPy, `cKDTree.query`", INSTALLED, scipy_search("query", queries, points, k), check)


def scipy_balls(queries: Tensor, points: Tensor, radius: float, k: int) -> list[Peer]:
    """SciPy has float64, so a point on a ball's surface may go either way."""

    def check_members(ours, theirs):
        pairs = zip(ours.flatten(0, 1), np.concatenate(theirs), strict=True)
        assert np.mean([own[own >= 0].tolist() == sorted(other)[:k] for own, other in pairs]) > 0.99

    def check_counts(ours, theirs):  # of a fuller ball it keeps the k nearest, and we the k first
        assert_mostly_equal((ours >= 0).sum(2), np.stack([np.isfinite(found[0]).sum(1) for found in theirs]), 0.99)

    whole = scipy_search("query_ball_point", queries, points, radius, return_sorted=False)
    bounded = scipy_search("query", queries, points, k, distance_upper_bound=radius)
    return [
        Peer("SciPy, `cKDTree.query_ball_point`", INSTALLED, whole, check_members),
        Peer("SciPy, bounded `cKDTree.query`", INSTALLED, bounded, check_counts),
    ]
