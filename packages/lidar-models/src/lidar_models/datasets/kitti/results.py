"""Scoring a folder of KITTI result files."""

from os import PathLike
from pathlib import Path

from lidar_models.datasets.checks import not_this_layout
from lidar_models.datasets.kitti.splits import split_names
from lidar_models.files.kitti_objects import read_objects
from lidar_models.metrics.kitti import average_precisions
from lidar_models.support.progress import console
from lidar_models.support.settings import unknown


def score_folders(
    label_dir: str | PathLike, result_dir: str | PathLike, *, missing: str | None = None
) -> dict[str, float]:
    """KITTI's APs for result files from any program, over the frames that `pair_files` chooses."""
    labels, results = pair_files(Path(label_dir), Path(result_dir), missing)
    return average_precisions(read_objects(labels), read_objects(results, scored=True))


def pair_files(label_dir: Path, result_dir: Path, missing: str | None) -> tuple[list[Path], list[Path | None]]:
    """The label file and the result file of each frame to score.

    The results must cover all the labels, or exactly those of a split. Otherwise `missing` must say what a frame
    without a result file means: "skip" it, or count it as "empty" within the smallest split that holds the results.
    """
    if missing is not None and missing.lower() not in ("skip", "empty"):
        raise ValueError(unknown("rule for missing files", missing, ("skip", "empty")))
    labels = _text_files(label_dir)
    results = _text_files(result_dir / "data" if (result_dir / "data").is_dir() else result_dir)  # the kit's layout
    if strays := results.keys() - labels.keys():
        raise ValueError(f"{len(strays)} result files have no labels in {label_dir}, such as {results[min(strays)]}")

    choices = {
        "the label folder": sorted(labels),
        **split_names(labels, label_dir.resolve().parent.parent / "ImageSets"),
    }
    holding = {split: names for split, names in choices.items() if results.keys() <= set(names)}
    split, names = min(holding.items(), key=lambda choice: len(choice[1]))
    if absent := [name for name in names if name not in results]:
        if missing is None:
            raise FileNotFoundError(
                f"{len(absent)} of the {len(names)} frames of {split} have no file in {result_dir}, such as "
                f"{absent[0]}.txt; pass --missing empty if nothing was detected in them, or --missing skip to leave "
                "them out"
            )
        names = sorted(results) if missing.lower() == "skip" else names
    if len(names) < len(labels):
        console.print(f"Scoring {len(names)} of the {len(labels)} labelled frames, from {split}")
    return [labels[name] for name in names], [results.get(name) for name in names]


def _text_files(folder: Path) -> dict[str, Path]:
    if not (files := {path.stem: path for path in folder.glob("[!.]*.[tT][xX][tT]")}):
        raise not_this_layout(folder, ".txt files")
    return files
