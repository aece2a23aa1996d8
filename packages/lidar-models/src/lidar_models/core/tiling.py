"""Surveys as training examples. Each is cut once into the tiles that prediction uses, which wait on the disk."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lidar_models.core.config import ModelConfig
from lidar_models.datasets.base import OnDemand
from lidar_models.datasets.clips import Clip
from lidar_models.structures.boxes import Boxes
from lidar_models.structures.cloud import Cloud
from lidar_models.structures.tiles import Tile
from lidar_models.support.progress import track

LEAST_SHARE = 0.05  # of the points of its survey's median tile, below which a tile is only a fringe
_COLUMNS = "xyz", "intensity", "colors", "normals", "rings"


def tiled(clips: Sequence[Clip], config: ModelConfig, folder: Path, *, labelled: bool = True) -> Sequence[Clip]:
    folder.mkdir()
    files: list[Path] = []
    for clip in track(clips, "Cutting tiles"):
        sizes: dict[Path, int] = {}
        for tile, labels in _examples(clip, config):
            if isinstance(labels, Boxes) or not labelled or (labels >= 0).any():
                path = folder / f"{len(files) + len(sizes)}-{len(files)}.npz"
                _save(path, tile.cloud, labels)
                sizes[path] = len(tile.rows)
        least = LEAST_SHARE * np.median(list(sizes.values()) or 0)
        files += [path for path, size in sizes.items() if size >= least]
    return OnDemand(files, _load)


def _examples(clip: Clip, config: ModelConfig) -> Iterator[tuple[Tile, Boxes | np.ndarray]]:
    for tile in config.tiles(clip.cloud) or ():
        if isinstance(clip.labels, Boxes):
            objects, reach = clip.labels.moved(np.eye(3), shift=-tile.origin), np.abs(tile.cloud.xyz[:, :2]).max(0)
            yield tile, objects[(np.abs(objects.boxes[:, :2]) <= reach).all(1)]
        else:
            yield tile, clip.labels[tile.rows]


def _save(path: Path, cloud: Cloud, labels: Boxes | np.ndarray) -> None:
    cloud = replace(cloud, xyz=cloud.xyz.astype(np.float32))
    arrays = {name: getattr(cloud, name) for name in (*_COLUMNS, "intensity_scale")}
    arrays |= {f"field {name}": column for name, column in cloud.fields.items()}
    arrays |= {"boxes": labels.boxes, "labels": labels.box_labels} if isinstance(labels, Boxes) else {"labels": labels}
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})


def _load(path: Path) -> Clip:
    with np.load(path) as file:
        arrays = dict(file)
    fields = {name.removeprefix("field "): array for name, array in arrays.items() if name.startswith("field ")}
    scale = float(arrays["intensity_scale"]) if "intensity_scale" in arrays else None
    columns = {name: arrays[name] for name in _COLUMNS if name in arrays}
    cloud = Cloud(**columns, intensity_scale=scale, fields=fields, from_sensor=False)
    return Clip(cloud, (), Boxes(arrays["boxes"], arrays["labels"]) if "boxes" in arrays else arrays["labels"])
