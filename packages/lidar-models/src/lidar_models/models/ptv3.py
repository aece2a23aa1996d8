"""Point Transformer V3 (Wu et al., CVPR 2024), from serialize-pc's attention and pooling and linkconv's convolution."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from lidar_models.metrics.profile import Profile
from lidar_models.models.base import Architecture
from lidar_models.models.voxels import VoxelSegmenter, fitted_voxels, floor_cells
from lidar_models.transforms.sampling import Voxelization
from linkconv import BatchNorm, RowLinear, SparseTensor, SubmanifoldConv3d
from serialize_pc.nn import Level, SerializedAttention, SerializedPooling, SerializedUnpooling

__all__ = ["PTv3", "PointTransformerV3"]

# Pointcept's releases, each standing for those up to the next. Their weights have the same names.
Generation = Literal["v1.5.1", "v1.5.2", "v1.6"]
Order = Literal["z", "z-trans", "hilbert", "hilbert-trans"]
Switches = bool | tuple[bool, ...]


class Geometry(NamedTuple):
    """One level's cells, as attention and as convolution see them. Each keeps its own maps."""

    level: Level
    voxels: SparseTensor


class XCPE(nn.Module):
    """The conditional positional encoding: a sparse convolution, a linear layer and a norm."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = SubmanifoldConv3d(channels, channels, bias=True)
        self.linear, self.norm = RowLinear(channels, channels), nn.LayerNorm(channels)

    def forward(self, x: SparseTensor) -> Tensor:
        return self.norm(self.linear(self.conv(x).features))


class InPlaceGELU(nn.Module):
    """In place when no gradient is needed. On a CPU, first touching a result this large takes longer than GELU does."""

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(x) if x.requires_grad else torch.ops.aten.gelu_(x)


class Block(nn.Module):
    """xCPE, attention and an MLP, each added to the features. The first two may be None."""

    def __init__(
        self, channels: int, xcpe: XCPE | None, attention: SerializedAttention | None, hidden: int, drop_path: float
    ) -> None:
        super().__init__()
        self.xcpe, self.attention, self.drop_path = xcpe, attention, drop_path
        self.attention_norm = nn.Identity() if attention is None else nn.LayerNorm(channels)
        self.mlp_norm = nn.LayerNorm(channels)
        self.mlp = nn.Sequential(RowLinear(channels, hidden), InPlaceGELU(), RowLinear(hidden, channels))

    def forward(self, x: Tensor, convolved: Tensor, geometry: Geometry) -> tuple[Tensor, Tensor]:
        """The new features, and the MLP's share of them. `convolved` is what the convolution reads."""
        if self.xcpe is not None:
            x = x + self.xcpe(geometry.voxels.with_features(convolved))
        if self.attention is not None:
            x = x + self._drop(self.attention(self.attention_norm(x), geometry.level))
        mlp_branch = self._drop(self.mlp(self.mlp_norm(x)))
        return x + mlp_branch, mlp_branch

    def _drop(self, branch: Tensor) -> Tensor:
        if not (self.training and self.drop_path):
            return branch
        return branch * F.dropout(torch.ones_like(branch[:, :1]), self.drop_path)  # each point draws for itself


class Stage(nn.Module):
    """The blocks of one level. In Pointcept v1.5.1, a block's convolution reads only the MLP branch before it."""

    def __init__(self, blocks: Sequence[Block], generation: Generation) -> None:
        super().__init__()
        self.blocks, self.generation = nn.ModuleList(blocks), generation

    def forward(self, x: Tensor, convolved: Tensor, geometry: Geometry) -> Tensor:
        for block in self.blocks:
            x, mlp_branch = block(x, convolved, geometry)
            convolved = mlp_branch if self.generation == "v1.5.1" else x
        return x


