"""Point cloud files: finding them, reading them, and writing copies with a label for each point."""

import csv
import struct
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lidar_models.files.clouds import arrays, las, las_copy, packed, pcd, ply, text
from lidar_models.files.clouds.columns import RESULT_FIELD, Hints, role_of
from lidar_models.files.clouds.fields import as_type, metres_per
from lidar_models.files.clouds.pointcept import is_scene_folder, read_scene_folder
from lidar_models.files.errors import naming
from lidar_models.files.folders import find_files
from lidar_models.structures.cloud import Cloud

Columns = str | Sequence[str] | None


class Format(NamedTuple):
    """How one kind of file is read, and copied with labels."""

    read: Callable[[Path, Hints], Cloud]
    # Copies a source file to a target with a field of these values, which replaces any field of that name.
    write: Callable[[Path, Path, str, np.ndarray, Hints], None] | None = None


class Listing(NamedTuple):
    """What a folder holds."""

    clouds: list[Path]
    passed_over: list[Path]  # files that look like data, but are not read


_TEXT = Format(text.read, text.write)
FORMATS = {
    ".bin": Format(packed.read),
    ".npy": Format(arrays.read_npy, arrays.write_npy),
    ".npz": Format(arrays.read_npz),
    ".pcd": Format(pcd.read, pcd.write),
    ".ply": Format(ply.read, ply.write),
    ".las": Format(las.read, las_copy.write),
    ".laz": Format(las.read, las_copy.write),
    **dict.fromkeys([".xyz", ".csv", ".tsv", ".txt", ".pts", ".asc"], _TEXT),
}
_UNREADABLE = ".e57", ".ptx", ".ptg", ".rcp", ".rcs", ".fls", ".zfs", ".rxp", ".rdbx", ".lvx", ".lvx2", ".pcap", ".osf"
_UNREADABLE += ".zlas", ".xyzi", ".xyzn", ".xyzrgb", ".obj", ".vtk", ".drc", ".h5", ".pth", ".bag", ".mcap", ".db3"  # type: ignore[assignment]
_TABLES = ".csv", ".tsv", ".txt"
_LABEL_FOLDERS = ("labels", "imagesets")
_VOTENET_LABELS = ("_bbox.npy", "_votes.npz", "_sem_label.npy", "_ins_label.npy")  # they lie beside its clouds
_DAMAGE = EOFError, OverflowError, csv.Error, struct.error


def read_cloud(
    path: str | PathLike, *, columns: Columns = None, label_field: str | None = None, unit: str | None = None
) -> Cloud:
    """Read a point cloud file, or a scene folder that Pointcept prepared.

    Args:
        path: a .bin, .pcd, .ply, .las, .laz, .npy or .npz file, text such as .csv or .xyz, or such a folder.
        columns: the names of a headerless file's columns, such as "x,y,z,intensity,time". `_` skips one, and
            "float64:x,y,z" gives a `.bin` file's type from that column on. A file that names its fields ignores it.
        label_field: the field with the labels, if the file has it. It is then no intensity, colour or normal.
        unit: that of the coordinates ("m", "cm", "mm", "ft" or "usft"), for a file that does not state its own.

    Returns:
        Every point, with `xyz` (N, 3) in metres. A faulty file raises a ValueError that names it and the cause.

    Example:
        >>> np.float32([[1, 2, 3, 0.5, 0.1]]).tofile("scan.bin")
        >>> read_cloud("scan.bin", columns="x,y,z,intensity,time").xyz.tolist()
        [[1.0, 2.0, 3.0]]
    """
    path = path if isinstance(path, Path) else Path(path)
    suffix = path.suffix.lower()
    metres = 1 if unit is None else metres_per(unit)
    if (suffix not in FORMATS or path.is_dir()) and is_scene_folder(path):
        cloud = read_scene_folder(path)
    elif suffix not in FORMATS:
        raise ValueError(f"{path}: not a point cloud format that can be read; those are {', '.join(FORMATS)}")
    else:
        with naming(path, *_DAMAGE):
            cloud = FORMATS[suffix].read(path, Hints(columns or None, label_field, unit))
            if unit is None and cloud.xyz.itemsize == 8 and _are_degrees(cloud.xyz):
                raise ValueError("its x and y look like degrees; reproject it, say to UTM, or confirm with --unit m")
        if suffix != ".npz":  # the other readers apply the unit themselves
            return cloud
    return cloud if metres == 1 else replace(cloud, xyz=cloud.xyz.astype(np.float64) * metres)


