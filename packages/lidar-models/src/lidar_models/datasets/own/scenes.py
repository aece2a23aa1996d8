"""An own folder with boxes: OpenPCDet's custom layout, or any clouds with such files or JSON beside them."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lidar_models.datasets.base import OnDemand
from lidar_models.datasets.own.folder import OwnFolder
from lidar_models.datasets.own.settings import Value
from lidar_models.datasets.own.spellings import group_spellings, with_spellings
from lidar_models.datasets.own.split import Frame
from lidar_models.files.boxes import BoxFormat, converted, labelcloud_angles, read_boxes, read_stored_boxes
from lidar_models.files.boxes.stored import CENTROIDS, LINES, StoredBoxes
from lidar_models.files.boxes.text import USUAL, is_whole
from lidar_models.structures.boxes import Boxes, Scene
from lidar_models.support.settings import name_key, unknown


class OwnScenes(OwnFolder):
    """A folder of your own clouds with box files, as a `DetectionDataset`.

    Args:
        root: the folder, or one file.
        settings: an `OwnData`; what it leaves out is found from the files.

    Example:
        >>> np.save("scan.npy", np.random.rand(4, 3))
        >>> _ = Path("scan.txt").write_text("10 2 -1 4.2 1.8 1.5 0.3 car")
        >>> data = OwnScenes("scan.npy")
        >>> data.classes, data.scenes("train")[0].objects.boxes.shape
        (('car',), (1, 7))
    """

    label_suffixes = ".txt", ".json"
    unit = "boxes"

    @cached_property
    def box_files(self) -> dict[Path, StoredBoxes]:
        """Those that have been counted, as they are stored."""
        return {}

    def count_labels(self, path: Path) -> Counter[Value]:
        if (file := self.label_file(path)) is None:
            return Counter()
        self.box_files[file] = read_stored_boxes(file, self._format(file, self.settings))
        return Counter(self.box_files[file].names)

    def meanings(self) -> dict[str, Any]:
        """Also the unit of labelCloud's angles. Objects of no class are neither to be found nor penalised."""
        found: dict[str, Any] = {}
        if not self.settings.labelcloud_angles or self.located is None:  # else a part of a run's data
            found["labelcloud_angles"] = labelcloud_angles(self.box_files, self.settings)
        settings = self.settings.model_copy(update=found)
        if not self.stored:
            self._refuse_class_first()
            self._refuse_unknown_names()
        for file, boxes in self.box_files.items():
            converted(file, boxes, self._format(file, settings))  # so that a file is refused before training starts
        classes = self._given_classes() if settings.classes else self._found_classes()
        named = {value for values in classes.values() for value in values}
        ignore = tuple(sorted(str(name) for name in self.counts if name not in named))
        return found | {"classes": classes, "ignore": ignore}

    def _format(self, file: Path, settings: BoxFormat) -> BoxFormat:
        """A corrected result is in our own convention, whatever the user's other files are in."""
        return BoxFormat() if self.results.corrected(file) else settings

    def _found_classes(self) -> dict[str, tuple[Value, ...]]:
        """Each is named by its commonest spelling."""
        ignored = {"dontcare", *map(class_key, self.settings.ignore or ())}
        spellings = group_spellings(self.counts, class_key)
        in_order = sorted(spellings.items(), key=lambda item: name_key(str(item[1][0])))
        return {
            key if is_whole(key) else str(own[0]).strip(): tuple(own) for key, own in in_order if key not in ignored
        }

    def _wanted(self) -> dict[str, list[str]]:
        """What the files call each of `data.classes`. From a plain list that is its place, or else just its name."""
        keys, wanted = set(map(class_key, self.counts)), {}
        for place, (name, values) in enumerate(self.settings.classes.items()):
            by_name = values == (place,) and (class_key(name) in keys or class_key(place) not in keys)
            wanted[name] = [name] if by_name else [str(value) for value in values]
        return wanted

    def _given_classes(self) -> dict[str, tuple[Value, ...]]:
        return with_spellings(self._wanted(), self.counts, self.settings.ignore or (), class_key)

    def _refuse_unknown_names(self) -> None:
        typed = {"data.classes": [value for values in self._wanted().values() for value in values]}
        typed["data.ignore"] = [str(value) for value in self.settings.ignore or () if not is_whole(str(value))]
        keys = set(map(class_key, self.counts))
        for setting, names in typed.items():
            if self.box_files and (strays := [name for name in names if class_key(name) not in keys]):
                raise ValueError(f"{setting}: {unknown('box class', strays[0], [str(name) for name in self.counts])}")

    def _refuse_class_first(self) -> None:
        """Eight numbers fit both orders if every yaw is whole, so only the whole folder tells."""
        if self.settings.box_columns or not self.counts or not all(is_whole(str(name)) for name in self.counts):
            return
        files = [boxes for boxes in self.box_files.values() if boxes.names]
        x, y, *_, last = np.concatenate([np.hstack([boxes.places, boxes.rotations[:, -1:]]) for boxes in files]).T
        is_first_whole = (x >= 0).all() and not (x % 1).any() and (y % 1).any()
        if is_first_whole and (last > 0).all() and all(boxes.form == LINES for boxes in files):
            raise ValueError(
                f"every box line in {self.root} starts with a whole number; if the class comes first, set "
                f"data.box_columns=class,{','.join(USUAL[:-1])}, and otherwise data.box_columns={','.join(USUAL)}"
            )

    def describe(self) -> list[str]:
        files, *rest = super().describe()
        angles = self.settings.box_angles or self.settings.labelcloud_angles or "radians"
        units = {CENTROIDS: angles, LINES: self.settings.box_angles or "radians"}
        forms = sorted({boxes.form for boxes in self.box_files.values() if boxes.names})
        read = (f"{form}, with angles in {units[form]}" if form in units else form for form in forms)
        return [files, f"Boxes: from {'; '.join(read) or 'empty files'}", *rest]

    def is_labelled(self, path: Path, counts: Counter[Value]) -> bool:
        return self.label_file(path) is not None

    def where_labels_go(self) -> str:
        return "boxes; put NAME.txt, with lines of `x y z length width height yaw class`, beside each or in `labels`"

    def objects(self, frame: Frame) -> Boxes:
        """All of the file's, whatever the frame's strip."""
        if (file := self.label_file(frame.path)) is None:
            raise ValueError(f"{frame.path}, of the run's split, has no box file any more")
        boxes, names = read_boxes(file, self._format(file, self.settings))
        return Boxes(boxes, np.array([self.table[name] for name in names], np.int64))

    def scene(self, frame: Frame) -> Scene:
        cloud, objects = self.read(frame.path), self.objects(frame)
        return Scene(cloud[self.points_in(frame, cloud)], objects[self.boxes_in(frame, cloud, objects.boxes)])

    def scenes(self, split: str) -> Sequence[Scene]:
        return OnDemand(self.frames(split), self.scene)


def class_key(name: Value) -> str:
    """The same for all spellings of a class. Lines of text have `_` for a blank, and may write 1 as 1.0."""
    key = name_key(str(name)).replace("_", " ")
    return f"{float(key.replace(',', '.')):.0f}" if is_whole(key) else key
