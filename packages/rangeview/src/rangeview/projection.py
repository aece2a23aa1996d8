"""From points to range images and back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rangeview._checks import (
    as_long,
    check_finite,
    check_projection_indices,
    check_range,
    check_shape,
    floats,
    integers,
    point_rows,
)
from rangeview._dispatch import differentiable, is_transformed, op
from rangeview._reference.projection import select_rows
from rangeview.sensors import beam_table

MAX_PIXELS = 2**31
MAX_WIDTH = 2**24  # columns are computed in float32, which holds no larger integer exactly
ORDER_TOLERANCE = math.radians(2.5)  # between points and their recovered beams, on average


@dataclass(frozen=True, eq=False)
class Projection:
    """The mapping between points and the pixels of a batch of range images. `project` makes one.

    Args:
        index: (B, H, W) int64: the index of each pixel's nearest point, or −1.
        pixel: (N,) int64: each point's place in `index.flatten()`, occluded or not; −1 outside the image.
        ranges: (N,) float32: each point's distance from the sensor, in metres.
        wraps: whether the first and last columns are neighbours.

    Example:
        >>> view = project(torch.tensor([[2.0, 0, 0], [5, 0, 0], [0, 3, 0]]), sensor=[0], width=3)
        >>> view.index, view.pixel
        (tensor([[[ 2,  0, -1]]]), tensor([1, 1, 0]))
    """

    index: Tensor
    pixel: Tensor
    ranges: Tensor
    wraps: bool

    @property
    def occupied(self) -> Tensor:
        """(B, H, W) bool: which pixels hold a point."""
        return self.index >= 0

    def to_image(self, values: Tensor, *, fill: float = 0) -> Tensor:
        """Make range images from per-point values. It is differentiable.

        Args:
            values: (N, C) or (N,), of any type. A pixel takes the value of its nearest point.
            fill: the value of empty pixels.

        Returns:
            (B, C, H, W), channels last in memory, or (B, H, W).

        Example:
            >>> view = project(torch.tensor([[2.0, 0, 0], [5, 0, 0], [0, 3, 0]]), sensor=[0], width=3)
            >>> view.to_image(view.ranges, fill=-1)
            tensor([[[ 3.,  2., -1.]]])
        """
        index, pixel = self._indices()
        check_shape("values", values, pixel.shape[0], *("C",) * (values.ndim > 1), like=pixel)
        if values.ndim == 1:
            return _take_rows(values[:, None], index.flatten(), fill).view(index.shape)
        rows = _take_rows(values, index.flatten(), fill)
        return rows.view(*index.shape, values.shape[1]).permute(0, 3, 1, 2)

    def to_points(self, image: Tensor, *, fill: float = 0) -> Tensor:
        """Give each point the value of its pixel. It is differentiable.

        Args:
            image: (B, C, H, W) or (B, H, W), of any type.
            fill: the value of points outside the image.

        Returns:
            (N, C) or (N,).

        Example:
            >>> view = project(torch.tensor([[2.0, 0, 0], [5, 0, 0], [0, 3, 0]]), sensor=[0], width=3)
            >>> view.to_points(torch.tensor([[[7, 8, 9]]]))
            tensor([8, 8, 7])
        """
        index, pixel = self._indices()
        clouds, height, width = index.shape
        check_shape("image", image, clouds, *("C",) * (image.ndim > 3), height, width, like=pixel)
        if image.ndim == 3:
            return _take_rows(image.flatten()[:, None], pixel, fill)[:, 0]
        return _take_rows(image.permute(0, 2, 3, 1).flatten(0, 2), pixel, fill)

    def vote(
        self, labels: Tensor, *, neighbours: int = 5, window: int = 5, sigma: float = 1.0, cutoff: float = 1.0
    ) -> Tensor:
        """RangeNet++'s kNN post-processing, which keeps an object's label off the points behind it.

        Args:
            labels: (B, H, W) integers. The label −1 casts no vote.
            neighbours: how many pixels vote: those of the window that are nearest to the point in range.
            window: the side of the square of pixels around the point; odd, and below 32.
            sigma: in pixels. Differences in range are scaled by one minus a Gaussian of this width. The point's
                own pixel counts as no difference.
            cutoff: in metres. Pixels with a larger scaled difference do not vote.

        Returns:
            (N,) int64 labels; −1 outside the image.

        Example:
            >>> view = project(torch.tensor([[2.0, 0, 0], [5, 0, 0], [0, 5, 0]]), sensor=[0], width=3)
            >>> view.vote(torch.tensor([[[4, 7, -1]]]), window=3)  # the second point is behind the first
            tensor([7, 4, 4])
        """
        index, pixel = self._indices()
        check_shape("labels", labels, *index.shape, like=pixel)
        labels = as_long("labels", labels)
        ranges = floats("Projection.ranges", self.ranges, pixel.shape[0], like=pixel).detach()
        if window % 2 == 0 or not 0 < window < 32 or not 0 < neighbours <= window**2 or not (sigma > 0 and cutoff >= 0):
            raise ValueError("window must be odd and below 32, neighbours 1 to window², sigma > 0 and cutoff ≥ 0")
        offsets = torch.arange(-(window // 2), window // 2 + 1)
        gaussian = (offsets.square() / (-2 * sigma**2)).softmax(0)
        scales = (1 - gaussian.outer(gaussian)).to(ranges)
        range_image = self.to_image(ranges, fill=math.inf)
        return _vote(pixel, ranges, range_image, labels, scales, neighbours, cutoff, self.wraps)

    def _indices(self) -> tuple[Tensor, Tensor]:
        """`index` and `pixel`, checked anew since a caller may have edited them. The ops check their values."""
        index, pixel = self.index, self.pixel
        if index.ndim != 3 or pixel.ndim != 1 or index.device != pixel.device:
            raise ValueError(
                "a Projection needs an index (B, H, W) and a pixel (N,) on one device, but has "
                f"{tuple(index.shape)} on {index.device} and {tuple(pixel.shape)} on {pixel.device}"
            )
        return as_long("Projection.index", index), as_long("Projection.pixel", pixel)


def project(
    points: Tensor,
    *,
    sensor: str | Sequence[float] = "hdl64e",
    width: int = 2048,
    azimuth_degrees: tuple[float, float] = (-180, 180),
    max_range: float = math.inf,
    laser: Tensor | None = None,
    batch: Tensor | None = None,
    batch_size: int | None = None,
) -> Projection:
    """Spherical projection of points into range images. The nearest point keeps a pixel.

    Args:
        points: (N, 3 + F) in metres, in their sensor's frame. Points at (0, 0, 0) are no returns, and get no pixel.
        sensor: a name in `SENSORS`, or each row's elevation in degrees, from the top.
        width: the number of columns.
        azimuth_degrees: the horizontal field of view. It runs counter-clockwise from the first angle to the second,
            which is column 0.
        max_range: in metres. Points beyond it get no pixel.
        laser: (N,) each point's row, 0 at the top. Without it, or where it is −1, the nearest in elevation.
        batch: (N,) each point's cloud.
        batch_size: the number of images; by default the highest `batch` plus one.

    Returns:
        A `Projection`, which moves values between the points and images (B, H, W). Its `ranges` are differentiable.

    Example:
        >>> points = torch.tensor([[9.0, 1, 0], [5, -1, 0], [-5, 0, 0]])
        >>> project(points, sensor=[0], width=2, azimuth_degrees=(-45, 45)).pixel
        tensor([ 0,  1, -1])
    """
    points = point_rows(points).float()
    table = beam_table(sensor)
    start, end = azimuth_degrees
    span = end - start if end >= start else end - start + 360
    if not 0 < span <= 360:
        raise ValueError(f"azimuth_degrees must span more than 0 and at most 360 degrees, not {azimuth_degrees}")
    if width < 1 or not max_range > 0:
        raise ValueError(f"width and max_range must be positive, not {width} and {max_range}")
    if width > MAX_WIDTH:
        raise ValueError(f"width must be at most {MAX_WIDTH:,}, not {width:,}")
    laser = None if laser is None else integers("laser", laser, points)
    batch = None if batch is None else integers("batch", batch, points)
    clouds = _count_clouds(batch) if batch_size is None else batch_size
    if not 0 < clouds * len(table) * width <= MAX_PIXELS:
        raise ValueError(f"{clouds} images of {len(table)} × {width} must have 1 to {MAX_PIXELS:,} pixels in all")
    window = end % 360 / 360, span / 360
    index, pixel, ranges = _project(points.detach(), batch, laser, table, clouds, width, *window, max_range)
    if points.requires_grad or is_transformed():  # the kernel's values, with the derivatives of a norm
        norms = points[:, :3].norm(dim=1)
        ranges = ranges + (norms - norms.detach())
    return Projection(index, pixel, ranges, span == 360)


def laser_ids(points: Tensor, *, sensor: str | Sequence[float] = "hdl64e", batch: Tensor | None = None) -> Tensor:
    """Recover each point's laser (ring) index from the point order of a KITTI scan.

    KITTI stores a scan ring by ring from the top, each counter-clockwise from +x. Call this before any rotation,
    flip or shuffle.

    Args:
        points: (N, 3 + F) in metres, in their sensor's frame.
        sensor: a name in `SENSORS`, or each laser's elevation in degrees, from the top.
        batch: (N,) each point's cloud.

    Returns:
        (N,) int64, 0 at the top. A cloud that is not in KITTI's order gets −1 throughout, which `project` takes to
        mean rows by elevation. Points at (0, 0, 0) get −1 too.

    Example:
        >>> laser_ids(torch.tensor([[9.0, 1, 0], [9, -1, 0], [9, 1, -1], [9, -1, -1]]), sensor=[0, -6])
        tensor([0, 0, 1, 1])
    """
    points = point_rows(points).detach().float()
    batch = None if batch is None else integers("batch", batch, points)
    return _laser_ids(points, batch, beam_table(sensor))


def _count_clouds(batch: Tensor | None) -> int:
    return 1 if batch is None or not batch.numel() else max(int(batch.max()), 0) + 1


def _in_range(name: str, values: Tensor | None, low: int, end: int, like: Tensor) -> Tensor:
    """Checked values. Kernels take an empty tensor for an absent one."""
    if values is None or not len(values):
        return like.new_empty(0, dtype=torch.long)
    check_range(name, values, low, end)
    return values


def _new_projection(points: Tensor, _: Any, __: Any, table: list[float], clouds: int, width: int, *___: Any) -> tuple:
    index = points.new_empty(clouds, len(table), width, dtype=torch.long)
    return index, index.new_empty(points.shape[0]), points.new_empty(points.shape[0])


@op(
    "(Tensor points, Tensor? batch, Tensor? laser, float[] table, int clouds, int width, float left, float span, "
    "float max_range) -> (Tensor, Tensor, Tensor)",
    _new_projection,
)
def _project(
    backend: Any, points: Tensor, batch: Tensor | None, laser: Tensor | None, table: list[float], clouds: int,
    width: int, left: float, span: float, max_range: float,
) -> tuple:  # fmt: skip
    """`left` and `span` are in turns."""
    batch, laser = _in_range("batch", batch, 0, clouds, points), _in_range("laser", laser, -1, len(table), points)
    index, pixel, ranges = _new_projection(points, batch, laser, table, clouds, width)
    backend.project(index, pixel, ranges, points, batch, laser, tuple(table), (left, span, width, max_range))
    if not math.isfinite(ranges.sum()):
        check_finite("points", points[:, :3])
        check_finite("the points' squared ranges, in float32,", ranges)
    return index, pixel, ranges


@op(
    "(Tensor points, Tensor? batch, float[] table) -> Tensor",
    lambda points, *_: points.new_empty(points.shape[0], dtype=torch.long),
    integers=True,
)
def _laser_ids(backend: Any, points: Tensor, batch: Tensor | None, table: list[float]) -> Tensor:
    clouds = _count_clouds(batch)
    batch = _in_range("batch", batch, 0, min(clouds, MAX_PIXELS // 64), points)
    if not points.sum().isfinite():  # quicker than summing a slice
        check_finite("points", points[:, :3])
    return backend.laser_ids(points, batch, clouds, points.new_tensor(table).deg2rad().sin(), ORDER_TOLERANCE)


@op(
    "(Tensor rows, Tensor index, Scalar fill) -> Tensor",
    lambda rows, index, _: rows.new_empty(index.shape[0], rows.shape[1]),
)
def _take_rows(backend: Any, rows: Tensor, index: Tensor, fill: float) -> Tensor:
    """`rows[index]`, with `fill` for −1."""
    return backend.take_rows(rows, index, fill)


def _save_index(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.rows = inputs[0].shape[0]


def _take_rows_backward(ctx: Any, grad: Tensor) -> tuple:
    (index,) = ctx.saved_tensors
    return grad.new_zeros(ctx.rows + 1, grad.shape[1]).index_add_(0, index + 1, grad.contiguous())[1:], None, None


differentiable(_take_rows, plain=select_rows, backward=_take_rows_backward, setup_context=_save_index)


@op(
    "(Tensor pixel, Tensor ranges, Tensor range_image, Tensor labels, Tensor scales, int neighbours, float cutoff, "
    "bool wraps) -> Tensor",
    lambda pixel, *_: pixel.new_empty(pixel.shape),
    integers=True,
)
def _vote(backend: Any, pixel: Tensor, ranges: Tensor, range_image: Tensor, *others: Any) -> Tensor:
    check_projection_indices(pixel, range_image.numel())
    return backend.vote(pixel, ranges, range_image, *others)
