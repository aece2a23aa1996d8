"""Boxes as a file stores them, before their units and angles are converted."""

import re
from typing import Any, NamedTuple

import numpy as np

LINES, OURS, RESULTS = "lines of text", "JSON", "the JSON of `predict`"
SUSTECH, CENTROIDS, VERTICES = "SUSTechPOINTS", "labelCloud's centroids", "labelCloud's vertices"
SIZE = "length", "width", "height"
_NAME = re.compile(r"\s*[^\s\0-\x1f][^\0-\x1f]*")


class StoredBoxes(NamedTuple):
    """A file's boxes, in its own units.

    Attributes:
        form: which kind of file it is.
        names: each box's class.
        places: (M, 6) centre x, y, z, length, width and height.
        rotations: (M, 3) angles about x, y and z; or (M, 4) quaternions x, y, z, w.
    """

    form: str
    names: list[str]
    places: np.ndarray
    rotations: np.ndarray

    @staticmethod
    def of(form: str, names: list[Any], rows: Any) -> "StoredBoxes":
        """Check and wrap a name and a row for each box: its centre, size and rotation."""
        distinct = set(names) if set(map(type, names)) == {str} else names
        if wrong := [name for name in distinct if type(name) not in (str, int) or not _NAME.fullmatch(str(name))]:
            raise ValueError(f"a box's class must be a name or a whole number, but is {wrong[0]!r:.80}")
        table = np.array(rows, np.float64).reshape(len(names), -1 if names else 9)
        if not np.isfinite(table).all() or (table[:, 3:6] <= 0).any():
            raise ValueError("boxes must be finite, with a length, width and height above 0")
        return StoredBoxes(form, list(map(str, names)), table[:, :6], table[:, 6:])
