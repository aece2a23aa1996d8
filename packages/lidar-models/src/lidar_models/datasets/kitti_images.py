"""KITTI's object benchmark through its left colour camera alone."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import ClassVar

from lidar_models.datasets.base import OnDemand
from lidar_models.datasets.kitti.dataset import KITTI
from lidar_models.files.calibration import read_camera
from lidar_models.files.images import read_image
from lidar_models.structures.images import Image, LabelledImage


class KITTIImages(KITTI):
    """It needs no `velodyne` folder. A frame is an image's path, and boxes are still in the LiDAR's frame."""

    task = "detect-mono"
    inputs: ClassVar[tuple[str, str]] = "image_2", ".png"

    def images(self, split: str) -> Sequence[LabelledImage]:
        self.scenes(split)  # which checks that all have labels and a calibration
        return OnDemand(self.frames(split), self.labelled_image)

    def labelled_image(self, frame: Path) -> LabelledImage:
        return LabelledImage(read_photo(frame), self.objects(frame))


def read_photo(path: str | PathLike) -> Image:
    """With KITTI's calibration file of its name: in `calib` beside its folder, or beside it."""
    path = Path(path)
    files = path.absolute().parent.parent / "calib" / f"{path.stem}.txt", path.with_suffix(".txt")
    image = read_image(path)
    if (calibration := next(filter(Path.is_file, files), None)) is None:
        raise FileNotFoundError(f"{path} needs its camera: KITTI's calibration file, as {files[0]} or {files[1]}")
    return Image(image, read_camera(calibration, path))