class PointTransformerV3(nn.Module):
    """Point Transformer V3, from a `SparseTensor` with cells of 0 or more to another on the same cells.

    Args:
        settings: its sizes.
        in_channels: of the input's features, which start with x, y and z.
        classes: the number of logits. Without it, the output is the decoder's features.

    Example:
        >>> from linkconv import voxelize
        >>> encoder = dict(encoder_channels=(16, 16), encoder_heads=(1, 1), encoder_blocks=(1, 1))
        >>> settings = PTv3(**encoder, decoder_channels=(16,), decoder_heads=(1,), decoder_blocks=(1,))
        >>> x, _ = voxelize(torch.rand(200, 4), 0.1)
        >>> PointTransformerV3(settings, in_channels=4, classes=3)(x).features.shape == (len(x.coords), 3)
        True
    """

    def __init__(self, settings: "PTv3", in_channels: int, classes: int | None = None) -> None:
        super().__init__()
        down, up = settings.encoder_channels, (*settings.decoder_channels, settings.encoder_channels[-1])
        levels = range(len(down) - 1)
        self.headroom, self.first_channel = int(settings.generation == "v1.6"), 0 if settings.xyz_features else 3
        self.orders, self.shuffles = settings.orders, settings.shuffle_orders
        self.stem = SubmanifoldConv3d(in_channels - self.first_channel, down[0], 5)
        self.stem_norm = BatchNorm(down[0], eps=1e-3, momentum=0.01)
        self.pools = nn.ModuleList(
            SerializedPooling(down[i], down[i + 1], shuffle_orders=self.shuffles, linear=RowLinear) for i in levels
        )
        self.encoder = nn.ModuleList(settings.stages("encoder"))
        self.unpools = nn.ModuleList(SerializedUnpooling(up[i + 1], down[i], up[i], linear=RowLinear) for i in levels)
        self.decoder = nn.ModuleList(settings.stages("decoder"))
        self.head = nn.Identity() if classes is None else nn.Linear(up[0], classes)

    def forward(self, voxels: SparseTensor) -> SparseTensor:
        level = Level.of(voxels.coords[:, 1:], voxels.coords[:, 0], orders=self.orders, headroom=self.headroom)
        geometry = Geometry(level.shuffled() if self.training and self.shuffles else level, voxels)
        x = F.gelu(self.stem_norm(self.stem(voxels.with_features(voxels.features[:, self.first_channel :]))).features)
        x, skips = self.encoder[0](x, x, geometry), []
        for pool, stage in zip(self.pools, self.encoder[1:], strict=True):
            pooled, level, parents = pool(x, geometry.level)
            skips.append((x, parents, geometry))
            geometry = Geometry(level, SparseTensor(pooled, torch.cat([level.batch[:, None], level.cells], dim=1)))
            x = stage(pooled, pooled, geometry)
        for unpool, stage in zip(reversed(self.unpools), reversed(self.decoder), strict=True):
            skip, parents, geometry = skips.pop()
            x = stage(*unpool(x, skip, parents), geometry)
        return voxels.with_features(self.head(x))