def _are_degrees(xyz: np.ndarray) -> bool:
    """Whether x and y are longitude and latitude: as metres, under a millimetre wide for each metre of height."""
    if len(xyz) < 16 or not abs(xyz.item(0, 0) - xyz.item(-1, 0)) < 1:
        return False
    sample = xyz[:: len(xyz) // 500 | 1]
    with np.errstate(invalid="ignore", over="ignore"):
        x, y, z = np.ptp(sample, axis=0)
    return bool(0 < min(x, y) <= max(x, y) < z / 1000 and 1 < np.abs(sample[0, :2]).max() <= 360)


def holds_labels(path: Path) -> bool:
    """Whether a cloud's format has room for a label."""
    return path.suffix.lower() in FORMATS and FORMATS[path.suffix.lower()].write is not None


def check_field(source: Path, field: str, values: np.ndarray, *, columns: Columns = None) -> None:
    """Raise if a copy of `source` could not hold these ids in `field`, so that no inference is wasted.

    Args:
        source: a file that `holds_labels`.
        field: as the file spells it, or a new name.
        values: every id that may be written, with the one for rows that are no return.
        columns: as for `read_cloud`.
    """
    write = FORMATS[source.suffix.lower()].write
    values = np.asarray(values)
    with source.open("rb") as file:  # a survey is slow to read, and a new field always fits
        is_new = field.startswith(RESULT_FIELD) and field.encode() not in file.read(2**16)
    cloud = None if is_new or write is las_copy.write else read_cloud(source, columns=columns)
    with naming(source, *_DAMAGE):
        if write is las_copy.write:
            las_copy.check_field(source, field, values)
        elif write is arrays.write_npy:
            arrays.check_npy(source, field, values)
        if cloud is not None and field in cloud.fields:
            if role_of(cloud, field) == "coordinate":
                raise ValueError(f"labels cannot go in {field}, which is a coordinate; name a new --field")
            if write is not text.write:
                as_type(values, cloud.fields[field].dtype, field)


def write_labelled(source: Path, target: Path, field: str, values: np.ndarray, *, columns: Columns = None) -> None:
    """Copy a cloud in its own format, with a label for each point.

    Args:
        source: a file that `holds_labels`.
        target: the copy.
        field: the one to replace, as the file spells it, or to add.
        values: (N,) whole numbers.
        columns: as for `read_cloud`.
    """
    write = FORMATS[source.suffix.lower()].write
    assert write is not None
    with naming(source, *_DAMAGE):
        write(source, target, field, values, Hints(columns or None))


def holds_clouds(path: Path) -> bool:
    """Whether a path is a folder of clouds. A scene folder of Pointcept's is one cloud itself."""
    return path.is_dir() and not is_scene_folder(path)


def list_folder(path: Path) -> Listing:
    """The clouds in and below a folder, and the files that look like data but are not read.

    Args:
        path: a folder, or one cloud.

    Returns:
        `clouds`, damaged ones too, and `passed_over`: tables with no x, y and z, `.txt` files beside clouds of other
        formats, and formats that cannot be read. Label files and images are in neither.
    """
    files = find_files(path, skipping=_LABEL_FOLDERS)
    if not holds_clouds(path):
        return Listing([path], [])
    scenes = {file.parent for file in files if file.name == "coord.npy"}
    files = [file for file in files if file.suffix.lower() in (*FORMATS, *_UNREADABLE)]
    files = [file for file in files if not file.name.endswith(_VOTENET_LABELS)]
    files = list(dict.fromkeys(file.parent if file.parent in scenes else file for file in files))
    files = _without_label_files(files)
    readable = [file for file in files if file in scenes or file.suffix.lower() in FORMATS]
    others = [file for file in readable if file.suffix.lower() != ".txt" and not _is_notes(file)]
    # Beside clouds of other formats, .txt files are notes or poses. With no cloud at all, reading the tables says why.
    clouds = others or [file for file in readable if not _is_notes(file)] or readable
    if not clouds:
        found = f", but has {files[0].name}; convert such files first" if files else ""
        raise FileNotFoundError(f"{path} holds no point clouds ({', '.join(FORMATS)}){found}")
    taken = set(clouds)
    return Listing(clouds, [file for file in files if file not in taken])


def _without_label_files(files: list[Path]) -> list[Path]:
    """Drop each `.txt`, and each `.npy` of one column, that has the name of a cloud beside it."""
    names = Counter(file.with_suffix("") for file in files)
    shared = {file for file in files if file.suffix.lower() == ".npy" and names[file.with_suffix("")] > 1}
    files = [file for file in files if not (file in shared and _is_one_column(file))]
    names = Counter(file.with_suffix("") for file in files)
    return [file for file in files if file.suffix.lower() != ".txt" or names[file.with_suffix("")] == 1]


def _is_notes(file: Path) -> bool:
    try:
        return file.suffix.lower() in _TABLES and text.is_other_table(file)
    except (OSError, csv.Error):
        return False


def _is_one_column(file: Path) -> bool:
    try:
        shape, dtype = arrays.array_layout(file)
    except (OSError, ValueError, TypeError, *_DAMAGE):
        return True  # beside a cloud of its name, a damaged array is reported when it is read as labels
    return not dtype.names and shape[1:] in ((), (1,))
