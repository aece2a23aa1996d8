"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lidar_models.support.values import read_value

Recipe = Annotated[str, typer.Argument(help="A name from `lidar-models list`, or a TOML or JSON file.")]
Run = Annotated[Path, typer.Argument(help="A run or model folder.")]
Data = Annotated[Path, typer.Option(help="A data set's folder, or one of your own files.")]
NewRun = Annotated[Path, typer.Option(help="The folder to make.")]
Changes = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1 or mps. By default the best available.")]
Split = Annotated[str, typer.Option(help="train, val, trainval or test; of your own files, also all.")]
Tta = Annotated[bool, typer.Option("--tta", help="Test-time augmentation: slower, a little better.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace results that exist.")]
Alone = Annotated[bool, typer.Option("--no-past", help="Show a multi-frame model each cloud alone.")]
Others = Annotated[list[Path] | None, typer.Option("--ensemble", help="A further run to average with; repeatable.")]
Network = Annotated[
    str | None, typer.Option(metavar="MODULE:CLASS", help="Your own network. Its module may lie in this directory.")
]
Support = Annotated[
    Path | None, typer.Option(help="For a classifier: the support set, a folder of images for each class.")
]
IntensityScale = Annotated[float | None, typer.Option(help="The files' strongest intensity, such as 255.")]
Columns = Annotated[str | None, typer.Option(help="The columns of files with no header, such as x,y,z,intensity,time.")]
Unit = Annotated[str | None, typer.Option(help="Of the coordinates, in files that state none: m, cm, mm, ft or usft.")]


def file_settings(columns: str | None, unit: str | None) -> dict[str, Any]:
    return {name: value for name, value in {"data.columns": columns, "data.unit": unit}.items() if value}


def parse_settings(changes: list[str] | None) -> dict[str, Any]:
    """A value is JSON if it reads as that, and otherwise text."""
    settings = {}
    for change in changes or ():
        key, equals, text = (part.strip() for part in change.partition("="))
        if not key or not equals:
            raise ValueError(f"--set takes KEY=VALUE, but got {change!r}")
        settings[key] = read_value(text)
    return settings
