"""Dividing a folder's files so that no point is both trained on and held out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lidar_models.datasets.own.holdout import HELD_OUT
from lidar_models.datasets.own.overlap import MOST, Sketch, find_overlaps
from lidar_models.datasets.own.settings import OwnData

FEW_FILES = 5  # a survey in fewer is split within each file


class Frame(NamedTuple):
    path: Path
    strip: str | None = None  # "train" or "val", for that part of the file alone


class Candidate(NamedTuple):
    """What the split needs to know of a file."""

    sketch: Sketch
    label_counts: object  # equal for two copies with the same labels; None if it has none
    is_correction: bool


@dataclass
class Split:
    parts: dict[str, list[Frame]]  # "train", "val" and "test"
    unlabelled: list[Path]
    rule: str
    shared: dict[Path, list[Frame]] = field(default_factory=dict)  # held-out frames that a training file overlaps
    left_out: list[Path] = field(default_factory=list)  # copies of other files


def divide(
    files: Mapping[Path, Candidate], named: Mapping[Path, str], rule: str, settings: OwnData, trained: Collection[str]
) -> Split:
    """Split `files`, which come in order of their names.

    Args:
        named: the parts that the user asked for, and `rule` how. Other files are for training.
        trained: fingerprints of points that the model has learned from already, which are not chosen to validate on.
    """
    paths = list(files)
    overlaps = find_overlaps([file.sketch for file in files.values()], survey=bool(settings.survey))
    copies: dict[Path, list[Path]] = {path: [path] for path in paths}
    for overlap in overlaps:
        if overlap.is_copy:
            copies[paths[overlap.first]].append(paths[overlap.second])

    # One labelled file stands for each cloud, in the place of its least nested copy.
    parts, leaders, taken = dict[Path, str](), dict[Path, Path](), set[Path]()
    for path in sorted(paths, key=lambda path: len(path.parts)):
        if path in taken or files[path].label_counts is None:
            continue
        group = [member for member in copies[path] if member not in taken]
        labelled = [member for member in group if files[member].label_counts is not None]
        taken.update(group)
        spoken = {named.get(member) for member in group}
        part = next((part for part in ("val", "test", "train", "") if part in spoken), "train")
        leader = leaders[path] = max(
            labelled, key=lambda own: (files[own].is_correction, named.get(own) == part, files[own].sketch.count)
        )
        parts[leader] = part
        if not files[leader].is_correction:  # a copy with other labels is the user's work too
            others = (own for own in labelled if files[own].label_counts != files[leader].label_counts)
            parts |= {own: named.get(own, "train") for own in others}

    order = dict.fromkeys([*(leaders[path] for path in paths if path in leaders), *parts])
    frames = {part: [Frame(path) for path in order if parts[path] == part] for part in ("train", *HELD_OUT)}
    split = Split(frames, [], rule)
    if not split.parts["val"] and settings.val_share:
        _hold_out_the_end(split, {path: files[path] for path in leaders.values()}, settings, trained)

    split.unlabelled = [path for path in paths if files[path].label_counts is None and named.get(path) not in HELD_OUT]
    held_out = {frame.path: frame for part in HELD_OUT for frame in split.parts[part]}
    training, dropped = {frame.path: frame for frame in split.parts["train"]}, set[Path]()
    for overlap in overlaps:
        path, other = paths[overlap.first], held_out.get(paths[overlap.second])
        if other is None:
            continue
        if path in training and (other.strip or not (overlap.is_copy or overlap.share >= MOST)):
            split.shared.setdefault(path, []).append(other)
        elif path in training or path not in held_out:
            dropped.add(path)
    split.parts["train"] = [frame for frame in split.parts["train"] if frame.path not in dropped]
    split.unlabelled = [path for path in split.unlabelled if path not in dropped]
    split.shared = {path: frames for path, frames in split.shared.items() if path not in dropped}
    superseded = (path for path in paths if files[path].label_counts is not None and path not in parts)
    split.left_out = sorted(dropped.union(superseded))
    return split


def _hold_out_the_end(
    split: Split, distinct: Mapping[Path, Candidate], settings: OwnData, trained: Collection[str]
) -> None:
    """One block, because neighbouring scans see the same place."""
    share, train = settings.val_share, split.parts["train"]
    choices = [frame for frame in train if frame.path in distinct]
    if settings.survey and len(choices) < FEW_FILES:
        split.parts["train"] = [Frame(frame.path, "train") for frame in train]
        split.parts["val"] = [Frame(frame.path, "val") for frame in choices]
        split.rule = f"a strip with {share:.0%} of each file's points"
    elif count := min(len(choices) - 1, max(1, round(share * len(choices)))):
        unseen = [frame for frame in choices if distinct[frame.path].sketch.fingerprint not in trained]
        val = (unseen or choices)[-count:]
        held_out = set(val)
        split.parts |= {"train": [frame for frame in train if frame not in held_out], "val": val}
        split.rule = f"the last {share:.0%} by name"
