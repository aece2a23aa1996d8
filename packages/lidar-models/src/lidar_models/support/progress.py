"""Progress goes to standard error, which leaves standard output to results."""

import time
from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich import progress
from rich.console import Console

LOG_SECONDS = 15
Item = TypeVar("Item")

# No markup: file and class names are printed as they are.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress_bar(*, show: bool = True) -> progress.Progress:
    """A bar that vanishes when done, and stays out of logs."""
    description, bar = progress.Progress.get_default_columns()[:2]
    columns = description, bar, progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    hidden = not (show and console.is_terminal)
    return progress.Progress(*columns, console=console, transient=True, disable=hidden, redirect_stdout=False)


def track(items: Sequence[Item], description: str) -> Iterable[Item]:
    """Iterate with a progress bar. With no terminal for a bar, long work prints a line now and then."""
    said = time.monotonic()
    with progress_bar(show=len(items) > 1) as bar:
        for done, item in enumerate(bar.track(items, description=description)):
            if not console.is_terminal and time.monotonic() - said > LOG_SECONDS:
                console.print(f"{description}: {done} of {len(items)}")
                said = time.monotonic()
            yield item
