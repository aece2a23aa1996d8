"""The results of the image models, drawn on their images."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle

from lidar_models.files.images import read_image
from lidar_models.pictures.boxes import EDGES, class_colour
from lidar_models.pictures.figures import saved_figure
from lidar_models.structures.boxes import Boxes
from lidar_models.structures.camera import NEAR_PLANE
from lidar_models.structures.images import Boxes2D, Classification, Image
from rangeview import box_corners

SHOWN = 5  # classes, and examples of each


def draw_boxes_2d(image: np.ndarray, found: Boxes2D, out: Path, *, title: str, classes: Sequence[str]) -> None:
    assert found.scores is not None
    with saved_figure(out, title, 10, 1 + min(10 * image.shape[0] / image.shape[1], 14)) as figure:
        axes = figure.subplots()
        axes.imshow(image, extent=(0, image.shape[1], image.shape[0], 0))
        for (left, top, right, bottom), label, score in zip(found.boxes, found.box_labels, found.scores, strict=True):
            colour = class_colour(label)
            axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color=colour, linewidth=2))
            axes.text(left, top, f"{classes[label]} {score:.2f}", va="top", color="white", backgroundcolor=colour)


def draw_cuboids(
    image: Image, found: Boxes, labels: Boxes | None, out: Path, *, title: str, classes: Sequence[str]
) -> None:
    """Draw labels dashed and detections in their classes' colours, on the image and in the bird's-eye view."""
    assert image.camera is not None
    matrix = (image.camera.projection @ image.camera.to_rectified)[:3]
    present = np.unique(found.box_labels)
    sets = [(classes[label], found[found.box_labels == label], class_colour(label), "solid") for label in present]
    if labels is not None:
        sets.append(("labelled", labels, "#00d000", "dashed"))
    with saved_figure(out, title, 13, 11) as figure:
        front, bev = figure.subplots(2, height_ratios=[2, 3])
        front.imshow(image.pixels)
        for name, objects, colour, style in sets:
            corners = box_corners(torch.tensor(objects.boxes, dtype=torch.float64)).numpy()
            edges = (corners @ matrix[:, :3].T + matrix[:, 3])[:, EDGES].reshape(-1, 2, 3)
            edges = edges[(edges[..., 2] > NEAR_PLANE).all(1)]
            pixels = list(edges[..., :2] / edges[..., 2:])
            front.add_collection(LineCollection(pixels, colors=colour, linestyles=style), autolim=False)
            outlines = list(corners[:, [0, 1, 2, 3, 0]][..., [1, 0]])
            bev.add_collection(LineCollection(outlines, colors=colour, linestyles=style, label=name))
        bev.set(title="bird's-eye view", xlabel="y (m)", ylabel="x (m)", xlim=(40, -40), ylim=(0, 70), aspect="equal")
        if bev.collections:
            bev.legend()


def draw_classification(
    image: np.ndarray, result: Classification, examples: Mapping[str, Sequence[Path]], out: Path, *, title: str
) -> None:
    """Draw the image beside the likeliest classes, each with its support images if it has any."""
    best = np.argsort(-result.scores, kind="stable")[:SHOWN]
    with saved_figure(out, title, 13 if examples else 8, 5) as figure:
        widths = [4, 4] + [1] * (SHOWN if examples else 0)
        grid = figure.add_gridspec(len(best), len(widths), width_ratios=widths)
        panel, bars = figure.add_subplot(grid[:, 0]), figure.add_subplot(grid[:, 1])
        panel.imshow(image)
        bars.barh([result.classes[label] for label in best], result.scores[best])
        bars.set(xlabel="probability", xlim=(0, 1), ylim=(len(best) - 0.5, -0.5))
        for row, label in enumerate(best):
            for column, path in enumerate(examples.get(result.classes[label], ())[:SHOWN], 2):
                axes = figure.add_subplot(grid[row, column])
                axes.imshow(read_image(path))
                axes.set_axis_off()
