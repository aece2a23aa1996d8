"""A published table as numbered jobs, and our scores beside the authors'."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from integration.reproduce.published import S3DIS_ROOMS, SIZES, Row
from integration.reproduce.runs import Run, Workshop
from lidar_models import evaluate, load_model, load_recipe
from lidar_models.datasets import DATASETS
from lidar_models.engine.predict import write_submission
from lidar_models.files.saving import atomic
from lidar_models.ranks import Ranks, launched_ranks
from lidar_models.tasks import TASKS

SUBMISSION_SUFFIXES = {"waymo": ".bin", "nuscenes": ".json"}  # the others are zips


class Job(NamedTuple):
    run: Run | None  # to make first
    rows: list[Row]  # to score then
    needs: tuple[Run, ...]  # which earlier jobs make


def jobs_of(rows: Sequence[Row]) -> list[Job]:
    """One for each run, those that need no other first; then one for each row of several runs."""
    runs = dict.fromkeys(own for row in rows for run in row.runs for own in (run.init, run) if own)
    return [
        Job(run, [row for row in rows if row.runs == (run,)], (run.init,) if run.init else ())
        for run in sorted(runs, key=lambda run: run.init is not None)
    ] + [Job(None, [row], row.runs) for row in rows if len(row.runs) > 1]


def listing(shop: Workshop, rows: Sequence[Row]) -> str:
    jobs, lines, wants = jobs_of(rows), [], {}
    for index, job in enumerate(jobs):
        done = (job.run is None or shop.is_done(job.run)) and all(_result_file(shop, row).exists() for row in job.rows)
        after = f", after {', '.join(map(str, _indices(jobs, job.needs)))}" if job.needs else ""
        lines.append(f"{index:4}  {job.run.name if job.run else job.rows[0].label}{after}{', done' * done}")
        if job.run is not None and not done:
            wants |= dict.fromkeys(_lacking(shop, job.run))
    return "\n".join([*lines, *(f"It {want}" for want in wants)])


def do_job(shop: Workshop, rows: Sequence[Row], index: int) -> None:
    jobs = jobs_of(rows)
    if not 0 <= index < len(jobs):
        raise ValueError(f"the jobs are 0 to {len(jobs) - 1}, not {index}")
    job = jobs[index]
    if waiting := [run for run in job.needs if not shop.is_done(run)]:  # which another job may be making now
        raise ValueError(f"job {index} comes after {', '.join(map(str, _indices(jobs, waiting)))}")
    data = shop.folder((job.run or job.needs[0]).data)
    if job.run is not None:
        shop.make(job.run)
    with launched_ranks() as ranks:
        for row in (row for row in job.rows if not _result_file(shop, row).exists()):
            scores = _submitted(shop, row, data, ranks) if row.on_server else _scores(shop, row, data, ranks)
            result = {key: scores.get(key) for key in (*row.figures, "scans")}
            if ranks.rank == 0:
                with atomic(_result_file(shop, row)) as draft:
                    draft.write_text(json.dumps(result | {"changes": shop.changes(row.runs[0].recipe)}, indent=2))


def assembled(shop: Workshop, rows: Sequence[Row]) -> str:
    lines = ["| Row | Split | Scored on | Metric | The authors' | Ours | Verdict |", "|---|---|---|---|--:|--:|---|"]
    for row in rows:
        result = json.loads(path.read_bytes()) if row.runs and (path := _result_file(shop, row)).exists() else {}
        ours = " / ".join("" if result.get(key) is None else f"{result[key]:.2f}" for key in row.figures).strip(" /")
        level, verdict = row.level + ", with TTA" * row.tta, _verdict(shop, row, result)
        cells = row.label, row.split, level, " / ".join(row.figures), " / ".join(map(str, row.figures.values())), ours
        lines.append(f"| {' | '.join(cells)} | {'; '.join(filter(None, (verdict, row.note)))} |")
    return "\n".join(lines)


def _lacking(shop: Workshop, run: Run) -> Iterator[str]:
    searches = [partial(shop.folder, run.data)]
    if run.imported:
        searches.append(partial(shop.checkpoint, run))
    for search in searches:
        try:
            search()
        except FileNotFoundError as error:
            yield str(error).removeprefix("this ")


def _verdict(shop: Workshop, row: Row, result: dict[str, Any]) -> str:
    if not row.runs or not result:
        return "not run" if row.runs else "cannot be run"
    if None in (ours := [result[key] for key in row.figures]):
        return f"upload {_submission(shop, row)}, and write the server's scores into {_result_file(shop, row)}"
    whole = S3DIS_ROOMS if row.folds else SIZES.get(row.runs[0].data)
    if result["changes"] or not (row.on_server or result["scans"] == whole):
        return "not comparable: " + (
            "the recipe was changed" if result["changes"] else f"{result['scans']} of {whole} frames"
        )
    gap = max((own - figure for own, figure in zip(ours, row.figures.values(), strict=True)), key=abs)
    verdict = f"within {row.tolerance}" if abs(gap) <= row.tolerance else f"**{gap:+.2f}**, outside {row.tolerance}"
    if row.runs[0].scan_list and load_recipe(shop.path(row.runs[0]) / "recipe.json").semi.labelled is None:
        verdict += ", on our own draw of labelled scans"
    return verdict


def _model(shop: Workshop, runs: Sequence[Run], row: Row, ranks: Ranks) -> Any:
    settings = {"score_on": "cells"} if row.level in ("pixels", "voxels") else {}
    return load_model([shop.path(run) for run in runs], device=ranks.device(shop.device), settings=settings)


def _scores(shop: Workshop, row: Row, data: Path, ranks: Ranks) -> dict[str, Any]:
    if not row.folds:
        return evaluate(_model(shop, row.runs, row, ranks), data, split=row.split, tta=row.tta, ranks=ranks)
    task, dataset, outcomes = TASKS["segment"], DATASETS[row.runs[0].data](data), []
    for run in row.runs:
        model, split = _model(shop, [run], row, ranks), load_recipe(run.recipe, run.settings).val_split
        rooms = ranks.share(task.examples(dataset, split, model.config))
        outcomes += ranks.joined([task.outcome(model, room, row.tta) for room in rooms])
    return task.scores(outcomes, model, dataset, "trainval", ()) | {"scans": len(outcomes)}


def _submitted(shop: Workshop, row: Row, data: Path, ranks: Ranks) -> dict[str, Any]:
    if ranks.rank == 0 and not (out := _submission(shop, row)).exists():
        write_submission(_model(shop, row.runs, row, ranks), data, out, split=row.split, tta=row.tta)
    return {}


def _indices(jobs: Sequence[Job], runs: Sequence[Run]) -> list[int]:
    return [index for index, job in enumerate(jobs) if job.run in runs]


def _result_file(shop: Workshop, row: Row) -> Path:
    name = re.sub(r"\W+", "-", f"{row.label} {row.split}".lower())
    return shop.out / "results" / row.runs[0].name / f"{name}.json"


def _submission(shop: Workshop, row: Row) -> Path:
    stem = _result_file(shop, row).stem
    return _result_file(shop, row).with_name(f"{stem}-submission{SUBMISSION_SUFFIXES.get(row.runs[0].data, '.zip')}")
