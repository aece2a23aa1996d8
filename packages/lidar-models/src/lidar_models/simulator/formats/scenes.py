"""What every writer is given, and the little that they share."""

from collections.abc import Iterator
from pathlib import Path

from lidar_models.simulator.sequence import Frame

# "train" and "val", each with its scenes. A scene is simulated while it is read.
Scenes = dict[str, list[Iterator[Frame]]]


def save(path: Path, content: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
