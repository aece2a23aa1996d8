"""XYZ and CSV text, as programs and spreadsheets save it. A copy keeps every line and adds a cell to it."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from lidar_models.files.clouds.fields import AXES, METRES, check_count, columns_of, find_field, named_cloud
from lidar_models.files.clouds.records import quickly_read
from lidar_models.structures.cloud import Cloud

SEPARATORS = ";", "\t", "|", ",", " "  # a space stands for any run of blanks
FIRST_LINES = 1000  # in which the first row is looked for
FIRST_ROWS = 50  # which show what the columns hold
_NUMBER = re.compile(r"[-+]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_QUOTED = re.compile(r'"[^"]*"')


class Dialect(NamedTuple):
    separator: str
    header: int | None  # its line, from 0
    start: int  # the first row's line
    names: list[str]  # of all columns; an empty one has ""
    numeric: list[bool]
    decimal_comma: bool

    @property
    def fields(self) -> list[str]:
        return [name or f"column{number}" for number, name in enumerate(self.names, 1)]


def read(path: Path) -> Cloud:
    check_count(path.stat().st_size // 100, np.inf)  # no row of a cloud is longer
    dialect = _dialect(path)
    dtype = np.dtype(
        [(name, "f8" if numeric else "O") for name, numeric in zip(dialect.fields, dialect.numeric, strict=True)]
    )
    rows = _plain_rows(path, dialect, dtype)
    fields = {
        name: _tidied(column)
        for name, column in columns_of(_any_rows(path, dialect, dtype) if rows is None else rows).items()
    }
    if dialect.header is not None:
        return named_cloud(fields)
    numbers = [column for column in fields.values() if column.dtype.kind == "f" and not np.isnan(column).all()]
    return Cloud.from_rows(np.stack(numbers).T).with_fields(fields)


def _plain_rows(path: Path, dialect: Dialect, dtype: np.dtype) -> np.ndarray | None:
    if not all(dialect.numeric) or (dialect.decimal_comma and dialect.separator == ","):
        return None
    with _open(path, "utf-8") as text, path.open("rb") as file:
        file.seek(len("".join(itertools.islice(text, dialect.start)).encode(errors="surrogateescape")))
        table = quickly_read(file, len(dialect.names), separator=dialect.separator, point=".,"[dialect.decimal_comma])
    return None if table is None else table.view(dtype)[:, 0]


def _any_rows(path: Path, dialect: Dialect, dtype: np.dtype) -> np.ndarray:
    with _open(path) as file:
        lines, delimiter = _Rows(file, dialect), dialect.separator.strip(" ") or None
        try:
            return np.loadtxt(lines, dtype, delimiter=delimiter, comments=None, quotechar='"', ndmin=1)
        except ValueError as error:
            cause = re.sub(r" (to float64 )?at row.*", "", str(error)).replace("the dtype passed", "the table")
            raise ValueError(f"line {lines.number}, {lines.line.strip()[:80]!r}: {cause}") from None


def write(source: Path, target: Path, field: str, values: np.ndarray) -> None:
    dialect, labels = _dialect(source), iter(values.tolist())
    names = dialect.fields
    separator, column = dialect.separator, names.index(field) if field in names else None
    with _open(source, "utf-8") as file, _open(target, "utf-8", "w") as copy:
        for number, line in enumerate(file):
            body = line.rstrip("\r\n")
            ending, body = line[len(body) :], body.rstrip() if separator == " " else body
            if number == dialect.header and column is None:
                line = (
                    f"{body}{separator * (len(names) - len(_cells(body.lstrip('#/'), separator)) + 1)}{field}{ending}"
                )
            elif number >= dialect.start and _is_row(body) and column is None:
                line = f"{body}{separator}{next(labels)}{ending}"
            elif number >= dialect.start and _is_row(body) and column is not None:
                cells = re.split(
                    rf'{re.escape(separator) if separator != " " else " +"}(?=(?:[^"]*"[^"]*")*[^"]*$)', body.strip(" ")
                )
                line = separator.join([*cells[:column], str(next(labels)), *cells[column + 1 :]]) + ending
            copy.write(line)


class _Rows:
    """The lines that hold points, with decimal points and no empty cells. It remembers the last, for errors."""

    def __init__(self, file: TextIO, dialect: Dialect) -> None:
        self.file, self.dialect, self.number, self.line = file, dialect, 0, ""

    def __iter__(self) -> Iterator[str]:
        separator, _, start, _, _, decimal_comma = self.dialect
        gap, mark = separator * 2, re.escape(separator)
        empty_cell = re.compile(rf"(^|(?<={mark})) *(?={mark}|$)")
        for number, line in enumerate(itertools.islice(self.file, start, None), start + 1):
            line = line.strip(" \r\n")
            self.number, self.line = number, line
            if not (line[:1].isdigit() or _is_row(line)):
                continue
            if decimal_comma:
                if re.search(r"\d\.\d", line):
                    raise ValueError("it has both decimal commas and points; save it without thousands separators")
                line = line.replace(",", ".") if separator != "," else _QUOTED.sub(_with_point, line)
            if separator != " " and (gap in line.replace(" ", "") or separator in (line[0], line[-1])):
                line = empty_cell.sub("nan", line)
            yield line


def _with_point(cell: re.Match) -> str:
    return cell[0].replace(",", ".")


def _open(path: Path, encoding: str = "utf-8-sig", mode: str = "r") -> TextIO:
    return path.open(mode, encoding=encoding, errors="surrogateescape", newline="")  # type: ignore[return-value]


def _is_row(line: str) -> bool:
    content = line.lstrip('\ufeff \t,;|"\x1a\r\n')
    return bool(content) and not content.startswith(("#", "//"))


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line.rstrip("\r\n")
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _separator(line: str) -> str | None:
    """The one that makes three numbers of the line, if any does."""
    for separator in SEPARATORS:
        if len(line) < csv.field_size_limit():
            cells = _cells(line, separator)
            is_other = separator == "," and any(re.fullmatch(r"[-+\d.e]+\s+[-+\d.e]+", cell) for cell in cells)
            if _count_numbers(cells) >= 3 and not is_other:
                return separator
    return None


def _dialect(path: Path) -> Dialect:
    with _open(path) as file:
        lines = list(itertools.islice(iter(lambda: file.readline(2**16), ""), FIRST_LINES))
    start = next((number for number, line in enumerate(lines) if _is_row(line) and _separator(line)), None)
    if start is None:
        raise ValueError("it has no rows of x, y and z; text must be UTF-8, with plain numbers in 3 or more columns")
    separator = _separator(lines[start]) or " "
    width = len(_cells(lines[start], separator))
    # A row above that one with a faulty cell is no title, and must not be lost.
    above = [(number, _cells(line, separator)) for number, line in enumerate(lines[:start]) if _is_row(line)]
    start = next((number for number, cells in above if len(cells) == width and _count_numbers(cells) >= 2), start)
    header, names = _header(lines[:start], separator, width)

    rows = [_cells(line, separator) for line in lines[start : start + FIRST_ROWS] if _is_row(line)]
    columns = [list(filter(None, column)) for column in zip(*(row for row in rows if len(row) == width), strict=True)]
    axes = {find_field(names, choices) for choices in AXES}
    numeric = [
        name in axes or _count_numbers(column) >= (min(len(column), 1) if header is None else len(column))
        for name, column in zip(names, columns, strict=True)
    ]
    counts_rows = len(rows) > 2 and any(columns[0] == list(map(str, range(one, one + len(rows)))) for one in (0, 1))
    if header is None and width > 3 and counts_rows:
        raise ValueError("its first column may be x, or number the rows; add a header, such as id,x,y,z")
    commas = (
        row
        for line in lines[start:]
        if ('"' if separator == "," else ",") in line and _is_row(line)
        for row in [_cells(line, separator)]
    )
    decimal_comma = any("," in cell for row in commas for cell in itertools.compress(row, numeric))
    return Dialect(separator, header, start, names, numeric, decimal_comma)


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _header(lines: list[str], separator: str, columns: int) -> tuple[int | None, list[str]]:
    """The last line that names the axes. With none, no line may look like a header of other names."""
    titles = [(number, _cells(line.lstrip("#/ "), separator)) for number, line in enumerate(lines)][::-1]
    for number, names in titles:
        if sum(find_field(names, choices) is not None for choices in AXES) >= 2:
            if any(names[columns:]) or sum(map(bool, names)) < 3 or (len(names) < columns and separator == ","):
                cause = "; with decimal commas, separate the cells by semicolons" if separator == "," else ""
                raise ValueError(f"line {number + 1} names {len(names)} columns, but the rows have {columns}{cause}")
            below = _cells("".join(lines[number + 1 : number + 2]), separator)  # which may give the units
            units = {
                at: f" ({unit})" for at, cell in enumerate(below) if (unit := cell.strip("[]()").lower()) in METRES
            }
            return number, [name + units.get(at, "") for at, name in enumerate([*names, *[""] * columns][:columns])]
    for number, names in titles:
        if separator != " " and sum(map(bool, names)) == columns:
            raise ValueError(
                f"line {number + 1} must name the columns x, y and z in metres, but has {', '.join(names)}"
            )
    return None, [""] * columns


def _tidied(column: np.ndarray) -> np.ndarray:
    return column if column.dtype.kind == "f" else np.char.strip(column.astype(str))
