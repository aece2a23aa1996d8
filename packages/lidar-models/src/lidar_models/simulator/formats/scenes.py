"""What every writer is given, and the little that they share."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from lidar_models.simulator.sequence import Frame

# "train" and "val", each with its scenes. A scene is simulated while it is read.
Scenes = dict[str, list[Iterator[Frame]]]


def save(path: Path, content: bytes | str | Image.Image, **image_options: Any) -> None:
    """Write a file, and make its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path, **image_options)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
