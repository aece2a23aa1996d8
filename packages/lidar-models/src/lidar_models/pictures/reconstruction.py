"""What a masked autoencoder is given, what it makes of it, and where its two modalities attend to each other."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from lidar_models.metrics.reconstruction import hidden_pixels
from lidar_models.pictures.figures import saved_figure
from lidar_models.transforms.rgbd import Pair
from mmae3d import PiMAE, points_to_pixels

TITLES = ("input", "visible", "reconstruction")


def draw_reconstruction(network: PiMAE, inputs: Pair, output: Any, out: Path, *, title: str) -> None:
    """A row for the image, one for the points, and one for the shared encoder's attention, if the model has each."""
    crosses = output.image is not None and output.groups is not None and len(network.shared_encoder) > 0
    count = (output.image is not None) + (output.groups is not None) + crosses
    with saved_figure(out, title, 14, 0.5 + 3.7 * count) as figure:
        rows = iter(figure.subplots(count, 3, squeeze=False))
        if output.image is not None:
            masked = output.image[0].masked_fill(hidden_pixels(output.patch_mask[0], output.image.shape[2:]), 0.5)
            images = output.image[0], masked, output.reconstruction[0]
            for axes, name, image in zip(next(rows), TITLES, images, strict=True):
                _show(axes, image, f"image: {name}")
        if output.groups is not None:
            truth = (output.groups + output.centers[:, :, None])[0].cpu().numpy()
            predicted = (output.predicted_groups + output.centers[:, :, None])[0].cpu().numpy()
            visible = truth[~output.point_mask[0].cpu().numpy()]
            for axes, name, groups in zip(next(rows), TITLES, (truth, visible, predicted), strict=True):
                _scatter(axes, groups.reshape(-1, 3), truth.reshape(-1, 3), f"points: {name}")
        if crosses:
            _draw_attention(next(rows), network, inputs)


def _show(axes: Axes, image: Any, title: str) -> None:
    axes.imshow(image.permute(1, 2, 0).cpu().numpy())
    axes.set(title=title, xticks=[], yticks=[])


def _scatter(axes: Axes, xyz: np.ndarray, whole: np.ndarray, title: str) -> None:
    """Seen from behind and above, coloured by height."""
    view = np.array([[1, 0], [0, 0.5], [0, 0.87]])
    low, high = whole[:, 2].min(), whole[:, 2].max()
    axes.scatter(whole @ view[:, 0], whole @ view[:, 1], s=0)  # so that all three panels have one frame
    axes.scatter(xyz @ view[:, 0], xyz @ view[:, 1], c=xyz[:, 2], vmin=low, vmax=high, s=5, linewidths=0)
    axes.set(title=title, xticks=[], yticks=[], aspect="equal")


def _draw_attention(panels: Any, network: PiMAE, inputs: Pair) -> None:
    """From two groups to the patches, and from the middle patch to the groups, as a mean over the heads."""
    points, images, projection = inputs
    attention, (height, width) = network.cross_attention(points, images), images.shape[2:]
    rows, columns = network.grid
    places = points_to_pixels(attention.centers, projection, (height, width))[0][0].cpu().numpy()
    for axes, across in zip(panels, (0.3, 0.7), strict=False):
        group = np.hypot(*(places - (across * width, 0.6 * height)).T).argmin()
        weights = attention.points_to_image[0, :, group].mean(0).view(rows, columns).cpu().numpy()
        _show(axes, images[0], "attention from a group (×) to the patches")
        axes.imshow(weights, extent=(-0.5, width - 0.5, height - 0.5, -0.5), alpha=0.65, cmap="inferno")
        axes.plot(*places[group], "x", color="cyan", markersize=12, markeredgewidth=3, scalex=False, scaley=False)
    weights = attention.image_to_points[0, :, rows // 2 * columns + columns // 2].mean(0).cpu().numpy()
    _show(panels[2], images[0], "attention from a patch (×) to the groups")
    panels[2].autoscale(False)
    panels[2].scatter(*places.T, c=weights, cmap="inferno", s=70, edgecolors="white", linewidths=0.5)
    middle = (columns // 2 + 0.5) * width / columns, (rows // 2 + 0.5) * height / rows
    panels[2].plot(*middle, "x", color="cyan", markersize=12, markeredgewidth=3)
