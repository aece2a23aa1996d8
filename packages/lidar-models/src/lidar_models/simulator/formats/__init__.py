"""Writes simulated scenes in the data sets' official layouts."""

import math
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ..sensors import Sensor, check_count, find_sensor
from ..sequence import Frame, simulate_sequence
from . import kitti, nuscenes, semantickitti
from .scenes import Scenes


class Format(NamedTuple):
    write: Callable[[Path, Scenes, Sensor], None]
    sensor: str
    scans_per_frame: Callable[[Sensor], int] = lambda sensor: 1  # from one labelled frame to the next
    most_scenes: tuple[float, float] = (math.inf, math.inf)  # for training and for validation


FORMATS = {
    "semantickitti": Format(semantickitti.write, "hdl64e"),
    "kitti": Format(kitti.write, "hdl64e"),
    "nuscenes": Format(nuscenes.write, "hdl32e", nuscenes.scans_per_key_frame, nuscenes.MOST_SCENES),
}


def simulate(
    out: str | Path,
    *,
    format: str = "semantickitti",
    train_scenes: int = 8,
    val_scenes: int = 2,
    frames: int = 5,
    sensor: str | Sensor | None = None,
    seed: int = 0,
    progress: Callable[[int, int], object] | None = None,
) -> None:
    """Writes a data set with `frames` labelled frames per scene into `out`, a new or empty folder.

    Every scene is another street. `sensor` defaults to the format's own, and `progress(done, total)` counts scans.
    """
    if format not in FORMATS:
        raise ValueError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    layout, sizes = FORMATS[format], {"train": train_scenes, "val": val_scenes}
    lidar = find_sensor(layout.sensor if sensor is None else sensor)
    for (split, size), most in zip(sizes.items(), layout.most_scenes, strict=True):
        check_count(f"{split}_scenes", size, least=0)
        if size > most:
            raise ValueError(f"{split}_scenes is {size}, but {format} has names for only {most}")
    if train_scenes + val_scenes == 0:
        raise ValueError("train_scenes and val_scenes are both 0: there is nothing to write")
    check_count("frames", frames, least=1)
    check_count("seed", seed, least=0)
    out = Path(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise FileExistsError(f"{out} exists and is not an empty folder")

    scans, done = (frames - 1) * layout.scans_per_frame(lidar) + 1, count(1)

    def scene(split: str, index: int) -> Iterator[Frame]:
        # NumPy ignores a seed's trailing zeros, so the last number is never 0.
        for frame in simulate_sequence((seed, index, 1 if split == "train" else 2), frames=scans, sensor=lidar):
            yield frame
            if progress:
                progress(next(done), scans * (train_scenes + val_scenes))

    out.mkdir(parents=True, exist_ok=True)
    layout.write(out, {split: [scene(split, index) for index in range(size)] for split, size in sizes.items()}, lidar)
