"""Boxes with their uncertainty, and how well that is calibrated."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.lines import Line2D

from lidar_models.pictures.clouds import MAX_POINTS
from lidar_models.pictures.figures import saved_figure
from lidar_models.structures.boxes import Boxes
from lidar_models.structures.cloud import Cloud
from rangeview import box_corners

SIGMAS_DRAWN = 3  # 95% of a Laplace distribution lies within this many σ
EDGES = [(a + level, (a + 1) % 4 + level) for level in (0, 4) for a in range(4)] + [(a, a + 4) for a in range(4)]


def draw_boxes(
    cloud: Cloud, out: Path, *, title: str, classes: Sequence[str], detections: Boxes | None = None,
    labels: Boxes | None = None,
) -> None:  # fmt: skip
    """Draw labels dashed and detections in their classes' colours, from above and on the range image."""
    xyz = cloud.xyz[cloud.returns()].astype(np.float64)
    xyz = xyz[:: len(xyz) // MAX_POINTS + 1]
    xyz = xyz[np.argsort(-np.linalg.norm(xyz, axis=1))]
    palette, keys = mpl.colormaps["tab10"]((np.arange(len(classes)) + 3) % 10), {}

    with saved_figure(out, title, 13, 13) as figure:
        above, around = figure.subplots(2, height_ratios=[3, 1])
        above.scatter(*xyz[:, :2].T, c="#909090", s=1.2, linewidths=0)
        around.scatter(*_angles(xyz).T, c=np.log1p(np.linalg.norm(xyz, axis=1)), cmap="bone", s=22, marker="s", lw=0)
        around.set(title="the range image", xlabel="azimuth (°)", ylabel="elevation (°)", facecolor="#e8e8e8")
        around.margins(0.01)
        around.set(xlim=around.get_xlim()[::-1], ylim=around.get_ylim())
        if labels is not None:
            _draw(above, around, labels, colors="#00a000", linestyles="dashed", linewidths=1)
            keys["labelled"] = Line2D([], [], color="#00a000", linestyle="dashed")
        if detections is not None:
            for label in np.unique(detections.box_labels):
                _draw(above, around, detections[detections.box_labels == label], colors=palette[[label]], linewidths=1)
                keys[classes[label]] = Line2D([], [], color=palette[label])
            if detections.sigmas is not None:
                keys[f"{SIGMAS_DRAWN}σ of a corner"] = Line2D([], [], color="grey", marker="o", ms=12, lw=0, alpha=0.4)
        above.set(title="from above", xlabel="x (m)", ylabel="y (m)")
        above.set_aspect("equal", adjustable="datalim")
        figure.legend(list(keys.values()), list(keys), loc="outside right upper")


def draw_calibration(curve: Sequence[float], out: Path, *, title: str) -> None:
    """`curve` is the "calibration" of `detection_scores`."""
    with saved_figure(out, title, 5.5, 5.5) as figure:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], "--", color="grey", label="perfect")
        axes.plot(np.linspace(0, 1, len(curve)), curve, label="corners of the matched boxes")
        axes.set(xlabel="predicted chance of lying below", ylabel="share that does", aspect="equal")
        axes.legend()


def _draw(above: Axes, around: Axes, objects: Boxes, **style: Any) -> None:
    corners = box_corners(torch.tensor(objects.boxes, dtype=torch.float64)).numpy()
    headings = np.stack([corners[:, :4].mean(1), corners[:, :2].mean(1)], axis=1)
    above.add_collection(LineCollection([*corners[:, [0, 1, 2, 3, 0], :2], *headings[..., :2]], **style))
    angles = _angles(corners)
    edges = angles[:, EDGES].reshape(-1, 2, 2)
    whole = np.abs(edges[:, 0, 0] - edges[:, 1, 0]) < 180  # not across the seam behind the sensor
    around.add_collection(LineCollection(list(edges[whole]), **style), autolim=False)
    if objects.sigmas is not None:
        widths, feet = np.repeat(2 * SIGMAS_DRAWN * objects.sigmas, 4), corners[:, :4].reshape(-1, 3)
        degrees = np.degrees(widths / np.maximum(np.linalg.norm(feet, axis=1), 1))
        discs = EllipseCollection(
            widths, widths, 0, units="xy", offsets=feet[:, :2], offset_transform=above.transData, alpha=0.3,
            facecolors=style["colors"],
        )  # fmt: skip
        above.add_collection(discs, autolim=False)
        azimuths, elevations = _angles(feet).T
        around.hlines(elevations, azimuths - degrees / 2, azimuths + degrees / 2, style["colors"], lw=5, alpha=0.3)


def _angles(xyz: np.ndarray) -> np.ndarray:
    """(..., 2) azimuth and elevation in degrees."""
    x, y, z = np.moveaxis(xyz, -1, 0)
    return np.degrees(np.stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))], axis=-1))
