"""Between points and pixels.

A camera is a matrix `projection` `(B, 3, 4)` that takes (x, y, z, 1) to depth × (column, row, 1). Pixels' centres lie
at whole numbers from 0. An image's size is (height, width).
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from mmae3d._checks import check_at_least, check_finite, check_shape


def camera_projection(intrinsics: Tensor, *, tilt: Tensor | None = None) -> Tensor:
    """Projection matrices of pinhole cameras at the origin, for points with x to the right, y ahead and z up.

    Args:
        intrinsics: (B, 3, 3) camera matrices, in pixels.
        tilt: (B, 3, 3) rotations from those axes of the camera to the cloud's.

    Returns:
        (B, 3, 4) matrices from (x, y, z, 1) to depth × (column, row, 1).

    Example:
        >>> camera_projection(torch.tensor([[[5, 0, 3], [0, 5, 2], [0, 0, 1]]]))[0].long().tolist()
        [[5, 3, 0, 0], [0, 2, -5, 0], [0, 1, 0, 0]]
    """
    check_shape("intrinsics", intrinsics, "B", 3, 3)
    right, down, ahead = _wide(intrinsics).unbind(2)
    matrix = torch.stack([right, ahead, -down], 2)
    if tilt is not None:
        check_shape("tilt", tilt, len(intrinsics), 3, 3, like=intrinsics)
        matrix = _apply(tilt.to(matrix.dtype), matrix)
    return F.pad(matrix, (0, 1))


def resize_projection(projection: Tensor, old_size: tuple[int, int], new_size: tuple[int, int]) -> Tensor:
    """Adjust projection matrices to a resized image, whose outer edges stay in place.

    Args:
        projection: (..., 3, 4) for the old size.
        old_size: (height, width) in pixels.
        new_size: (height, width) in pixels.

    Returns:
        (..., 3, 4) for the new size.

    Example:
        >>> camera = camera_projection(torch.tensor([[[50, 0, 40], [0, 50, 20], [0, 0, 1]]]))
        >>> resize_projection(camera, (32, 64), (64, 128))[0, 0, :2].tolist()
        [100.0, 80.5]
    """
    check_shape("projection", projection, *["..."] * (projection.ndim - 2), 3, 4)
    check_at_least(1, size=min(*old_size, *new_size))
    columns, rows, depth = _wide(projection).unbind(-2)
    down, across = new_size[0] / old_size[0], new_size[1] / old_size[1]
    return torch.stack([columns * across + depth * (across - 1) / 2, rows * down + depth * (down - 1) / 2, depth], -2)


def depth_to_points(depth: Tensor, projection: Tensor) -> tuple[Tensor, Tensor]:
    """Back-project depth images to point clouds.

    Args:
        depth: (B, H, W) in metres, along the optical axis. One that is not positive and finite is invalid.
        projection: (B, 3, 4) projection matrices.

    Returns:
        The points (B, H, W, 3) in metres, and which are valid (B, H, W). Invalid points are (0, 0, 0).

    Example:
        >>> points, valid = depth_to_points(torch.tensor([[[0.0, 2.0]]]), camera_projection(torch.eye(3)[None]))
        >>> points[valid].long()
        tensor([[2, 2, 0]])
    """
    check_shape("depth", depth, "B", "H", "W")
    projection = _checked(projection, depth)
    inverse, singular = torch.linalg.inv_ex(projection[..., :3])
    if singular.any():
        raise ValueError("projection cannot be inverted; check the focal lengths")
    depth = depth.to(projection.dtype)
    valid = depth.isfinite() & (depth > 0)
    rows, columns = (torch.arange(size, device=depth.device) for size in depth.shape[1:])
    across, down, ahead = inverse[:, None, None].unbind(-1)
    rays = across * columns[:, None] + (down * rows[:, None, None] + ahead)
    origin = -_apply(inverse, projection[:, None, :, 3])[:, None]
    return torch.addcmul(origin, rays, depth[..., None]).where(valid[..., None], 0), valid


def points_to_pixels(points: Tensor, projection: Tensor, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Project points into camera images.

    Args:
        points: (B, ..., 3) in metres.
        projection: (B, 3, 4) projection matrices.
        size: the images' (height, width) in pixels.

    Returns:
        The (column, row) of each point (B, ..., 2), and which are in the image (B, ...). Points at or behind the
        camera's plane are outside, at (−1, −1).

    Example:
        >>> camera = camera_projection(torch.tensor([[[50, 0, 40], [0, 50, 20], [0, 0, 1]]]))
        >>> points_to_pixels(torch.tensor([[[0.0, 2, 0]]]), camera, (32, 64))
        (tensor([[[40., 20.]]]), tensor([[True]]))
    """
    check_shape("points", points, "B", "N", *["..."] * (points.ndim - 3), 3)
    check_finite("points", points)
    projection = _checked(projection, points)
    scaled = _apply(projection[..., :3], points.flatten(1, -2)) + projection[:, None, :, 3]
    ahead = scaled[..., 2:] > 0
    pixels = (scaled[..., :2] / scaled[..., 2:].where(ahead, 1)).where(ahead, -1).view(*points.shape[:-1], 2)
    return pixels, ((pixels >= -0.5) & (pixels < pixels.new_tensor(size[::-1]) - 0.5)).all(-1)


def points_to_patches(points: Tensor, projection: Tensor, size: tuple[int, int], *, patch_size: int = 16) -> Tensor:
    """Find the image patch that each point projects into.

    Args:
        points: (B, ..., 3) in metres.
        projection: (B, 3, 4) projection matrices.
        size: the images' (height, width) in pixels.
        patch_size: the side of a patch, in pixels.

    Returns:
        (B, ...) int64 patch indices in row-major order; −1 outside the image.

    Example:
        >>> camera = camera_projection(torch.tensor([[[50, 0, 40], [0, 50, 20], [0, 0, 1]]]))
        >>> points_to_patches(torch.tensor([[[0, 2, 0], [0, -2, 0]]]), camera, (32, 64))
        tensor([[ 6, -1]])
    """
    check_at_least(1, patch_size=patch_size)
    pixels, inside = points_to_pixels(points, projection, size)
    columns, rows = (pixels + 0.5).long().unbind(-1)
    columns, rows = columns.clamp(max=size[1] - 1) // patch_size, rows.clamp(max=size[0] - 1) // patch_size
    return (rows * -(-size[1] // patch_size) + columns).where(inside, -1)


def _checked(projection: Tensor, like: Tensor) -> Tensor:
    check_shape("projection", projection, len(like), 3, 4, like=like)
    check_finite("projection", projection)
    return projection.double() if like.dtype == torch.float64 else _wide(projection)


def _wide(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _apply(matrices: Tensor, vectors: Tensor) -> Tensor:
    """`vectors @ matrices.mT`, but never rounded by autocast or TF32."""
    x, y, z = (vectors[:, :, axis, None] * matrices[:, None, :, axis] for axis in range(3))
    return x + y + z
