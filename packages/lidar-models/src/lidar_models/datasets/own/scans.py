"""An own folder with a label for each point, in a field of its cloud or in a file beside it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lidar_models.datasets.base import OnDemand, Scan
from lidar_models.datasets.checks import check_length
from lidar_models.datasets.own.folder import OwnFolder
from lidar_models.datasets.own.meanings import LAS_SOURCE, check_names, decoded, meanings
from lidar_models.datasets.own.settings import OwnData, Value
from lidar_models.datasets.own.split import Frame
from lidar_models.files.clouds.columns import LABEL_FIELDS, find_label_field
from lidar_models.files.clouds.fields import find_field
from lidar_models.files.errors import naming
from lidar_models.files.fingerprints import fingerprint
from lidar_models.files.labels import read_stored_labels
from lidar_models.files.results import Entry
from lidar_models.structures.cloud import Cloud
from lidar_models.support.settings import unknown

CORRECTED = "corrected results"
SAMPLED_POINTS = 1000


class OwnScans(OwnFolder):
    """A folder of your own clouds with a label for each point, as a `Dataset`.

    Args:
        root: the folder, or one file.
        settings: an `OwnData`; what it leaves out is found from the files.
        options: those of `OwnFolder`.

    Example:
        >>> np.save("scan.npy", np.random.rand(4, 3))
        >>> np.savetxt("scan.labels", [0, 1, 1, -1])
        >>> data = OwnScans("scan.npy")
        >>> data.classes, data.scans("train")[0].labels.tolist()
        (('0', '1'), [0, 1, 1, -1])
    """

    label_suffixes = ".label", ".labels", ".npy", ".txt"
    unit = "points"
    absent_iou = None  # a class that a few validation files neither hold nor get says nothing of the model

    def __init__(self, root: Path, settings: OwnData | None = None, **options: Any) -> None:
        self.sources: dict[Path, str] = {}  # where each cloud's labels were found
        self.field_names: dict[str, None] = {}
        self.label_copies: dict[str, None] = {}  # "intensity" and "colors", if in some file they are the labels again
        self._label_fingerprints: dict[Path, str] = {}
        super().__init__(root, settings, **options)

    def stored_labels(self, path: Path, cloud: Cloud) -> tuple[np.ndarray | None, str]:
        """The user's labels, and where they are. What `predict` wrote counts if it was corrected, or is named."""
        wanted, file = self.settings.label_field, self.label_file(path)
        if file is not None and (entry := self.results.corrected(file)):
            return _own_values(stored_labels(path, cloud, None, file)[0], entry), CORRECTED
        if self.is_unfingerprinted and file is None:  # such a run took the first of several fields, and did not ask
            wanted = wanted or find_field(cloud.fields, LABEL_FIELDS)
        entry = self.results.unchanged(path) or self.results.corrected(path)
        if entry is None or entry.field not in cloud.fields:
            return stored_labels(path, cloud, wanted, None if wanted else file)
        predicted = stored_labels(path, cloud, entry.field, None)[0]
        if predicted is not None and (predicted.dtype.kind in "US" or labels_fingerprint(predicted) != entry.labels):
            return _own_values(predicted, entry), CORRECTED
        if not (wanted and (self.names_results or not self.stored)):
            cloud = cloud.with_fields({name: cloud.fields[name] for name in cloud.fields if name != entry.field})
        return stored_labels(path, cloud, wanted, None if wanted else file)

    def count_labels(self, path: Path) -> Counter[Value]:
        cloud = self.read(path)
        values, source = self.stored_labels(path, cloud)
        self.field_names |= dict.fromkeys(cloud.fields)
        if values is None:
            return Counter()
        self.sources[path], self._label_fingerprints[path] = source, labels_fingerprint(values)
        self.label_copies |= _label_copies(cloud, values)
        found, counts = np.unique(values[cloud.returns()], return_counts=True)
        return Counter(dict(zip(found.tolist(), counts.tolist(), strict=True)))

    def label_fingerprint(self, path: Path) -> str | None:
        return self._label_fingerprints.get(path)

    def is_correction(self, path: Path) -> bool:
        return self.sources.get(path) == CORRECTED

    def meanings(self) -> dict[str, Any]:
        if self.counts and not self.stored:
            check_names(self.counts, self.settings)
        classes, ignore = meanings(self.counts, self.settings, set(self.sources.values()))
        return {"classes": classes, "ignore": ignore}

    def is_labelled(self, path: Path, counts: Counter[Value]) -> bool:
        return any(self.table[value] >= 0 for value in counts)

    def where_labels_go(self) -> str:
        wanted, fields = self.settings.label_field, ", ".join(self.field_names) or "none"
        if wanted is not None and not self.sources:
            return f"labels: {unknown('field', wanted, self.field_names)}"
        if self.sources:
            return (
                f"labels but {', '.join(map(repr, self.counts))}, for not annotated; set data.ignore if that is wrong"
            )
        return f"labels; name their field with data.label_field (there are: {fields}), or put NAME.label beside each"

    @property
    def label_ids(self) -> tuple[int, ...]:
        """Results carry the data's own values, if `.label` files can hold them."""
        firsts = [values[0] for values in self.settings.classes.values()]
        numbers = tuple(value for value in firsts if isinstance(value, int) and 0 <= value < 2**16 - 1)
        return numbers if len(numbers) == len(firsts) else tuple(range(1, len(firsts) + 1))

    def scan(self, frame: Frame) -> Scan:
        cloud = self.read(frame.path)
        values = self.stored_labels(frame.path, cloud)[0]
        if values is None:
            raise ValueError(f"{frame.path}, of the run's split, has no labels any more")
        labels = np.where(cloud.returns(), decoded(values, self.table), -1)
        rows = self.points_in(frame, cloud)
        return Scan(cloud[rows], labels[rows])

    def scans(self, split: str) -> Sequence[Scan]:
        return OnDemand(self.frames(split), self.scan)

    def describe(self) -> list[str]:
        files, *rest = super().describe()
        copies = [f"Not used as input: {name}, whose values are just the labels" for name in self.label_copies]
        return [files, f"Labels: from {', '.join(dict.fromkeys(self.sources.values()))}", *rest, *copies]


