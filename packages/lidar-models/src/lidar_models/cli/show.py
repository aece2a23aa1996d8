"""The commands that draw."""

from pathlib import Path
from typing import Annotated

import typer

from lidar_models.cli.options import (
    Alone,
    Columns,
    Data,
    Device,
    IntensityScale,
    Network,
    Overwrite,
    Split,
    Support,
    Unit,
)

Picture = Annotated[Path | None, typer.Option(help="The picture to make. By default NAME.png, here.")]
Areas = Annotated[int, typer.Option(min=1, help="How many areas a scan is cut into.")]
Pitch = Annotated[tuple[float, float] | None, typer.Option(help="The lowest and highest inclination, in degrees.")]
CloudFile = Annotated[Path, typer.Argument(help="A point cloud.")]


def show(
    file: CloudFile,
    out: Picture = None,
    labels: Annotated[Path | None, typer.Option(help="A file of labels. By default the scan's own.")] = None,
    field: Annotated[
        str | None, typer.Option(help="The field with labels. By default the prediction or label.")
    ] = None,
    model: Annotated[Path | None, typer.Option(help="A run or model folder, to draw its prediction.")] = None,
    network: Network = None,
    support: Support = None,
    min_score: Annotated[float, typer.Option(help="Boxes that score less are not drawn.")] = 0.3,
    alone: Alone = False,
    intensity_scale: IntensityScale = None,
    columns: Columns = None,
    unit: Unit = None,
    overwrite: Overwrite = False,
    device: Device = None,
) -> None:
    """Draw a cloud with its labels or boxes and a legend; without any, by height.

    With a pre-trained model, FILE is the colour image of an RGB-D frame, and the picture is its reconstruction.
    With a 2D or monocular detector or a classifier, FILE is an image.
    """
    out = _new_picture(out, file, overwrite)
    if model is None:
        from lidar_models.pictures.files import draw_file

        draw_file(file, out, label_file=labels, field=field, columns=columns, unit=unit)
    else:
        from lidar_models.core.task import Options
        from lidar_models.engine.model_folder import load_model
        from lidar_models.tasks import TASKS

        loaded = load_model(
            model, device=device, network=network, settings={"data.label_field": field} if field else None
        )
        options = Options(
            labels=labels, support=support, min_score=min_score, alone=alone, intensity_scale=intensity_scale,
            columns=columns, unit=unit,
        )  # fmt: skip
        TASKS[loaded.config.task].draw(loaded, file, out, options)
    print(f"Wrote {out}")


def receptive_field(
    file: CloudFile,
    models: Annotated[list[str], typer.Argument(help="Run folders, or recipes for untrained networks.")],
    out: Picture = None,
    at: Annotated[tuple[float, float] | None, typer.Option(help="The place's x and y. By default a busy one.")] = None,
    intensity_scale: IntensityScale = None,
    columns: Columns = None,
    unit: Unit = None,
    overwrite: Overwrite = False,
    device: Device = None,
) -> None:
    """Draw which voxels move each sparse model's output at one place."""
    import torch

    from lidar_models import create_model, load_model, read_cloud
    from lidar_models.core.model import as_cloud
    from lidar_models.pictures.receptive_field import draw_receptive_fields
    from lidar_models.support.devices import pick_device

    cloud = as_cloud(read_cloud(file, columns=columns, unit=unit), intensity_scale)
    out, titled = _new_picture(out, file, overwrite), {}
    for name in models:
        torch.manual_seed(0)
        if Path(name).is_dir():
            titled[name] = load_model(name, device=device)
        else:
            titled[f"{name}, untrained"] = create_model(name).to(pick_device(device))
    for title, field in draw_receptive_fields(titled, cloud, out, place=at).items():
        print(f"{title}: {field.reached:,} voxels reached; 90% of the gradient within {field.radius():.2f} m")
    print(f"Wrote {out}")


def show_mix(
    first: CloudFile, second: CloudFile, out: Picture = None, areas: Areas = 6, pitch: Pitch = None,
    columns: Columns = None, overwrite: Overwrite = False,
) -> None:  # fmt: skip
    """Draw two scans and their two LaserMix mixes."""
    from lasermix import laser_mix
    from lidar_models.files.clouds import read_cloud
    from lidar_models.pictures.mixes import draw_mix

    a, b = (cloud.xyz[cloud.returns()] for cloud in (read_cloud(path, columns=columns) for path in (first, second)))
    out = _new_picture(out, Path("mix"), overwrite)
    draw_mix(a, b, laser_mix(a, b, areas=areas, pitch_degrees=pitch), out, names=[first.name, second.name])
    print(f"Wrote {out}")


def show_prior(
    data: Data,
    dataset: Annotated[str, typer.Option(help="The folder's layout.")] = "semantickitti",
    split: Split = "trainval",
    out: Picture = None,
    areas: Areas = 8,
    pitch: Pitch = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw how classes are spread over inclination, azimuth and random areas, and print their entropies."""
    from lidar_models.datasets import open_dataset
    from lidar_models.metrics.prior import partition_priors
    from lidar_models.pictures.mixes import draw_priors
    from lidar_models.support.progress import track

    source, out = open_dataset(data, dataset), _new_picture(out, Path("prior"), overwrite)
    if not hasattr(source, "scans") or not (scans := source.scans(split)):
        raise ValueError(f"{data} has no scans with point labels in the split {split!r}")
    priors = partition_priors(track(scans, "Counting"), len(source.classes), areas=areas, pitch_degrees=pitch)
    print(f"{'H(class)':26}{priors['random'].entropy:.3f}")
    for name, prior in priors.items():
        print(f"{f'H(class | {name})':26}{prior.conditional_entropy:.3f}")
    draw_priors(priors, out, classes=source.classes)
    print(f"Wrote {out}")


def _new_picture(out: Path | None, file: Path, overwrite: bool) -> Path:
    from lidar_models.files.saving import refuse_existing

    out = out or Path(f"{file.stem}.png")
    if out.exists() and file.exists() and out.samefile(file):
        raise ValueError(f"the picture would replace the input {file}; choose another --out")
    if not overwrite:
        refuse_existing(out, "choose another --out, or pass --overwrite")
    return out
