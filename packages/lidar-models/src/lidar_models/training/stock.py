"""The objects that pasting draws on. Cutting them out reads every frame, so a large stock is cached."""

import functools
import hashlib
from collections.abc import Sequence

import numpy as np
from torch.utils.data import DataLoader

from lidar_models.datasets.base import OnDemand
from lidar_models.datasets.clips import Clip
from lidar_models.files.cache import cached_arrays
from lidar_models.predictors.config import ModelConfig
from lidar_models.structures.boxes import Boxes
from lidar_models.support.progress import progress_bar
from lidar_models.transforms.pasting import Pasting, Stock

CACHED_FROM_FRAMES = 1000
PROBED_FRAMES = 8  # whose points go into the cache's key, beside every box


def load_stock(
    clips: Sequence[Clip], labels: Sequence[Boxes], pasting: Pasting, config: ModelConfig, workers: int
) -> Stock:
    stocks = OnDemand(clips, functools.partial(_cut, pasting, config))

    def build() -> Stock:
        loader = DataLoader(stocks, batch_size=None, num_workers=workers, collate_fn=tuple)  # type: ignore[arg-type, var-annotated]
        with progress_bar() as bar:
            parts = list(bar.track(loader, description="Cutting out objects to paste"))
        return Stock(*map(np.concatenate, zip(*parts, strict=True)))

    if len(clips) < CACHED_FROM_FRAMES:
        return build()
    key = hashlib.sha256(pasting.model_dump_json(include={"min_points"}).encode())
    key.update((pasting.wanted(config.classes) > 0).tobytes())
    for objects in labels:
        for column in objects.boxes, objects.box_labels, objects.velocities:
            key.update(b"" if column is None else column.tobytes())
    for clip in clips[len(clips) // PROBED_FRAMES - 1 :: len(clips) // PROBED_FRAMES]:
        key.update(config.network_input(clip.cloud, clip.past)[0].numpy().tobytes())
    return Stock(*cached_arrays(f"objects-{key.hexdigest()[:32]}", len(Stock._fields), build))


def _cut(pasting: Pasting, config: ModelConfig, clip: Clip) -> Stock:
    return pasting.cut(config.network_input(clip.cloud, clip.past)[0], clip.labels, config.classes)
