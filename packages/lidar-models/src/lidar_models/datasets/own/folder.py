"""What own folders share: finding their clouds and labels, and keeping to a split."""

import functools
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lidar_models.datasets.own.holdout import HELD_OUT, named_parts
from lidar_models.datasets.own.label_files import LabelFiles
from lidar_models.datasets.own.overlap import Sketch, find_overlaps, point_hashes
from lidar_models.datasets.own.record import Fingerprints, SplitRecord
from lidar_models.datasets.own.settings import OwnData, Value
from lidar_models.datasets.own.split import Candidate, Frame, Split, divide
from lidar_models.datasets.splits import OWN_SPLITS
from lidar_models.files.clouds import read_cloud
from lidar_models.files.clouds.columns import RESULT_FIELD, role_of
from lidar_models.files.clouds.fields import find_field, plain_name
from lidar_models.files.fingerprints import file_fingerprint, fingerprint
from lidar_models.files.results import Results, counted, find_data
from lidar_models.structures.cloud import Cloud
from lidar_models.structures.tiles import lies_far, sample_of
from lidar_models.support.progress import track
from lidar_models.support.settings import look_up

MAX_CLASSES = 1000
SURVEY_POINTS = 500_000  # no sensor's single scan has more


class Summary(NamedTuple):
    """What is kept of a file once it has been read."""

    sketch: Sketch
    counts: Counter[Value]
    fingerprints: Fingerprints
    is_survey: bool


