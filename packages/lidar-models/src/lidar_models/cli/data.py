"""The commands that write data sets: `simulate` and `export-coco`."""

from pathlib import Path
from typing import Annotated

import typer

from lidar_models.cli.options import NewRun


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
    from lidar_models.datasets.coco import export as coco_export

    counts = coco_export.export_coco(data, out)
    print(f"Wrote {' and '.join(f'{count} {part}' for part, count in counts.items())} images to {out}")
