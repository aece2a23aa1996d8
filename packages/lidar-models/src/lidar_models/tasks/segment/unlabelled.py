"""The folder of unlabelled clouds of a semi-supervised run, without those that it will be scored on."""

from pathlib import Path
from typing import Any

from lidar_models.core.model import Model
from lidar_models.core.task import Options, reading_options
from lidar_models.datasets.own.folder import OwnFolder
from lidar_models.datasets.own.overlap import Sketch, find_overlaps
from lidar_models.files.clouds import read_cloud
from lidar_models.files.results import counted, find_data
from lidar_models.support.progress import console, track
from lidar_models.tasks.segment.recipe import SegmentationRecipe


def unlabelled_files(recipe: SegmentationRecipe, model: Model, dataset: Any) -> dict[Path, str]:
    """The clouds in `semi.unlabelled` that share no points with the validation set, with their fingerprints."""
    if recipe.semi.unlabelled is None:
        return {}
    folder, known = Path(recipe.semi.unlabelled).absolute(), set(getattr(dataset, "unlabelled", ()))
    files = [path for path in find_data(folder) if path not in known]
    clouds = (
        read_cloud(path, **reading_options(model.config, path, Options())) for path in track(files, "Reading clouds")
    )
    sketches = [Sketch.of(cloud) for cloud in clouds]
    if isinstance(dataset, OwnFolder):
        held_out = [dataset.summaries[path].sketch for path, _ in dataset.frames("val")]
    else:
        held_out = [Sketch.of(scan.cloud) for scan in track(dataset.scans(recipe.val_split), "Reading clouds")]
    overlaps = find_overlaps(sketches + held_out, survey=recipe.tile_size is not None)
    leaks = {overlap.first for overlap in overlaps if overlap.first < len(files) <= overlap.second}
    tested = {record.fingerprints[name].points for record in model.splits for name in record.test}
    leaks |= {place for place, sketch in enumerate(sketches) if sketch.fingerprint in tested}
    if leaks:
        console.print(f"Left out {counted([files[place] for place in sorted(leaks)], folder)}: held out for scoring")
    return {path: sketches[place].fingerprint for place, path in enumerate(files) if place not in leaks}
