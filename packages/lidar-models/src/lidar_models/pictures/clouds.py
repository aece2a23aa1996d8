"""Pictures of clouds."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.patches import Patch

from lidar_models.pictures.figures import saved_figure, thinned, view_angles
from lidar_models.structures.cloud import Cloud
from lidar_models.structures.tiles import lies_far

UNLABELLED = "#c8c8c8"
COLOURS = {
    "car": "#2f7fe0", "bicycle": "#19d3e6", "motorcycle": "#1b3a8a", "truck": "#5a2ca0", "other-vehicle": "#9ab0ff",
    "person": "#f01818", "bicyclist": "#ff3fb4", "motorcyclist": "#8f1d52", "road": "#8a7a96", "parking": "#f2b3e6",
    "sidewalk": "#d9b38c", "other-ground": "#6b2d2d", "building": "#f2b705", "fence": "#f2701d",
    "vegetation": "#1e8f2f", "trunk": "#7a4a12", "terrain": "#a5dd62", "pole": "#202020", "traffic-sign": "#008c8c",
}  # fmt: skip


def draw_cloud(
    cloud: Cloud, out: Path, *, title: str, panels: Mapping[str, np.ndarray], classes: Sequence[str]
) -> None:
    """Draw the bird's-eye and range views, once for each titled set of labels; with none, by height.

    A survey has no sensor, so it is seen from the south.
    """
    rows, survey = thinned(np.flatnonzero(cloud.returns())), lies_far(cloud)
    x, y, z = cloud.xyz[rows].astype(np.float64).T
    distance = y if survey else np.hypot(x, y)
    across, up = (x, z) if survey else view_angles(np.column_stack([x, y, z])).T
    low_first, far_first, palette = np.argsort(z), np.argsort(-distance), _palette(classes)
    shades = {name: palette[labels[rows]] for name, labels in panels.items()} or {"height": _height_colours(z)}

    with saved_figure(out, title, max(10, 7.5 * len(shades)), 7 + 1.7 * len(shades)) as figure:
        grid = figure.add_gridspec(1 + len(shades), len(shades), height_ratios=[4.5] + [1] * len(shades))
        for index, (name, colours) in enumerate(shades.items()):
            bev, range_view = figure.add_subplot(grid[0, index]), figure.add_subplot(grid[1 + index, :])
            bev.scatter(x[low_first], y[low_first], c=colours[low_first], s=1.2, linewidths=0)
            bev.set(title=f"{name}, bird's-eye view", xlabel="x (m)", ylabel="y (m)", aspect="equal")
            if len(rows) and not survey:
                centre = np.median(x), np.median(y)
                reach = 1 + np.percentile(np.hypot(x - centre[0], y - centre[1]), 97)
                bev.set(xlim=(centre[0] - reach, centre[0] + reach), ylim=(centre[1] - reach, centre[1] + reach))
            range_view.scatter(across[far_first], up[far_first], c=colours[far_first], s=2.5, linewidths=0)
            if survey:
                range_view.set(title=f"{name}, from the south", ylabel="z (m)")
            else:
                range_view.set(title=f"{name}, range view", xlim=(180, -180), ylabel="elevation (°)")
        range_view.set_xlabel("x (m)" if survey else "azimuth (°)")
        if panels:
            shown = np.unique(np.concatenate([labels[rows] for labels in panels.values()]))
            keys = [Patch(color=palette[label]) for label in shown]
            figure.legend(keys, [[*classes, "unlabelled"][label] for label in shown], loc="outside right upper")


def _palette(classes: Sequence[str]) -> np.ndarray:
    """RGBA for each class; the last row serves label -1."""
    spread = mpl.colormaps["turbo"](np.linspace(0.05, 0.95, len(classes)))
    colours = [COLOURS[name] for name in classes] if set(classes) <= COLOURS.keys() else list(spread)
    return mpl.colors.to_rgba_array([*colours, UNLABELLED])


def _height_colours(z: np.ndarray) -> np.ndarray:
    low, high = np.percentile(z, [2, 98]) if len(z) else (0, 1)
    return mpl.colormaps["viridis"](mpl.colors.Normalize(low, high)(z))
