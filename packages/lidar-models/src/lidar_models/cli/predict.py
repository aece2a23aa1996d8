"""The commands that write results: `predict` and `submit`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lidar_models.cli.options import (
    Alone,
    Changes,
    Columns,
    Data,
    Device,
    IntensityScale,
    Network,
    Others,
    Overwrite,
    Run,
    Split,
    Support,
    Tta,
    Unit,
    parse_settings,
)


def predict(
    run: Run,
    inputs: Annotated[list[Path], typer.Argument(help="Point clouds or images, or folders of them.")],
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    tta: Tta = False,
    others: Others = None,
    network: Network = None,
    changes: Changes = None,
    columns: Columns = None,
    unit: Unit = None,
    alone: Alone = False,
    intensity_scale: IntensityScale = None,
    field: Annotated[
        str | None, typer.Option(help="The field for the labels, even one that exists. By default a new one.")
    ] = None,
    support: Support = None,
    label_files: Annotated[bool, typer.Option("--label-files", help="Write .label files for every format.")] = False,
    overwrite: Overwrite = False,
    device: Device = None,
) -> None:
    """Label the points of clouds, or detect their objects."""
    from lidar_models.engine.model_folder import load_model
    from lidar_models.engine.predict import predict_files
    from lidar_models.ranks import launched_ranks
    from lidar_models.tasks import TASKS

    with launched_ranks() as ranks:
        model = load_model(
            [run, *(others or ())], device=ranks.device(device), network=network, settings=parse_settings(changes)
        )
        written, failures = predict_files(
            model, inputs, out, overwrite=overwrite, ranks=ranks, tta=tta, intensity_scale=intensity_scale,
            alone=alone, field=field, label_files=label_files, support=support, columns=columns, unit=unit,
        )  # fmt: skip
    if ranks.rank:
        return
    print(f"Labelled {len(written)} of {len(written) + len(failures)} {TASKS[model.config.task].unit} in {out}")
    if failures:
        sys.exit("\n".join(f"error: {failure}" for failure in failures))


def submit(
    run: Run,
    data: Data,
    out: Annotated[Path, typer.Option(help="The file to make.")],
    split: Split = "test",
    tta: Tta = False,
    others: Others = None,
    network: Network = None,
    device: Device = None,
) -> None:
    """Write the file that the benchmark's server takes. Nothing is uploaded."""
    from lidar_models.engine.model_folder import load_model
    from lidar_models.engine.predict import write_submission

    model = load_model([run, *(others or ())], device=device, network=network)
    print(f"Wrote {write_submission(model, data, out, split=split, tta=tta)} scans to {out}")
