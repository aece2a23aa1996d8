"""The geometry of one resolution: cells, their orders along the curves, and the patches cut from those."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from serialize_pc._tensors import invert
from serialize_pc.curves import ORDERS, Serialization, serialize


class Patches(NamedTuple):
    """Positions count along a curve, through all clouds. Slots are the patches' places, one patch after another."""

    positions: Tensor  # (slots,) the position that fills each slot
    slots: Tensor  # (N,) the slot whose result each position keeps
    runs: list[tuple[int, int]]  # the number and size of the patches in each run of equal ones
    spans: Tensor  # (full patches, 2) on the CPU: each one's first position and end, with the tail that borrows from it


def partition(counts: Sequence[int], patch_size: int, *, device: torch.device | str = "cpu") -> Patches:
    """Cut clouds of `counts` points into patches. A smaller cloud is one patch; a short last patch borrows.

    >>> partition([10, 3], 4).positions.tolist()
    [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 6, 7, 10, 11, 12]
    """
    if patch_size < 1:
        raise ValueError(f"patch_size must be at least 1, but is {patch_size}")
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
    """Cells in any row order, with their orders along the curves. Features travel beside it, as rows (N, C)."""

    cells: Tensor  # (N, 3)
    batch: Tensor  # (N,)
    serialization: Serialization
    _patches: dict[int, Patches] = field(default_factory=dict, repr=False)

    @staticmethod
    def of(
        cells: Tensor, batch: Tensor | None = None, *, depth: int | None = None, orders: Sequence[str] = ORDERS,
        headroom: int = 0,
    ) -> "Level":  # fmt: skip
        """Serialize cells of 0 or more; see `serialize`."""
        serialization = serialize(cells, batch=batch, depth=depth, orders=orders, headroom=headroom)
        return Level(
            cells.long(), torch.zeros_like(serialization.codes[0]) if batch is None else batch.long(), serialization
        )

    def patches(self, patch_size: int) -> Patches:
        if patch_size not in self._patches:
            self._patches[patch_size] = partition(self.batch.bincount().tolist(), patch_size, device=self.batch.device)
        return self._patches[patch_size]

    def shuffled(self, generator: torch.Generator | None = None) -> "Level":
        """The same level with its list of orders permuted, as the paper does in training."""
        codes, order, inverse, depth = self.serialization
        turn = torch.randperm(len(codes), generator=generator, device="cpu").to(codes.device)
        return replace(self, serialization=Serialization(codes[turn], order[turn], inverse[turn], depth))

    def pooled(self) -> tuple["Level", Tensor, Tensor]:
        """The level of `cells // 2`, with rows along the first order; each row's parent; and each parent's first place.

        A parent's children are neighbours on every curve, so nothing is sorted again.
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
        if len(features) != len(self.cells) or features.device != self.cells.device:
            found = f"{tuple(features.shape)} on {features.device}"
            raise ValueError(
                f"the level has {len(self.cells)} points on {self.cells.device}, but the features are {found}"
            )
