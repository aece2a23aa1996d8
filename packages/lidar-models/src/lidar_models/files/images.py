"""Image files."""

from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from lidar_models.files.errors import naming
from lidar_models.files.folders import find_files

SUFFIXES = ".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".webp"


def read_image(path: str | PathLike) -> np.ndarray:
    """Read an image file, turned upright by its EXIF orientation as viewers show it.

    Args:
        path: a JPEG, PNG, BMP, TIFF, PPM or WebP file with 8 bits a channel.

    Returns:
        (H, W, 3) uint8 red, green and blue.

    Example:
        >>> Image.new("RGB", (4, 3), "red").save("red.png")
        >>> pixels = read_image("red.png")
        >>> pixels.shape, pixels[0, 0].tolist()
        ((3, 4, 3), [255, 0, 0])
    """
    with naming(Path(path), OSError, Image.DecompressionBombError), Image.open(path) as image:
        if image.mode.startswith(("I", "F")):
            raise ValueError(f"an image needs 8 bits a channel, but its mode is {image.mode}; is it a depth image?")
        return np.array(ImageOps.exif_transpose(image).convert("RGB"))


def find_images(path: Path) -> list[Path]:
    """An image itself, or all those in and below a folder."""
    if not (found := [file for file in find_files(path) if file == path or file.suffix.lower() in SUFFIXES]):
        raise FileNotFoundError(f"{path} holds no images ({', '.join(SUFFIXES)})")
    return found
