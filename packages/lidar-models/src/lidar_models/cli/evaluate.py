"""The commands that score: `eval` for a model, and `score` for result files."""

import os
from pathlib import Path
from typing import Annotated

import typer

from lidar_models.cli.options import (
    AsJson,
    Changes,
    Columns,
    Data,
    Device,
    Network,
    Others,
    Run,
    Split,
    Tta,
    Unit,
    file_settings,
    parse_settings,
)
from lidar_models.cli.printing import print_scores


def evaluate(
    run: Run,
    data: Data,
    split: Split = "val",
    tta: Tta = False,
    others: Others = None,
    network: Network = None,
    changes: Changes = None,
    columns: Columns = None,
    unit: Unit = None,
    ious: Annotated[list[float] | None, typer.Option("--iou", help="For a detector's AP; by default 0.5, 0.7.")] = None,
    plot: Annotated[Path | None, typer.Option(help="For the calibration plot. By default it goes in the run.")] = None,
    as_json: AsJson = False,
    device: Device = None,
) -> None:
    """Score a model with the data set's official metric."""
    from lidar_models.engine.evaluate import evaluate
    from lidar_models.engine.model_folder import load_model
    from lidar_models.files.saving import refuse_existing
    from lidar_models.metrics.detection import IOUS
    from lidar_models.ranks import launched_ranks

    if plot is not None:
        refuse_existing(plot, "choose another --plot")
    with launched_ranks() as ranks:
        settings = parse_settings(changes) | file_settings(columns, unit)
        model = load_model([run, *(others or ())], device=ranks.device(device), network=network, settings=settings)
        scores = evaluate(model, data, split=split, tta=tta, ious=ious or IOUS, ranks=ranks)
    if ranks.rank:
        return
    print_scores(scores, as_json)
    if "calibration" in scores and (plot or os.access(run, os.W_OK)):
        from lidar_models.pictures.boxes import draw_calibration
        from lidar_models.support.progress import console

        plot = plot or run / f"calibration-{split.lower()}.png"
        draw_calibration(scores["calibration"], plot, title=f"{run.absolute().name} on {data.absolute().name}, {split}")
        console.print(f"Wrote {plot}")


def score(
    benchmark: Annotated[
        str, typer.Argument(help="kitti, nuscenes, semantickitti, nuscenes-lidarseg, waymo, scannet, coco.")
    ],
    labels: Annotated[Path, typer.Argument(help="The data set's folder; for kitti, that of the label files.")],
    results: Annotated[Path, typer.Argument(help="Results in the benchmark's format.")],
    split: Annotated[
        str, typer.Option(help="For point labels and coco. 3D boxes show their split themselves.")
    ] = "val",
    missing: Annotated[
        str | None, typer.Option(help="For kitti: skip frames with no result, or take them as empty.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score result files, from any program, with the official metric."""
    from lidar_models.datasets import COCO, DATASETS, KITTI, Benchmark, NuScenesDetection
    from lidar_models.metrics.segmentation import confusion_matrix, segmentation_scores
    from lidar_models.support.settings import look_up

    layout = look_up(DATASETS, benchmark, "benchmark")
    if layout is KITTI:
        from lidar_models.datasets.kitti.results import score_folders

        scores = score_folders(labels, results, missing=missing)
    elif layout is COCO:
        scores = COCO(labels).score_results(results, split)
    elif layout is NuScenesDetection:
        scores = NuScenesDetection(labels).score_submission(results)
    elif not issubclass(layout, Benchmark):
        raise ValueError(f"{benchmark} has no official metric; score a model on it with eval")
    elif not (dataset := layout(labels)).frames(split):
        raise ValueError(f"{labels} has no scans in the split {split!r}")
    else:
        counts = confusion_matrix(dataset.results(results, split), len(dataset.classes))
        scores = segmentation_scores(counts, dataset.classes, dataset.absent_iou)
    print_scores(scores, as_json)
