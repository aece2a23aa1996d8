"""What the values of unnamed columns show them to be."""

from collections.abc import Sequence

import numpy as np

from lidar_models.structures.cloud import Cloud

SAMPLE = 500  # rows
Features = tuple[np.ndarray | None, np.ndarray | None, np.ndarray | None]


def guess_features(columns: Sequence[np.ndarray]) -> Features:
    """The intensity, colours and normals among the columns after x, y and z; None for what they do not show.

    Three columns alone that could be colours could also be an intensity and two more, so a model takes what it needs.
    """
    if len(columns) < 3 or len(columns) > 64:
        return next(iter(columns), None), None, None
    sample = np.stack([column[:: len(column) // SAMPLE | 1] for column in columns], axis=1, dtype=np.float64)
    triples = {start: sample[:, start : start + 3] for start in range(len(columns) - 2)}
    normals = next((start for start, triple in triples.items() if _are_normals(triple, start >= 3)), None)
    if normals is None and len(columns) == 6 and _are_colors(triples[0]) and not (np.abs(triples[3]) > 1.01).any():
        normals = 3  # in their usual place they may also be missing, or averaged
    free = [start for start in triples if normals is None or abs(start - normals) >= 3]
    starts = [start for start in free if _are_colors(triples[start])]
    if len(starts) > 1:
        starts = [start for start in starts if _are_balanced(triples[start])]
        if len(starts) > 1:
            raise ValueError(
                "its columns have no names, and their values do not show which are intensity and which colours; "
                "name them with --columns (data.columns), such as x,y,z,intensity,red,green,blue"
            )
    colors = next(iter(starts), None)
    is_red = colors == 0 and len(free) > 1 and _are_balanced(triples[0])

    def stacked(start: int | None) -> np.ndarray | None:
        return None if start is None else np.stack(columns[start : start + 3], axis=1)

    return None if normals == 0 or is_red else columns[0], stacked(colors), stacked(normals)


def intensity_is_red(cloud: Cloud) -> bool:
    """Whether the column that `guess_features` left in both roles is evidently a colour: one of three like bytes."""
    if cloud.intensity is None or cloud.colors is None or "column4" not in list(cloud.fields):
        return False
    sample = cloud.colors[:: len(cloud) // SAMPLE | 1].astype(np.float64)
    are_bytes = sample.max(initial=0) > 1 and not (sample % 1).any()
    return bool(are_bytes and _are_balanced(sample) and np.array_equal(cloud.intensity, cloud.colors[:, 0]))


def _are_normals(triple: np.ndarray, follow_colors: bool) -> bool:
    lengths = np.linalg.norm(triple.clip(-9, 9), axis=1)
    lengths = lengths[lengths > 0]
    is_unit = np.count_nonzero(np.abs(lengths - 1) < 0.02) > 0.9 * len(lengths)
    return bool(is_unit and (follow_colors or (triple < 0).any()))


def _are_colors(triple: np.ndarray) -> bool:
    """From 0 to 255, and of one kind: fractions, whole numbers, or at least of one size."""
    triple = triple[np.isfinite(triple).all(1)]
    in_range = ((triple >= 0) & (triple <= 255)).all()
    return bool(in_range and ((triple <= 1).all() or not (triple % 1).any() or _are_balanced(triple)))


def _are_balanced(triple: np.ndarray) -> bool:
    """Whether each column varies about as much as the others, which a label, ring or alpha beside colours does not."""
    triple = triple[np.isfinite(triple).all(1)]
    spans = np.ptp(triple, axis=0) if len(triple) else np.zeros(3)
    return bool(spans.min() > spans.max() / 3)
