"""What the head should predict for labelled boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lidar_models.models.centerpoint import coding
from lidar_models.models.centerpoint.settings import CenterPointSettings
from lidar_models.models.detection import BoxBatch

OVERLAP = 0.1  # the IoU that CenterNet's rule for a peak's radius is set to


class Targets(NamedTuple):
    """The fields after `heat` have a row for each object that is to be found."""

    heat: Tensor  # (B, classes, Y, X): 1 wherever a detection is not penalised, fading to 0
    cells: Tensor  # cloud, row, column
    labels: Tensor
    codes: Tensor


def make_targets(settings: CenterPointSettings, objects: BoxBatch, shape: Sequence[int]) -> Targets:
    """The targets for heat maps of this `shape`. Objects whose centre is off the map are left out."""
    clouds, classes, rows, columns = shape
    boxes, labels = objects.boxes.to(torch.promote_types(objects.boxes.dtype, torch.float32)), objects.labels.long()
    if not boxes.isfinite().all():
        raise ValueError("some labelled boxes hold NaN or infinity")
    if ((labels < -1) | (labels >= classes)).any():
        raise ValueError(f"box labels must run from -1 to {classes - 1}, but run from {labels.min()} to {labels.max()}")
    cells, codes = coding.encode(settings, boxes, objects.velocities)
    cells = torch.cat([objects.batch[:, None], cells], dim=1)
    kept = ((cells >= 0) & (cells < cells.new_tensor([clouds, rows, columns]))).all(1).nonzero()[:, 0]
    cells, labels, codes = cells[kept], labels[kept], codes[kept]
    heat = _draw_peaks(cells, labels, _radii(settings, boxes[kept, 3:5]), shape)
    wanted = (labels >= 0).nonzero()[:, 0]
    return Targets(heat, cells[wanted], labels[wanted], codes[wanted])


def _radii(settings: CenterPointSettings, footprints: Tensor) -> Tensor:
    """CenterNet's Gaussian radius, in map cells, for lengths and widths (N, 2)."""
    # As published, the width is measured in cells along x and the length in cells along y.
    sides = footprints.clamp(coding.SMALLEST, coding.LARGEST) / footprints.new_tensor(settings.cell_edges[::-1])
    linear_term = OVERLAP * sides.sum(1)
    radii = (linear_term.square() + 4 * OVERLAP * (1 - OVERLAP) * sides.prod(1)).sqrt() - linear_term
    return radii.long().clamp(min=settings.min_radius)


def _draw_peaks(cells: Tensor, labels: Tensor, radii: Tensor, shape: Sequence[int]) -> Tensor:
    """A Gaussian on the square around each centre. For label -1 it is a plateau, on the map of every class."""
    _, classes, rows, columns = shape
    painted = (labels[:, None] == torch.arange(classes, device=labels.device)) | (labels[:, None] < 0)
    objects, planes = painted.nonzero().unbind(1)
    planes, centres, radii = cells[objects, 0] * classes + planes, cells[objects, 1:], radii[objects, None]
    sharpness = (labels[objects] >= 0) * 18 / (2 * radii[:, 0] + 1).square()  # 1 / 2σ², with σ = (2R + 1) / 6

    corners = (centres - radii).clamp(min=0)
    heights, widths = ((centres + radii + 1).minimum(cells.new_tensor([rows, columns])) - corners).unbind(1)
    areas = heights * widths
    peak = torch.repeat_interleave(areas)  # the peak of each cell that is painted
    place, width = torch.arange(len(peak), device=peak.device) - (areas.cumsum(0) - areas)[peak], widths[peak]
    spots = corners[peak] + torch.stack([place // width, place % width], dim=1)
    values = (-sharpness[peak] * (spots - centres[peak]).square().sum(1)).exp()

    heat = values.new_zeros(*shape)
    heat.view(-1).scatter_reduce_(0, (planes[peak] * rows + spots[:, 0]) * columns + spots[:, 1], values, "amax")
    return heat
