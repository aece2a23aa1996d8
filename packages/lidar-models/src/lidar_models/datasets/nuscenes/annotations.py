"""One NumPy row for each box that nuScenes' detection benchmark uses, joined from the JSON tables and cached."""

from bisect import bisect_left, bisect_right
from pathlib import Path
from typing import Any

import numpy as np

from lidar_models.datasets.nuscenes.index import cached_rows, read_table
from lidar_models.files.errors import naming
from lidar_models.files.nuscenes_results import ATTRIBUTES, BICYCLE_RACK, BOX, CLASSES

_PEDESTRIANS = "adult", "child", "construction_worker", "police_officer"
_CLASS_OF_CATEGORY = {
    **{f"vehicle.{name}": name for name in ("car", "truck", "trailer", "motorcycle", "bicycle")},
    **{f"vehicle.bus.{kind}": "bus" for kind in ("bendy", "rigid")},
    **{f"human.pedestrian.{kind}": "pedestrian" for kind in _PEDESTRIANS},
    "vehicle.construction": "construction_vehicle",
    "movable_object.barrier": "barrier",
    "movable_object.trafficcone": "traffic_cone",
}
_LABELS = {category: CLASSES.index(name) for category, name in _CLASS_OF_CATEGORY.items()}
_LABELS["static_object.bicycle_rack"] = BICYCLE_RACK
_LONGEST_STEP = 1.5  # seconds between two annotations from which a velocity may be taken


def load_annotations(folder: Path) -> np.ndarray:
    """Read-only rows of sample_token, box (a `BOX`) and climb (the velocity along z), by sample and then as listed."""
    tables = ("category", "instance", "sample", "sample_annotation")
    return cached_rows(folder, tables + ("attribute",) * has_attributes(folder), _build)


def has_attributes(folder: Path) -> bool:
    return (folder / "attribute.json").exists()


def of_sample(annotations: np.ndarray, sample_token: str) -> np.ndarray:
    tokens, token = annotations["sample_token"], sample_token.encode()
    return annotations[bisect_left(tokens, token) : bisect_right(tokens, token)]  # searchsorted would copy the column


def _build(folder: Path) -> np.ndarray:
    categories = read_table(folder, "category", lambda row: row["name"])
    labels = read_table(folder, "instance", lambda row: _LABELS.get(categories[row["category_token"]]))
    times = read_table(folder, "sample", lambda row: 1e-6 * row["timestamp"])
    attributes = {}
    if has_attributes(folder):
        numbers = {name: number for number, name in enumerate(ATTRIBUTES)}
        attributes = read_table(folder, "attribute", lambda row: numbers.get(row["name"]))

    def pick(row: dict[str, Any]) -> tuple | None:
        if (label := labels.get(row["instance_token"])) is None:
            return None
        attribute = attributes.get(next(iter(row["attribute_tokens"]), ""), 0)
        empty = row["num_lidar_pts"] + row["num_radar_pts"] == 0
        box = tuple(row["translation"]), tuple(row["size"]), tuple(row["rotation"]), 0, 0, label, attribute, empty
        return row["sample_token"], row["prev"], row["next"], box

    picked = read_table(folder, "sample_annotation", pick)
    with naming(folder / "sample_annotation.json"):
        places = {token: place for place, token in enumerate(picked)}
        samples = np.array([row[0].encode() for row in picked.values()], bytes)
        rows = np.empty(len(picked), [("sample_token", samples.dtype), ("box", BOX), ("climb", np.float64)])
        rows["sample_token"], rows["box"] = samples, np.array([row[3] for row in picked.values()], BOX)
        before, after = (
            np.array([places.get(row[link], place) for place, row in enumerate(picked.values())], np.int64)
            for link in (1, 2)
        )
        seconds = np.array([times[row[0]] for row in picked.values()])
    velocities = _velocities(rows["box"]["translation"], seconds, before, after)
    rows["box"]["velocity"], rows["climb"] = velocities[:, :2], velocities[:, 2]
    rows = rows[np.argsort(samples, kind="stable")]
    rows.flags.writeable = False
    return rows


def _velocities(centers: np.ndarray, seconds: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """(M, 3) between each box's neighbours in time. It stands in for one that is missing; NaN if both are."""
    own = np.arange(len(centers))
    spans, steps = seconds[after] - seconds[before], (before != own).astype(int) + (after != own)
    known = (spans > 0) & (spans <= _LONGEST_STEP * steps)
    return (centers[after] - centers[before]) / np.where(known, spans, np.nan)[:, None]
