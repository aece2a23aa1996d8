"""Point cloud files: reading them, and writing copies with a label for each point."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lidar_models.files.clouds import arrays, las, pcd, ply, text
from lidar_models.files.clouds.pointcept import is_scene_folder, read_scene_folder
from lidar_models.files.errors import naming
from lidar_models.files.finding import find_files
from lidar_models.structures.cloud import Cloud


class Format(NamedTuple):
    read: Callable[[Path], Cloud]
    # Copies a source file to a target with a field of these values, which replaces any field of that name.
    write: Callable[[Path, Path, str, np.ndarray], None] | None = None


_TEXT = Format(text.read, text.write)
FORMATS = {
    ".bin": Format(arrays.read_bin),
    ".npy": Format(arrays.read_npy, arrays.write_npy),
    ".npz": Format(arrays.read_npz),
    ".pcd": Format(pcd.read, pcd.write),
    ".ply": Format(ply.read, ply.write),
    ".las": Format(las.read, las.write),
    ".laz": Format(las.read, las.write),
    ".xyz": _TEXT,
    ".csv": _TEXT,
    ".tsv": _TEXT,
    ".txt": _TEXT,
}
_LABEL_FOLDERS = ("labels", "imagesets")
_VOTENET_LABELS = ("_bbox.npy", "_votes.npz", "_sem_label.npy", "_ins_label.npy")  # they lie beside its clouds


def read_cloud(path: str | PathLike) -> Cloud:
    """Read a file of one of the `FORMATS`, or Pointcept's scene folder."""
    path = Path(path)
    if is_scene_folder(path):
        return read_scene_folder(path)
    if path.suffix.lower() not in FORMATS:
        raise ValueError(f"{path}: not a point cloud format that can be read; those are {', '.join(FORMATS)}")
    with naming(path, EOFError, OverflowError):
        return FORMATS[path.suffix.lower()].read(path)


def holds_labels(path: Path) -> bool:
    """Whether a cloud's format has room for a label."""
    return path.suffix.lower() in FORMATS and FORMATS[path.suffix.lower()].write is not None


def write_labelled(source: Path, target: Path, field: str, values: np.ndarray) -> None:
    write = FORMATS[source.suffix.lower()].write
    assert write is not None
    with naming(source, OverflowError):
        write(source, target, field, values)


def holds_clouds(path: Path) -> bool:
    """Pointcept's scene folders are clouds themselves."""
    return path.is_dir() and not is_scene_folder(path)


def find_clouds(path: Path) -> list[Path]:
    """A cloud itself, or all those in and below a folder, with `scan9` before `scan10`."""
    files = find_files(path, skipping=_LABEL_FOLDERS)
    if not holds_clouds(path):
        return [path]
    files = [file for file in files if file.suffix.lower() in FORMATS and not file.name.endswith(_VOTENET_LABELS)]
    found = list(dict.fromkeys(file.parent if is_scene_folder(file.parent) else file for file in files))
    # Beside clouds of other formats, .txt files are notes, poses or labels.
    if not (clouds := [file for file in found if file.suffix.lower() != ".txt"] or found):
        raise FileNotFoundError(f"{path} holds no point clouds ({', '.join(FORMATS)})")
    return clouds
