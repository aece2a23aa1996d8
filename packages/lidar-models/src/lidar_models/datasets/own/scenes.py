"""An own folder with boxes: OpenPCDet's custom layout, or any clouds with such files or JSON beside them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lidar_models.datasets.base import OnDemand
from lidar_models.datasets.own.folder import Frame, OwnFolder, read_cached
from lidar_models.datasets.own.settings import Value
from lidar_models.files.detections import read_boxes
from lidar_models.structures.boxes import Boxes, Scene


class OwnScenes(OwnFolder):
    label_suffixes = ".txt", ".json"
    unit = "boxes"

    def count_labels(self, path: Path) -> Counter[Value]:
        file = self.label_file(path)
        return Counter(() if file is None else read_boxes(file)[1])

    def meanings(self) -> dict[str, Any]:
        """Names that differ only in case are one class. Objects of no class are neither to be found nor penalised."""
        spellings: dict[str, list[Value]] = {}
        for name, _ in self.counts.most_common():
            spellings.setdefault(str(name).lower(), []).append(name)
        ignored = ["dontcare"] if self.settings.ignore is None else [str(name).lower() for name in self.settings.ignore]
        classes = {str(found[0]): tuple(found) for name, found in sorted(spellings.items()) if name not in ignored}
        if self.settings.classes:
            classes = {}
            for name, values in self.settings.classes.items():  # from a plain list, a class is just its name
                found = [spelt for value in values for spelt in spellings.get(str(value).lower(), [])]
                classes[name] = tuple(dict.fromkeys(found or spellings.get(name.lower(), [name])))
        named = {value for values in classes.values() for value in values}
        return {"classes": classes, "ignore": tuple(sorted(str(name) for name in self.counts if name not in named))}

    def is_labelled(self, path: Path, counts: Counter[Value]) -> bool:
        return self.label_file(path) is not None

    def where_labels_go(self) -> str:
        return "boxes; put NAME.txt, with lines of `x y z length width height yaw class`, beside each or in `labels`"

    def objects(self, frame: Frame) -> Boxes:
        """All of the file's, whatever the frame's strip."""
        file = self.label_file(frame.path)
        assert file is not None
        boxes, names = read_boxes(file)
        return Boxes(boxes, np.array([self.table[name] for name in names], np.int64))

    def scene(self, frame: Frame) -> Scene:
        cloud, objects = read_cached(frame.path), self.objects(frame)
        return Scene(cloud[self.in_frame(frame, cloud, cloud.xyz)], objects[self.in_frame(frame, cloud, objects.boxes)])

    def scenes(self, split: str) -> Sequence[Scene]:
        return OnDemand(self.frames(split), self.scene)
