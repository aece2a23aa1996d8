"""Files of labels. SemanticKITTI's `.label` has a uint32 for each point, with the class's id in the low 16 bits."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from lidar_models.files.clouds.arrays import read_array
from lidar_models.files.clouds.columns import LABEL_FIELDS
from lidar_models.files.clouds.fields import plain_name
from lidar_models.files.errors import naming

_UNKNOWN = -2
_NUMBER = r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"


def decode_ids(path: Path, stored: np.ndarray, ids: Sequence[Sequence[int] | int], known: Sequence[int]) -> np.ndarray:
    """Map stored ids (N,) to labels. Class c is `ids[c]`, one id or several; any other id in `known` is -1."""
    table = np.full(2**16 + 2, _UNKNOWN)  # for the ids from -1, whose two ends stand for all beyond
    table[slice(known.start + 1, known.stop + 1) if isinstance(known, range) else np.add(known, 1)] = -1
    for label, numbers in enumerate(ids):
        table[np.add(numbers, 1)] = label
    labels = table.take(np.add(stored, 1, dtype=np.intp), mode="clip")
    if (strays := labels == _UNKNOWN).any():
        raise ValueError(f"{path}: label id {stored[strays][0]} belongs to no class")
    return labels


def read_stored_labels(path: Path) -> np.ndarray:
    """The values (N,) of a `.label` file, a `.npy` file, or text with a number or a word on each line."""
    with naming(path, EOFError, OverflowError):
        if path.suffix.lower() == ".label":
            return read_packed_labels(path)
        if path.suffix.lower() != ".npy":
            return _read_lines(path)
        values = read_array(path)
        if values.dtype.kind not in "biufSU":
            raise ValueError(f"it must hold a whole number or a word for each point, but is of type {values.dtype}")
        return np.char.decode(values.ravel(), "utf-8") if values.dtype.kind == "S" else values.ravel()


def read_packed_labels(path: Path) -> np.ndarray:
    """The class ids (N,) of a `.label` file, without their instance ids."""
    if path.stat().st_size % 4:
        raise ValueError("it is not a whole number of 32-bit labels; the file may be cut off")
    stored = np.fromfile(path, "<u4")
    ids = stored & 0xFFFF
    if not ids.any() and stored.max(initial=0) >= 0x3F800000:  # 1.0, and no instance's number
        raise ValueError("it holds floats; save the labels as uint32")
    if len(stored) and stored[0].tobytes().strip(b"-0123456789.\r\n") == b"" and b"\n" in stored[:2].tobytes():
        raise ValueError("it holds text, not uint32; name it NAME.labels")
    return ids


def _read_lines(path: Path) -> np.ndarray:
    content = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in content or "\ufffd" in content:
        raise ValueError("it is not text in UTF-8")
    # A spreadsheet adds quotes, separators and a header.
    words = [word for line in content.split("\n") if (word := line.strip(' \t\xa0,;"\x1a'))]
    words = words[1:] if words and plain_name(words[0]) in LABEL_FIELDS else words
    with suppress(ValueError):
        return np.array(words, np.float64)
    found = dict.fromkeys(words)
    if all(re.fullmatch(r"-?\d+(,0+)?", word) for word in found):
        return np.array([word.partition(",")[0] for word in words], np.float64)
    # A word among mostly numbers is a slip or a title, and would make a word of every number.
    numbers = {word for word in found if re.fullmatch(_NUMBER, word)}
    are_numbers = sum(word in numbers for word in words) > len(words) / 2
    for word in found:
        if len(word) > 200 or re.match(rf"{_NUMBER}[\s,;|]+{_NUMBER}\b", word) or (are_numbers and word not in numbers):
            raise ValueError(f"each line must hold one label, all numbers or all names, but one is {word[:80]!r}")
    return np.array(words)


def no_label_id(ids: Sequence[int]) -> int:
    """What stands for -1 where there are no negative numbers."""
    return next(number for number in (0, 255, 2**16 - 1) if number not in ids)


def encode_labels(labels: np.ndarray, ids: Sequence[int]) -> bytes:
    """A `.label` file's content, with class c as `ids[c]`."""
    return np.array([*ids, no_label_id(ids)], "<u4")[labels].tobytes()
