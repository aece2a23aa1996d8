"""Image files."""

from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from lidar_models.files.errors import naming
from lidar_models.files.folders import find_files

SUFFIXES = ".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".webp"


def read_image(path: str | PathLike) -> np.ndarray:
    """(H, W, 3) uint8, turned upright as viewers show it."""
    with naming(Path(path), OSError, Image.DecompressionBombError), Image.open(path) as image:
        if image.mode.startswith(("I", "F")):
            raise ValueError(f"an image needs 8 bits a channel, but its mode is {image.mode}; is it a depth image?")
        return np.array(ImageOps.exif_transpose(image).convert("RGB"))


def find_images(path: Path) -> list[Path]:
    """An image itself, or all those in and below a folder."""
    if not (found := [file for file in find_files(path) if file == path or file.suffix.lower() in SUFFIXES]):
        raise FileNotFoundError(f"{path} holds no images ({', '.join(SUFFIXES)})")
    return found
