"""The LIDAR_TOP scans of an official nuScenes tree, with their splits and poses, straight from its JSON tables."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lidar_models.datasets.checks import not_this_layout
from lidar_models.datasets.nuscenes.index import load_index
from lidar_models.datasets.nuscenes.splits import SCENE_NAMES
from lidar_models.datasets.splits import SPLIT_PARTS
from lidar_models.files.nuscenes_results import pose_matrix
from lidar_models.support.settings import look_up

VERSIONS = ("v1.0-trainval", "v1.0-test", "v1.0-mini")


class Sweep(NamedTuple):
    """One turn of LIDAR_TOP: a key frame, or one of those between them."""

    version: str
    row: int  # in the version's index
    token: str
    sample_token: str
    path: Path
    timestamp: int  # in microseconds
    scene: str
    is_key_frame: bool


class NuScenesTables:
    """The folder that holds `samples` and any of `VERSIONS`, or Pointcept's, which keeps that in `raw`."""

    def __init__(self, root: Path) -> None:
        for self.root in (root.absolute(), root.absolute() / "raw"):
            self.versions = [version for version in VERSIONS if (self.root / version / "sample_data.json").is_file()]
            if self.versions:
                break
        else:
            raise not_this_layout(root, f"tables in {', '.join(VERSIONS)}, as nuScenes' layout does")
        self._indexes: dict[str, np.ndarray] = {}

    def version(self, split: str) -> str | None:
        """The version that supplies a split. The mini one stands in only where the full one is absent."""
        is_test = "test" in look_up(SPLIT_PARTS, split, "split")
        choices = ("v1.0-test",) if is_test else ("v1.0-trainval", "v1.0-mini")
        return next((version for version in choices if version in self.versions), None)

    def key_frames(self, split: str) -> list[Sweep]:
        """Those of "train", "val", "trainval" or "test" that the tables list, by scene and then time."""
        if (version := self.version(split)) is None:
            return []
        index = self._index(version)
        rows = np.flatnonzero(index["is_key_frame"])
        if version in SCENE_NAMES:
            names = [name.encode() for part in SPLIT_PARTS[split.lower()] for name in SCENE_NAMES[version][part]]
            rows = rows[np.isin(index["scene"][rows], names)]
        return self._sweeps(version, rows.tolist())

    def before(self, sweep: Sweep) -> Iterator[Sweep]:
        """The chain of `prev` links: all earlier sweeps of the scene, key frames included, the latest first."""
        links, row = self._index(sweep.version)["prev"], sweep.row
        while 0 <= links[row] < row:  # rows are in time order, so this ends even on links that loop
            row = int(links[row])
            yield from self._sweeps(sweep.version, [row])

    def find(self, path: Path) -> Sweep | None:
        """The sweep stored at `path`, which is `samples/LIDAR_TOP/...` or `sweeps/LIDAR_TOP/...` of this tree."""
        file = "/".join(path.absolute().parts[-3:]).encode()
        for version in self.versions:
            if rows := np.flatnonzero(self._index(version)["file"] == file).tolist():
                return self._sweeps(version, rows)[0]
        return None

    def ego_pose(self, sweep: Sweep) -> np.ndarray:
        """(4, 4) from the vehicle to global coordinates."""
        return pose_matrix(self._index(sweep.version)["ego"][sweep.row])

    def pose(self, sweep: Sweep) -> np.ndarray:
        """(4, 4) from the sensor to global coordinates."""
        return self.ego_pose(sweep) @ pose_matrix(self._index(sweep.version)["mount"][sweep.row])

    def _index(self, version: str) -> np.ndarray:
        if version not in self._indexes:
            self._indexes[version] = load_index(self.root / version)
        return self._indexes[version]

    def _sweeps(self, version: str, rows: list[int]) -> list[Sweep]:
        fields = self._index(version)[rows][["token", "sample_token", "file", "timestamp", "scene", "is_key_frame"]]
        return [
            Sweep(version, row, token.decode(), sample.decode(), self.root / file.decode(), time, scene.decode(), key)
            for row, (token, sample, file, time, scene, key) in zip(rows, fields.tolist(), strict=True)
        ]
