"""Unlabelled colour and depth frames, found in and below any folder."""

import os
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import ClassVar

from lidar_models.datasets.base import OnDemand
from lidar_models.datasets.checks import not_this_layout
from lidar_models.datasets.rgbd.filenames import RGBDFiles, frames_in
from lidar_models.datasets.rgbd.frame import read_pair
from lidar_models.datasets.splits import SPLIT_PARTS
from lidar_models.datasets.sunrgbd import official_part
from lidar_models.files.folders import absolute
from lidar_models.structures.images import RGBD
from lidar_models.support.settings import look_up

_NAMES = "such as `color/7.jpg` and `depth/7.png`, or `7.color.jpg` and `7.depth.png`"


class RGBDFrames:
    """Unlabelled RGB-D frames, for pre-training. Each folder of colour images is split on its own.

    Args:
        root: a folder with SUN RGB-D's frames, or your own colour and depth images and intrinsics, in or below it.

    Example:
        >>> from PIL import Image
        >>> Image.new("RGB", (4, 3)).save("7.color.png")
        >>> Image.fromarray(np.full((3, 4), 2000, np.uint16)).save("7.depth.png")  # millimetres
        >>> _ = Path("intrinsics.txt").write_text("5 5 2 1.5")  # fx, fy, cx and cy
        >>> len(RGBDFrames(".").frames("train"))
        1
    """

    classes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, root: str | PathLike) -> None:
        self.root = absolute(root)
        sources: dict[Path, list[RGBDFiles]] = {}
        for folder in _folders(self.root):
            for frame in frames_in(folder):
                # A raw SUN RGB-D frame is a folder of its own.
                sources.setdefault(folder.parent.parent if frame.extrinsics else folder, []).append(frame)
        if not sources:
            raise not_this_layout(root, f"SUN RGB-D frames, nor colour and depth images with names {_NAMES}")
        self._frames = [item for frames in sources.values() for item in zip(_parts(frames), frames, strict=True)]

    def frames(self, split: str) -> list[RGBDFiles]:
        """List a split's frames, without reading them.

        Args:
            split: "train", "val" or "trainval".

        Returns:
            The paths of each frame's colour image, depth and intrinsics.

        Example:
            >>> from PIL import Image
            >>> Image.new("RGB", (4, 3)).save("7.color.png")
            >>> Image.fromarray(np.full((3, 4), 2000, np.uint16)).save("7.depth.png")  # millimetres
            >>> _ = Path("intrinsics.txt").write_text("5 5 2 1.5")  # fx, fy, cx and cy
            >>> RGBDFrames(".").frames("train")[0].depth.name
            '7.depth.png'
        """
        return [frame for want in look_up(SPLIT_PARTS, split, "split") for part, frame in self._frames if part == want]

    def pairs(self, split: str) -> Sequence[RGBD]:
        """List a split's frames as pairs of a cloud and an image.

        Args:
            split: "train", "val" or "trainval".

        Returns:
            For each frame, read on demand: `xyz` (N, 3) in metres, `image` (H, W, 3) uint8 and `projection` (3, 4).

        Example:
            >>> from PIL import Image
            >>> Image.new("RGB", (4, 3)).save("7.color.png")
            >>> Image.fromarray(np.full((3, 4), 2000, np.uint16)).save("7.depth.png")  # millimetres
            >>> _ = Path("intrinsics.txt").write_text("5 5 2 1.5")  # fx, fy, cx and cy
            >>> pair = RGBDFrames(".").pairs("train")[0]
            >>> pair.xyz.shape, pair.image.shape
            ((12, 3), (3, 4, 3))
        """
        return OnDemand(self.frames(split), read_pair)

    @classmethod
    def read(cls, path: str | PathLike) -> RGBD:
        """Read one frame.

        Args:
            path: its colour image, whose depth and intrinsics lie as they would in a data set.

        Returns:
            `xyz` (N, 3) in metres (x right, y forward, z up), `image` (H, W, 3) uint8 and `projection` (3, 4).

        Example:
            >>> from PIL import Image
            >>> Image.new("RGB", (4, 3)).save("7.color.png")
            >>> Image.fromarray(np.full((3, 4), 2000, np.uint16)).save("7.depth.png")  # millimetres
            >>> _ = Path("intrinsics.txt").write_text("5 5 2 1.5")  # fx, fy, cx and cy
            >>> float(RGBDFrames.read("7.color.png").xyz[0, 1])
            2.0
        """
        path = absolute(path)
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")
        for frame in frames_in(path.parent):
            if frame.color == path:
                return read_pair(frame)
        raise FileNotFoundError(f"{path} is not a colour image with a depth image of a matching name, {_NAMES}")


def _folders(root: Path) -> Iterator[Path]:
    """Walk the visible folders in order, each once however many links lead to it."""
    seen = set()
    for folder, children, _ in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(name for name in children if not name.startswith("."))
        yield Path(folder)


def _parts(frames: Sequence[RGBDFiles]) -> list[str]:
    """Each frame's split. Neighbouring frames of a video are alike, so the held-out ones are contiguous."""
    official = [official_part(frame.color.stem) for frame in frames if frame.is_extracted]
    if len(set(official)) == 2:
        return official
    held_out = max(len(frames) // 5, len(frames) >= 3)
    return ["train"] * (len(frames) - held_out) + ["val"] * held_out
