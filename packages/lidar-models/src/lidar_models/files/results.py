"""The list of the files that `predict` wrote, which tells our results from a user's own files.

Each folder of results holds its own list, so that it can be moved. A listed file that still has its fingerprint is a
result: it is never taken for data, and may be replaced. One that has changed since is the user's correction.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from lidar_models.files.clouds import holds_clouds, list_folder
from lidar_models.files.fingerprints import file_fingerprint
from lidar_models.files.folders import find_files
from lidar_models.support.progress import console

LIST_NAME = ".lidar-models-results"
TRIVIAL_BYTES = 16  # "no objects" is the same file whoever wrote it


class Entry(BaseModel, frozen=True):
    """One line of a list."""

    name: str
    fingerprint: str
    size: int
    written: int  # in whole seconds since 1970
    source: str  # the input's path from the result's folder
    job: str  # a fingerprint of the model, the options and the input
    field: str | None = None  # in a labelled copy of a cloud: where the labels are
    labels: str | None = None  # their fingerprint
    values: dict[int, int | str] = {}  # the user's own label for each id, where the two differ


def add_entry(target: Path, draft: Path, source: Path, *, rank: int = 0, **details: object) -> None:
    """List `draft`, which is about to become `target`. Each rank has a list of its own."""
    stat = draft.stat()
    try:
        origin = os.path.relpath(source.resolve(), target.parent.resolve())
    except ValueError:  # on another drive
        origin = str(source.resolve())
    entry = Entry.model_validate(
        {"name": target.name, "fingerprint": file_fingerprint(draft), "size": stat.st_size}
        | {"written": int(stat.st_mtime), "source": Path(origin).as_posix(), **details}
    )
    with (target.parent / f"{LIST_NAME}{rank or ''}.jsonl").open("a", encoding="utf-8") as file:
        file.write(f"\n{entry.model_dump_json(exclude_defaults=True)}")  # a line cut off by a kill stays apart


class Results:
    """What the lists say about files. Results that were copied within `root` are known too."""

    def __init__(self, root: Path | None = None) -> None:
        self._lists: dict[Path, dict[str, list[Entry]]] = {}
        self._by_size: dict[int, list[Entry]] = {}
        self._verdicts: dict[Path, Entry | None] = {}
        if root is not None and root.is_dir():
            for folder in {file.parent for file in find_files(root)} | {root}:
                self._list(folder)

    def unchanged(self, path: Path) -> Entry | None:
        """The file's entry, if it is a result just as `predict` wrote it."""
        if path not in self._verdicts:
            self._verdicts[path] = self._match(path)
        return self._verdicts[path]

    def corrected(self, path: Path) -> Entry | None:
        """The file's entry, if it was a result and has changed since."""
        entries = self._list(path.parent).get(path.name)
        return entries[-1] if entries and path.is_file() and not self.unchanged(path) else None

    def corrections(self, suffixes: Iterable[str]) -> dict[Path, Path]:
        """The corrected label or box files in the folders seen so far, by the resolved path of their cloud."""
        endings = tuple(suffixes)
        listed = [folder / name for folder, names in self._lists.items() for name in names if name.endswith(endings)]
        return {
            (path.parent.resolve() / entry.source).resolve(): path
            for path in sorted(listed)
            if (entry := self.corrected(path)) and entry.field is None
        }

    def _match(self, path: Path) -> Entry | None:
        listed = self._list(path.parent).get(path.name, [])
        if not (listed or self._by_size) or not path.is_file():
            return None
        stat = path.stat()
        # A user's older file is no copy, even if a perfect prediction equals it.
        copied = [entry for entry in self._by_size.get(stat.st_size, ()) if entry.written <= stat.st_mtime]
        candidates = [entry for entry in listed if entry.size == stat.st_size] or ([] if listed else copied)
        found = file_fingerprint(path) if candidates else None
        return next((entry for entry in reversed(candidates) if entry.fingerprint == found), None)

    def _list(self, folder: Path) -> dict[str, list[Entry]]:
        if folder not in self._lists:
            entries = []
            for file in folder.glob(f"{LIST_NAME}*.jsonl"):
                for line in file.read_bytes().splitlines():
                    with suppress(ValidationError):  # empty, or cut off before its file was written
                        entries.append(Entry.model_validate_json(line))
            self._lists[folder] = {}
            for entry in sorted(entries, key=lambda entry: entry.written):
                self._lists[folder].setdefault(entry.name, []).append(entry)
                if entry.size > TRIVIAL_BYTES:
                    self._by_size.setdefault(entry.size, []).append(entry)
        return self._lists[folder]


def find_data(path: Path, results: Results | None = None, *, with_results: bool = False) -> list[Path]:
    """The clouds in and below a folder, without our results; or the file itself. It says what it passes over.

    A folder that holds nothing but results and their corrections was named for their sake, so there they count.
    """
    clouds, passed_over = list_folder(path)
    if passed_over:
        console.print(f"Passed over {counted(passed_over, path)}: not point clouds that can be read")
    if with_results or not holds_clouds(path):
        return clouds
    results = results or Results(path)
    ours = [cloud for cloud in clouds if results.unchanged(cloud)]
    if not ours or all(results.unchanged(cloud) or results.corrected(cloud) for cloud in clouds):
        return clouds
    console.print(f"Passed over {counted(ours, path)}: results of predict")
    return [cloud for cloud in clouds if not results.unchanged(cloud)]


def counted(files: list[Path], root: Path) -> str:
    """For a message: one file by name, or how many there are and the first."""
    first = files[0].relative_to(root) if root in files[0].parents else files[0]
    return str(first) if len(files) == 1 else f"{len(files)} files, such as {first}"
