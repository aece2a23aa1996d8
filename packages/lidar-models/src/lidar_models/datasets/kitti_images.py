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
    """KITTI's monocular 3D detection. A frame is an image's path, and boxes are still in the LiDAR's frame.

    Args:
        root: the folder that holds `training` and `testing`, or either of those. It needs no `velodyne` folder.

    Example:
        >>> KITTIImages.classes
        ('Car', 'Pedestrian', 'Cyclist')
    """

    task = "detect-mono"
    inputs: ClassVar[tuple[str, str]] = "image_2", ".png"

    def images(self, split: str) -> Sequence[LabelledImage]:
        """List a split's images with their cameras and 3D boxes, read on demand."""
        self.scenes(split)  # which checks that all have labels and a calibration
        return OnDemand(self.frames(split), self.labelled_image)

    def labelled_image(self, frame: Path) -> LabelledImage:
        """Read one frame's image, camera and 3D boxes."""
        return LabelledImage(read_photo(frame), self.objects(frame))


def read_photo(path: str | PathLike) -> Image:
    """Read an image with its camera's calibration, as a monocular 3D detector takes it.

    Args:
        path: the image. KITTI's calibration file of the same name must be in `calib` beside its folder, or beside
            the image itself.

    Returns:
        The `pixels` (H, W, 3) uint8, and the `camera`.

    Example:
        >>> import PIL.Image
        >>> PIL.Image.new("RGB", (200, 100)).save("a.png")
        >>> lines = "P2: 90 0 100 0 90 50 0 0 1", "R0_rect: 1 0 0 0 1 0 0 0 1", "Tr_velo_to_cam: 0 -1 0 0 0 -1 1 0 0"
        >>> _ = Path("a.txt").write_text("\\n".join(lines))
        >>> read_photo("a.png").camera.image_size
        (200, 100)
    """
    path = Path(path)
    files = path.absolute().parent.parent / "calib" / f"{path.stem}.txt", path.with_suffix(".txt")
    image = read_image(path)
    if (calibration := next(filter(Path.is_file, files), None)) is None:
        raise FileNotFoundError(f"{path} needs its camera: KITTI's calibration file, as {files[0]} or {files[1]}")
    return Image(image, read_camera(calibration, path))
