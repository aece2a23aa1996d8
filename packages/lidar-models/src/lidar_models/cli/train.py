"""The commands that make models: `train`, `import` and `demo`."""

import itertools
from pathlib import Path
from typing import Annotated, Any

import typer

from lidar_models.cli.options import (
    Changes,
    Columns,
    Data,
    Device,
    Network,
    NewRun,
    Recipe,
    Unit,
    file_settings,
    parse_settings,
)
from lidar_models.cli.printing import describe, print_scores


def train(
    recipe: Recipe,
    data: Data,
    out: NewRun,
    changes: Changes = None,
    network: Network = None,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Also log to OUT/tensorboard.")] = False,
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
    """Train a recipe, with its own network or yours."""
    from lidar_models.engine.train import train

    folders = {"semi.unlabelled": unlabelled, "init": init}
    settings = parse_settings(changes) | {name: str(path.absolute()) for name, path in folders.items() if path}
    settings |= file_settings(columns, unit)
    train(
        recipe, data, out=out, settings=settings, resume=resume, stop_after=stop_after, device=device,
        devices=devices, workers=workers, network=network, logger=[_tensorboard_logger(out)] if tensorboard else [],
    )  # fmt: skip


def import_checkpoint(
    recipe: Recipe,
    checkpoint: Annotated[Path, typer.Argument(help="A checkpoint from the authors' code.")],
    out: NewRun,
    generation: Annotated[str | None, typer.Option(help="For PTv3: v1.5.1 (released weights), v1.5.2 or v1.6.")] = None,
    changes: Changes = None,
) -> None:
    """Convert the authors' checkpoint into a model folder.

    It takes those of LinK, CenterPoint, PTv3, PiMAE and 3DETR.
    """
    from lidar_models.engine import importers

    model = importers.import_checkpoint(
        recipe, checkpoint, out=out, generation=generation, settings=parse_settings(changes)
    )
    print(f"Wrote {out}: {describe(model.config.model)}")


def demo(
    out: Annotated[Path | None, typer.Option(help="The folder to make. By default a new runs/demo-N.")] = None,
    device: Device = None,
) -> None:
    """Train, score and draw two small models on simulated streets."""
    from lidar_models.engine.demo import run_demo

    out = out or next(path for n in itertools.count(1) if not (path := Path(f"runs/demo-{n}")).exists())
    for scores in run_demo(out, device=device):
        print_scores(scores)
        print()
    print(f"Those scores are on unseen simulated streets. Pictures: {out / 'prediction.png'}, {out / 'detections.png'}")
    print(f"Models: {out / 'run'}, {out / 'detector'}")


def _tensorboard_logger(out: Path) -> Any:
    from lightning.pytorch.loggers import TensorBoardLogger

    from lidar_models.files.errors import import_extra

    import_extra("tensorboard", "tensorboard")
    return TensorBoardLogger(out, name="tensorboard", version="", default_hp_metric=False)
