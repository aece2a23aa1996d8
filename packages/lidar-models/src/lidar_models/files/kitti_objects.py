"""KITTI's label and result files: a line for each object, in the rectified camera's frame."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lidar_models.files.utf8 import read_utf8
from lidar_models.structures.table import Table


@dataclass(frozen=True)
class KittiObjects(Table):
    """The lines of one or more files. `objects[rows]` selects some of them.

    Attributes:
        frames: (M,) which of the files each line is from, ascending.
        types: (M,) strings in lower case, such as "car" or "dontcare".
        truncations, occlusions, alphas: (M,) the share outside the image, 0 to 3, and the angle it is seen at.
        image_boxes: (M, 4) left, top, right and bottom, in pixels.
        boxes: (M, 7) height, width, length, then x (right), y (down) and z of the bottom's centre, and rotation_y.
        scores: (M,) 0 for labels.
    """

    frames: np.ndarray
    types: np.ndarray
    truncations: np.ndarray
    occlusions: np.ndarray
    alphas: np.ndarray
    image_boxes: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray


def read_objects(paths: Iterable[Path | None], *, scored: bool = False) -> KittiObjects:
    """Read label files, or if `scored`, result files. None stands for an empty one."""
    return parse_objects(((path, read_utf8(path) if path else "") for path in paths), scored=scored)


def parse_objects(texts: Iterable[tuple[object, str]], *, scored: bool = False) -> KittiObjects:
    """Parse each file's name and content. All are parsed at once, since a benchmark has thousands."""
    files = [(source, text.lower().replace(",", " ").splitlines()) for source, text in texts]
    filled = [list(filter(str.strip, lines)) for _, lines in files]
    try:
        types, numbers = _columns([line for lines in filled for line in lines], scored)
    except ValueError:
        for source, lines in files:
            _check_lines(source, lines, scored)
        raise
    frames = np.repeat(np.arange(len(files)), np.array([len(lines) for lines in filled], np.int64))
    truncations, occlusions, alphas = numbers[:, :3].T
    scores = numbers[:, 14] if scored else np.zeros(len(numbers))
    return KittiObjects(frames, types, truncations, occlusions, alphas, numbers[:, 3:7], numbers[:, 7:14], scores)


def _columns(lines: list[str], scored: bool) -> tuple[np.ndarray, np.ndarray]:
    layout = np.dtype([("type", object), ("numbers", np.float64, (14 + scored,))])
    rows = np.loadtxt(lines, layout, comments=None, ndmin=1) if lines else np.empty(0, layout)
    if not np.isfinite(rows["numbers"]).all():
        raise ValueError("a number is NaN or infinite")
    return rows["type"].astype(str), rows["numbers"]


def _check_lines(source: object, lines: list[str], scored: bool) -> None:
    """Raise for the first faulty line, if there is one."""
    for number, line in enumerate(lines, 1):
        try:
            _columns([line] if line.strip() else [], scored)
        except ValueError:
            wanted = "a type, 14 finite numbers and a score" if scored else "a type and 14 finite numbers"
            found = f"{len(line.split())} fields: {line.strip()[:200]!r}"
            raise ValueError(f"{source}, line {number}: expected {wanted}, but got {found}") from None
