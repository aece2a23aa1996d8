"""The readers of clouds, beside the fastest library for each format; and of data sets, beside their bytes."""

import re
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import laspy
import numpy as np
import pyarrow.csv
import trimesh
from pypcd4 import Encoding, PointCloud

from benchmarks.harness import INSTALLED, Peer, assert_close
from benchmarks.sweep.cases import Case
from benchmarks.sweep.clouds import SAMPLES, Input
from lidar_models import load_recipe, read_cloud
from lidar_models.datasets import open_dataset, task_of
from lidar_models.tasks import TASKS

REAL = {
    "semantickitti": "semantickitti",
    "kitti": "kitti",
    "kitti-images": "kitti",
    "nuscenes": "nuscenes",
    "sunrgbd": "sunrgbd",
    "rgbd": "rgbd_7scenes",
}


def cases(given: Input) -> Iterator[Case]:
    if given.clouds > 1:
        return
    with tempfile.TemporaryDirectory() as folder:
        for title, path, peers in _files(Path(folder), given.points.numpy()):
            yield Case(
                f"`read_cloud`, {title}",
                partial(read_cloud, path),
                [Peer(name, INSTALLED, partial(read, path), _check_points) for name, read in peers.items()],
            )


def _check_points(cloud, theirs):
    assert_close(cloud.xyz, np.array(getattr(theirs, "vertices", theirs))[:, :3], 1e-6)


def _files(folder: Path, rows: np.ndarray):
    rows.tofile(folder / "a.bin")
    yield ".bin", folder / "a.bin", {"NumPy": lambda path: np.fromfile(path, np.float32).reshape(-1, 4)}
    np.save(folder / "a.npy", rows)
    yield ".npy", folder / "a.npy", {"NumPy": np.load}
    for encoding in Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED:
        PointCloud.from_xyzi_points(rows).save(folder / "a.pcd", encoding)
        yield f"PCD, {encoding.value}", folder / "a.pcd", {"pypcd4": lambda path: PointCloud.from_path(path).numpy()}
    for encoding in "ascii", "binary":
        trimesh.PointCloud(rows[:, :3]).export(folder / "a.ply", encoding=encoding)
        yield f"PLY, {encoding}", folder / "a.ply", {"trimesh": partial(trimesh.load, process=False)}
    las = laspy.LasData(laspy.LasHeader(point_format=6, version="1.4"))
    las.x, las.y, las.z = rows[:, :3].T
    for suffix in "las", "laz":
        las.write(folder / f"a.{suffix}")
        yield suffix.upper(), folder / f"a.{suffix}", {"laspy": lambda path: laspy.read(path).xyz}
    np.savetxt(folder / "a.csv", rows, "%.4f", ",", header="x,y,z,intensity", comments="")
    peers = {
        "NumPy": partial(np.loadtxt, delimiter=",", skiprows=1),
        "pyarrow": lambda path: np.column_stack(pyarrow.csv.read_csv(path).columns),
    }
    yield "CSV", folder / "a.csv", peers


def dataset_cases() -> Iterator[tuple[str, Case]]:
    """One labelled frame of each: a real one where the samples have any, and else one of the tests' tiny ones."""
    sys.path.append(str(Path(__file__).parents[2] / "packages/lidar-models/tests/helpers"))
    from integration.tiny_recipes import write_layouts

    config = load_recipe("link-semantickitti").config()
    with tempfile.TemporaryDirectory() as folder:
        for name, path in write_layouts(Path(folder)).items():
            is_real = name in REAL and (SAMPLES / REAL[name]).exists()
            dataset = open_dataset(SAMPLES / REAL[name] if is_real else path, name)
            read = partial(TASKS[task_of(dataset)].examples(dataset, "trainval", config).__getitem__, 0)
            read()
            before = _bytes_read()
            read()
            yield "real" if is_real else "tiny", Case(f"`{name}`", read, touched=2 * (_bytes_read() - before))


def _bytes_read() -> int:
    return int(re.findall(r"rchar: (\d+)", Path("/proc/self/io").read_text())[0])
