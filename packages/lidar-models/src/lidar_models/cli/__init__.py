"""The `lidar-models` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import atexit
import gc
import sys

import typer

from lidar_models.cli import drawing, making, running

app = typer.Typer(
    help="Train, score and run LiDAR models.", no_args_is_help=True, add_completion=False,
    pretty_exceptions_enable=False, rich_markup_mode=None,
)  # fmt: skip

COMMANDS = {
    "demo": making.demo,
    "list": making.list_recipes,
    "info": making.info,
    "simulate": making.simulate,
    "export-coco": making.export_coco,
    "train": making.train,
    "import": making.import_checkpoint,
    "eval": running.evaluate,
    "predict": running.predict,
    "submit": running.submit,
    "score": running.score,
    "show": drawing.show,
    "show-mix": drawing.show_mix,
    "show-prior": drawing.show_prior,
    "receptive-field": drawing.receptive_field,
}
for name, command in COMMANDS.items():
    app.command(name)(command)  # type: ignore[type-var]


def main() -> None:
    # Full collections among the objects of torch and Lightning would take a third of a short command's time.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    try:
        app()
    except (ValueError, OSError, ImportError, MemoryError) as error:
        # An error from a data-loading worker arrives with its traceback in front.
        sys.exit(f"error: {(str(error).strip() or repr(error)).splitlines()[-1]}")
