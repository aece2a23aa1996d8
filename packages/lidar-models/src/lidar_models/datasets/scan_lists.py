"""Lists of the training scans that keep their labels, such as those of LaserMix's authors."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from lidar_models.files.utf8 import read_utf8

TAIL = 3  # the parts at the end of a listed path that must match; in SemanticKITTI: sequence, folder and file


def read_scan_list(path: Path, frames: Sequence[Any]) -> list[int]:
    """The sorted indices of the frames that a text file lists, one a line, by the end of a path or by a token."""
    index = defaultdict(set)
    for number, frame in enumerate(frames):
        for name in _names(frame):
            index[name].add(number)

    entries = [entry for line in read_utf8(path).splitlines() if (entry := line.strip())]
    if not entries:
        raise ValueError(f"{path}: lists no scans")
    matches = {}
    for entry in entries:
        parts = PureWindowsPath(entry).parts  # which takes either separator
        tails = (parts[start:] for start in range(max(len(parts) - TAIL, 0) + 1))  # the longest first
        matches[entry] = next((index[tail] for tail in tails if tail in index), set())
    if missing := [entry for entry, found in matches.items() if not found]:
        raise ValueError(
            f"{path}: {len(missing)} of {len(matches)} entries match no training scan, such as {missing[0]}"
        )
    for entry, found in matches.items():
        if len(found) > 1:
            raise ValueError(f"{path}: {entry} matches {len(found)} training scans; list it with its folders")
    return sorted(set().union(*matches.values()))


def _names(frame: Any) -> Iterator[tuple[str, ...]]:
    """Every end of a frame's paths, and each of its tokens."""
    for field in frame if isinstance(frame, tuple) else [frame]:
        if isinstance(field, Path):
            parts = field.absolute().parts
            yield from (parts[start:] for start in range(len(parts)))
        elif isinstance(field, str):
            yield (field,)