class OwnFolder:
    """A folder of a user's clouds. Opening it reads the files; `settings` then holds all that was found.

    Args:
        root: the folder, or one file.
        settings: what the user has said about it.
        stored: whether `settings` come from a model, so that what they name may be absent here.
        record: a run's split, which holds if this is the run's data.
        needed: the one split of `record` that will be used, if not all that training does.
        trained: fingerprints of points that the model has learned from, which a new split does not validate on.
    """

    label_suffixes: ClassVar[tuple[str, ...]]
    unit: ClassVar[str]  # what is labelled

    def __init__(
        self,
        root: Path,
        settings: OwnData | None = None,
        *,
        stored: bool = False,
        record: SplitRecord | None = None,
        needed: str | None = None,
        trained: Collection[str] = (),
    ) -> None:
        self.root, self.settings, self.stored = Path(root).absolute(), settings or OwnData(), stored
        self.is_unfingerprinted = record is not None and not record.fingerprints  # as release 0.3.0 wrote it
        self.results = Results(self.root)
        self.label_files = LabelFiles(self.label_suffixes, self.results)
        self.names_results = plain_name(self.settings.label_field or "").startswith(RESULT_FIELD)
        clouds = find_data(self.root, self.results, with_results=self.names_results)
        self._label_files = {path: self.label_files.of(path) for path in clouds}
        label_files = set(self._label_files.values())
        self.files = [path for path in clouds if path not in label_files]
        self.names = {path: self.name(path) for path in self.files}
        self.summaries: dict[Path, Summary] = {}

        self.located = None if record is None else record.locate(self.root, self.names, self._points_of, needed)
        if record is None or self.located is None:
            self._read_labels(self.files)
            self.split = self._new_split(trained)
            return
        self.split = record.split(self.located)
        if needed is None and record.unlabelled is None:
            self._read_labels(self.files)
            self.split.unlabelled = self._unrecorded_unlabelled()
        else:
            self._read_labels(list(dict.fromkeys(self.located.values())))

    def count_labels(self, path: Path) -> Counter[Value]:
        raise NotImplementedError

    def meanings(self) -> dict[str, Any]:
        """The settings `classes` and `ignore`, given `self.counts`."""
        raise NotImplementedError

    def is_labelled(self, path: Path, counts: Counter[Value]) -> bool:
        raise NotImplementedError

    def where_labels_go(self) -> str:
        raise NotImplementedError

    def label_file(self, path: Path) -> Path | None:
        return self._label_files[path]

    def label_fingerprint(self, path: Path) -> str | None:
        file = self.label_file(path)
        return None if file is None else file_fingerprint(file)

    def is_correction(self, path: Path) -> bool:
        """Whether the file's labels are a result that the user has corrected."""
        file = self.label_file(path)
        return file is not None and self.results.corrected(file) is not None

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.settings.classes)

    @property
    def unlabelled(self) -> list[Path]:
        return self.split.unlabelled

    def frames(self, split: str) -> list[Frame]:
        return [frame for part in look_up(OWN_SPLITS, split, "split") for frame in self.split.parts[part]]

    def name(self, path: Path) -> str:
        return path.name if path == self.root else path.relative_to(self.root).as_posix()

    def read(self, path: Path) -> Cloud:
        """One large file is needed several times in a row, so the last one is kept."""
        stat, settings = path.stat(), self.settings
        return _read_version(
            path, settings.columns, settings.label_field, settings.unit, stat.st_mtime_ns, stat.st_size
        )

    def points_in(self, frame: Frame, cloud: Cloud) -> Any:
        """Which rows of its cloud belong to a frame: those in its strip that no held-out frame has."""
        rows = self._in_strip(frame, cloud, cloud.xyz)
        if (shared := self._shared_rows(frame, cloud)) is None:
            return rows
        return ~shared if frame.strip is None else rows & ~shared

    def boxes_in(self, frame: Frame, cloud: Cloud, boxes: np.ndarray) -> Any:
        """The same for boxes, by their centres."""
        rows = self._in_strip(frame, cloud, boxes)
        if (shared := self._shared_rows(frame, cloud)) is None or not shared.any():
            return rows
        gone = cloud.xyz[shared, :2]
        outside = ((boxes[:, :2] < gone.min(0)) | (boxes[:, :2] > gone.max(0))).any(1)
        return outside if frame.strip is None else rows & outside

    def record(self, train_split: str) -> SplitRecord:
        parts = {part: [self.name(path) for path, _ in frames] for part, frames in self.split.parts.items()}
        used = [*(path for path, _ in self.frames("all")), *self.unlabelled]
        shared = self.split.shared.items()
        return SplitRecord(
            train=parts["train"],
            val=parts["val"],
            test=parts["test"],
            unlabelled=list(map(self.name, self.unlabelled)),
            train_split=train_split,
            shared={self.name(path): [self.name(other) for other, _ in others] for path, others in shared},
            fingerprints={self.name(path): self.summaries[path].fingerprints for path in used},
        )

    def changed_since(self, record: SplitRecord) -> list[Path]:
        """The files read for a run's record whose points or labels are no longer those that it saw."""
        recorded = {path: record.fingerprints.get(name) for name, path in (self.located or {}).items()}
        return [path for path, saved in recorded.items() if saved not in (None, self.summaries[path].fingerprints)]

    def describe(self) -> list[str]:
        """What was found, for the user to check."""
        split, total = self.split, max(self.counts.total(), 1)
        train, val = split.parts["train"], split.parts["val"]
        span = f" ({split.rule}: {self.name(val[0].path)} to {self.name(val[-1].path)})" if val else ""
        lines = [
            f"Files: {len(train)} to train on, {len(val)} to validate on{span}, {len(self.unlabelled)} without labels"
        ]
        if split.left_out:
            lines.append(f"Left out {counted(split.left_out, self.root)}: other files hold the same points")
        if split.shared:
            lines.append(f"Of {counted(list(split.shared), self.root)}, points that held-out files share are left out")
        if corrected := [path for path, _ in self.frames("all") if self.is_correction(path)]:
            lines.append(f"Your corrections of results are the labels of {counted(corrected, self.root)}")
        for name, values in (*self.settings.classes.items(), ("not annotated", self.settings.ignore or ())):
            count, stored = sum(self.counts[value] for value in values), ", ".join(map(str, values)) or "no value"
            lines.append(f"  {name:22} = {stored:12} {count:>13,} {self.unit} {count / total:7.1%}")
        return [*lines, "  Set data.classes and data.ignore if that is not what the labels mean."]

    def _summary(self, path: Path) -> Summary:
        if path not in self.summaries:
            cloud = self.read(path)
            sketch, counts = Sketch.of(cloud), self.count_labels(path)
            if sketch.count and not cloud.returns().any():
                raise ValueError(f"{path}: its intensities are all NaN; remove that column, or skip it with --columns")
            names = [name for own in self.settings.features if (name := find_field(cloud.fields, [own]))]
            for name in () if self.stored else names:
                if (role := role_of(cloud, name, self.settings.label_field)) in ("label", "result"):
                    raise ValueError(f"data.features: {name} is a {role}, and so cannot be an input of the network")
            features = [cloud.fields[name] for name in names]
            rows = fingerprint(*cloud.xyz.T, cloud.intensity, cloud.colors, cloud.normals, cloud.rings, *features)
            prints = Fingerprints(points=sketch.fingerprint, rows=rows, labels=self.label_fingerprint(path))
            self.summaries[path] = Summary(sketch, counts, prints, len(cloud) > SURVEY_POINTS or lies_far(cloud))
        return self.summaries[path]

    def _points_of(self, path: Path) -> str:
        return self._summary(path).sketch.fingerprint

    def _read_labels(self, paths: Sequence[Path]) -> None:
        """Settle what the labels mean, and `table`, the class of each stored value."""
        self.counts = Counter[Value]()
        for path in track(paths, "Reading labels"):
            self.counts.update(self._summary(path).counts)
            if len(self.counts) > MAX_CLASSES:
                raise ValueError(
                    f"{self.root} has over {len(self.counts) - 1:,} different labels, past the limit of "
                    f"{MAX_CLASSES:,}; if they number objects, choose another data.label_field"
                )
        self.settings = self.settings.model_copy(update=self.meanings())
        self.table = {value: label for label, own in enumerate(self.settings.classes.values()) for value in own}
        self.table |= dict.fromkeys(self.settings.ignore or (), -1)
        for path in paths:
            if strays := [value for value in self.summaries[path].counts if value not in self.table]:
                raise ValueError(f"{path}: the label {strays[0]!r} is in neither data.classes nor data.ignore")

    def _new_split(self, trained: Collection[str]) -> Split:
        summaries = {path: self.summaries[path] for path in self.files}
        labelled = {path: own.counts for path, own in summaries.items() if self.is_labelled(path, own.counts)}
        if not labelled or not self.classes:
            raise ValueError(f"none of the {len(self.files)} clouds in {self.root} has {self.where_labels_go()}")
        if self.settings.survey is None:
            self.settings = self.settings.model_copy(update={"survey": summaries[next(iter(labelled))].is_survey})
        self._check_label_files_are_unshared(labelled)

        named, rule = named_parts(self.root, self.names, self.settings.val, stored=self.stored)
        files = {
            path: Candidate(own.sketch, labelled.get(path), self.is_correction(path)) for path, own in summaries.items()
        }
        split = divide(files, named, rule, self.settings, trained)
        if "val" in named.values() and split.rule != rule and not self.stored:
            raise ValueError(f"the validation set, chosen {rule}, matches no labelled file in {self.root}")
        if "train" in named.values() and "val" not in named.values() and not self.stored:
            unplaced = [path for path, _ in split.parts["train"] + split.parts["val"] if path not in named]
            if unplaced := [path for path in unplaced if not files[path].is_correction]:
                raise ValueError(
                    f"{self.root} has a training folder, and labels outside it ({counted(unplaced, self.root)}); "
                    "name what to validate on with data.val, or move them into it"
                )
        return split

    def _unrecorded_unlabelled(self) -> list[Path]:
        """For a record that does not list them."""
        named = named_parts(self.root, self.names, self.settings.val, stored=True)[0]
        free = (path for path in self.files if named.get(path) not in HELD_OUT)
        return [path for path in free if not self.is_labelled(path, self.summaries[path].counts)]

    def _check_label_files_are_unshared(self, labelled: Collection[Path]) -> None:
        owners: dict[Path, Path] = {}
        for path in labelled if self.settings.label_field is None else ():
            if (file := self.label_file(path)) is not None:
                owner = owners.setdefault(file, path)
                sketches = [self.summaries[owner].sketch, self.summaries[path].sketch]
                if owner != path and not any(overlap.is_copy for overlap in find_overlaps(sketches, survey=False)):
                    raise ValueError(f"{file} fits the names of both {owner} and {path}; put each one's beside it")

    def _in_strip(self, frame: Frame, cloud: Cloud, xyz: np.ndarray) -> Any:
        """The validation strip ends the cloud's longer side."""
        if frame.strip is None:
            return slice(None)
        xy = sample_of(cloud, 100_000)[:, :2]
        axis = np.ptp(xy, axis=0).argmax()
        return (xyz[:, axis] > np.quantile(xy[:, axis], 1 - self.settings.val_share)) == (frame.strip == "val")

    def _shared_rows(self, frame: Frame, cloud: Cloud) -> np.ndarray | None:
        if frame.strip == "val" or frame.path not in self.split.shared:
            return None
        hashes, shared = point_hashes(cloud.xyz), np.zeros(len(cloud), bool)
        for other in self.split.shared[frame.path]:
            theirs = self.read(other.path)
            shared |= np.isin(hashes, point_hashes(theirs.xyz[self._in_strip(other, theirs, theirs.xyz)]))
        return shared


@functools.lru_cache(maxsize=1)
def _read_version(path: Path, columns: Sequence[str], label_field: str | None, unit: str | None, *_: int) -> Cloud:
    return read_cloud(path, columns=columns or None, label_field=label_field, unit=unit)
