"""The parts of PiMAE that belong to one modality, apart from its encoder: embeddings, and the decoder."""

import torch
from torch import Tensor, nn

from mmae3d.layers import ViTBlock, initialise


class PointEmbedding(nn.Module):
    """A small PointNet on each group, plus its centre's position and the modality's vector."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half, wide = width // 2, 2 * width
        self.first = nn.Sequential(nn.Linear(3, half), nn.BatchNorm1d(half), nn.ReLU(), nn.Linear(half, width))
        self.join = nn.Linear(wide, wide)
        self.second = nn.Sequential(nn.BatchNorm1d(wide), nn.ReLU(), nn.Linear(wide, width))
        self.position = _position_embedding(half, width)
        self.modality = nn.Parameter(torch.zeros(width))
        self.apply(initialise)

    def forward(self, centers: Tensor, groups: Tensor) -> Tensor:
        shape, dtype = groups.shape[:3], self.modality.dtype
        own = self.first(groups.flatten(0, 2).to(dtype)).unflatten(0, shape)
        # `join` reads the group's maximum and then the point's own feature. The first half is the same for all points.
        for_group, for_point = self.join.weight.chunk(2, 1)
        shared = nn.functional.linear(own.max(2, keepdim=True).values, for_group, self.join.bias)
        joined = nn.functional.linear(own, for_point) + shared
        content = self.second(joined.flatten(0, 2)).unflatten(0, shape).max(2).values
        return content + self.position(centers.to(dtype)) + self.modality


class ImageEmbedding(nn.Module):
    positions: Tensor

    def __init__(self, width: int, grid: tuple[int, int], patch_size: int) -> None:
        super().__init__()
        self.content = nn.Linear(patch_size**2 * 3, width)
        self.modality = nn.Parameter(torch.zeros(width))
        self.register_buffer("positions", _sine_table(grid, width), persistent=False)
        initialise(self.content)
        nn.init.xavier_uniform_(self.content.weight)

    def forward(self, patches: Tensor, places: Tensor) -> Tensor:
        return self.content(patches.to(self.modality.dtype)) + self.positions[places] + self.modality


class Decoder(nn.Module):
    """`enter` prepares the tokens for the shared decoder, and `forward` finishes them after it."""

    def __init__(self, encoder_width: int, width: int, blocks: list[ViTBlock], outputs: int, eps: float) -> None:
        super().__init__()
        self.entry, self.blocks = nn.Linear(encoder_width, width), nn.ModuleList(blocks)
        self.norm, self.head = nn.LayerNorm(width, eps), nn.Linear(width, outputs)
        self.mask_token, self.modality = nn.Parameter(torch.randn(width) * 0.02), nn.Parameter(torch.zeros(width))
        self.apply(initialise)

    def enter(self, encoded: Tensor, places: Tensor, positions: Tensor) -> Tensor:
        """The visible tokens in their `places`, and the mask token in all others."""
        blank = self.mask_token.expand(len(encoded), positions.shape[-2], -1)
        tokens = blank.scatter(1, places[..., None].expand(-1, -1, blank.shape[2]), self.entry(encoded).to(blank.dtype))
        return tokens + positions + self.modality


class PointDecoder(Decoder):
    def __init__(
        self, encoder_width: int, width: int, heads: int, depth: int, group_size: int, drop_path: float
    ) -> None:
        rates = [drop_path * layer / max(depth - 1, 1) for layer in range(depth)]
        blocks = [ViTBlock(width, heads, qkv_bias=False, eps=1e-5, drop_path=rate) for rate in rates]
        super().__init__(encoder_width, width, blocks, group_size * 3, 1e-5)
        self.position = _position_embedding(encoder_width // 2, width).apply(initialise)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        for block in self.blocks:
            tokens = block(tokens + positions)
        return self.norm(tokens)


class ImageDecoder(Decoder):
    positions: Tensor

    def __init__(
        self, encoder_width: int, width: int, heads: int, depth: int, grid: tuple[int, int], patch_size: int
    ) -> None:
        super().__init__(encoder_width, width, [ViTBlock(width, heads) for _ in range(depth)], patch_size**2 * 3, 1e-6)
        self.register_buffer("positions", _sine_table(grid, width), persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.positions
        for block in self.blocks:
            tokens = block(tokens)
        return self.norm(tokens)


def _position_embedding(hidden: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(3, hidden), nn.GELU(), nn.Linear(hidden, width))


def _sine_table(grid: tuple[int, int], width: int) -> Tensor:
    """`(rows × columns, width)`: sines and cosines of the column, then of the row."""
    if width % 4:
        raise ValueError(f"the widths of image tokens must be multiples of 4, not {width}")
    rates = 10000 ** -(torch.arange(width // 4) / (width // 4))
    places = torch.arange(grid[0] * grid[1])[:, None]
    across, down = places % grid[1] * rates, places // grid[1] * rates
    return torch.cat([across.sin(), across.cos(), down.sin(), down.cos()], 1)
