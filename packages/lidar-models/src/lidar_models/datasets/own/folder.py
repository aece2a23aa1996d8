"""What own folders share: finding their clouds and labels, and splitting them."""

import fnmatch
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lidar_models.datasets.own.settings import OwnData, Value
from lidar_models.datasets.reading import OWN_SPLITS, SPLIT_FOLDERS
from lidar_models.datasets.tiles import lies_far, sample_of
from lidar_models.files.clouds import find_clouds, read_cloud
from lidar_models.structures.cloud import Cloud
from lidar_models.support.progress import track
from lidar_models.support.settings import look_up

MAX_CLASSES = 1000
SURVEY_POINTS = 500_000  # no sensor's single scan has more
FEW_FILES = 5  # a survey in fewer is split within each file


class Frame(NamedTuple):
    path: Path
    strip: str | None = None  # "train" or "val", for that part of the file alone


class OwnFolder:
    """Opening it reads every file's labels. `settings` then holds all that was found, and `frames` follow from it."""

    label_suffixes: ClassVar[tuple[str, ...]]
    unit: ClassVar[str]  # what is labelled

    def __init__(self, root: Path, settings: OwnData | None = None) -> None:
        self.root, self.settings = Path(root).absolute(), settings or OwnData()
        files = find_clouds(self.root)
        label_files = {self.label_file(path) for path in files}
        self.files = [path for path in files if path not in label_files]
        counted = {path: self.count_labels(path) for path in track(self.files, "Reading labels")}
        self.counts = sum(counted.values(), Counter[Value]())
        if len(self.counts) > MAX_CLASSES:
            raise ValueError(
                f"{root} has {len(self.counts):,} different labels, past the limit of {MAX_CLASSES:,}; "
                "if they number objects, choose another data.label_field"
            )
        self.settings = self.settings.model_copy(update=self.meanings())
        self.table = {value: label for label, own in enumerate(self.settings.classes.values()) for value in own}
        self.table |= dict.fromkeys(self.settings.ignore or (), -1)
        for path, counts in counted.items():
            if strays := [value for value in counts if value not in self.table]:
                raise ValueError(f"{path}: the label {strays[0]!r} is in neither data.classes nor data.ignore")
        labelled = [path for path in self.files if self.is_labelled(path, counted[path])]
        if not labelled or not self.classes:
            raise ValueError(f"none of the {len(self.files)} clouds in {root} has {self.where_labels_go()}")
        if self.settings.survey is None:
            first = read_cached(labelled[0])
            self.settings = self.settings.model_copy(update={"survey": len(first) > SURVEY_POINTS or lies_far(first)})
        self._divide(labelled)

    def count_labels(self, path: Path) -> Counter[Value]:
        raise NotImplementedError

    def meanings(self) -> dict[str, Any]:
        """The settings `classes` and `ignore`, given `self.counts`."""
        raise NotImplementedError

    def is_labelled(self, path: Path, counts: Counter[Value]) -> bool:
        raise NotImplementedError

    def where_labels_go(self) -> str:
        raise NotImplementedError

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.settings.classes)

    @classmethod
    def label_file(cls, path: Path) -> Path | None:
        """A file of the cloud's name: beside it, or in a `labels` folder beside it or beside its folder."""
        folders = path.parent, path.parent / "labels", path.parent.parent / "labels"
        names = [stem + suffix for stem in (path.stem, path.stem.removesuffix(".pcd")) for suffix in cls.label_suffixes]
        return next(
            (file for folder in folders for name in names if (file := folder / name) != path and file.is_file()), None
        )

    def frames(self, split: str) -> list[Frame]:
        return [frame for part in look_up(OWN_SPLITS, split, "split") for frame in self.parts[part]]

    def name(self, path: Path) -> str:
        return path.name if path == self.root else path.relative_to(self.root).as_posix()

    def in_frame(self, frame: Frame, cloud: Cloud, xyz: np.ndarray) -> Any:
        """Which of `xyz` lie in the frame's strip of the cloud. The validation strip ends its longer side."""
        if frame.strip is None:
            return slice(None)
        xy = sample_of(cloud, 100_000)[:, :2]
        axis = np.ptp(xy, axis=0).argmax()
        return (xyz[:, axis] > np.quantile(xy[:, axis], 1 - self.settings.val_share)) == (frame.strip == "val")

    def _divide(self, labelled: list[Path]) -> None:
        named, self.split_rule = self._named_parts()
        groups: dict[str, list[Path]] = {part: [] for part in ("train", "val", "test", "")}
        for path in labelled:
            groups[named.get(path, "train")].append(path)
        known = set(labelled)
        self.unlabelled = [path for path in self.files if path not in known and named.get(path) not in ("val", "test")]
        self.parts = {part: [Frame(path) for path in paths] for part, paths in groups.items()}
        train, share = groups["train"], self.settings.val_share
        if self.settings.val and not groups["val"]:
            raise ValueError(f"data.val, {', '.join(self.settings.val)}, matches no labelled file in {self.root}")
        if groups["val"] or not share:
            return
        if self.settings.survey and len(train) < FEW_FILES:
            self.parts |= {part: [Frame(path, part) for path in train] for part in ("train", "val")}
            self.split_rule = f"a strip with {share:.0%} of each file's points"
        else:
            cut = max(1, len(train) - max(1, round(share * len(train))))
            self.parts |= {"train": self.parts["train"][:cut], "val": self.parts["train"][cut:]}
            self.split_rule = f"the last {share:.0%} by name"

    def _named_parts(self) -> tuple[dict[Path, str], str]:
        """The part of each file that settings, lists or folders speak of, and which did. "" is no part."""
        folders = {path: self.name(path).lower().split("/")[:-1] for path in self.files}
        parts = {path: SPLIT_FOLDERS[name] for path in self.files for name in folders[path] if name in SPLIT_FOLDERS}
        rule, lists = "by their folder", self.root / "ImageSets"
        if (lists / "train.txt").is_file():
            listed = {
                stem: part
                for part in ("test", "train", "val")
                if (file := lists / f"{part}.txt").is_file()
                for stem in file.read_text(encoding="utf-8-sig").split()
            }
            parts, rule = {path: listed.get(path.stem, "") for path in self.files}, "by ImageSets"
        if self.settings.val:
            parts = {path: "train" if part == "val" else part for path, part in parts.items()}
            parts, rule = parts | dict.fromkeys(self._matching(self.settings.val), "val"), "by data.val"
        return parts, rule

    def _matching(self, patterns: Sequence[str]) -> Iterator[Path]:
        plain = [pattern.lower().replace("\\", "/").removeprefix("./").rstrip("/") for pattern in patterns]
        for path in self.files:
            name = self.name(path).lower()
            if any(fnmatch.fnmatchcase(name, own + ending) for own in plain for ending in ("", "/*")):
                yield path

    def describe(self) -> list[str]:
        """What was found, for the user to check."""
        train, val, total = self.parts["train"], self.parts["val"], max(self.counts.total(), 1)
        span = f" ({self.split_rule}: {self.name(val[0].path)} to {self.name(val[-1].path)})" if val else ""
        lines = [
            f"Files: {len(train)} to train on, {len(val)} to validate on{span}, {len(self.unlabelled)} without labels"
        ]
        for name, values in (*self.settings.classes.items(), ("not annotated", self.settings.ignore or ())):
            count, stored = sum(self.counts[value] for value in values), ", ".join(map(str, values)) or "no value"
            lines.append(f"  {name:22} = {stored:12} {count:>13,} {self.unit} {count / total:7.1%}")
        return [*lines, "  Set data.classes and data.ignore if that is not what the labels mean."]


def read_cached(path: Path) -> Cloud:
    """One large file is needed several times in a row."""
    return _read_version(path, path.stat().st_mtime_ns, path.stat().st_size)


@functools.lru_cache(maxsize=1)
def _read_version(path: Path, *_: int) -> Cloud:
    return read_cloud(path)
