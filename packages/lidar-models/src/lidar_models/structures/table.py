"""What the kinds of boxes share: arrays with one row for each object."""

from typing import Any, Self


class Table:
    """A dataclass whose fields are arrays of one length, or None. `table[rows]` selects rows of them all."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(**{name: column[rows] for name, column in vars(self).items() if column is not None})
