"""The effective receptive field of a sparse model: which input voxels move one output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.colors import LogNorm
from matplotlib.patches import Circle
from torch import Tensor, nn

from lidar_models.models.centerpoint import CenterPointNetwork
from lidar_models.models.modes import evaluating
from lidar_models.models.voxels import VoxelSegmenter
from lidar_models.pictures.figures import saved_figure
from lidar_models.structures.cloud import Cloud
from lidar_models.transforms.channels import clipped
from linkconv import SparseTensor, voxelize, voxelize_cells

__all__ = ["ReceptiveField", "draw_receptive_fields", "gradient_magnitudes", "receptive_field"]

DECADES = 8  # that the colour scale spans
MAX_GAP = 2.0  # metres from a place to the nearest point that a model sees


@dataclass(frozen=True)
class ReceptiveField:
    """An effective receptive field. Positions are in metres, in the cloud's frame.

    Args:
        site: (3,) the voxel whose output is traced back.
        xyz: (V, 3) the mean of each input voxel's points.
        magnitudes: (V,) of the gradient at each.

    Example:
        >>> field = ReceptiveField(np.zeros(3), np.array([[0.0, 0, 0], [3, 4, 0]]), np.array([3.0, 1]))
        >>> field.shares.tolist(), field.reached
        ([0.75, 0.25], 2)
    """

    site: np.ndarray
    xyz: np.ndarray
    magnitudes: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        """The magnitudes, scaled to a sum of 1."""
        return self.magnitudes / (self.magnitudes.sum() or 1)

    @property
    def reached(self) -> int:
        """How many voxels have any effect."""
        return int(np.count_nonzero(self.magnitudes))

    def radius(self, share: float = 0.9) -> float:
        """The radius around the site, in the bird's-eye view, that holds a share of all magnitude.

        Args:
            share: from 0 to 1.

        Returns:
            The radius in metres.

        Example:
            >>> ReceptiveField(np.zeros(3), np.array([[0.0, 0, 0], [3, 4, 0]]), np.array([3.0, 1])).radius(0.9)
            5.0
        """
        distances = np.hypot(*(self.xyz - self.site)[:, :2].T)
        order = np.argsort(distances)
        sums = self.magnitudes[order].cumsum()
        return float(distances[order[np.searchsorted(sums, share * sums[-1])]])


def gradient_magnitudes(backbone: nn.Module, voxels: SparseTensor, row: int, *, stride: int = 1) -> Tensor:
    """How much each input voxel moves the output at one site, in evaluation mode.

    Args:
        backbone: any module from a `SparseTensor` to another.
        voxels: its input, with V voxels.
        row: the site is the output cell nearest to this voxel.
        stride: how many times coarser the output's cells are. Above 1, the site is a whole column, as in a BEV map.

    Returns:
        (V,) at each input voxel, the norm of the gradient of the norm of the site's output.

    Example:
        >>> from linkconv import SubmanifoldConv3d
        >>> voxels = SparseTensor(torch.rand(3, 4), torch.tensor([[0, 0, 0, 0], [0, 1, 0, 0], [0, 5, 0, 0]]))
        >>> gradient_magnitudes(SubmanifoldConv3d(4, 16), voxels, row=0) > 0
        tensor([ True,  True, False])
    """
    features = voxels.features.detach().clone().requires_grad_()
    with evaluating(backbone), torch.enable_grad():
        output = backbone(voxels.with_features(features))
        offsets = output.coords * output.coords.new_tensor([1, stride, stride, stride]) - voxels.coords[row]
        offsets = offsets if stride == 1 else offsets[:, :3]
        distances = offsets.float().norm(dim=1).masked_fill(offsets[:, 0] != 0, torch.inf)
        site = (offsets == offsets[distances.argmin()]).all(1)
        (gradient,) = torch.autograd.grad(output.features[site].float().norm(), features)
    return gradient.cpu().double().norm(dim=1)


def receptive_field(model: Any, cloud: Cloud, place: Sequence[float] | None = None) -> ReceptiveField:
    """The effective receptive field of a model's sparse backbone.

    Args:
        model: a LinK, MinkUNet, PTv3 or CenterPoint model.
        cloud: its input.
        place: x and y in metres. The site is the nearest point; by default, one in a busy place.

    Returns:
        The field.

    Example:
        >>> from lidar_models import create_model
        >>> model = create_model("minkunet-semantickitti", settings={"model.channels": 16})
        >>> cloud = Cloud.from_rows(np.random.default_rng(0).random((200, 4)))
        >>> receptive_field(model, cloud, (0.5, 0.5)).reached > 1
        True
    """
    network = model.network
    if not isinstance(network, VoxelSegmenter | CenterPointNetwork):
        raise ValueError(f"a receptive field needs one model on sparse voxels, but this is a {type(network).__name__}")
    points, rows = model.config.network_input(cloud)
    points, xyz = clipped(points, model.config.clip), cloud.xyz[rows].astype(np.float64)
    if isinstance(network, VoxelSegmenter):
        stride, (_, inverse) = 1, voxelize_cells(network.cells(points, network.voxel_size), points)
    else:
        settings = network.settings
        stride, (_, inverse) = settings.stride, voxelize(points, settings.voxel_edges, bounds=settings.bounds)
    xyz, homes = xyz[inverse.numpy() >= 0], inverse[inverse >= 0].numpy()  # the voxel of each point that has one
    if not len(xyz):
        raise ValueError("the model sees none of the cloud's points")
    x, y = busy_place(xyz) if place is None else place
    gaps = np.hypot(xyz[:, 0] - x, xyz[:, 1] - y)
    if not gaps.min() <= MAX_GAP:
        raise ValueError(f"the model sees no point within {MAX_GAP:g} m of ({x:g}, {y:g}); choose another place")

    row, voxels = int(homes[gaps.argmin()]), _backbone_input(model, points)
    means = np.stack([np.bincount(homes, column) / np.bincount(homes) for column in xyz.T], axis=1)
    return ReceptiveField(means[row], means, gradient_magnitudes(network.backbone, voxels, row, stride=stride).numpy())


def busy_place(xyz: np.ndarray) -> tuple[float, float]:
    """A point in the fullest 2 m square among the outer half of a cloud, which is mostly a vehicle or a wall."""
    xy = xyz[:, :2].astype(np.float64)
    distances = np.hypot(*(xy - np.median(xy, axis=0)).T)
    xy = xy[distances >= np.median(distances)]
    _, squares, counts = np.unique(xy // 2, axis=0, return_inverse=True, return_counts=True)
    xy = xy[squares.ravel() == counts.argmax()]
    x, y = xy[np.hypot(*(xy - xy.mean(0)).T).argmin()]
    return float(x), float(y)


def draw_receptive_fields(
    models: Mapping[str, Any], cloud: Cloud, out: str | PathLike, *, place: Sequence[float] | None = None
) -> dict[str, ReceptiveField]:
    """Draw several models' effective receptive fields at one place, in the bird's-eye view, on one colour scale.

    Args:
        models: by title.
        cloud: their input.
        out: the file to write, in the format of its suffix.
        place: x and y in metres; by default, a busy place.

    Returns:
        Each model's field, by title.

    Example:
        >>> from lidar_models import create_model
        >>> model = create_model("minkunet-semantickitti", settings={"model.channels": 16})
        >>> cloud = Cloud.from_rows(np.random.default_rng(0).random((200, 4)))
        >>> list(draw_receptive_fields({"MinkUNet": model}, cloud, "fields.png"))
        ['MinkUNet']
    """
    if not models:
        raise ValueError("a picture of receptive fields needs at least one model")
    fields = {}
    for title, model in models.items():
        fields[title] = receptive_field(model, cloud, place)
        place = tuple(fields[title].site[:2]) if place is None else place
    assert place is not None
    top = max(field.shares.max() for field in fields.values()) or 1
    scale = LogNorm(top * 10.0**-DECADES, top)
    offsets = [np.abs(field.xyz[field.shares >= scale.vmin, :2] - place) for field in fields.values()]
    reach = 1 + 1.1 * np.concatenate(offsets).max(initial=0)

    with saved_figure(Path(out), "Effective receptive fields", 1.2 + 5.5 * len(fields), 6.3) as figure:
        panels = figure.subplots(1, len(fields), squeeze=False)[0]
        for panel, (title, field) in zip(panels, fields.items(), strict=True):
            lit = np.argsort(field.shares)[len(field.xyz) - field.reached :]  # the strongest on top
            panel.scatter(*field.xyz[:, :2].T, c="silver", s=2, linewidths=0)
            dots = panel.scatter(*field.xyz[lit, :2].T, c=field.shares[lit], norm=scale, s=5, linewidths=0)
            panel.add_patch(Circle((field.site[0], field.site[1]), field.radius(), fill=False, color="red"))
            panel.set(xlim=(place[0] - reach, place[0] + reach), ylim=(place[1] - reach, place[1] + reach))
            summary = f"{field.reached:,} voxels reached; 90% within {field.radius():.2f} m (circle)"
            panel.set(title=f"{title}\n{summary}", xlabel="x (m)", ylabel="y (m)", aspect="equal")
        figure.colorbar(dots, ax=panels, extend="min", format="%.0e", label="share of the gradient's magnitude")
    return fields


def _backbone_input(model: Any, points: Tensor) -> SparseTensor:
    """What the model hands its backbone for these points. Its rows are sorted by cell, as `voxelize` sorts them."""
    seen, points = [], points.to(next(model.parameters()).device)
    hook = model.network.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    with hook, evaluating(model), torch.no_grad():
        model(points, points.new_zeros(len(points), dtype=torch.int64))
    return seen[0]
