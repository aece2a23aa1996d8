"""What the values of a user's point labels stand for: classes, or "not annotated"."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from lidar_models.datasets.own.settings import OwnData, Value
from lidar_models.datasets.own.spellings import group_spellings, with_spellings
from lidar_models.datasets.semantickitti import IGNORED_IDS, RAW_IDS
from lidar_models.support.settings import name_key, unknown

MARKERS = 255, 65535, 2**32 - 1  # -1, as unsigned types hold it
NO_LABEL_WORDS = "", "nan", "none", "unlabeled", "unlabelled", "unannotated", "ignore"
LAS_SOURCE = "the LAS classification"
LAS_CLASSES: dict[Value, str] = {
    1: "unassigned", 2: "ground", 3: "low vegetation", 4: "medium vegetation", 5: "high vegetation", 6: "building",
    7: "low noise", 9: "water", 10: "rail", 11: "road", 13: "wire guard", 14: "wire", 15: "tower", 16: "insulator",
    17: "bridge deck", 18: "high noise",
}  # fmt: skip
_KITTI_IDS = {number for numbers in RAW_IDS.values() for number in numbers}

Classes = dict[str, tuple[Value, ...]]


def meanings(counts: Counter[Value], given: OwnData, sources: Collection[str]) -> tuple[Classes, tuple[Value, ...]]:
    """Each class's values, and those that mean "not annotated". Words that differ in case or accents are one.

    Args:
        counts: how often each stored value occurs.
        given: what the user said.
        sources: where the labels were found, as `stored_labels` names it.
    """
    listed = with_spellings(_by_words(given.classes, counts), counts, given.ignore or (), _key)
    classes = {name: values for name, values in listed.items() if name_key(name) not in NO_LABEL_WORDS}
    ignore = [*(given.ignore or ()), *(value for name, own in listed.items() if name not in classes for value in own)]
    ignored_keys = set(map(_key, ignore))
    by_default: tuple[Value, ...] = ()
    if given.ignore is None:
        by_default = (*MARKERS, *NO_LABEL_WORDS) + (0,) * (bool(classes) or _zero_is_no_class(counts, sources))
    named = {value for values in listed.values() for value in values}
    for value in sorted(counts, key=_order):
        key = _key(value)
        is_blank = key in ("", "nan") if isinstance(key, str) else key < 0
        if value not in named and value not in ignore and (is_blank or key in ignored_keys or key in by_default):
            ignore.append(value)

    if not classes:
        spellings = group_spellings(Counter({value: counts[value] for value in counts if value not in ignore}), _key)
        names = LAS_CLASSES if LAS_SOURCE in sources else {}
        ordered = sorted(spellings.values(), key=lambda values: _order(_key(values[0])))
        classes = {names.get(values[0], str(values[0]).strip()): tuple(values) for values in ordered}
    return classes, tuple(ignore)


def check_names(counts: Counter[Value], given: OwnData) -> None:
    """Refuse a class or a word that the user typed, if no label matches it. Numbers in `ignore` may be absent."""
    keys, found = set(map(_key, counts)), [str(value) for value in sorted(counts, key=_order)]
    classes = {
        name: own for name, own in _by_words(given.classes, counts).items() if name_key(name) not in NO_LABEL_WORDS
    }
    for setting, values in ("classes", sum(classes.values(), ())), ("ignore", given.ignore or ()):
        if strays := [value for value in values if isinstance(value, str) and _key(value) not in keys]:
            raise ValueError(f"data.{setting}: {unknown('label', strays[0], found)}")
    for name, values in classes.items():
        if keys.isdisjoint(map(_key, values)):
            raise ValueError(
                f"data.classes: {name} stands for {', '.join(map(str, values))}, which no point has; "
                f"the labels are {', '.join(found[:40])}"
            )


def decoded(values: np.ndarray, table: Mapping[Value, int]) -> np.ndarray:
    """Each stored value's class, or -1."""
    found = np.unique(values)
    return np.array([table.get(value, -1) for value in found.tolist()], np.int64)[np.searchsorted(found, values)]


def _zero_is_no_class(found: Collection[Value], sources: Collection[str]) -> bool:
    """LAS and SemanticKITTI say so. Outside its `.label` files, the latter's ids must be more than round numbers."""
    if LAS_SOURCE in sources:
        return True
    ids = [value for value in _KITTI_IDS if value in found]
    telling = len(ids) >= 1 if ".label files" in sources else sum(value % 10 > 0 for value in ids) >= 2
    return telling and all(value in _KITTI_IDS or value in (-1, *IGNORED_IDS) for value in found)


def _by_words(classes: Classes, found: Collection[Value]) -> Classes:
    """Where the labels are words, a name with numbers, as in a plain list, stands for itself."""
    if not found or not all(isinstance(value, str) for value in found):
        return classes
    keys = set(map(_key, found))
    return {
        name: values if any(isinstance(value, str) or value in keys for value in values) else (name,)
        for name, values in classes.items()
    }


def _key(value: Value) -> Value:
    """The same for all spellings. Among words, a number may be stored as text."""
    if not isinstance(value, str):
        return value
    key = name_key(value)
    return int(key) if key.removeprefix("-").isdecimal() else key


def _order(value: Value) -> tuple[bool, Value]:
    return isinstance(value, str), value
