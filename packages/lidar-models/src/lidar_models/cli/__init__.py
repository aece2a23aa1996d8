"""The `lidar-models` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from lidar_models.cli import data, evaluate, info, predict, show, train

TRACEBACK = "--traceback"

app = typer.Typer(
    help="Train, score and run LiDAR models.", no_args_is_help=True, add_completion=False,
    pretty_exceptions_enable=False, rich_markup_mode=None,
)  # fmt: skip

COMMANDS = {
    "demo": train.demo,
    "list": info.list_recipes,
    "info": info.info,
    "simulate": data.simulate,
    "export-coco": data.export_coco,
    "train": train.train,
    "import": train.import_checkpoint,
    "eval": evaluate.evaluate,
    "predict": predict.predict,
    "submit": predict.submit,
    "score": evaluate.score,
    "show": show.show,
    "show-mix": show.show_mix,
    "show-prior": show.show_prior,
    "receptive-field": show.receptive_field,
}
for name, command in COMMANDS.items():
    app.command(name, short_help=(command.__doc__ or "").splitlines()[0])(command)  # type: ignore[type-var]


@app.callback()
def options(
    traceback: Annotated[bool, typer.Option(TRACEBACK, help="Show the traceback behind a one-line error.")] = False,
) -> None:
    """`main` reads this switch itself, so that it may stand anywhere on the line."""


def main() -> None:
    # Full collections among the objects of torch and Lightning would take a third of a short command's time.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    try:
        app([argument for argument in sys.argv[1:] if argument != TRACEBACK])
    except (ValueError, OSError, ImportError, MemoryError) as error:
        if TRACEBACK in sys.argv:
            raise
        # An error from a data-loading worker arrives with its traceback in front.
        sys.exit(f"error: {(str(error).strip() or repr(error)).splitlines()[-1]}")
