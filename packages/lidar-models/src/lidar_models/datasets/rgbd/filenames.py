"""Tells from their names which colour image, depth and intrinsics belong together."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from lidar_models.datasets.sunrgbd import PREPARED
from lidar_models.files.folders import subfolders
from lidar_models.files.images import SUFFIXES

COLOR_WORDS = {"color", "colors", "colour", "colours", "rgb", "image", "images", "img"}
DEPTH_WORDS = {"depth", "depths"}
_ROLE_WORDS = COLOR_WORDS | DEPTH_WORDS | {"frame"}


class RGBDFiles(NamedTuple):
    color: Path
    depth: Path  # an image, or SUN RGB-D's extracted points
    color_intrinsics: Path
    depth_intrinsics: Path  # the same file, unless each camera has its own
    extrinsics: Path | None = None  # only a raw SUN RGB-D frame has them

    @property
    def is_extracted(self) -> bool:
        return self.depth.suffix in (".npz", ".mat")


def frames_in(folder: Path) -> list[RGBDFiles]:
    """The frames whose colour image lies in this folder, in order. One without depth is left out."""
    if not (images := _images(folder)):
        return []
    if folder.name == "image" and (extracted := _extracted(folder.parent, images) or _raw(folder.parent, images)):
        return extracted
    depths = [path for path in images if DEPTH_WORDS & _words(path.stem)]
    colors = sorted(set(images) - set(depths))
    if not depths and COLOR_WORDS & _words(folder.name):
        siblings = [path for path in subfolders(folder.parent) if DEPTH_WORDS & _words(path.name)]
        siblings = [path for path in siblings if _key(path.name) == _key(folder.name)] or siblings
        depths = [path for sibling in siblings for path in _images(sibling)]
    depth_of, color_of = _by_key(depths), _by_key(colors)
    if not (keys := sorted(depth_of.keys() & color_of.keys())):
        return []
    intrinsics = _intrinsics(folder)
    return [RGBDFiles(_only(color_of[key]), _only(depth_of[key]), *intrinsics) for key in keys]


def _extracted(home: Path, images: list[Path]) -> list[RGBDFiles]:
    """The frames of SUN RGB-D as VoteNet extracts it."""
    frames = []
    for image in images:
        if image.stem.isdecimal() and (calibration := home / "calib" / f"{image.stem}.txt").exists():
            prepared = (home.parent / name / f"{image.stem}_pc.npz" for name in PREPARED.values())
            if points := next(filter(Path.exists, (*prepared, home / "depth" / f"{image.stem}.mat")), None):
                frames.append(RGBDFiles(image, points, calibration, calibration))
    return frames


def _raw(home: Path, images: list[Path]) -> list[RGBDFiles]:
    """The one frame of a raw SUN RGB-D folder. Of several extrinsics, named by their time, the latest counts."""
    extrinsics, intrinsics = max(home.glob("extrinsics/[0-9]*.txt"), default=None), home / "intrinsics.txt"
    if extrinsics and intrinsics.exists() and len(images) == len(depths := _images(home / "depth")) == 1:
        return [RGBDFiles(images[0], depths[0], intrinsics, intrinsics, extrinsics)]
    return []


def _intrinsics(folder: Path) -> tuple[Path, Path]:
    """The colour and the depth camera's files, from the nearest of this folder and the two above it that has any."""
    for home in (folder, *folder.parents[:2]):
        places = [home, *(path for path in subfolders(home) if path.name.lower().startswith("intrinsic"))]
        texts = [path for place in places for path in _files(place, (".txt", ".json", ".csv"))]
        if files := [path for path in texts if {"intrinsic", "intrinsics", "k"} & _words(path.stem)]:
            color, depth = ([path for path in files if role & _words(path.stem)] for role in (COLOR_WORDS, DEPTH_WORDS))
            shared = [path for path in files if path not in color + depth]
            return _only(color or shared or depth), _only(depth or shared or color)
    raise FileNotFoundError(
        f"{folder} has colour and depth images but no intrinsics; "
        "put `intrinsics.txt`, with the 3 × 3 camera matrix or fx fy cx cy, in it or in the folder above"
    )


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in suffixes)


def _images(folder: Path) -> list[Path]:
    return _files(folder, SUFFIXES)


def _tokens(name: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _words(name: str) -> set[str]:
    return set(_tokens(name))


def _key(name: str) -> tuple[str, ...]:
    """What a frame's two names share. Numbers are padded, so that 2 equals 002 and precedes 10."""
    return tuple(token.zfill(24) for token in _tokens(name) if token not in _ROLE_WORDS)


def _by_key(paths: Iterable[Path]) -> dict[tuple[str, ...], list[Path]]:
    groups: dict[tuple[str, ...], list[Path]] = {}
    for path in paths:
        groups.setdefault(_key(path.stem), []).append(path)
    return groups


def _only(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise ValueError(f"cannot tell whether to use {paths[0]} or {paths[1]}; move one of them away")
    return paths[0]
