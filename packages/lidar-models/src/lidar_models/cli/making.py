"""The commands that make data and models, and those that tell what there is."""

import itertools
from pathlib import Path
from typing import Annotated

import typer

from lidar_models.cli.options import Changes, Columns, Data, Device, NewRun, Recipe, Unit, file_settings, parse_settings
from lidar_models.cli.printing import describe, print_scores


def demo(
    out: Annotated[Path | None, typer.Option(help="The folder to make. By default a new runs/demo-N.")] = None,
    device: Device = None,
) -> None:
    """Simulate streets, train a small segmenter and a small detector, score them and draw pictures."""
    from lidar_models.demo import run_demo

    out = out or next(path for n in itertools.count(1) if not (path := Path(f"runs/demo-{n}")).exists())
    for scores in run_demo(out, device=device):
        print_scores(scores)
        print()
    print(f"Those scores are on unseen simulated streets. Pictures: {out / 'prediction.png'}, {out / 'detections.png'}")
    print(f"Models: {out / 'run'}, {out / 'detector'}")


def list_recipes() -> None:
    """List the recipes."""
    from lidar_models.recipes import RECIPES

    for name, recipe in RECIPES.items():
        length = f"{recipe.steps} steps" if recipe.steps else f"{recipe.epochs} epochs"
        print(f"{name:42}{describe(recipe.model)}; {length}")


def info() -> None:
    """Show versions, devices, and the back end that serves each device."""
    from importlib.metadata import version

    import linkconv
    from lidar_models.support.devices import available_devices

    ours = "lidar-models", "linkconv", "serialize-pc", "rangeview", "lasermix", "mmae3d"
    for package in (*ours, "torch", "numpy", "numba", "lightning"):
        print(f"{package:14}{version(package)}")
    for device in available_devices():
        print(f"{device:14}{linkconv.describe_backend(device)}")


def simulate(
    out: Annotated[Path, typer.Argument(help="The folder to make.")],
    layout: Annotated[
        str, typer.Option("--format", help="semantickitti, kitti, nuscenes, survey, sunrgbd or glyphs.")
    ] = "semantickitti",
    train_scenes: int = 8,
    val_scenes: int = 2,
    frames: Annotated[int, typer.Option(help="Labelled scans in each scene.")] = 5,
    sensor: Annotated[str | None, typer.Option(help="hdl64e, hdl32e or vlp16. By default the format's own.")] = None,
    seed: int = 0,
) -> None:
    """Write simulated streets or rooms in a data set's official layout."""
    from lidar_models import simulator
    from lidar_models.support.progress import progress_bar

    with progress_bar() as bar:
        task = bar.add_task("Simulating")

        def advance(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total)

        simulator.simulate(
            out, format=layout.lower(), train_scenes=train_scenes, val_scenes=val_scenes, frames=frames, seed=seed,
            sensor=sensor and sensor.lower(), progress=advance,
        )  # fmt: skip
    print(f"Wrote {train_scenes} training and {val_scenes} validation scenes to {out}")


def export_coco(
    data: Annotated[Path, typer.Argument(help="ScanNet's frames, SUN RGB-D, or simulated rooms.")], out: NewRun
) -> None:
    """Write labelled RGB-D frames in COCO's form, for DETR."""
    from lidar_models.datasets import coco_export

    counts = coco_export.export_coco(data, out)
    print(f"Wrote {' and '.join(f'{count} {part}' for part, count in counts.items())} pictures to {out}")


def train(
    recipe: Recipe,
    data: Data,
    out: NewRun,
    changes: Changes = None,
    columns: Columns = None,
    unit: Unit = None,
    unlabelled: Annotated[Path | None, typer.Option(help="A folder of clouds without labels, for semi.method.")] = None,
    init: Annotated[
        Path | None, typer.Option(help="A pre-trained run, or one of the same network with any classes, to start from.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the last save in --out.")] = False,
    stop_after: Annotated[int | None, typer.Option(help="Save and stop at this step, to resume later.")] = None,
    device: Device = None,
    devices: Annotated[int, typer.Option(help="How many GPUs, or CPU processes, share each step.")] = 1,
    workers: Annotated[int | None, typer.Option(help="Processes that read data, for each device.")] = None,
) -> None:
    """Train a recipe."""
    from lidar_models import training

    folders = {"semi.unlabelled": unlabelled, "init": init}
    settings = parse_settings(changes) | {name: str(path.absolute()) for name, path in folders.items() if path}
    settings |= file_settings(columns, unit)
    training.train(
        recipe, data, out=out, settings=settings, resume=resume, stop_after=stop_after, device=device,
        devices=devices, workers=workers,
    )  # fmt: skip


def import_checkpoint(
    recipe: Recipe,
    checkpoint: Annotated[Path, typer.Argument(help="A checkpoint from the authors' code.")],
    out: NewRun,
    generation: Annotated[str | None, typer.Option(help="For PTv3: v1.5.1 (released weights), v1.5.2 or v1.6.")] = None,
    changes: Changes = None,
) -> None:
    """Convert the authors' checkpoint of LinK, CenterPoint, PTv3, PiMAE or 3DETR into a model folder."""
    from lidar_models import checkpoints

    model = checkpoints.import_checkpoint(
        recipe, checkpoint, out=out, generation=generation, settings=parse_settings(changes)
    )
    print(f"Wrote {out}: {describe(model.config.model)}")
