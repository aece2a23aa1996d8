"""Opening a run's folder: for one process at a time, and with nothing lost."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lidar_models.datasets.own.record import FILES
from lidar_models.engine.resuming import LABELS, RECIPE, check_records
from lidar_models.files.saving import refuse_existing, save

LOG, TAKEN, LOCK, TENSORBOARD = "log.jsonl", "transferred.txt", ".lock", "tensorboard"
_BEFORE_A_SAVE = {RECIPE, FILES, LABELS, LOG, TAKEN, TENSORBOARD, "split.json", "unlabelled.json"}


@contextmanager
def open_run(out: Path, recipe: str, records: Mapping[str, Any], step: int | None) -> Iterator[None]:
    """Hold the run's folder for this process alone, and start it anew or, from `step`, go on with it."""
    if step is None:
        refuse_used(out)
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise FileExistsError(f"another training is running in {out}; wait for it, or choose another --out") from None
    try:
        if step is None:
            refuse_used(out)
            shutil.rmtree(out / TENSORBOARD, ignore_errors=True)
            for name in _BEFORE_A_SAVE - {LOG, RECIPE, TENSORBOARD}:
                (out / name).unlink(missing_ok=True)
            save(out / LOG, "")
            save(out / RECIPE, recipe + "\n")
            for name, content in records.items():
                save(out / name, json.dumps(content) + "\n")
        else:
            check_records(out, records)
            _cut_log(out / LOG, step)
        yield
    finally:
        lock.release()


def refuse_used(out: Path) -> None:
    """A run that ended before its first save holds nothing to lose."""
    names = {path.name for path in out.iterdir() if not path.name.startswith(".")} if out.is_dir() else {out.name}
    if names and not (LOG in names and names <= _BEFORE_A_SAVE):
        refuse_existing(out, "choose another --out, or pass --resume to go on with it")


def _cut_log(path: Path, step: int) -> None:
    """The steps after the last save will be taken again."""
    kept = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):  # cut off by a kill
            if json.loads(line)["step"] <= step:
                kept.append(line + b"\n")
    save(path, b"".join(kept))
