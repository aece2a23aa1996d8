"""The geometry of one resolution: cells, their orders along the curves, and the patches cut from those."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from serialize_pc._dispatch import is_transformed
from serialize_pc._reference import invert
from serialize_pc.curves import ORDERS, Serialization, serialize


class Patches(NamedTuple):
    """A partition of serialized points into patches, as `partition` gives it.

    A position counts along the curve, through all clouds. A slot is a place in a patch, with patches laid end to end.

    Args:
        positions: (slots,) the position that fills each slot.
        slots: (N,) the slot whose result each position keeps.
        runs: the number and size of the patches, for each run of equal ones.
        spans: (full patches, 2) on the CPU: each one's first position and its end, with any short patch after it.

    Example:
        >>> partition([10, 3], 4).runs
        [(3, 4), (1, 3)]
    """

    positions: Tensor
    slots: Tensor
    runs: list[tuple[int, int]]
    spans: Tensor


def partition(counts: Sequence[int], patch_size: int, *, device: torch.device | str = "cpu") -> Patches:
    """Patch grouping: cut each serialized cloud into patches of consecutive points.

    A cloud smaller than a patch is one patch. A short last patch is padded with the points before it.

    Args:
        counts: the number of points in each cloud.
        patch_size: the points in a patch.
        device: where to put `positions` and `slots`.

    Returns:
        The patches of all the clouds.

    Example:
        >>> partition([10, 3], 4).positions.tolist()
        [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 6, 7, 10, 11, 12]
    """
    if patch_size < 1:
        raise ValueError(f"patch_size must be at least 1, but is {patch_size}")
    if min(counts, default=0) < 0:
        raise ValueError(f"counts must be 0 or more, but one is {min(counts)}")
    positions, slots = [torch.arange(0, device=device)], [torch.arange(0, device=device)]
    runs: list[tuple[int, int]] = []
    spans: list[tuple[int, int]] = []
    first_position = first_slot = 0
    for count in filter(None, counts):
        size = min(count, patch_size)
        patches = -(-count // size)
        places = torch.arange(patches * size, device=device)
        positions.append(first_position + torch.where(places < count, places, places - size))
        slots.append(first_slot + places[:count])
        starts = range(first_position, first_position + count - size + 1, size)
        spans += zip(starts, [*starts[1:], first_position + count], strict=True)
        first_position, first_slot = first_position + count, first_slot + patches * size
        runs.append((patches + runs.pop()[0] if runs and runs[-1][1] == size else patches, size))
    return Patches(torch.cat(positions), torch.cat(slots), runs, torch.tensor(spans, device="cpu"))


@dataclass(frozen=True, eq=False)
class Level:
    """One resolution of a serialized point cloud: its cells, and their order along each curve.

    Build one with `Level.of`, and do not edit its tensors. Features travel beside it, as rows (N, C).

    Args:
        cells: (N, 3) int64, in any order.
        batch: (N,) int64, the cloud of each point.
        serialization: that of the cells.

    Example:
        >>> level = Level.of(torch.tensor([[0, 0, 0], [0, 0, 1], [5, 0, 0]]))
        >>> level.serialization.order.shape
        torch.Size([4, 3])
    """

    cells: Tensor
    batch: Tensor
    serialization: Serialization
    _patches: dict[int, Patches] = field(default_factory=dict, repr=False)

    @staticmethod
    def of(
        cells: Tensor, batch: Tensor | None = None, *, depth: int | None = None, orders: Sequence[str] = ORDERS,
        headroom: int = 0,
    ) -> "Level":  # fmt: skip
        """Serialize cells into a level.

        Args:
            cells: (N, 3) integers of 0 or more. They are copied.
            batch: (N,) the cloud of each point. It is copied.
            depth: as in `serialize`.
            orders: as in `serialize`.
            headroom: as in `serialize`.

        Returns:
            The level, with its rows in the order given.

        Example:
            >>> Level.of(torch.tensor([[5, 0, 0], [0, 0, 1]]), orders=["z"]).serialization.order.tolist()
            [[1, 0]]
        """
        serialization = serialize(cells, batch=batch, depth=depth, orders=orders, headroom=headroom)
        batch = torch.zeros_like(serialization.codes[0]) if batch is None else batch.to(torch.int64, copy=True)
        return Level(cells.to(torch.int64, copy=True), batch, serialization)

    def patches(self, patch_size: int) -> Patches:
        """Cut the level's clouds into patches. The result is cached.

        Args:
            patch_size: the points in a patch.

        Returns:
            As from `partition`. The same patches serve every curve.

        Example:
            >>> level = Level.of(torch.tensor([[0, 0, 0], [0, 0, 1], [5, 0, 0]]))
            >>> level.patches(2).positions.tolist()
            [0, 1, 2, 1]
        """
        if patch_size in self._patches:
            return self._patches[patch_size]
        counts = self.batch.bincount()
        if is_transformed():  # its tensors must not be kept, and in torch 2.5 have no `tolist`
            return partition([int(count) for count in counts], patch_size, device=counts.device)
        self._patches[patch_size] = partition(counts.tolist(), patch_size, device=counts.device)
        return self._patches[patch_size]

    def shuffled(self, generator: torch.Generator | None = None) -> "Level":
        """Shuffle the list of curves, as the paper does in training.

        Args:
            generator: the source of randomness, on the CPU.

        Returns:
            A level with the same cells, whose serialization has its rows permuted.

        Example:
            >>> level = Level.of(torch.tensor([[0, 0, 0], [0, 0, 1], [5, 0, 0]]))
            >>> level.shuffled().cells is level.cells
            True
        """
        codes, order, inverse, depth = self.serialization
        turn = torch.randperm(len(codes), generator=generator, device="cpu").to(codes.device)
        return replace(self, serialization=Serialization(codes[turn], order[turn], inverse[turn], depth))

    def pooled(self) -> tuple["Level", Tensor, Tensor]:
        """Grid pooling: merge the points of each 2×2×2 group of cells.

        A parent's children are neighbours on every curve, so nothing is sorted again.

        Returns:
            The level of the M distinct `cells // 2`, with its rows along the first curve; each point's parent (N,);
            and the position of each parent's first child along that curve (M,).

        Example:
            >>> level = Level.of(torch.tensor([[0, 0, 0], [0, 0, 1], [5, 0, 0]]))
            >>> coarse, parents, starts = level.pooled()
            >>> coarse.cells.tolist(), parents.tolist(), starts.tolist()
            ([[0, 0, 0], [2, 0, 0]], [0, 0, 1], [0, 2])
        """
        codes, order, inverse, depth = self.serialization
        shift = 3 * min(depth, 1)
        _, groups, sizes = (codes[0, order[0]] >> shift).unique_consecutive(return_inverse=True, return_counts=True)
        parents, starts = groups[inverse[0]], sizes.cumsum(0) - sizes
        firsts = order[0, starts]
        coarse_order = torch.stack([parents[rows].unique_consecutive() for rows in order])
        serialization = Serialization(codes[:, firsts] >> shift, coarse_order, invert(coarse_order), max(depth - 1, 0))
        return Level(self.cells[firsts] >> 1, self.batch[firsts], serialization), parents, starts

    def check_rows(self, features: Tensor) -> None:
        """Raise ValueError unless there is one row of features for each point, on the level's device.

        Args:
            features: (N, ...).

        Example:
            >>> level = Level.of(torch.tensor([[0, 0, 0], [0, 0, 1], [5, 0, 0]]))
            >>> level.check_rows(torch.ones(3, 8))
        """
        if features.shape[0] != self.cells.shape[0] or features.device != self.cells.device:
            found = f"{tuple(features.shape)} on {features.device}"
            raise ValueError(
                f"the level has {len(self.cells)} points on {self.cells.device}, but the features are {found}"
            )
