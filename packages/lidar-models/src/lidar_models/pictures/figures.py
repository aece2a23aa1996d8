"""What every picture shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from lidar_models.files.saving import atomic


@contextmanager
def saved_figure(out: Path, title: str, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of that many inches, and then write it in the format of its suffix."""
    with mpl.rc_context({"text.parse_math": False}):  # a $ in a name is just a $
        figure = Figure(figsize=(width, height), layout="constrained")
        figure.suptitle(title)
        yield figure
        with atomic(out) as draft:
            figure.savefig(draft, format=out.suffix[1:].lower() or "png", dpi=110)
