"""Writes simulated scenes in the data sets' official layouts."""

import math
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

from lidar_models.datasets.sunrgbd import LAST_VALIDATION_ID
from lidar_models.simulator.glyphs import simulate_glyphs
from lidar_models.simulator.rooms import View, simulate_room
from lidar_models.simulator.sensors import Sensor, check_count, find_sensor
from lidar_models.simulator.sequence import Frame, simulate_sequence

from . import kitti, nuscenes, semantickitti, sunrgbd, survey
from .scenes import Scenes, save

Progress = Callable[[int, int], object] | None


class Format(NamedTuple):
    write: Callable[[Path, Scenes, Sensor], None]
    sensor: str
    scans_per_frame: Callable[[Sensor], int] = lambda sensor: 1  # from one labelled frame to the next
    most_scenes: tuple[float, float] = (math.inf, math.inf)  # for training and for validation


ROOMS_FORMAT, GLYPHS_FORMAT = "sunrgbd", "glyphs"
# The layouts for streets.
FORMATS = {
    "semantickitti": Format(semantickitti.write, "hdl64e"),
    "kitti": Format(kitti.write, "hdl64e"),
    "nuscenes": Format(nuscenes.write, "hdl32e", nuscenes.scans_per_key_frame, nuscenes.MOST_SCENES),
    "survey": Format(survey.write, "hdl64e"),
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
    progress: Progress = None,
) -> None:
    """Write a simulated data set, in a real one's official layout.

    Args:
        out: a new or empty folder.
        format: for streets "semantickitti", "kitti", "nuscenes" or "survey"; for rooms "sunrgbd"; or "glyphs".
        train_scenes: their number. Each scene is another street, room or, for glyphs, class.
        val_scenes: their number.
        frames: labelled frames in each scene.
        sensor: for streets, a name in `SENSORS` or a `Sensor`. The default is the format's own.
        seed: picks the scenes.
        progress: called with the numbers of scans or views that are done, and of all.

    Example:
        >>> simulate("streets", format="kitti", train_scenes=1, val_scenes=0, frames=1, sensor="vlp16")
        >>> Path("streets/training/velodyne/000000.bin").exists()
        True
    """
    formats = *FORMATS, ROOMS_FORMAT, GLYPHS_FORMAT
    if format not in formats:
        raise ValueError(f"unknown format {format!r}; choose from {', '.join(formats)}")
    sizes = {"train": train_scenes, "val": val_scenes}
    for split, size in sizes.items():
        check_count(f"{split}_scenes", size, least=0)
    if train_scenes + val_scenes == 0:
        raise ValueError("train_scenes and val_scenes are both 0: there is nothing to write")
    check_count("frames", frames, least=1)
    check_count("seed", seed, least=0)
    out = Path(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise FileExistsError(f"{out} exists and is not an empty folder")

    if format in FORMATS:
        _write_streets(out, format, sizes, frames, sensor, seed, progress)
    elif sensor is not None:
        raise ValueError(f"{format} has a camera, and takes no sensor")
    elif format == ROOMS_FORMAT:
        _write_rooms(out, sizes, frames, seed, progress)
    else:
        _write_glyphs(out, sizes, frames, seed)


def _write_streets(
    out: Path, format: str, sizes: dict[str, int], frames: int, sensor: str | Sensor | None, seed: int,
    progress: Progress,
) -> None:  # fmt: skip
    layout = FORMATS[format]
    lidar = find_sensor(layout.sensor if sensor is None else sensor)
    for (split, size), most in zip(sizes.items(), layout.most_scenes, strict=True):
        if size > most:
            raise ValueError(f"{split}_scenes is {size}, but {format} has names for only {most}")
    scans, done = (frames - 1) * layout.scans_per_frame(lidar) + 1, count(1)

    def scene(split: str, index: int) -> Iterator[Frame]:
        for frame in simulate_sequence(_scene_seed(seed, split, index), frames=scans, sensor=lidar):
            yield frame
            if progress:
                progress(next(done), scans * sum(sizes.values()))

    out.mkdir(parents=True, exist_ok=True)
    layout.write(out, {split: [scene(split, index) for index in range(size)] for split, size in sizes.items()}, lidar)


def _write_rooms(out: Path, sizes: dict[str, int], frames: int, seed: int, progress: Progress) -> None:
    if (wanted := sizes["val"] * frames) > LAST_VALIDATION_ID:
        raise ValueError(f"val_scenes × frames is {wanted}, but {ROOMS_FORMAT} has ids for only {LAST_VALIDATION_ID}")
    done = count(1)

    def views(split: str) -> Iterator[View]:
        for index in range(sizes[split]):
            for view in simulate_room(_scene_seed(seed, split, index), frames=frames):
                yield view
                if progress:
                    progress(next(done), frames * sum(sizes.values()))

    for split in sizes:
        sunrgbd.write(out, split, views(split))


def _write_glyphs(out: Path, sizes: dict[str, int], frames: int, seed: int) -> None:
    for split, size in sizes.items():
        for index in range(size):
            for number, image in enumerate(simulate_glyphs(_scene_seed(seed, split, index), frames=frames)):
                save(out / split / f"{split}-{index:03d}" / f"{number:03d}.png", image)


def _scene_seed(seed: int, split: str, index: int) -> tuple[int, int, int]:
    """NumPy ignores a seed's trailing zeros, so the last number is never 0."""
    return seed, index, 1 if split == "train" else 2
