"""Both mixes of two scans' points and labels, beside the usual form with one boolean mask for each area."""

from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.harness import WRITTEN, Bench, Peer, Row
from lasermix import laser_mix

LOW, HIGH = -25, 3


def by_masks(library, scans, labels, areas):
    edges, mixes = np.radians(np.linspace(HIGH, LOW, areas + 1)).tolist(), ([], [])
    pitches = [library.arctan2(p[:, 2], library.sqrt(p[:, 0] ** 2 + p[:, 1] ** 2)) for p in scans]
    pitches = [pitch.clip(edges[-1] + 1e-5, edges[0] - 1e-5) for pitch in pitches]
    for area in range(areas):
        for source, pitch in enumerate(pitches):
            inside = (pitch > edges[area + 1]) & (pitch <= edges[area])
            mixes[(area + source) % 2].append((scans[source][inside], labels[source][inside]))
    return [[library.concatenate([part[column] for part in parts]) for parts in mixes] for column in range(2)]


def check_mixes(ours, theirs):
    """Each mix holds the same rows, in any order. A point within rounding of an edge may go either way."""
    (our_points, our_labels), (their_points, their_labels) = ours, theirs
    for side in range(2):
        rows = [
            np.column_stack([torch.as_tensor(part[side]).cpu().numpy() for part in pair])
            for pair in ((our_points, our_labels), (their_points, their_labels))
        ]
        strays = np.setxor1d(*(table.view(f"V{table[:1].nbytes or 1}") for table in rows))
        assert max(len(strays), abs(len(rows[0]) - len(rows[1]))) <= 5 + len(rows[0]) / 50_000, f"{len(strays)} differ"


def run(bench: Bench) -> Iterator[Row]:
    scan = bench.points[bench.batch == 0]
    turned = scan[:, [1, 0, 2, 3]] * scan.new_tensor([1.1, -0.9, 1, 1])
    if not bench.on_gpu:
        yield _race(bench, np, [scan.numpy(), turned.numpy()], 6, 3)
        yield _race(bench, np, [scan.numpy(), turned.numpy()], 3, None)
        yield _race(bench, np, [scan[::125].numpy().copy(), turned[::125].numpy().copy()], 6, None)
    yield _race(bench, torch, [scan, turned], 6, None)


def _race(bench, library, scans, areas, target):
    labels = [library.zeros_like(points[:, 0], dtype=library.int64) for points in scans]

    def ours():
        mix = laser_mix(*scans, areas=areas, pitch_degrees=(LOW, HIGH))
        return mix(*scans), mix(*labels)

    def theirs():
        return by_masks(library, scans, labels, areas)

    work = f"`laser_mix` of two scans of {len(scans[0]):,} points, {areas} areas, {library.__name__}"
    return bench.versus(work, ours, [Peer("a mask for each area", WRITTEN, theirs, check_mixes)], target)
