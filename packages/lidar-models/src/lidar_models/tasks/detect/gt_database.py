"""The database of ground-truth sampling. Building it reads every frame, so a large one is cached."""

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from lidar_models.core.config import ModelConfig
from lidar_models.datasets.base import Layout, OnDemand
from lidar_models.datasets.clips import Clip
from lidar_models.datasets.own.folder import OwnFolder
from lidar_models.files.cache import cached_arrays
from lidar_models.files.fingerprints import fingerprint
from lidar_models.structures.boxes import Boxes
from lidar_models.support.progress import progress_bar
from lidar_models.transforms.gt_sampling import GTDatabase, GTSampling

CACHED_FROM_FRAMES = 1000
PROBED_FRAMES = 8  # whose points go into the cache's key, beside every box and every file's fingerprint


def load_gt_database(
    clips: Sequence[Clip],
    labels: Sequence[Boxes],
    pasting: GTSampling,
    config: ModelConfig,
    workers: int,
    points: str | None,
) -> GTDatabase:
    """`points` is the clips' `points_fingerprint`. Without one, nothing is cached."""
    per_frame = OnDemand(clips, functools.partial(_cut, pasting, config))

    def build() -> GTDatabase:
        loader = DataLoader(per_frame, batch_size=None, num_workers=workers, collate_fn=tuple)  # type: ignore[arg-type, var-annotated]
        with progress_bar() as bar:
            parts = list(bar.track(loader, description="Building the ground-truth database"))
        return GTDatabase(*map(np.concatenate, zip(*parts, strict=True)))

    if points is None or len(clips) < CACHED_FROM_FRAMES:
        return build()
    key = hashlib.sha256(pasting.model_dump_json(include={"min_points"}).encode())
    key.update(f"{points} {config.model_dump_json(exclude={'model', 'tta'})}".encode())
    key.update((pasting.wanted(config.classes) > 0).tobytes())
    for objects in labels:
        for column in objects.boxes, objects.box_labels, objects.velocities:
            key.update(b"" if column is None else column.tobytes())
    for clip in clips[len(clips) // PROBED_FRAMES - 1 :: len(clips) // PROBED_FRAMES]:
        key.update(config.network_input(clip.cloud, clip.past)[0].numpy().tobytes())
    return GTDatabase(*cached_arrays(f"objects-{key.hexdigest()[:32]}", len(GTDatabase._fields), build))


def points_fingerprint(dataset: Any, split: str) -> str | None:
    """It changes with any cloud of the split: by the run's record of own files, or by a benchmark's sizes and times."""
    if isinstance(dataset, OwnFolder):
        return fingerprint(*(dataset.summaries[path].fingerprints.rows for path, _ in dataset.frames(split)))
    paths: list[Any] = (
        [getattr(frame, "path", frame) for frame in dataset.frames(split)] if isinstance(dataset, Layout) else []
    )
    if not paths or not all(isinstance(path, Path) and path.is_file() for path in paths):
        return None
    return fingerprint([(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, paths)])


def _cut(pasting: GTSampling, config: ModelConfig, clip: Clip) -> GTDatabase:
    return pasting.cut(config.network_input(clip.cloud, clip.past)[0], clip.labels, config.classes)
