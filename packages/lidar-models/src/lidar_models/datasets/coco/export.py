"""Labelled RGB-D frames in COCO's form: ScanNet's 2D frames, SUN RGB-D, and simulated rooms."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from lidar_models.datasets.checks import not_this_layout
from lidar_models.datasets.rgbd import RGBDFrames
from lidar_models.datasets.scannet import splits as scannet_splits
from lidar_models.datasets.scannet.detection import ScanNetDetection
from lidar_models.datasets.scannet.scene import CATEGORY_TABLE, read_categories
from lidar_models.datasets.scannet.segmentation import NYU40_IDS
from lidar_models.datasets.sunrgbd import EXTRACTION, PREPARED, SUNRGBD, official_part
from lidar_models.files.errors import naming
from lidar_models.files.images import find_images
from lidar_models.files.saving import refuse_existing, save
from lidar_models.support.progress import track

FEWEST_POINTS = 10  # of an object, for them to give its 2D box
Row = tuple[str, Sequence[float]]  # a class's name; left, top, right and bottom


class Source(NamedTuple):
    """One image to export."""

    part: str
    image: Path
    name: str
    objects: Callable[[tuple[int, int]], list[Row]]  # given the image's width and height


def export_coco(data: Path, out: Path) -> dict[str, int]:
    """Copy the images, and write `annotations/instances_PART.json`. Returns each part's number of images."""
    refuse_existing(out)
    classes, sources = SUNRGBD.classes, list(_sunrgbd(data))
    if not sources:
        classes, sources = ScanNetDetection.classes, list(_scannet(data))
    if not sources:
        raise not_this_layout(
            data, f"labelled `{EXTRACTION}/image`, nor ScanNet scenes with `color` and `instance` folders"
        )
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    parts: dict[str, Any] = {}
    for number, source in enumerate(track(sources, "Exporting"), 1):
        part = parts.setdefault(source.part, {"images": [], "annotations": [], "categories": categories})
        with naming(source.image, OSError), Image.open(source.image) as image:
            width, height = image.size
        part["images"].append({"id": number, "file_name": source.name, "width": width, "height": height})
        for name, corners in source.objects((width, height)):
            left, top, right, bottom = np.clip(corners, 0, [width, height] * 2).round(2).tolist()
            if name in classes and right > left and bottom > top:
                row = {"id": len(part["annotations"]) + 1, "image_id": number, "category_id": classes.index(name) + 1}
                box = [left, top, round(right - left, 2), round(bottom - top, 2)]
                part["annotations"].append(row | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0})
        (out / source.part).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source.image, out / source.part / source.name)
    for name, content in parts.items():
        save(out / "annotations" / f"instances_{name}.json", json.dumps(content))
    return {name: len(content["images"]) for name, content in parts.items()}


def _sunrgbd(root: Path) -> Iterator[Source]:
    root = root.absolute().parent if root.absolute().name == EXTRACTION else root
    for image in sorted((root / EXTRACTION / "image").glob("[0-9]*.jpg")):
        part, drawn = official_part(image.stem), root / EXTRACTION / "label_v1" / f"{image.stem}.txt"
        if drawn.exists():
            yield Source(part, image, image.name, partial(_annotated_boxes, drawn))
        elif (cloud := root / PREPARED[part] / f"{image.stem}_pc.npz").exists():
            yield Source(part, image, image.name, partial(_projected_boxes, image, cloud))


def _annotated_boxes(path: Path, size: tuple[int, int]) -> list[Row]:
    """SUN RGB-D's own 2D boxes. A line has a class, and x, y, width and height, which count from 1."""
    with naming(path):
        lines = [line.split() for line in path.read_text("utf-8-sig").lower().splitlines() if line.strip()]
        rows = [(words[0], np.array(words[1:5], float)) for words in lines]
        return [(name, [x - 1, y - 1, x + width - 1, y + height - 1]) for name, (x, y, width, height) in rows]


def _projected_boxes(image: Path, cloud: Path, size: tuple[int, int]) -> list[Row]:
    """2D boxes around the projected points of each 3D box, without the floor that it stands on."""
    import torch

    from rangeview import points_in_boxes

    frame, objects = RGBDFrames.read(image), SUNRGBD(cloud.parent).objects(cloud)
    grown = objects.boxes + np.array([0, 0, 0.03, 0.04, 0.04, 0, 0], np.float32)
    owners = points_in_boxes(torch.from_numpy(frame.xyz), torch.from_numpy(grown)).numpy()
    projected = frame.xyz @ frame.projection[:, :3].T + frame.projection[:, 3]
    pixels = projected[:, :2] / projected[:, 2:]
    return [
        (SUNRGBD.classes[label], [*own.min(0), *(own.max(0) + 1)])
        for row, label in enumerate(objects.box_labels)
        if len(own := pixels[owners == row]) >= FEWEST_POINTS
    ]


def _scannet(root: Path) -> Iterator[Source]:
    """`scannet_frames_25k`, or released scenes with their frames and filtered 2D labels unpacked."""
    for scene in sorted(path for place in ("scene*", "scans/scene*") for path in root.glob(place)):
        part, filtered = scannet_splits.official_part(scene.name), (scene / "instance-filt").is_dir()
        ids = _nyu40_ids(scene.parent.parent / CATEGORY_TABLE) if filtered else None
        for image in find_images(scene / "color") if (scene / "color").is_dir() else ():
            if (mask := scene / ("instance-filt" if filtered else "instance") / f"{image.stem}.png").exists():
                yield Source(part, image, f"{scene.name}_{image.name}", partial(_mask_boxes, mask, ids))


def _nyu40_ids(path: Path) -> np.ndarray:
    """A table from ScanNet's own ids to NYU40 ids."""
    table = np.zeros(2**16, np.int64)
    table[list(read_categories(path, "id").values())] = list(read_categories(path).values())
    return table


def _mask_boxes(path: Path, ids: np.ndarray | None, size: tuple[int, int]) -> list[Row]:
    """2D boxes around each instance's pixels, whose value is 1000 × its NYU40 id + its number."""
    from scipy.ndimage import find_objects

    with naming(path, OSError):
        mask = np.array(Image.open(path), np.int64)
        if ids is not None:
            mask = (1000 * ids[np.array(Image.open(path.parent.parent / "label-filt" / path.name))] + mask) * (mask > 0)
    names = {number: name for name, number in NYU40_IDS.items()}
    scale = np.tile(np.divide(size, mask.shape[::-1]), 2)
    extents = {value: extent for value, extent in enumerate(find_objects(mask), 1) if extent is not None}
    corners = {value: scale * [x.start, y.start, x.stop, y.stop] for value, (y, x) in extents.items()}
    return [(names.get(value // 1000, ""), box.tolist()) for value, box in corners.items()]