class PTv3(Architecture):
    """The settings of Point Transformer V3. The defaults are the published network.

    Lists hold a value for each stage, finest first. The decoder has one stage fewer than the encoder.

    Args:
        generation: the release of Pointcept to compute as.
        voxel_size: in metres.
        encoder_channels: the width of each stage.
        encoder_heads: the attention heads of each stage.
        encoder_blocks: the blocks of each stage.
        encoder_attention: whether blocks have attention; one switch, or one for each stage.
        encoder_convolution: whether blocks have xCPE; one switch, or one for each stage.
        decoder_channels: as for the encoder, and so are the other `decoder_` settings.
        patch_size: the points that attend to each other.
        orders: the space-filling curves that blocks take in turn.
        shuffle_orders: whether training shuffles them.
        rpe: whether attention has a relative position encoding.
        mlp_ratio: the MLP's hidden width, as a multiple of the block's.
        drop_path: the highest rate of stochastic depth.
        xyz_features: whether x, y and z are features too, or only place the points.
        input_gains: factors for x, y, z and intensity.

    Example:
        >>> hybrid = PTv3(encoder_attention=(False, False, False, True, True), patch_size=128)
        >>> hybrid.encoder_channels
        (32, 64, 128, 256, 512)
    """

    summary = ("generation", "voxel_size", "encoder_channels", "patch_size", "rpe")
    name: str = "ptv3"
    generation: Generation = "v1.6"
    voxel_size: PositiveFloat = 0.05
    encoder_channels: tuple[PositiveInt, ...] = Field(default=(32, 64, 128, 256, 512), min_length=1)
    encoder_heads: tuple[PositiveInt, ...] = (2, 4, 8, 16, 32)
    encoder_blocks: tuple[PositiveInt, ...] = (2, 2, 2, 6, 2)
    encoder_attention: Switches = True
    encoder_convolution: Switches = True
    decoder_channels: tuple[PositiveInt, ...] = (64, 64, 128, 256)
    decoder_heads: tuple[PositiveInt, ...] = (4, 4, 8, 16)
    decoder_blocks: tuple[PositiveInt, ...] = (2, 2, 2, 2)
    decoder_attention: Switches = True
    decoder_convolution: Switches = True
    patch_size: PositiveInt = 1024
    orders: tuple[Order, ...] = Field(default=get_args(Order), min_length=1)
    shuffle_orders: bool = True
    rpe: bool = False
    mlp_ratio: PositiveInt = 4
    drop_path: float = Field(default=0.3, ge=0, lt=1)
    xyz_features: bool = True
    input_gains: tuple[float, float, float, float] | None = None
    # `VoxelSegmenter`'s rule, spelled out for whoever reads a stored config.
    voxel_rule: Literal["floor, first point"] = "floor, first point"
    origin: Literal["lowest corner"] = "lowest corner"

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        for name, values in self:
            stages = len(self.encoder_channels) - name.startswith("decoder_")
            if name.startswith(("encoder_", "decoder_")) and isinstance(values, tuple) and len(values) != stages:
                raise ValueError(f"{name} needs a value for each of {stages} stages, but has {len(values)}")
        return self

    @property
    def voxelization(self) -> Voxelization:
        return Voxelization(floor_cells, self.voxel_size)

    def build(self, in_channels: int, classes: int) -> nn.Module:
        if not self.xyz_features and in_channels == 3:
            raise ValueError("without xyz_features, the network needs an input channel besides x, y and z")
        backbone = PointTransformerV3(self, in_channels, classes)
        return VoxelSegmenter(backbone, self.voxel_size, self.input_gains or (), cells=floor_cells)

    def fitted(self, data: Profile, channels: Sequence[str], tile_size: float | None) -> dict[str, Any]:
        lacks_features = not self.xyz_features and len(channels) == 3
        return fitted_voxels(self, data, channels) | ({"xyz_features": True} if lacks_features else {})

    def stages(self, side: Literal["encoder", "decoder"]) -> list[Stage]:
        """Drop path rises towards the coarsest level: along the encoder, and against the decoder's running order."""
        widths, heads, depths = (getattr(self, f"{side}_{name}") for name in ("channels", "heads", "blocks"))
        attends = np.broadcast_to(getattr(self, f"{side}_attention"), len(depths))
        convolves = np.broadcast_to(getattr(self, f"{side}_convolution"), len(depths))
        rates = np.split(np.linspace(0, self.drop_path, sum(depths)), np.cumsum(depths)[:-1])
        options: dict[str, Any] = self.model_dump(include={"patch_size", "rpe"}) | {"linear": RowLinear}

        def block(stage: int, index: int) -> Block:
            width, rate = widths[stage], float(rates[stage][index if side == "encoder" else -1 - index])
            attention = None
            if attends[stage]:
                attention = SerializedAttention(width, heads[stage], order_index=index, **options)
            return Block(width, XCPE(width) if convolves[stage] else None, attention, self.mlp_ratio * width, rate)

        return [Stage([block(stage, i) for i in range(depth)], self.generation) for stage, depth in enumerate(depths)]
