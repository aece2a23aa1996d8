"""Arrays that are slow to make, kept in the user's cache folder. They may be deleted at any time."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from platformdirs import user_cache_path

from lidar_models.files.saving import atomic


def cached_arrays(name: str, count: int, build: Callable[[], Sequence[np.ndarray]]) -> Sequence[np.ndarray]:
    """The `count` arrays of `build`, mapped read-only if they were stored. `name` must identify their content."""
    paths = [user_cache_path("lidar-models") / f"{name}-{number}.npy" for number in range(count)]
    with suppress(OSError, ValueError, EOFError):  # absent or damaged
        return [np.asarray(np.lib.format.open_memmap(path, mode="r")) for path in paths]
    arrays = build()
    with suppress(OSError):  # a read-only or full disk costs only time
        for array, path in zip(arrays, paths, strict=True):
            _save(array, path)
    return arrays


def _save(array: np.ndarray, path: Path) -> None:
    """Save through a folder of this process's own, since every rank of a job may be saving the same array."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as private:
        with atomic(Path(private, path.name)) as draft, draft.open("wb") as file:
            np.save(file, array)
        Path(private, path.name).replace(path)
