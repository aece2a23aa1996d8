"""A run's `files.json`: which of the user's files it trained and validated on, and their fingerprints."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from lidar_models.datasets.own.split import Frame, Split
from lidar_models.datasets.splits import OWN_SPLITS
from lidar_models.support.progress import track

FILES = "files.json"


class Fingerprints(BaseModel, frozen=True):
    points: str  # of the set of points: the same in another format or row order
    rows: str  # of all that a network may see, in order
    labels: str | None


class SplitRecord(BaseModel, frozen=True):
    """Files are named by their path below the data's folder. One in both `train` and `val` is split into strips."""

    train: list[str]
    val: list[str]
    test: list[str] = []
    unlabelled: list[str] | None = None  # release 0.3.0 recorded only `train` and `val`
    train_split: str = "train"
    shared: dict[str, list[str]] = {}  # training files, and the held-out ones whose points they leave out
    fingerprints: dict[str, Fingerprints] = {}

    @classmethod
    def read(cls, run: Path) -> Self | None:
        if not (run / FILES).is_file():
            return None
        try:
            return cls.model_validate_json((run / FILES).read_bytes())
        except ValidationError as error:
            raise ValueError(f"{run / FILES}: the file is damaged ({error.errors()[0]['msg']})") from None

    def names(self, split: str) -> list[str]:
        return list(dict.fromkeys(name for part in OWN_SPLITS[split.lower()] for name in getattr(self, part)))

    @property
    def trained(self) -> list[str]:
        """The files whose labels the model has seen, in whole or in part."""
        return self.names(self.train_split)

    @property
    def trained_points(self) -> set[str]:
        return {self.fingerprints[name].points for name in self.trained if name in self.fingerprints}

    def locate(
        self, root: Path, files: Mapping[Path, str], points_of: Callable[[Path], str], split: str | None
    ) -> dict[str, Path] | None:
        """Find the recorded files by their names, or else by their points. None if `root` holds other data.

        Args:
            files: the clouds in `root`, with their names.
            points_of: reads a cloud, and gives the fingerprint of its points.
            split: the one that is needed; by default all that training reads.
        """
        names = self.names(split) if split else [*self.names("trainval"), *self.trained, *(self.unlabelled or ())]
        names = list(dict.fromkeys([*names, *(other for name in names for other in self.shared.get(name, ()))]))
        present = {name: path for path, name in files.items()}
        points = {name: own.points for name, own in self.fingerprints.items()}
        found = {}
        for name in track([name for name in names if name in present], "Reading labels"):
            if name not in points or points[name] == points_of(present[name]):
                found[name] = present[name]
        if names and len(found) == len(names):
            return found

        by_points: dict[str, Path] = {}
        for path in track(list(files), "Looking for the run's files") if points else ():
            with suppress(ValueError):  # a damaged file is none of them
                by_points.setdefault(points_of(path), path)
        if not any(points[name] in by_points if name in points else name in present for name in self.names("trainval")):
            return None
        found = {name: by_points[points[name]] for name in names if points.get(name) in by_points} | found
        if missing := [name for name in names if name not in found]:
            state = "has other points now" if missing[0] in present else "is missing"
            more = f" ({len(missing)} files are missing or changed)" if len(missing) > 1 else ""
            remedy = "put it back" + (", or score this folder as it is with --split all" if split else "")
            raise FileNotFoundError(f"{root / missing[0]}, of the run's split, {state}{more}; {remedy}")
        return found

    def split(self, located: Mapping[str, Path]) -> Split:
        """As far as the `located` files go."""
        in_strips, parts = set(self.train) & set(self.val), dict[str, dict[str, Frame]]()
        for part in "train", "val", "test":
            names = (name for name in self.names(part) if name in located)
            parts[part] = {name: Frame(located[name], part if name in in_strips else None) for name in names}
        held_out = parts["test"] | parts["val"]
        shared = {
            located[name]: [held_out[other] for other in others if other in held_out]
            for name, others in self.shared.items()
            if name in located
        }
        unlabelled = [located[name] for name in self.unlabelled or () if name in located]
        frames = {part: list(own.values()) for part, own in parts.items()}
        return Split(frames, unlabelled, "as the run recorded", shared)
