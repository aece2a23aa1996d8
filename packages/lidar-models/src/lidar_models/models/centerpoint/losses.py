"""CenterPoint's losses. Each task's are divided by its own number of objects."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lidar_models.models.centerpoint.coding import VELOCITY
from lidar_models.models.centerpoint.maps import Maps
from lidar_models.models.centerpoint.settings import CenterPointSettings
from lidar_models.models.centerpoint.targets import Targets


def centre_losses(
    settings: CenterPointSettings, tasks: Sequence[Sequence[int]], maps: Maps, targets: Targets
) -> dict[str, Tensor]:
    """The focal loss of the heat maps, and the L1 loss of the codes at the objects' cells."""
    heat, (cloud, row, column) = maps.heat.clamp(1e-4, 1 - 1e-4), targets.cells.unbind(1)
    at_centres = heat[cloud, targets.labels, row, column]
    missed = -(1 - at_centres).square() * at_centres.log()  # for each object
    spurious = -(((1 - targets.heat).square_() * heat).square() * (1 - heat).log()).sum((0, 2, 3))  # for each class
    weights = heat.new_ones(targets.codes.shape[1])
    weights[VELOCITY] = settings.velocity_weight

    heat_loss = box_loss = heat.new_zeros(())
    for labels, codes_at in zip(tasks, maps.codes, strict=True):
        own = targets.labels.new_tensor(labels)
        objects = torch.isin(targets.labels, own).nonzero()[:, 0]
        heat_loss = heat_loss + (missed[objects].sum() + spurious[own].sum()) / max(len(objects), 1)
        wanted = targets.codes[objects].to(heat.dtype)
        errors = (codes_at(targets.cells[objects]) - wanted.nan_to_num(0, 0, 0)).abs()
        box_loss = box_loss + (errors * (weights * wanted.isfinite())).sum() / (len(objects) + 1e-4)
    return {"heat": heat_loss, "box": settings.box_weight * box_loss}
