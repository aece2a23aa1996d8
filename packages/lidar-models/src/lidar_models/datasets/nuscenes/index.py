"""One NumPy row for each LIDAR_TOP scan of a nuScenes version, joined from its JSON tables and cached."""

import json
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from lidar_models.files.cache import cached_arrays
from lidar_models.files.clouds.fields import records_of
from lidar_models.files.errors import naming

TABLES = ("sensor", "calibrated_sensor", "scene", "sample", "sample_data", "ego_pose")
CACHED_FROM_BYTES = 2**26  # smaller tables are parsed in under a second
_INDEX_FORMAT = 1  # goes up when the rows of any cached index change


def read_table(folder: Path, name: str, pick: Callable[[dict[str, Any]], Any]) -> dict[str, Any]:
    """`pick` of each row by token, unless it is None. Rows are dropped as they are parsed, since there are millions."""
    path, picked = folder / f"{name}.json", {}

    def keep(row: dict[str, Any]) -> None:
        if (value := pick(row)) is not None:
            picked[row["token"]] = value

    with naming(path):
        json.loads(path.read_text("utf-8"), object_hook=keep)
    return picked


def load_index(folder: Path) -> np.ndarray:
    """Read-only rows, by scene and then time.

    The fields are token, sample_token, file and scene (bytes), timestamp, is_key_frame, prev (a row, or -1), and the
    poses ego (to global) and mount (sensor to ego), each as x, y, z and a quaternion w, x, y, z.
    """
    return cached_rows(folder, TABLES, _build)


def cached_rows(folder: Path, tables: tuple[str, ...], build: Callable[[Path], np.ndarray]) -> np.ndarray:
    """`build(folder)`, kept in memory, and on disk if the tables that it reads are large, until one of them changes."""
    stats = {name: (folder / f"{name}.json").stat() for name in tables}
    return _load(folder.resolve(), tuple((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()), build)


@lru_cache(maxsize=6)
def _load(folder: Path, stamps: tuple[tuple[str, int, int], ...], build: Callable[[Path], np.ndarray]) -> np.ndarray:
    if sum(size for _, size, _ in stamps) < CACHED_FROM_BYTES:
        return build(folder)
    key = sha256(repr((_INDEX_FORMAT, str(folder), stamps)).encode()).hexdigest()[:32]
    return cached_arrays(f"nuscenes-{key}", 1, lambda: [build(folder)])[0]


def _build(folder: Path) -> np.ndarray:
    channels = read_table(folder, "sensor", lambda row: row["channel"])
    mounts = read_table(
        folder, "calibrated_sensor", lambda row: _pose(row) if channels[row["sensor_token"]] == "LIDAR_TOP" else None
    )
    scene_names = read_table(folder, "scene", lambda row: row["name"])
    scenes = read_table(folder, "sample", lambda row: scene_names[row["scene_token"]])
    scans = read_table(folder, "sample_data", lambda row: row if row["calibrated_sensor_token"] in mounts else None)
    with naming(folder / "sample_data.json"):
        rows = sorted(scans.values(), key=lambda row: (scenes[row["sample_token"]], row["timestamp"]))
        places = {row["token"]: place for place, row in enumerate(rows)}
        ego_tokens = [row["ego_pose_token"] for row in rows]
        columns = {
            "token": np.array([row["token"].encode() for row in rows], bytes),
            "sample_token": np.array([row["sample_token"].encode() for row in rows], bytes),
            "file": np.array([row["filename"].encode() for row in rows], bytes),
            "scene": np.array([scenes[row["sample_token"]].encode() for row in rows], bytes),
            "timestamp": np.array([row["timestamp"] for row in rows], np.int64),
            "is_key_frame": np.array([row["is_key_frame"] for row in rows], bool),
            "prev": np.array([places.get(row["prev"], -1) for row in rows], np.int32),
            "mount": np.array([mounts[row["calibrated_sensor_token"]] for row in rows], float).reshape(len(rows), 7),
        }
    needed = set(ego_tokens)
    egos = read_table(folder, "ego_pose", lambda row: _pose(row) if row["token"] in needed else None)
    with naming(folder / "ego_pose.json"):
        columns["ego"] = np.array([egos[token] for token in ego_tokens], float).reshape(len(rows), 7)

    index = records_of(columns, len(rows))
    index.flags.writeable = False
    return index


def _pose(row: dict[str, Any]) -> tuple[float, ...]:
    return (*row["translation"], *row["rotation"])
