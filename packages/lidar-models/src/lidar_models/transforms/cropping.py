"""3DETR's random cuboid crop."""

import numpy as np
from torch import Tensor

from lidar_models.structures.boxes import Boxes

TRIES, NARROWEST, SQUAREST = 20, 0.5, 0.75


def cuboid_crop(points: Tensor, objects: Boxes, least: float, random: np.random.Generator) -> tuple[Tensor, Boxes]:
    """Half to all of the cloud's extent around a random point, with the boxes centred in there.

    It must keep the share `least` of the points, and a box if there is any. If no try does, all is kept.
    """
    columns = np.ascontiguousarray(points.numpy()[:, :3].T)
    for _ in range(TRIES if len(points) else 0):
        shares = random.uniform(NARROWEST, 1, 3)
        middle, reach = columns[:, random.integers(len(points))], np.ptp(columns, axis=1) * shares / 2
        ordered = np.sort(shares)
        if (ordered[:2] / ordered[1:]).max() < SQUAREST:  # no two sides are alike
            continue
        inside = (np.abs(columns - middle[:, None]) <= reach[:, None].astype(np.float32)).all(0)
        kept = (np.abs(objects.boxes[:, :3] - middle) <= reach).all(1)
        if inside.mean() >= least and (kept.any() or not len(objects)):
            return points[np.flatnonzero(inside)], objects[kept]
    return points, objects
