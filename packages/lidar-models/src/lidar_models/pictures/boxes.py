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

from lidar_models.pictures.figures import saved_figure, thinned, view_angles
from lidar_models.structures.boxes import Boxes
from lidar_models.structures.cloud import Cloud
from rangeview import box_corners

SIGMAS_DRAWN = 3  # 95% of a Laplace distribution lies within this many σ
EDGES = [(a + level, (a + 1) % 4 + level) for level in (0, 4) for a in range(4)] + [(a, a + 4) for a in range(4)]


def draw_boxes(
    cloud: Cloud, out: Path, *, title: str, classes: Sequence[str], detections: Boxes | None = None,
    labels: Boxes | None = None,
) -> None:  # fmt: skip
    """Draw labels dashed and detections in their classes' colours, in the bird's-eye and range views."""
    xyz = thinned(cloud.xyz[cloud.returns()]).astype(np.float64)
    xyz = xyz[np.argsort(-np.linalg.norm(xyz, axis=1))]
    keys = {}  # of the legend

    with saved_figure(out, title, 13, 13) as figure:
        bev, range_view = figure.subplots(2, height_ratios=[3, 1])
        bev.scatter(*xyz[:, :2].T, c="#909090", s=1.2, linewidths=0)
        log_ranges = np.log1p(np.linalg.norm(xyz, axis=1))
        range_view.scatter(*view_angles(xyz).T, c=log_ranges, cmap="bone", s=22, marker="s", lw=0)
        range_view.set(title="the range image", xlabel="azimuth (°)", ylabel="elevation (°)", facecolor="#e8e8e8")
        range_view.margins(0.01)
        range_view.set(xlim=range_view.get_xlim()[::-1], ylim=range_view.get_ylim())
        if labels is not None:
            _draw(bev, range_view, labels, colors="#00a000", linestyles="dashed", linewidths=1)
            keys["labelled"] = Line2D([], [], color="#00a000", linestyle="dashed")
        if detections is not None:
            for label in np.unique(detections.box_labels):
                colour = class_colour(label)
                _draw(bev, range_view, detections[detections.box_labels == label], colors=colour, linewidths=1)
                keys[classes[label]] = Line2D([], [], color=colour)
            if detections.sigmas is not None:
                keys[f"{SIGMAS_DRAWN}σ of a corner"] = Line2D([], [], color="grey", marker="o", ms=12, lw=0, alpha=0.4)
        bev.set(title="bird's-eye view", xlabel="x (m)", ylabel="y (m)")
        bev.set_aspect("equal", adjustable="datalim")
        figure.legend(list(keys.values()), list(keys), loc="outside right upper")


def draw_calibration(curve: Sequence[float], out: Path, *, title: str) -> None:
    """Draw the calibration plot of the boxes' σ. `curve` is the "calibration" of `detection_scores`."""
    with saved_figure(out, title, 5.5, 5.5) as figure:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], "--", color="grey", label="perfect")
        axes.plot(np.linspace(0, 1, len(curve)), curve, label="corners of the matched boxes")
        axes.set(xlabel="predicted chance of lying below", ylabel="share that does", aspect="equal")
        axes.legend()


def _draw(bev: Axes, range_view: Axes, objects: Boxes, **style: Any) -> None:
    corners = box_corners(torch.tensor(objects.boxes, dtype=torch.float64)).numpy()
    headings = np.stack([corners[:, :4].mean(1), corners[:, :2].mean(1)], axis=1)
    bev.add_collection(LineCollection([*corners[:, [0, 1, 2, 3, 0], :2], *headings[..., :2]], **style))
    angles = view_angles(corners)
    edges = angles[:, EDGES].reshape(-1, 2, 2)
    whole = np.abs(edges[:, 0, 0] - edges[:, 1, 0]) < 180  # not across the seam behind the sensor
    range_view.add_collection(LineCollection(list(edges[whole]), **style), autolim=False)
    if objects.sigmas is not None:
        widths, feet = np.repeat(2 * SIGMAS_DRAWN * objects.sigmas, 4), corners[:, :4].reshape(-1, 3)
        degrees = np.degrees(widths / np.maximum(np.linalg.norm(feet, axis=1), 1))
        discs = EllipseCollection(
            widths, widths, 0, units="xy", offsets=feet[:, :2], offset_transform=bev.transData, alpha=0.3,
            facecolors=style["colors"],
        )  # fmt: skip
        bev.add_collection(discs, autolim=False)
        azimuths, elevations = view_angles(feet).T
        range_view.hlines(elevations, azimuths - degrees / 2, azimuths + degrees / 2, style["colors"], lw=5, alpha=0.3)


def class_colour(label: int) -> str:
    return mpl.colors.to_hex(mpl.colormaps["tab10"]((int(label) + 3) % 10))
