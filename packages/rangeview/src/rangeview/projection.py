"""From points to range images and back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rangeview._checks import check_finite, check_shape, integers, point_rows
from rangeview._dispatch import op
from rangeview.sensors import beam_table

MAX_PIXELS = 2**31
ORDER_TOLERANCE = math.radians(2.5)  # between points and their recovered beams, on average


@dataclass(frozen=True, eq=False)
class Projection:
    """Which point lies in which pixel, for a batch of range images."""

    index: Tensor  # (B, H, W): each pixel's nearest point, or −1
    pixel: Tensor  # (N,): each point's place in `index.flatten()`, hidden or not; −1 outside the image
    ranges: Tensor  # (N,) float32: distance from the sensor
    wraps: bool  # whether the first and last columns are neighbours

    @property
    def occupied(self) -> Tensor:
        """(B, H, W): which pixels hold a point."""
        return self.index >= 0

    def to_image(self, values: Tensor, *, fill: float = 0) -> Tensor:
        """(N, C) -> (B, C, H, W), channels last in memory, or (N,) -> (B, H, W). It is differentiable."""
        check_shape("values", values, self.pixel.shape[0], *("C",) * (values.ndim > 1), like=self.pixel)
        if values.ndim == 1:
            return _take_rows(values[:, None], self.index.flatten(), fill).view(self.index.shape)
        rows = _take_rows(values, self.index.flatten(), fill)
        return rows.view(*self.index.shape, values.shape[1]).permute(0, 3, 1, 2)

    def to_points(self, image: Tensor, *, fill: float = 0) -> Tensor:
        """(B, C, H, W) -> (N, C), or (B, H, W) -> (N,): each point takes its pixel's value. It is differentiable."""
        clouds, height, width = self.index.shape
        check_shape("image", image, clouds, *("C",) * (image.ndim > 3), height, width, like=self.pixel)
        if image.ndim == 3:
            return _take_rows(image.flatten()[:, None], self.pixel, fill)[:, 0]
        return _take_rows(image.permute(0, 2, 3, 1).flatten(0, 2), self.pixel, fill)

    def vote(
        self, labels: Tensor, *, neighbours: int = 5, window: int = 5, sigma: float = 1.0, cutoff: float = 1.0
    ) -> Tensor:
        """Labels (B, H, W) -> (N,) by RangeNet++'s vote, which keeps an object's label off the points behind it.

        Of the `window`² pixels around a point, the `neighbours` nearest to it in range vote, if within `cutoff`
        metres. Gaps are scaled by one minus a Gaussian of `sigma` pixels, and the point's own pixel has none. The label
        −1 casts no vote, and is the result outside the image.
        """
        check_shape("labels", labels, *self.index.shape, like=self.pixel)
        if labels.is_floating_point():
            raise TypeError(f"labels must hold integers, not {labels.dtype}")
        if window % 2 == 0 or not 0 < window < 32 or not 0 < neighbours <= window**2 or not (sigma > 0 and cutoff >= 0):
            raise ValueError("window must be odd and below 32, neighbours 1 to window², sigma > 0 and cutoff ≥ 0")
        bell = (-((torch.arange(window) - window // 2) ** 2) / (2 * sigma**2)).softmax(0)
        scales = (1 - bell[:, None] * bell).to(self.ranges)
        range_image = self.to_image(self.ranges, fill=math.inf)
        return _vote(self.pixel, self.ranges, range_image, labels.long(), scales, neighbours, cutoff, self.wraps)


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
    """Lay points (N, 3 + F), in their sensor's frame, into range images. The nearest point keeps a pixel.

    `sensor` is a name in `SENSORS` or a table of elevations. A point's row is its `laser` (N,), 0 at the top; without
    one, or where it is −1, the beam nearest in elevation. The window runs counter-clockwise from the first of
    `azimuth_degrees` to the second, which is column 0. Points at (0, 0, 0) are no returns, and get no pixel.

    >>> points = torch.tensor([[9.0, 1, 0], [5, -1, 0], [-5, 0, 0]])
    >>> project(points, sensor=[0], width=2, azimuth_degrees=(-45, 45)).pixel
    tensor([ 0,  1, -1])
    """
    points, table = point_rows(points).detach().float(), beam_table(sensor)
    start, end = azimuth_degrees
    span = end - start if end >= start else end - start + 360
    if not 0 < span <= 360:
        raise ValueError(f"azimuth_degrees must span more than 0 and at most 360 degrees, not {azimuth_degrees}")
    if width < 1 or not max_range > 0:
        raise ValueError(f"width and max_range must be positive, not {width} and {max_range}")
    laser = None if laser is None else integers("laser", laser, points)
    batch = None if batch is None else integers("batch", batch, points)
    clouds = _count_clouds(batch) if batch_size is None else batch_size
    if not 0 < clouds * len(table) * width <= MAX_PIXELS:
        raise ValueError(f"{clouds} images of {len(table)} × {width} must have 1 to {MAX_PIXELS:,} pixels in all")
    found = _project(points, batch, laser, table, clouds, width, end % 360 / 360, span / 360, max_range)
    return Projection(found[0], found[1], found[2], span == 360)


def laser_ids(points: Tensor, *, sensor: str | Sequence[float] = "hdl64e", batch: Tensor | None = None) -> Tensor:
    """(N,): each point's laser, for scans stored as KITTI's: ring by ring from the top, counter-clockwise from +x.

    Call it before any turn, flip or shuffle. A cloud that is not in that order gets −1 throughout, which `project`
    takes to mean rows by elevation. Points at (0, 0, 0) get −1 too.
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
    least, most = map(int, values.aminmax())
    if least < low or most >= end:
        raise ValueError(f"{name} must be from {low} to {end - 1}, but is from {least} to {most}")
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
    check_finite("points", ranges)
    return index, pixel, ranges


@op(
    "(Tensor points, Tensor? batch, float[] table) -> Tensor",
    lambda points, *_: points.new_empty(points.shape[0], dtype=torch.long),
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


torch.library.register_autograd(_take_rows, _take_rows_backward, setup_context=_save_index)


@op(
    "(Tensor pixel, Tensor ranges, Tensor range_image, Tensor labels, Tensor scales, int neighbours, float cutoff, "
    "bool wraps) -> Tensor",
    lambda pixel, *_: pixel.new_empty(pixel.shape),
)
def _vote(backend: Any, *arguments: Any) -> Tensor:
    return backend.vote(*arguments)
