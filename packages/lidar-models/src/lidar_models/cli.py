"""The `lidar-models` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import itertools
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer(
    help="Train, score and run LiDAR models.", no_args_is_help=True, add_completion=False,
    pretty_exceptions_enable=False, rich_markup_mode=None,
)  # fmt: skip

Recipe = Annotated[str, typer.Argument(help="A name from `lidar-models list`, or a TOML or JSON file.")]
Run = Annotated[Path, typer.Argument(help="A run or model folder.")]
Data = Annotated[Path, typer.Option(help="The data set's folder.")]
NewRun = Annotated[Path, typer.Option(help="The folder to make.")]
Changes = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1 or mps. By default the best available.")]
Split = Annotated[str, typer.Option(help="train, val, trainval or test.")]
Tta = Annotated[bool, typer.Option("--tta", help="Vote over augmented copies: slower, a little better.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace results that exist.")]
Alone = Annotated[bool, typer.Option("--no-past", help="Show a multi-frame model each cloud alone.")]
Others = Annotated[list[Path] | None, typer.Option("--ensemble", help="A further run to average with; repeatable.")]
IntensityScale = Annotated[float | None, typer.Option(help="The files' strongest intensity, such as 255.")]


def main() -> None:
    try:
        app()
    except (ValueError, OSError, ImportError) as error:
        # An error from a data-loading worker arrives with its traceback in front.
        sys.exit(f"error: {(str(error).strip() or repr(error)).splitlines()[-1]}")


@app.command()
def demo(
    out: Annotated[Path | None, typer.Option(help="The folder to make. By default a new runs/demo-N.")] = None,
    device: Device = None,
) -> None:
    """Simulate streets, train a small LinK segmenter, score it and draw a picture."""
    from lidar_models.demo import run_demo

    out = out or next(path for n in itertools.count(1) if not (path := Path(f"runs/demo-{n}")).exists())
    _print_scores(run_demo(out, device=device), as_json=False)
    print(f"Those scores are on unseen simulated streets. Picture: {out / 'prediction.png'}  Model: {out / 'run'}")


@app.command("list")
def list_recipes() -> None:
    """List the recipes."""
    from lidar_models.recipes import RECIPES

    for name, recipe in RECIPES.items():
        length = f"{recipe.steps} steps" if recipe.steps else f"{recipe.epochs} epochs"
        print(f"{name:34}{_describe(recipe.model)}; {length}")


@app.command()
def info() -> None:
    """Show versions, devices, and the back end that serves each device."""
    from importlib.metadata import version

    import linkconv
    from lidar_models.devices import available_devices

    for package in ("lidar-models", "linkconv", "serialize-pc", "torch", "numpy", "numba", "lightning"):
        print(f"{package:14}{version(package)}")
    for device in available_devices():
        print(f"{device:14}{linkconv.describe_backend(device)}")


@app.command()
def simulate(
    out: Annotated[Path, typer.Argument(help="The folder to make.")],
    layout: Annotated[str, typer.Option("--format", help="semantickitti, kitti or nuscenes.")] = "semantickitti",
    train_scenes: int = 8,
    val_scenes: int = 2,
    frames: Annotated[int, typer.Option(help="Labelled scans in each scene.")] = 5,
    sensor: Annotated[str | None, typer.Option(help="hdl64e, hdl32e or vlp16. By default the format's own.")] = None,
    seed: int = 0,
) -> None:
    """Write simulated street scans in a data set's official layout."""
    from lidar_models import simulator
    from lidar_models.progress import progress_bar

    with progress_bar() as bar:
        task = bar.add_task("Simulating")

        def advance(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total)

        simulator.simulate(
            out, format=layout.lower(), train_scenes=train_scenes, val_scenes=val_scenes, frames=frames, seed=seed,
            sensor=sensor and sensor.lower(), progress=advance,
        )  # fmt: skip
    print(f"Wrote {train_scenes} training and {val_scenes} validation scenes to {out}")


@app.command()
def train(
    recipe: Recipe,
    data: Data,
    out: NewRun,
    changes: Changes = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the last save in --out.")] = False,
    stop_after: Annotated[int | None, typer.Option(help="Save and stop at this step, to resume later.")] = None,
    device: Device = None,
    devices: Annotated[int, typer.Option(help="How many GPUs, or CPU processes, share each step.")] = 1,
    workers: Annotated[int | None, typer.Option(help="Processes that read data, for each device.")] = None,
) -> None:
    """Train a recipe."""
    from lidar_models import training

    training.train(
        recipe, data, out=out, settings=_settings(changes), resume=resume, stop_after=stop_after, device=device,
        devices=devices, workers=workers,
    )  # fmt: skip


@app.command("eval")
def evaluate(
    run: Run, data: Data, split: Split = "val", tta: Tta = False, others: Others = None, as_json: AsJson = False,
    device: Device = None,
) -> None:  # fmt: skip
    """Score a model with the data set's official metric."""
    from lidar_models import evaluation

    _print_scores(evaluation.evaluate([run, *(others or ())], data, split=split, tta=tta, device=device), as_json)


