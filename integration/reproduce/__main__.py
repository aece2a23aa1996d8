"""Reproduces results. With no command, it trains every small recipe to its quality floor."""

import argparse
import sys
from pathlib import Path

import pytest

from integration.reproduce import claims, own_data, tables
from integration.reproduce.published import TABLES
from integration.reproduce.runs import Workshop
from lidar_models.cli.options import parse_settings
from lidar_models.support.settings import look_up

CLAIMS = dict.fromkeys(["link", claims.KERNELS, *claims.CLAIMS])


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="hatch run reproduce", description=__doc__)
    parser.add_argument("command", nargs="?", default="floors", choices=["floors", "tables", "claims", "own-data"])
    parser.add_argument("names", nargs="*", help="of recipes, tables or claims; by default all")
    parser.add_argument("--out", type=Path, default=Path("runs/reproduce"), help="where runs are kept and found again")
    parser.add_argument("--index", type=int, help="the one job of a table to do")
    parser.add_argument(
        "--data", action="append", default=[], metavar="NAME=FOLDER", help="a whole data set; repeatable"
    )
    parser.add_argument("--checkpoints", type=Path, help="a folder with the authors' weights, as RECIPE.pth")
    parser.add_argument("--splits", type=Path, help="a folder with LaserMix's own lists of labelled scans")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="change every run, for a trial")
    parser.add_argument("--device")
    parser.add_argument("--devices", type=int, default=1)
    options = parser.parse_args(arguments)
    if not all("=" in pair for pair in options.data):
        parser.error("--data takes NAME=FOLDER, such as semantickitti=/data/semantickitti")
    if options.index is not None and (options.command, len(options.names)) != ("tables", 1):
        parser.error("--index goes with `tables` and one table's name")
    return options


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    folders, changes = (
        {name: Path(path) for name, path in (pair.split("=", 1) for pair in options.data)},
        parse_settings(options.set),
    )
    shop = Workshop(
        options.out,
        folders,
        options.checkpoints,
        lambda recipe: changes,
        options.device,
        options.devices,
        options.splits,
    )
    if options.command == "floors":
        suite = Path(__file__).parents[1] / "test_recipes.py"
        return pytest.main([str(suite), "-vs", f"--floors={options.out}", "-k", " or ".join(options.names)])
    if options.command == "own-data":
        print(*own_data.report(shop), sep="\n")
    elif options.command == "claims":
        for name in options.names:
            look_up(CLAIMS, name, "claim")
        print(
            claims.HEADER,
            *(line for name in options.names or CLAIMS for line in claims.report(shop, name.lower())),
            sep="\n",
        )
    elif options.index is not None:
        tables.do_job(shop, look_up(TABLES, options.names[0], "table"), options.index)
    elif not options.names:
        print(
            *(f"{name:20}{len(rows):4} rows, {len(tables.jobs_of(rows)):3} jobs" for name, rows in TABLES.items()),
            sep="\n",
        )
    else:
        for rows in (look_up(TABLES, name, "table") for name in options.names):
            print(tables.listing(shop, rows), tables.assembled(shop, rows), sep="\n\n")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (ValueError, OSError, ImportError) as error:
        sys.exit(f"error: {error}")
