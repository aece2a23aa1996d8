"""An own folder with a label for each point, in a field of its cloud or in a file beside it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lidar_models.datasets.base import OnDemand, Scan
from lidar_models.datasets.own.folder import Frame, OwnFolder, read_cached
from lidar_models.datasets.own.settings import OwnData, Value
from lidar_models.datasets.reading import check_length
from lidar_models.files.clouds.fields import find_field, plain_name
from lidar_models.files.errors import naming
from lidar_models.files.labels import read_stored_labels
from lidar_models.structures.cloud import Cloud
from lidar_models.support.settings import unknown

LABEL_FIELDS = "label", "labels", "semantic", "semanticlabel", "class", "classid", "category", "classification"
MARKERS = 255, 65535, 2**32 - 1  # -1, as unsigned types hold it
NO_LABEL_WORDS = "", "nan", "none", "unlabeled", "unlabelled", "unannotated", "ignore"
LAS_CLASSES = {
    1: "unassigned", 2: "ground", 3: "low vegetation", 4: "medium vegetation", 5: "high vegetation", 6: "building",
    7: "low noise", 9: "water", 10: "rail", 11: "road", 13: "wire guard", 14: "wire", 15: "tower", 16: "insulator",
    17: "bridge deck", 18: "high noise",
}  # fmt: skip


class OwnScans(OwnFolder):
    label_suffixes = ".label", ".labels", ".npy", ".txt"
    unit = "points"
    absent_iou = None  # a class that a few validation files neither hold nor get says nothing of the model

    def __init__(self, root: Path, settings: OwnData | None = None) -> None:
        self.sources: dict[str, None] = {}  # where labels were found, in order
        self.field_names: dict[str, None] = {}
        super().__init__(root, settings)

    def count_labels(self, path: Path) -> Counter[Value]:
        cloud = read_cached(path)
        values, source = stored_labels(path, cloud, self.settings.label_field)
        self.field_names |= dict.fromkeys(cloud.fields)
        if values is None:
            return Counter()
        self.sources[source] = None
        found, counts = np.unique(values[cloud.returns()], return_counts=True)
        return Counter(dict(zip(found.tolist(), counts.tolist(), strict=True)))

    def meanings(self) -> dict[str, Any]:
        is_las = all(plain_name(source) == "classification" for source in self.sources)
        classes, ignore = meanings(list(self.counts), self.settings, LAS_CLASSES if is_las else {})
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
        cloud = read_cached(frame.path)
        values = stored_labels(frame.path, cloud, self.settings.label_field)[0]
        assert values is not None
        labels = np.where(cloud.returns(), decoded(values, self.table), -1)
        rows = self.in_frame(frame, cloud, cloud.xyz)
        return Scan(cloud[rows], labels[rows])

    def scans(self, split: str) -> Sequence[Scan]:
        return OnDemand(self.frames(split), self.scan)

    def describe(self) -> list[str]:
        files, *rest = super().describe()
        return [files, f"Labels: from {', '.join(self.sources)}", *rest]


def stored_labels(
    path: Path, cloud: Cloud, field: str | None, file: Path | None = None
) -> tuple[np.ndarray | None, str]:
    """A cloud's labels as whole numbers or words, and their field's name or file's suffix. NaN becomes -1."""
    file = file or (None if field else OwnScans.label_file(path))
    if file is not None:
        source, values = f"{file.suffix} files", check_length(file, read_stored_labels(file), len(cloud))
    elif name := find_field(cloud.fields, [field] if field else LABEL_FIELDS):
        source, values = name, cloud.fields[name]
    else:
        return None, ""
    with naming(file or path):
        if values.dtype.kind == "f":
            values = np.nan_to_num(values, nan=-1, posinf=0.5, neginf=0.5)
            if (broken := values != np.floor(values)).any():
                raise ValueError(f"labels must be whole numbers or words, but {source} holds {values[broken][0]:g}")
        return values.astype(np.int64) if values.dtype.kind in "fb" else values, source


def meanings(
    found: Sequence[Value], given: OwnData, names: dict[int, str]
) -> tuple[dict[str, tuple[Value, ...]], tuple[Value, ...]]:
    """Each class's values, and those that mean "not annotated".

    Those are negative numbers and `MARKERS`. Where there are none it is 0, unless the labels are just 0 and 1.
    """
    ignore, named = given.ignore, {value for values in given.classes.values() for value in values}
    classes = {name: values for name, values in given.classes.items() if name.lower() not in NO_LABEL_WORDS}
    if ignore is None:
        marked = [v for v in found if (v.lower() in NO_LABEL_WORDS if isinstance(v, str) else v < 0 or v in MARKERS)]
        zero_is_class = not (classes or names) and (marked or set(found) == {0, 1})
        ignore = tuple(value for value in marked + [0] * (0 in found and not zero_is_class) if value not in named)
    ignore += tuple(value for name, values in given.classes.items() if name not in classes for value in values)
    if not classes:
        ordered = sorted(set(found) - set(ignore), key=lambda value: (isinstance(value, str), value))
        classes = {names.get(value, str(value)): (value,) for value in ordered}  # type: ignore[arg-type]
    return classes, ignore


def decoded(values: np.ndarray, table: dict[Value, int]) -> np.ndarray:
    """Each stored value's class, or -1."""
    found = np.unique(values)
    return np.array([table.get(value, -1) for value in found.tolist()], np.int64)[np.searchsorted(found, values)]