def stored_labels(path: Path, cloud: Cloud, field: str | None, file: Path | None) -> tuple[np.ndarray | None, str]:
    """The labels in `file`, or else in the cloud, as whole numbers or words; and where they are. NaN becomes -1."""
    with naming(path):
        name = None if file else find_label_field(cloud, field)
    if file is not None:
        source, values = f"{file.suffix.lower()} files", check_length(file, read_stored_labels(file), len(cloud))
    elif name is not None:
        is_las = name == "classification" and path.suffix.lower() in (".las", ".laz")
        source, values = LAS_SOURCE if is_las else name, cloud.fields[name]
    else:
        return None, ""
    with naming(file or path):
        if values.dtype.kind == "f":
            values = np.nan_to_num(values, nan=-1, posinf=0.5, neginf=0.5)
            if (broken := values != np.floor(values)).any():
                raise ValueError(f"labels must be whole numbers or words, but {source} holds {values[broken][0]:g}")
        return values.astype({"f": np.int64, "b": np.int64, "S": str}.get(values.dtype.kind, values.dtype)), source


def labels_fingerprint(values: np.ndarray) -> str:
    return fingerprint(values.astype(np.int64 if values.dtype.kind in "iu" else str))


def _label_copies(cloud: Cloud, labels: np.ndarray) -> dict[str, None]:
    """Editors paint each class in a colour, and converters put labels in the intensity's column."""
    every = len(cloud) // SAMPLED_POINTS + 1
    labels, copies = labels[::every], dict[str, None]()
    classes, numbers = np.unique(labels, return_inverse=True)
    if not 2 <= len(classes) <= len(labels) / 10:
        return copies
    if cloud.intensity is not None and labels.dtype.kind in "iu" and np.array_equal(cloud.intensity[::every], labels):
        copies["intensity"] = None
    if cloud.colors is not None:
        colors = cloud.colors[::every]
        pairs = np.column_stack([colors, numbers])
        if len(np.unique(colors, axis=0)) == len(np.unique(pairs, axis=0)) == len(classes):
            copies["colors"] = None
    return copies


def _own_values(ids: np.ndarray | None, entry: Entry) -> np.ndarray | None:
    """A result's ids as the labels that the model's data had."""
    if ids is None or not entry.values or ids.dtype.kind not in "iu":
        return ids
    found, places = np.unique(ids, return_inverse=True)
    return np.array([entry.values.get(number, number if number > 0 else -1) for number in found.tolist()])[places]
