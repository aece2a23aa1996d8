"""Which file holds a cloud's labels or boxes."""

from collections.abc import Sequence
from pathlib import Path

from lidar_models.files.results import Results
from lidar_models.support.settings import name_key

LABEL_FOLDERS = "labels", "label"


class LabelFiles:
    """A file of the cloud's name: beside it, or in a `labels` folder beside it or beside its folder.

    Our own results never count. One that the user has corrected comes first, wherever `results` has seen it.
    """

    def __init__(self, suffixes: Sequence[str], results: Results | None = None) -> None:
        self.suffixes, self.results = suffixes, results or Results()
        self.corrections = self.results.corrections(suffixes)
        self._contents: dict[Path, dict[str, list[Path]]] = {}

    def of(self, cloud: Path) -> Path | None:
        if self.corrections and (corrected := self.corrections.get(cloud.resolve())):
            return corrected
        parents = cloud.parent, cloud.parent.parent
        below = [folder for parent in parents for name in LABEL_FOLDERS for folder in self._named(parent, name)]
        stems = dict.fromkeys((cloud.stem, cloud.stem.removesuffix(".pcd")))
        names = [stem + suffix for stem in stems for suffix in self.suffixes]
        found = (file for folder in (cloud.parent, *below) for name in names for file in self._named(folder, name))
        return next((file for file in found if file != cloud and self._is_users(file)), None)

    def _is_users(self, file: Path) -> bool:
        if not file.is_file() or self.results.unchanged(file):
            return False
        corrected = self.results.corrected(file)
        return corrected is None or corrected.field is None  # a labelled copy is a cloud

    def _named(self, folder: Path, name: str) -> list[Path]:
        """The folder's entry of that name, or else those that differ from it in letter case alone."""
        if folder not in self._contents:
            self._contents[folder] = {}
            for path in sorted(folder.glob("*")):
                self._contents[folder].setdefault(name_key(path.name), []).append(path)
        alike = self._contents[folder].get(name_key(name), [])
        return [path for path in alike if path.name == name] or alike
