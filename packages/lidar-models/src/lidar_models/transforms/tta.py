"""Test-time augmentation (TTA), or voting."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from lidar_models.support.settings import Settings
from lidar_models.transforms.augmentation import Augmentation
from lidar_models.transforms.channels import moved, rotation
from lidar_models.transforms.sampling import Voxelization, first_rows


class View(Settings):
    """One view of a cloud, for test-time augmentation.

    Args:
        turn: about z, in degrees. 180 is the same as mirroring both x and y.
        scale: a factor on x, y and z.
        mirror: whether y is negated, before the turn.

    Example:
        >>> (np.array([1, 0, 0]) @ View(turn=90).matrix).tolist()
        [0.0, 1.0, 0.0]
    """

    turn: float = 0.0
    scale: PositiveFloat = 1.0
    mirror: bool = False

    @property
    def matrix(self) -> np.ndarray:
        return np.diag([1, -1 if self.mirror else 1, 1]) @ rotation(2, math.radians(self.turn)).round(15)


class Voting(Settings):
    """The settings of test-time augmentation, which a recipe holds as `tta`.

    Without `views`, a segmenter votes as LinK does: the logits of randomly augmented copies are averaged. With them, it
    votes as PTv3 does: each view is cut into fragments with one point in each voxel, until every point has been in one,
    and the probabilities add up. A detector pools the boxes of its views, and thins them by NMS.

    Args:
        votes: the number of augmented copies.
        augmentation: how they are drawn.
        views: fixed ones. A detector's default is the cloud and its mirror image.
        thinning: before the views are taken, one point is kept in each cell of this many metres.
        iou: of a detector's NMS.
        class_iou: by class name, where it differs.
        max_boxes: that a detector keeps.

    Example:
        >>> len(Voting(views=[View(turn=turn) for turn in (0, 90, 180, 270)], thinning=0.025).views)
        4
    """

    votes: PositiveInt = 10
    augmentation: Augmentation = Augmentation()
    views: tuple[View, ...] = ()
    thinning: PositiveFloat | None = None
    iou: float = Field(default=0.1, ge=0, le=1)
    class_iou: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)
    max_boxes: PositiveInt = 500

    def logits(
        self, run: Callable[[Tensor], Tensor], points: Tensor, channels: Sequence[str], network: Voxelization
    ) -> Tensor:
        """The voted logits (N, classes), where `run` gives the logits of one cloud."""
        if not self.views:
            random = np.random.default_rng(0)
            votes = (run(self.augmentation(points, random, channels)) for _ in range(self.votes))
            return functools.reduce(torch.add, votes) / self.votes

        kept = inverse = torch.arange(len(points))
        if self.thinning is not None:
            kept, inverse = first_rows(network.cells(points, self.thinning))
        points, sums = points[kept], None
        for view in self.views:
            seen = moved(points, channels, view.matrix, view.scale)
            for rows in _fragments(seen, network):
                probabilities = run(seen[rows]).softmax(1)
                sums = probabilities.new_zeros(len(points), probabilities.shape[1]) if sums is None else sums
                sums[rows] += probabilities
        assert sums is not None
        return sums.clamp_(min=torch.finfo(sums.dtype).tiny).log_()[inverse]


def _fragments(points: Tensor, network: Voxelization) -> Iterator[Tensor]:
    """Fragment i holds the point i, counted round and round, of every voxel."""
    size = network.voxel_size
    voxels = torch.arange(len(points)) if size is None else first_rows(network.cells(points, size))[1]
    order, counts = voxels.argsort(stable=True), voxels.bincount()
    starts = counts.cumsum(0) - counts
    return (order[starts + index % counts] for index in range(int(counts.max())))
