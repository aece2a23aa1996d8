"""The split that a user asked for: by `data.val`, by lists in `ImageSets`, or by the names of folders."""

import fnmatch
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from lidar_models.datasets.splits import SPLIT_FOLDERS
from lidar_models.files.errors import naming
from lidar_models.support.settings import name_key

HELD_OUT = "val", "test"
Names = Mapping[Path, str]  # each cloud's path below the data's folder


def named_parts(root: Path, names: Names, val: Sequence[str], *, stored: bool) -> tuple[dict[Path, str], str]:
    """The part of each cloud that the user spoke of, and by which rule. "" is no part.

    An entry of `val` that matches nothing is an error, unless the setting was `stored` with a model.
    """
    keys = {path: _plain(name) for path, name in names.items()}
    parts, rule = _by_folder(keys), "by their folder"
    if lists := _lists(root):
        listed = _by_lists(lists, keys)
        parts, rule = (dict.fromkeys(keys, "") if "train" in lists.values() else parts) | listed, "by ImageSets"
    chosen: list[Path] = []
    for pattern in val:
        if not (found := _matching(pattern, root, keys)) and not stored:
            raise ValueError(f"data.val, {pattern}, matches no labelled file in {root}")
        chosen += found
    if chosen:
        parts = {path: "train" if part == "val" else part for path, part in parts.items()}
        parts, rule = parts | dict.fromkeys(chosen, "val"), "by data.val"
    return parts, rule


def _plain(name: str) -> str:
    return name_key(name).replace("\\", "/").removeprefix("./").rstrip("/")


def _by_folder(keys: Names) -> dict[Path, str]:
    """Beside a training folder, names such as `val_2024` and `test set` count too."""
    folders = {name for key in keys.values() for name in key.split("/")[:-1]}
    parts = {name: SPLIT_FOLDERS[name] for name in folders if name in SPLIT_FOLDERS}
    if any(re.fullmatch(r"train(ing)?[\W_]*(set|data|split|\d*)", name) for name in folders):
        worded = ((name, word) for name in folders for word in re.findall(r"[^\W\d_]+", name))
        loose = {name: part for name, word in worded if (part := SPLIT_FOLDERS.get(word.removesuffix("set")))}
        parts = loose | parts
    # A plain name overrules a worded one, so `train/test_drive` stays in training.
    found = {}
    for path, key in keys.items():
        named = [name for name in key.split("/")[:-1] if name in parts]
        exact = [name for name in named if name in SPLIT_FOLDERS]
        if named:
            found[path] = parts[exact[-1] if exact else named[0]]
    return found


def _lists(root: Path) -> dict[Path, str]:
    """The files in `ImageSets`, with their parts. Later ones overrule earlier ones."""
    files = [file for folder in root.glob("*/") if folder.name.lower() == "imagesets" for file in folder.glob("*")]
    parts = {file: SPLIT_FOLDERS.get(file.stem.lower()) for file in sorted(files) if file.suffix.lower() == ".txt"}
    return {file: part for part in ("test", "train", "val") for file in parts if parts[file] == part}


def _by_lists(lists: Mapping[Path, str], keys: Names) -> dict[Path, str]:
    spellings: dict[str, list[Path]] = {}
    for path, key in keys.items():
        steps = key.split("/")
        for tail in ("/".join(steps[start:]) for start in range(len(steps))):
            bare = tail.removesuffix(PurePosixPath(tail).suffix)
            for spelling in {tail, bare, bare.removesuffix(".pcd")}:
                spellings.setdefault(spelling, []).append(path)

    parts: dict[Path, str] = {}
    for file, part in lists.items():
        with naming(file):
            lines = [line.strip() for line in file.read_text(encoding="utf-8-sig").splitlines()]
        for line in lines:
            is_whole = _plain(line) in spellings
            for entry in () if line.startswith("#") else [line] if is_whole else re.findall(r"[^\s,;\"]+", line):
                # Test clouds are often kept elsewhere, and beside a training list none can be trained on.
                if _plain(entry) not in spellings and (part != "test" or "train" not in lists.values()):
                    raise ValueError(f"{file}: {line!r} matches no cloud")
                parts |= dict.fromkeys(spellings.get(_plain(entry), ()), part)
    return parts


def _matching(pattern: str, root: Path, keys: Names) -> list[Path]:
    """A file or folder of just that name comes before the pattern's wildcards, so `flight [2]` means that folder."""
    typed, place = [_plain(pattern)], Path(pattern).resolve()
    if place.is_relative_to(root.resolve()):
        typed.append(_plain(place.relative_to(root.resolve()).as_posix()))
    for text in typed:
        literal = re.escape(text) + r"(/.*|(\.pcd)?\.\w+)?"
        for expression in literal, f"{fnmatch.translate(text)}|{fnmatch.translate(text + '/*')}":
            if found := [path for path, key in keys.items() if re.fullmatch(expression, key)]:
                return found
    return []
