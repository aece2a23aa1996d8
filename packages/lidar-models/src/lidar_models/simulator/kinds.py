"""What a surface can be, and what each data set calls it."""

from typing import NamedTuple

import numpy as np

from lidar_models.datasets.semantickitti import CLASSES, RAW_IDS


class Kind(NamedTuple):
    raw_id: int  # SemanticKITTI's, at rest
    moving_raw_id: int
    nuscenes: str
    kitti: str | None  # None: KITTI does not label it
    reflectivity: float  # typical; the values overlap as they do in KITTI's scans
    boxed: bool


KIND_TABLE = {
    "car": Kind(10, 252, "vehicle.car", "Car", 0.18, True),
    "van": Kind(10, 252, "vehicle.car", "Van", 0.24, True),
    "truck": Kind(18, 258, "vehicle.truck", "Truck", 0.30, True),
    "bus": Kind(13, 257, "vehicle.bus.rigid", "Misc", 0.30, True),
    "trailer": Kind(20, 259, "vehicle.trailer", "Misc", 0.33, True),
    "excavator": Kind(20, 259, "vehicle.construction", "Misc", 0.33, True),
    "bicycle": Kind(11, 11, "vehicle.bicycle", None, 0.27, True),
    "motorcycle": Kind(15, 15, "vehicle.motorcycle", None, 0.24, True),
    "person": Kind(30, 254, "human.pedestrian.adult", "Pedestrian", 0.34, True),
    "bicyclist": Kind(31, 253, "vehicle.bicycle", "Cyclist", 0.28, True),
    "motorcyclist": Kind(32, 255, "vehicle.motorcycle", "Misc", 0.24, True),
    "barrier": Kind(51, 51, "movable_object.barrier", None, 0.40, True),
    "cone": Kind(99, 99, "movable_object.trafficcone", None, 0.55, True),
    "road": Kind(40, 40, "flat.driveable_surface", None, 0.25, False),
    "marking": Kind(60, 60, "flat.driveable_surface", None, 0.55, False),
    "parking": Kind(44, 44, "flat.driveable_surface", None, 0.29, False),
    "sidewalk": Kind(48, 48, "flat.sidewalk", None, 0.31, False),
    "other-ground": Kind(49, 49, "flat.other", None, 0.28, False),
    "terrain": Kind(72, 72, "flat.terrain", None, 0.35, False),
    "building": Kind(50, 50, "static.manmade", None, 0.36, False),
    "fence": Kind(51, 51, "static.manmade", None, 0.31, False),
    "vegetation": Kind(70, 70, "static.vegetation", None, 0.32, False),
    "trunk": Kind(71, 71, "static.vegetation", None, 0.33, False),
    "pole": Kind(80, 80, "static.manmade", None, 0.26, False),
    "traffic-sign": Kind(81, 81, "static.manmade", None, 0.62, False),
}
KINDS = tuple(KIND_TABLE)
KIND_INDEX = {name: index for index, name in enumerate(KINDS)}

_LABEL_OF_RAW_ID = {raw_id: CLASSES.index(name) for name, raw_ids in RAW_IDS.items() for raw_id in raw_ids}
KIND_LABELS = np.array([_LABEL_OF_RAW_ID.get(kind.raw_id, -1) for kind in KIND_TABLE.values()], dtype=np.int64)
