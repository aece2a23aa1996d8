"""What the models of pictures find, drawn on those."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
import torch
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle

from lidar_models.files.images import read_image
from lidar_models.pictures.boxes import EDGES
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
            colour = _colour(label)
            axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color=colour, linewidth=2))
            axes.text(left, top, f"{classes[label]} {score:.2f}", va="top", color="white", backgroundcolor=colour)


def draw_cuboids(
    photo: Image, found: Boxes, labels: Boxes | None, out: Path, *, title: str, classes: Sequence[str]
) -> None:
    """Labels dashed and detections in their classes' colours, on the picture and from above."""
    assert photo.camera is not None
    matrix = (photo.camera.projection @ photo.camera.to_rectified)[:3]
    sets = [
        (classes[label], found[found.box_labels == label], _colour(label), "solid")
        for label in np.unique(found.box_labels)
    ]
    with saved_figure(out, title, 13, 11) as figure:
        front, above = figure.subplots(2, height_ratios=[2, 3])
        front.imshow(photo.pixels)
        for name, objects, colour, style in sets + (
            [] if labels is None else [("labelled", labels, "#00d000", "dashed")]
        ):
            corners = box_corners(torch.tensor(objects.boxes, dtype=torch.float64)).numpy()
            edges = (corners @ matrix[:, :3].T + matrix[:, 3])[:, EDGES].reshape(-1, 2, 3)
            edges = edges[(edges[..., 2] > NEAR_PLANE).all(1)]
            front.add_collection(
                LineCollection(list(edges[..., :2] / edges[..., 2:]), colors=colour, linestyles=style), autolim=False
            )
            outlines = list(corners[:, [0, 1, 2, 3, 0]][..., [1, 0]])
            above.add_collection(LineCollection(outlines, colors=colour, linestyles=style, label=name))
        above.set(title="from above", xlabel="y (m)", ylabel="x (m)", xlim=(40, -40), ylim=(0, 70), aspect="equal")
        if above.collections:
            above.legend()


def draw_classification(
    image: np.ndarray, result: Classification, examples: Mapping[str, Sequence[Path]], out: Path, *, title: str
) -> None:
    """The picture beside the likeliest classes, each with its examples if it has any."""
    best = np.argsort(-result.scores, kind="stable")[:SHOWN]
    with saved_figure(out, title, 13 if examples else 8, 5) as figure:
        grid = figure.add_gridspec(
            len(best), 2 + SHOWN * bool(examples), width_ratios=[4, 4] + [1] * SHOWN * bool(examples)
        )
        picture, bars = figure.add_subplot(grid[:, 0]), figure.add_subplot(grid[:, 1])
        picture.imshow(image)
        bars.barh([result.classes[label] for label in best], result.scores[best])
        bars.set(xlabel="probability", xlim=(0, 1), ylim=(len(best) - 0.5, -0.5))
        for row, label in enumerate(best):
            for column, path in enumerate(examples.get(result.classes[label], ())[:SHOWN], 2):
                axes = figure.add_subplot(grid[row, column])
                axes.imshow(read_image(path))
                axes.set_axis_off()


def _colour(label: int) -> str:
    return mpl.colors.to_hex(mpl.colormaps["tab10"]((int(label) + 3) % 10))
