"""Between boxes in the LiDAR's frame and what a monocular detector sees of them in its input."""

import numpy as np
import torch

from lidar_models.models.monodetr.predictions import Mono3DTargets
from lidar_models.structures.boxes import Boxes
from lidar_models.structures.camera import Camera
from lidar_models.transforms.images import Framed

DEPTHS = 2, 65  # metres; objects nearer or further are not trained on


def focal_length(camera: Camera, view: Framed) -> float:
    """As a share of the input's height."""
    return float(camera.projection[1, 1] * view.scale[1])


def encode_targets(objects: Boxes, camera: Camera, view: Framed, image: int = 0) -> Mono3DTargets:
    """An object whose centre lies outside the input, or at an extreme depth, gets the label -1."""
    seen = camera.view(objects.boxes)
    boxes, alphas = seen.boxes[seen.visible], seen.alphas[seen.visible]
    middles = boxes[:, 3:6] - boxes[:, :1] * [0, 0.5, 0]
    projected = middles @ camera.projection[:3, :3].T + camera.projection[:3, 3]
    centres = projected[:, :2] / projected[:, 2:].clip(0.1) * view.scale + view.shift
    usable = ((centres > 0) & (centres < 1)).all(1) & (middles[:, 2] > DEPTHS[0]) & (middles[:, 2] < DEPTHS[1])
    alphas = np.pi - alphas if view.scale[0] < 0 else alphas
    numbers = centres.clip(0, 1), view.rectangles(seen.image_boxes[seen.visible]), boxes[:, :3], middles[:, 2], alphas
    labels = torch.from_numpy(np.where(usable, objects.box_labels[seen.visible], -1))
    centres_, rectangles, sizes, depths, headings = (torch.from_numpy(column).float() for column in numbers)
    return Mono3DTargets(centres_, rectangles, sizes, depths, headings, labels, torch.full_like(labels, image))


def decode_targets(sights: Mono3DTargets, camera: Camera, view: Framed) -> Boxes:
    """Undoes `encode_targets`."""
    centres, _, sizes, depths, alphas = (column.double().cpu().numpy() for column in sights[:5])
    turn, shift = camera.projection[:3, :3], camera.projection[:3, 3]
    rays = np.column_stack([(centres - view.shift) / view.scale, np.ones(len(centres))])
    bottoms = np.linalg.solve(turn, (rays * (depths + shift[2])[:, None] - shift).T).T + sizes[:, :1] * [0, 0.5, 0]
    rotations = (np.pi - alphas if view.scale[0] < 0 else alphas) + np.arctan2(bottoms[:, 0], bottoms[:, 2])
    boxes = camera.lidar_boxes(np.column_stack([sizes, bottoms, rotations])).astype(np.float32)
    return Boxes(boxes, sights.labels.cpu().numpy(), None if sights.scores is None else sights.scores.cpu().numpy())
