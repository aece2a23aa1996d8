"""nuScenes-lidarseg (Caesar et al., CVPR 2020; Fong et al., RA-L 2022): its classes, label files and submissions."""

import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from lidar_models.datasets.base import Benchmark
from lidar_models.datasets.checks import check_length
from lidar_models.datasets.nuscenes.layout import NuScenesLayout
from lidar_models.datasets.nuscenes.tables import Sweep
from lidar_models.files.labels import decode_ids
from lidar_models.files.nuscenes_results import META
from lidar_models.files.saving import atomic

# Each class's ids in the label files. The others from 0 to 31 are ignored.
RAW_IDS = {
    "barrier": (9,),
    "bicycle": (14,),
    "bus": (15, 16),
    "car": (17,),
    "construction_vehicle": (18,),
    "motorcycle": (21,),
    "pedestrian": (2, 3, 4, 6),
    "traffic_cone": (12,),
    "trailer": (22,),
    "truck": (23,),
    "driveable_surface": (24,),
    "other_flat": (25,),
    "sidewalk": (26,),
    "terrain": (27,),
    "manmade": (28,),
    "vegetation": (30,),
}
_STAND_IN_ID = 11  # The server rejects 0, so a row that was no real return is submitted as driveable_surface.


class NuScenesLidarseg(NuScenesLayout, Benchmark[Sweep]):
    """nuScenes' LiDAR semantic segmentation, in 16 classes. A frame is a `Sweep`.

    Args:
        root: the folder with `samples`, `lidarseg` and tables such as `v1.0-trainval`.

    Example:
        >>> len(NuScenesLidarseg.classes), NuScenesLidarseg.classes[:2]
        (16, ('barrier', 'bicycle'))
    """

    classes = tuple(RAW_IDS)
    label_ids = tuple(range(1, len(RAW_IDS) + 1))
    absent_iou = None

    def labels(self, frame: Sweep, points: int | None = None) -> np.ndarray:
        return _read_ids(self.label_file(frame), list(RAW_IDS.values()), range(32), points)

    def earlier(self, frame: Sweep, count: int) -> Sequence[Sweep]:
        key_frames = (sweep for sweep in self.tables.before(frame) if sweep.is_key_frame and sweep.path.exists())
        return list(islice(key_frames, count))

    def write_submission(self, out: Path, split: str, predictions: Iterable[tuple[Sweep, np.ndarray]]) -> None:
        name = self._kit_name(split)
        ids = np.array([*self.label_ids, _STAND_IN_ID], np.uint8)
        with atomic(out) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(f"{name}/submission.json", json.dumps({"meta": META}))
            for frame, labels in predictions:
                archive.writestr(f"lidarseg/{name}/{frame.token}_lidarseg.bin", ids[labels].tobytes())

    def results(self, folder: Path, split: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for frame in self.frames(split):
            truth = self.labels(frame)
            path = folder / "lidarseg" / self._kit_name(split) / f"{frame.token}_lidarseg.bin"
            yield _read_ids(path, self.label_ids, self.label_ids, len(truth)), truth

    def label_file(self, frame: Sweep) -> Path:
        return self.tables.root / "lidarseg" / frame.version / f"{frame.token}_lidarseg.bin"

    def _kit_name(self, split: str) -> str:
        """What the development kit calls the split."""
        return ("mini_" if self.tables.version(split) == "v1.0-mini" else "") + split.lower()


def _read_ids(path: Path, ids: Sequence[Sequence[int] | int], known: Sequence[int], points: int | None) -> np.ndarray:
    return decode_ids(path, check_length(path, np.fromfile(path, np.uint8), points), ids, known)
