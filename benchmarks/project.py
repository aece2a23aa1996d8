"""A scan to a 64 × 2048 image of ranges, one of points and one of indices, beside the usual NumPy form."""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import WRITTEN, Bench, Peer, Row, assert_mostly_equal
from rangeview import laser_ids, project, uniform_beams

HEIGHT, WIDTH, UP, DOWN = 64, 2048, 3, -25
BEAMS = uniform_beams(HEIGHT, UP, DOWN)


def by_sorting(points: np.ndarray) -> tuple[np.ndarray, ...]:
    """Far points are written first, so that near ones overwrite them."""
    ranges = np.sqrt(np.einsum("ij,ij->i", points[:, :3], points[:, :3]))
    columns = (WIDTH / 2 * (1 - np.arctan2(points[:, 1], points[:, 0]) / np.pi)).astype(np.int32).clip(0, WIDTH - 1)
    rows = ((UP - np.degrees(np.arcsin(points[:, 2] / ranges))) * (HEIGHT / (UP - DOWN))).astype(np.int32)
    order = np.argsort(ranges)[::-1]
    pixels = rows.clip(0, HEIGHT - 1)[order], columns[order]
    index, range_image = np.full((HEIGHT, WIDTH), -1), np.zeros((HEIGHT, WIDTH), np.float32)
    image = np.zeros((HEIGHT, WIDTH, 4), np.float32)
    index[pixels], range_image[pixels], image[pixels] = order, ranges[order], points[order]
    return index, range_image, image


def run(bench: Bench) -> Iterator[Row]:
    points, batch = bench.points, bench.batch if bench.on_gpu else None

    def ours(laser=None):
        view = project(points, sensor=BEAMS, width=WIDTH, laser=laser, batch=batch)
        return view.index, view.to_image(view.ranges), view.to_image(points)

    def check(ours, theirs):  # of the indices; rounding moves a few points
        assert_mostly_equal(ours[0][0], theirs[0])

    peers = (
        [] if bench.on_gpu else [Peer("NumPy, sorting by range", WRITTEN, lambda: by_sorting(points.numpy()), check)]
    )
    yield bench.versus("projection of a full scan", ours, peers, 5)
    yield bench.versus("the same, by recovered laser ids", lambda: ours(laser_ids(points, batch=batch)))

    view = project(points, sensor=BEAMS, width=WIDTH, batch=batch)
    labels = view.to_image(points[:, 2].floor().long() % 4)
    yield bench.versus("neighbour vote for every point", lambda: view.vote(labels))
