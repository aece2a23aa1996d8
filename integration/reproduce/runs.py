"""Training runs that are made once, and found again by name."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from integration.ouster import write_ouster
from lidar_models import import_checkpoint, load_recipe, train
from lidar_models.datasets import SemanticKITTI
from lidar_models.datasets.coco.export import export_coco
from lidar_models.simulator import simulate

SIMULATED = {
    "streets": {"format": "semantickitti", "train_scenes": 100, "val_scenes": 20, "frames": 1},
    "drives": {"format": "semantickitti", "train_scenes": 20, "val_scenes": 5, "frames": 4, "sensor": "vlp16"},
    "boxes": {"format": "kitti", "train_scenes": 600, "val_scenes": 100, "frames": 1},
    "round-boxes": {"format": "nuscenes", "train_scenes": 400, "val_scenes": 50, "frames": 1},
    "rooms": {"format": "sunrgbd", "train_scenes": 1000, "val_scenes": 100, "frames": 2},
    "survey": {"format": "survey", "train_scenes": 9, "val_scenes": 9, "frames": 5},
    "glyphs": {"format": "glyphs", "train_scenes": 200, "val_scenes": 20, "frames": 20},
}


@dataclass(frozen=True)
class Run:
    name: str
    recipe: str
    data: str  # a key for `Workshop.folder`
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)
    init: "Run | None" = None
    imported: bool = False  # the authors' released weights take the place of training
    scan_list: str | None = None  # the file name of the authors' list of its labelled scans


@dataclass
class Workshop:
    """Where data, runs and results lie."""

    out: Path
    folders: Mapping[str, Path] = field(default_factory=dict)  # of real data sets
    checkpoints: Path | None = None
    changes: Callable[[str], Mapping[str, Any]] = lambda recipe: {}  # to every run of a recipe, for a trial
    device: str | None = None
    devices: int = 1
    splits: Path | None = None  # a folder that holds the authors' lists of labelled scans

    def folder(self, data: str) -> Path:
        """One that was given; or else simulated data, made on first use; or else that of the real samples."""
        if data in self.folders:
            return self.folders[data]
        if data in SIMULATED:
            return self.made(data, lambda draft: simulate(draft, **SIMULATED[data]))
        if data in DERIVED:
            source, write = DERIVED[data]
            return self.made(data, lambda draft: write(self.folder(source), draft))
        if not data.startswith("real-"):
            raise FileNotFoundError(f"this needs the whole of {data}: give its folder as --data {data}=FOLDER")
        if not os.environ.get("LIDAR_SAMPLES"):
            raise FileNotFoundError(f"this needs the {data} samples: set LIDAR_SAMPLES")
        return Path(os.environ["LIDAR_SAMPLES"], "data", data.removeprefix("real-"))

    def made(self, name: str, write: Callable[[Path], object]) -> Path:
        """A folder appears only once it is whole."""
        if not (folder := self.out / "data" / name).exists():
            write(draft := folder.with_name(f".{name}-{os.getpid()}"))
            draft.rename(folder)
        return folder

    def path(self, run: Run) -> Path:
        return (self.out / "runs" / run.name).absolute()

    def is_done(self, run: Run) -> bool:
        return (self.path(run) / "done").exists()

    def make(self, run: Run) -> Path:
        """Train it, go on with it, or just find it. A run of that name with other settings is an error."""
        folder, settings = self.path(run), {**run.settings, **self.changes(run.recipe)}
        if not run.imported:
            if run.scan_list and self.splits:
                settings["semi.labelled"] = str(_find_list(self.splits, run.scan_list))
            settings |= {} if run.init is None else {"init": str(self.make(run.init))}
            options = {"device": self.device, "devices": self.devices, "resume": (folder / "recipe.json").exists()}
            if not (self.is_done(run) and _has_settings(folder, run.recipe, settings)):
                train(run.recipe, self.folder(run.data), out=folder, settings=settings, **options)
        elif not self.is_done(run):
            import_checkpoint(run.recipe, self.checkpoint(run), out=folder, settings=settings)
        (folder / "done").touch()
        return folder

    def checkpoint(self, run: Run) -> Path:
        if self.checkpoints is None or not (path := self.checkpoints / f"{run.recipe}.pth").exists():
            raise FileNotFoundError(
                f"this needs the authors' weights, as {run.recipe}.pth in a folder given as --checkpoints"
            )
        return path


def _find_list(folder: Path, name: str) -> Path:
    if (path := next(folder.absolute().rglob(name), None)) is None:
        raise FileNotFoundError(f"this needs the authors' list of labelled scans, {name}, in or below {folder}")
    return path


def _has_settings(folder: Path, recipe: str, settings: Mapping[str, Any]) -> bool:
    return load_recipe(folder / "recipe.json") == load_recipe(recipe, settings)


def _as_ouster(source: Path, out: Path) -> None:
    """SemanticKITTI's scans as Ouster's driver would save them, with the classes counted from 1."""
    data = SemanticKITTI(source)
    for frame in data.frames("trainval"):
        cloud, labels = data.scan(frame)
        write_ouster(out / frame.parts[-3] / f"{frame.stem}.pcd", cloud, labels + 1)


DERIVED = {"ouster": ("real-semantickitti", _as_ouster), "real-coco": ("real-sunrgbd", export_coco)}
