"""Reads the image at the points' pixels, as the target of the cross-modal loss."""

import torch
from torch import Tensor
from torch.nn import functional as F


def sample_upscaled(maps: Tensor, pixels: Tensor, scale: int) -> Tensor:
    """`(B, N, C)`: `maps` `(B, h, w, C)`, enlarged `scale` times and read at (column, row) `pixels` `(B, N, 2)`.

    Both steps are bilinear, with zeros outside. Each result mixes 16 cells, so the enlarged maps are never built.
    """
    batch, height, width, channels = maps.shape
    (columns, across), (rows, down) = _taps(pixels[..., 0], width, scale), _taps(pixels[..., 1], height, scale)
    rows = rows + height * torch.arange(batch, device=maps.device)[:, None, None]
    cells, weights = rows[..., None] * width + columns[..., None, :], down[..., None] * across[..., None, :]
    table, weights = maps.reshape(-1, channels).float(), weights.view(-1, 16).float()
    mixed = F.embedding_bag(cells.view(-1, 16), table, per_sample_weights=weights, mode="sum")
    return mixed.view(*pixels.shape[:2], channels)


def _taps(place: Tensor, cells: int, scale: int) -> tuple[Tensor, Tensor]:
    """Along one axis: the two cells behind each of the two nearest pixels, and their weights."""
    pixel, outer = _neighbours(place.clamp(-1, cells * scale))
    outer = outer * ((pixel >= 0) & (pixel < cells * scale))
    cell, inner = _neighbours((pixel + 0.5) / scale - 0.5)
    return cell.long().clamp(0, cells - 1).flatten(2), (outer[..., None] * inner).flatten(2)


def _neighbours(place: Tensor) -> tuple[Tensor, Tensor]:
    low = place.floor()
    return torch.stack([low, low + 1], -1), torch.stack([low + 1 - place, place - low], -1)
