"""What every picture shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from lidar_models.files.saving import atomic

MAX_POINTS = 400_000  # that are drawn


@contextmanager
def saved_figure(out: Path, title: str, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of that many inches, and then write it in the format of its suffix."""
    with mpl.rc_context({"text.parse_math": False}):  # a $ in a name is just a $
        figure = Figure(figsize=(width, height), layout="constrained")
        figure.suptitle(title)
        yield figure
        with atomic(out) as draft:
            figure.savefig(draft, format=out.suffix[1:].lower() or "png", dpi=110)


def thinned(rows: np.ndarray) -> np.ndarray:
    """At most `MAX_POINTS` of the rows, evenly spaced."""
    return rows[:: len(rows) // MAX_POINTS + 1]


def view_angles(xyz: np.ndarray) -> np.ndarray:
    """(..., 2) azimuth and elevation in degrees: a point's place in the range view."""
    x, y, z = np.moveaxis(xyz, -1, 0)
    return np.degrees(np.stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))], axis=-1))
