"""nuScenes' detection benchmark (Caesar et al., CVPR 2020): boxes, sweeps, scores and submissions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import islice, takewhile
from os import PathLike
from pathlib import Path

import numpy as np

from lidar_models.datasets.base import DetectionBenchmark
from lidar_models.datasets.checks import check_detections
from lidar_models.datasets.nuscenes.annotations import has_attributes, load_annotations, of_sample
from lidar_models.datasets.nuscenes.layout import NuScenesLayout
from lidar_models.datasets.nuscenes.tables import Sweep
from lidar_models.files import nuscenes_results as results
from lidar_models.files.nuscenes_results import BICYCLE_RACK
from lidar_models.structures.boxes import Boxes
from lidar_models.structures.cloud import Cloud
from lidar_models.support.progress import console

OLDEST_SWEEP = 1_000_000  # microseconds
TRAINING_SHARE = 0.75  # of a lone scene
MOVING_SPEED = 0.2  # m/s
# A detection's attribute when it stands, and when it moves.
_ATTRIBUTE_RULE = {
    **dict.fromkeys(("car", "truck", "construction_vehicle", "trailer"), ("vehicle.parked", "vehicle.moving")),
    **dict.fromkeys(("motorcycle", "bicycle"), ("cycle.without_rider", "cycle.with_rider")),
    **dict.fromkeys(("barrier", "traffic_cone"), ("", "")),
    "bus": ("vehicle.stopped", "vehicle.moving"),
    "pedestrian": ("pedestrian.standing", "pedestrian.moving"),
}
_ATTRIBUTES = np.array([list(map(results.ATTRIBUTES.index, _ATTRIBUTE_RULE[name])) for name in results.CLASSES])


class NuScenesDetection(NuScenesLayout, DetectionBenchmark[Sweep]):
    """nuScenes' 3D detection, in 10 classes, read straight from its tables. A frame is a `Sweep`.

    Args:
        root: the folder with `samples`, `sweeps` and tables such as `v1.0-trainval`. If it holds the scans of only
            one scene, that is split by time.

    Example:
        >>> len(NuScenesDetection.classes), NuScenesDetection.classes[:2]
        (10, ('car', 'truck'))
    """

    classes = results.CLASSES
    headline = "nds"

    def frames(self, split: str) -> list[Sweep]:
        if split.lower() not in ("train", "val") or not (scene := self._lone_scene):
            return super().frames(split)
        cut = int(TRAINING_SHARE * len(scene))
        _say_once(
            f"{self.tables.root} holds {scene[0].scene} alone, so it is split by time: "
            f"the first {cut} frames train and the last {len(scene) - cut} validate"
        )
        return scene[:cut] if split.lower() == "train" else scene[cut:]

    def cloud(self, frame: Sweep) -> Cloud:
        return replace(super().cloud(frame), time=1e-6 * frame.timestamp)

    def past_cloud(self, frame: Sweep) -> Cloud:
        """Read a past sweep without the ego vehicle's own returns, which would leave a trail."""
        cloud = self.cloud(frame)
        return cloud[np.flatnonzero((np.abs(cloud.xyz[:, 0]) >= 1) | (np.abs(cloud.xyz[:, 1]) >= 1))]

    def earlier(self, frame: Sweep, count: int) -> list[Sweep]:
        recent = takewhile(lambda sweep: frame.timestamp - sweep.timestamp <= OLDEST_SWEEP, self.tables.before(frame))
        return list(islice((sweep for sweep in recent if sweep.path.exists()), count))

    def is_labelled(self, frame: Sweep) -> bool:
        return frame.is_key_frame and frame.version != "v1.0-test"

    def objects(self, frame: Sweep) -> Boxes:
        rows, pose = self._annotations(frame), self.pose(frame)
        rows = rows[(rows["box"]["label"] != BICYCLE_RACK) & (rows["box"]["empty"] == 0)]
        boxes, turn = rows["box"], pose[:3, :3]
        centers, yaws = (boxes["translation"] - pose[:3, 3]) @ turn, results.headings(boxes["rotation"], turn.T)
        velocities = np.column_stack([boxes["velocity"], rows["climb"]]) @ turn[:, :2]
        return Boxes(
            np.column_stack([centers, boxes["size"][:, [1, 0, 2]], yaws]).astype(np.float32),
            boxes["label"].astype(np.int64),
            velocities=velocities.astype(np.float32),
        )

    def score(self, split: str, detections: Sequence[Boxes]) -> dict[str, float]:
        frames = self.frames(split)
        check_detections(split, frames, detections)
        return self._score(frames, list(map(self._global_boxes, frames, detections)))

    def write_submission(self, out: Path, split: str, predictions: Iterable[tuple[Sweep, Boxes]]) -> None:
        samples = ((frame.sample_token, self._global_boxes(frame, detections)) for frame, detections in predictions)
        results.write_results(out, samples)

    def score_submission(self, path: str | PathLike) -> dict[str, float]:
        """Score a file from any program. Its samples must be those of one split: all of them, or all with scans."""
        found = results.read_results(Path(path))
        for choose in (self.tables.key_frames, self.frames):
            for split in ("val", "train", "trainval"):
                try:
                    frames = {frame.sample_token: frame for frame in choose(split)}
                except FileNotFoundError:  # the tables are enough to score
                    continue
                if found and found.keys() == frames.keys():
                    return self._score([frames[token] for token in found], list(found.values()))
        wanted = {frame.sample_token for frame in self.tables.key_frames("val")}
        raise ValueError(
            f"{path}: its samples are not those of val, train or trainval in {self.tables.root}. It lacks "
            f"{len(wanted - found.keys())} of val's {len(wanted)}, and has {len(found.keys() - wanted)} others; "
            "a sample without detections needs an empty list"
        )

    @cached_property
    def _lone_scene(self) -> list[Sweep]:
        """The key frames of the only scene on disk; none if there are several scenes."""
        present: list[Sweep] = []
        for frame in self.tables.key_frames("trainval"):
            if frame.path.exists():
                if present and frame.scene != present[0].scene:
                    return []
                present.append(frame)
        return present

    def _annotations(self, frame: Sweep) -> np.ndarray:
        if not frame.is_key_frame:
            raise ValueError(f"{frame.path} is not a key frame, so it has no labels")
        return of_sample(load_annotations(self.tables.root / frame.version), frame.sample_token)

    def _global_boxes(self, frame: Sweep, detections: Boxes) -> np.ndarray:
        """The best detections that a submission has room for, in global coordinates and upright as the labels are."""
        rows = np.flatnonzero(detections.box_labels >= 0)
        if len(rows) > results.MOST_BOXES:
            rows = rows[np.sort(np.argsort(-detections.required_scores[rows], kind="stable")[: results.MOST_BOXES])]
        found, pose = detections[rows], self.pose(frame)
        local, turn = found.boxes.astype(np.float64), pose[:3, :3]
        forward = turn[:2, :2] @ np.stack([np.cos(local[:, 6]), np.sin(local[:, 6])])
        half_yaws = np.arctan2(forward[1], forward[0]) / 2

        boxes = np.zeros(len(found), results.BOX)
        boxes["translation"], boxes["size"] = local[:, :3] @ turn.T + pose[:3, 3], local[:, [4, 3, 5]]
        boxes["rotation"][:, 0], boxes["rotation"][:, 3] = np.cos(half_yaws), np.sin(half_yaws)
        if found.velocities is not None:
            boxes["velocity"] = np.where(np.isfinite(found.velocities), found.velocities, 0) @ turn[:2, :2].T
        moves = np.hypot(*boxes["velocity"].T) > MOVING_SPEED
        boxes["score"], boxes["label"] = found.required_scores, found.box_labels
        boxes["attribute"] = _ATTRIBUTES[found.box_labels, moves.astype(np.int64)]
        return results.check_boxes(boxes, f"the detections in {frame.path}")

    def _score(self, frames: Sequence[Sweep], detections: Sequence[np.ndarray]) -> dict[str, float]:
        from lidar_models.metrics.nuscenes import detection_scores  # which imports Numba

        if not frames or frames[0].version == "v1.0-test":
            raise ValueError(f"{self.tables.root} has no labelled frames in this split")
        if not has_attributes(folder := self.tables.root / frames[0].version):
            _say_once(f"{folder} has no attribute table, so the attribute error counts as 1 and NDS is at most 90")
        annotations = load_annotations(folder)
        labels = [of_sample(annotations, frame.sample_token)["box"] for frame in frames]
        return detection_scores(labels, detections, np.array([self.tables.ego_pose(frame)[:2, 3] for frame in frames]))


@cache
def _say_once(message: str) -> None:
    console.print(message)
