"""Images with boxes in COCO's form (Lin et al., ECCV 2014)."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lidar_models.datasets.base import OnDemand
from lidar_models.datasets.checks import not_this_layout
from lidar_models.datasets.scannet.detection import ScanNetDetection
from lidar_models.datasets.splits import OWN_SPLITS, SPLIT_FOLDERS
from lidar_models.files.errors import naming
from lidar_models.files.images import read_image
from lidar_models.metrics.coco import coco_scores
from lidar_models.structures.images import Boxes2D, Image, LabelledImage
from lidar_models.support.settings import look_up

_OTHER_TASKS = "captions", "person_keypoints", "panoptic", "stuff"


class Frame(NamedTuple):
    """One image's entries in a label file."""

    file: Path  # of the labels
    entry: dict[str, Any]  # among its "images"
    annotations: list[dict[str, Any]]


class COCO:
    """2D detection in COCO's format. The classes are the files' categories.

    Args:
        root: a JSON file of labels, or a folder of those whose names or folders say train, val or test. With none
            for validation, the last fifth of the images validates.

    Example:
        >>> _ = Path("val.json").write_text('{"images": [], "categories": [{"id": 3, "name": "car"}]}')
        >>> COCO(".").classes
        ('car',)
    """

    task = "detect-2d"
    classes: tuple[str, ...] = ScanNetDetection.classes  # until a folder says otherwise
    places: ClassVar[tuple[str, ...]] = "*.json", "*/*.json"

    def __init__(self, root: str | PathLike) -> None:
        root = Path(root)
        self.root = root.parent if root.is_file() else root
        files = defaultdict(list)
        found = [root] if root.is_file() else sorted(path for place in self.places for path in root.glob(place))
        for path in (path for path in found if not path.name.startswith((".", *_OTHER_TASKS))):
            words = re.findall("[a-z]+", path.relative_to(self.root).as_posix().lower())
            files[next((SPLIT_FOLDERS[word] for word in words if word in SPLIT_FOLDERS), "")].append(path)
        if not files:
            raise not_this_layout(root, "JSON file of labels, such as COCO's `annotations/instances_train2017.json`")
        files = files if files.keys() - {""} else {"train": files[""]}  # type: ignore[assignment]
        self.files = {part: paths for part, paths in files.items() if part}
        first = self._file(next(part for part in ("val", "train", "test") if part in self.files))  # the smallest
        with naming(first):
            categories = sorted((int(row["id"]), str(row["name"])) for row in _content(first)["categories"])
        self.label_ids = tuple(number for number, _ in categories)
        self.classes = tuple(name for _, name in categories)

    def frames(self, split: str) -> list[Frame]:
        """List a split's frames, without reading their images."""
        return [frame for part in look_up(OWN_SPLITS, split, "split") for frame in self._frames(part)]

    def images(self, split: str) -> Sequence[LabelledImage]:
        """List a split's images with their 2D boxes, read on demand."""
        return OnDemand(self.frames(split), self.labelled_image)

    def labelled_image(self, frame: Frame) -> LabelledImage:
        """Read one frame's image and 2D boxes."""
        image = read_image(path := self.image_file(frame))
        stated = frame.entry.get("height"), frame.entry.get("width")
        if all(stated) and stated != image.shape[:2]:
            raise ValueError(
                f"{path} is {image.shape[1]} × {image.shape[0]}, but {frame.file.name} says {stated[1]} × {stated[0]}"
            )
        return LabelledImage(Image(image), self.objects(frame))

    def objects(self, frame: Frame) -> Boxes2D:
        """One frame's 2D boxes. A crowd has the label -1."""
        with naming(frame.file):
            boxes = np.array([row["bbox"] for row in frame.annotations], np.float64).reshape(len(frame.annotations), 4)
            if not np.isfinite(boxes).all() or (boxes[:, 2:] < 0).any():
                raise ValueError(f"a bbox of {frame.entry['file_name']} is not x, y, width and height")
        labels = [-1 if row.get("iscrowd") else self.label_ids.index(row["category_id"]) for row in frame.annotations]
        return Boxes2D(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), np.array(labels, np.int64))

    def image_file(self, frame: Frame) -> Path:
        """Find a frame's image: beside its label file, or in one of the usual folders."""
        name = frame.entry["file_name"].replace("\\", "/")
        part = frame.file.stem.removeprefix("instances_")
        homes = self.root, *([self.root.parent] if frame.file.parent.name == "annotations" else [])
        folders = [home / below for home in homes for below in (part, f"images/{part}", "images", "")]
        for folder in frame.file.parent, *folders:
            if (folder / name).is_file():
                return folder / name
        raise FileNotFoundError(
            f"{frame.file} names the image {name}, which is neither beside it nor in {self.root / part}"
        )

    def labels(self, frames: Sequence[Frame], ids: Sequence[Any]) -> dict[str, Any]:
        """The frames' labels as a COCO file holds them, with these ids for the images."""
        rows = [
            row | {"image_id": number} for number, frame in zip(ids, frames, strict=True) for row in frame.annotations
        ]
        categories = [{"id": number, "name": name} for number, name in zip(self.label_ids, self.classes, strict=True)]
        return {"images": [{"id": number} for number in ids], "annotations": rows, "categories": categories}

    def score_results(self, path: Path, split: str) -> dict[str, Any]:
        """COCO's APs for its one file of results, or for a folder that `predict` wrote."""
        frames = self.frames(split)
        ids = [frame.entry["id"] for frame in frames]
        with naming(path):
            if path.is_dir():
                files = {file.stem: file for file in path.rglob("*.json")}
                found = (json.loads(files[Path(frame.entry["file_name"]).stem].read_bytes()) for frame in frames)
                rows = [row | {"image_id": number} for number, own in zip(ids, found, strict=True) for row in own]
            else:
                rows = json.loads(path.read_bytes())
            if strays := {row["image_id"] for row in rows} - set(ids):
                raise ValueError(f"it has results for the image {strays.pop()}, which is not in the split {split!r}")
            return coco_scores(self.labels(frames, ids), rows)

    def _file(self, part: str) -> Path:
        if len(self.files[part]) > 1:
            raise ValueError(
                f"cannot tell whether to use {self.files[part][0]} or {self.files[part][1]}; move one away"
            )
        return self.files[part][0]

    def _frames(self, part: str) -> list[Frame]:
        if part != "test" and "val" not in self.files and "train" in self.files:
            frames = self._read(self._file("train"))
            cut = len(frames) - max(len(frames) // 5, len(frames) >= 2)
            return frames[:cut] if part == "train" else frames[cut:]
        return self._read(self._file(part)) if part in self.files else []

    def _read(self, path: Path) -> list[Frame]:
        content, by_image = _content(path), defaultdict(list)
        with naming(path):
            names = {row["id"]: str(row["name"]) for row in content["categories"]}
            id_of_name = dict(zip(self.classes[::-1], self.label_ids[::-1], strict=True))  # the first of a name counts
            own = {number: id_of_name[name] for number, name in names.items() if name in id_of_name}
            for row in content.get("annotations", ()):
                if row["category_id"] not in own:
                    name = names.get(row["category_id"], row["category_id"])
                    raise ValueError(f"the category {name!r} is not among {', '.join(self.classes)}")
                kept = {key: row[key] for key in ("area", "iscrowd") if key in row}
                by_image[row["image_id"]].append(kept | {"bbox": row["bbox"], "category_id": own[row["category_id"]]})
            return [
                Frame(path, entry | {"file_name": str(entry["file_name"])}, by_image[entry["id"]])
                for entry in content["images"]
            ]


def _content(path: Path) -> dict[str, Any]:
    return _parsed(path, path.stat().st_mtime_ns, path.stat().st_size)


@functools.lru_cache(maxsize=2)
def _parsed(path: Path, *_: int) -> dict[str, Any]:
    with naming(path):
        return json.loads(path.read_bytes(), object_hook=_without_segmentation)


def _without_segmentation(row: dict[str, Any]) -> dict[str, Any]:
    """Drop an annotation's polygons as it is parsed, since they would take most of the memory."""
    row.pop("segmentation", None)
    return row


def result_rows(found: Boxes2D, ids: Sequence[int], **more: Any) -> list[dict[str, Any]]:
    """COCO's form of detections."""
    assert found.scores is not None
    boxes = np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]]).astype(float).round(3).tolist()
    rows = zip(boxes, found.box_labels.tolist(), found.scores.astype(float).round(6).tolist(), strict=True)
    return [{**more, "category_id": ids[label], "bbox": box, "score": score} for box, label, score in rows]