@app.command()
def predict(
    run: Run,
    inputs: Annotated[list[Path], typer.Argument(help="Point cloud files, or folders of them.")],
    out: Annotated[Path, typer.Option(help="The folder for the .label files.")],
    tta: Tta = False,
    others: Others = None,
    alone: Alone = False,
    intensity_scale: IntensityScale = None,
    overwrite: Overwrite = False,
    device: Device = None,
) -> None:
    """Label point clouds."""
    from lidar_models.model_folder import load_model
    from lidar_models.prediction import predict_files

    model = load_model([run, *(others or ())], device=device)
    written, failures = predict_files(
        model, inputs, out, tta=tta, intensity_scale=intensity_scale, alone=alone, overwrite=overwrite
    )
    print(f"Labelled {len(written)} of {len(written) + len(failures)} clouds in {out}")
    if failures:
        sys.exit("\n".join(f"error: {failure}" for failure in failures))


@app.command()
def submit(
    run: Run,
    data: Data,
    out: Annotated[Path, typer.Option(help="The file to make.")],
    split: Split = "test",
    tta: Tta = False,
    others: Others = None,
    device: Device = None,
) -> None:
    """Write the file that the benchmark's server takes. Nothing is uploaded."""
    from lidar_models.model_folder import load_model
    from lidar_models.prediction import write_submission

    model = load_model([run, *(others or ())], device=device)
    print(f"Wrote {write_submission(model, data, out, split=split, tta=tta)} scans to {out}")


@app.command()
def score(
    benchmark: Annotated[str, typer.Argument(help="semantickitti, nuscenes-lidarseg, waymo or scannet.")],
    labels: Annotated[Path, typer.Argument(help="The data set's folder.")],
    results: Annotated[Path, typer.Argument(help="A folder of results in the benchmark's layout.")],
    split: Split = "val",
    as_json: AsJson = False,
) -> None:
    """Score result files, from any program, with the official metric."""
    from lidar_models.datasets import DATASETS
    from lidar_models.metrics.segmentation import confusion_matrix, segmentation_scores
    from lidar_models.settings import look_up

    dataset = look_up(DATASETS, benchmark, "benchmark")(labels)
    if not dataset.frames(split):
        raise ValueError(f"{labels} has no scans in the split {split!r}")
    counts = confusion_matrix(dataset.results(results, split), len(dataset.classes))
    _print_scores(segmentation_scores(counts, dataset.classes, dataset.absent_iou), as_json)


@app.command()
def show(
    file: Annotated[Path, typer.Argument(help="A point cloud.")],
    out: Annotated[Path | None, typer.Option(help="The picture to make. By default NAME.png, here.")] = None,
    labels: Annotated[Path | None, typer.Option(help="A SemanticKITTI .label file. By default the scan's own.")] = None,
    model: Annotated[Path | None, typer.Option(help="A run or model folder, to draw its prediction.")] = None,
    alone: Alone = False,
    intensity_scale: IntensityScale = None,
    overwrite: Overwrite = False,
    device: Device = None,
) -> None:
    """Draw a cloud with its labels and a legend; without labels, by height."""
    from lidar_models.datasets.semantickitti import CLASSES, label_file, read_label_file
    from lidar_models.files.clouds import read_cloud
    from lidar_models.files.saving import refuse_existing
    from lidar_models.pictures import draw_cloud

    cloud, out, panels, classes = read_cloud(file), out or Path(f"{file.stem}.png"), {}, CLASSES
    if not overwrite:
        refuse_existing(out, "choose another --out, or pass --overwrite")
    if model is not None:
        from lidar_models.model_folder import load_model
        from lidar_models.prediction import predict_file

        segmenter = load_model(model, device=device)
        panels["prediction"] = predict_file(segmenter, file, intensity_scale=intensity_scale, alone=alone)
        classes = segmenter.classes
    if labels is not None and classes != CLASSES:
        raise ValueError("--labels takes SemanticKITTI's classes, and the model has others")
    if labels is not None or (classes == CLASSES and label_file(file).exists()):
        panels["labels"] = read_label_file(labels or label_file(file), len(cloud))
    draw_cloud(cloud, out, title=file.name, panels=panels, classes=classes)
    print(f"Wrote {out}")


@app.command("import")
def import_checkpoint(
    recipe: Recipe,
    checkpoint: Annotated[Path, typer.Argument(help="A checkpoint from the authors' code.")],
    out: NewRun,
    generation: Annotated[str | None, typer.Option(help="For PTv3: v1.5.1 (released weights), v1.5.2 or v1.6.")] = None,
    changes: Changes = None,
) -> None:
    """Turn the authors' checkpoint into a model folder."""
    from lidar_models import checkpoints

    model = checkpoints.import_checkpoint(
        recipe, checkpoint, out=out, generation=generation, settings=_settings(changes)
    )
    print(f"Wrote {out}: {_describe(model.config.model)}")


def _settings(changes: list[str] | None) -> dict[str, Any]:
    """A value is JSON if it reads as that, and otherwise text."""
    settings = {}
    for change in changes or ():
        key, equals, text = (part.strip() for part in change.partition("="))
        if not equals:
            raise ValueError(f"--set takes KEY=VALUE, but got {change!r}")
        try:
            settings[key] = json.loads("null" if text.lower() in ("none", "null") else text)
        except json.JSONDecodeError:
            settings[key] = text
    return settings


def _describe(architecture: Any) -> str:
    return " ".join(f"{name}={getattr(architecture, name)}".replace(" ", "") for name in architecture.summary)


def _print_scores(scores: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(scores, indent=2))
        return
    rows = [*scores["iou"].items(), ("mIoU", scores["miou"]), ("accuracy", scores["accuracy"])]
    print("\n".join(f"{name:22}{value:6.1f}" for name, value in rows if value is not None))
