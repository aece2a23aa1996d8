"""XYZ and CSV text, as programs and spreadsheets save it. A copy keeps every line and adds a cell to it."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from lidar_models.files.clouds.columns import RESULT_FIELD, Hints, column_names, named_cloud, unnamed_cloud
from lidar_models.files.clouds.fields import AXES, METRES, check_count, columns_of, find_field
from lidar_models.structures.cloud import Cloud

SEPARATORS = ";", "\t", "|", ",", " "  # a space stands for any run of blanks
FIRST_LINES = 1000  # in which the first row is looked for
FIRST_ROWS = 50  # which show what the columns hold
MAX_LINE = 2**16  # characters
PTS_COLUMNS = {7: "x,y,z,intensity,red,green,blue"}  # Leica's order
_NUMBER = re.compile(r"[-+]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_QUOTED = re.compile(r'"[^"]*"')
_OPEN_QUOTE = re.compile(r'(^|[,;\t|\ufeff]) ?"[^"]*\Z')
# What a spreadsheet saves for a failed formula, in any language, or for a column that is too narrow.
_FAILED_CELL = re.compile(r"#[^\s,;|#]{1,20}[!?]|#N/?[ABDV]\b|#{2,20}(?=[,;\t|][-\d#])")
# We write the labels of a headerless file with their sign, so that they are known as results when it is read again.
_RESULT_CELL = re.compile(r"\+\d+|-1")


class Dialect(NamedTuple):
    """How a text file lays out its table."""

    separator: str
    header: int | None  # its line, from 0
    start: int  # the first row's line
    fields: list[str]  # the names of all columns
    is_named: bool  # by a header, the format or the user
    numeric: list[bool]
    empty: list[bool]  # of a column that only a spare separator makes
    decimal_comma: bool
    counts_points: bool  # whether a number alone on a line is the count of the rows below, as in .pts


def read(path: Path, hints: Hints) -> Cloud:
    check_count(path.stat().st_size // 100, np.inf)  # no row of a cloud is longer
    dialect = _dialect(path, hints)
    rows = _table(path, dialect)
    fields = {name: _tidied(column) for name, column in columns_of(rows).items()}
    for name in itertools.compress(dialect.fields, dialect.empty):
        if np.isnan(fields[name]).all():
            del fields[name]
    return named_cloud(fields, hints) if dialect.is_named else unnamed_cloud(fields, hints)


def _table(path: Path, dialect: Dialect) -> np.ndarray:
    """Parse the rows into a structured array."""
    kinds = ["f8" if numeric else "O" for numeric in dialect.numeric]
    dtype = np.dtype(list(zip(dialect.fields, kinds, strict=True)))
    delimiter = dialect.separator.strip(" ") or None
    if all(dialect.numeric) and not dialect.counts_points and not dialect.decimal_comma:
        with suppress(ValueError):  # plain numbers need no tidying, which takes longer than reading them
            return np.loadtxt(path, dtype, None, delimiter, skiprows=dialect.start, ndmin=1, encoding="utf-8-sig")
    with _open(path) as file:
        lines = _Rows(file, dialect)
        try:
            rows = np.loadtxt(lines, dtype, delimiter=delimiter, comments=None, quotechar='"', ndmin=1)
        except ValueError as error:
            cause = re.sub(r" (to float64 )?at row.*", "", str(error)).replace("the dtype passed", "the table")
            raise ValueError(f"line {lines.number}, {lines.line.strip()[:80]!r}: {cause}") from None
    check_count(lines.promised, len(rows))
    return rows


def write(source: Path, target: Path, field: str, values: np.ndarray, hints: Hints) -> None:
    dialect = _dialect(source, hints)
    labels = iter(values.tolist())
    names, separator = dialect.fields, dialect.separator
    column = names.index(field) if field in names else None
    is_signed = dialect.header is None and (column is None or field.startswith(RESULT_FIELD))
    gap = re.escape(separator) if separator != " " else r"[ \t]+"
    between_cells = re.compile(rf'{gap}(?=(?:[^"]*"[^"]*")*[^"]*$)')
    with _open(source, "utf-8") as file, _open(target, "utf-8", "w") as copy:
        for number, line in _records(file):
            body = line.rstrip("\r\n")
            ending = line[len(body) :]
            body = body.rstrip() if separator == " " else body
            if number == dialect.header and column is None:
                untitled = len(names) - len(_cells(body.lstrip("#/"), separator))
                line = f"{body}{separator * (untitled + 1)}{field}{ending}"
            elif number >= dialect.start and _is_row(body) and not (dialect.counts_points and body.strip().isdecimal()):
                label = f"{next(labels):+d}" if is_signed else str(next(labels))
                if column is None:
                    line = f"{body}{separator}{label}{ending}"
                else:
                    cells = between_cells.split(body.strip() if separator == " " else body)
                    line = separator.join([*cells[:column], label, *cells[column + 1 :]]) + ending
            copy.write(line)


def is_other_table(path: Path) -> bool:
    """Whether a text file is notes or a table of something else, and not a cloud, whole or damaged."""
    with _open(path) as file:
        lines = [file.readline(MAX_LINE).replace("\0", "") for _ in range(FIRST_ROWS)]  # UTF-16 is a damaged cloud
    rows = 0
    for line in filter(str.strip, lines):
        if _is_row(line) and (separator := _separator(line)):
            width, rows = len(_cells(line, separator)), rows + 1
            above = [_cells(title, separator) for title in lines[: lines.index(line)] if _is_row(title)]
            has_header = any(sum(map(bool, cells)) == width and _count_numbers(cells) < 2 for cells in above)
            if rows == 1 and separator != " " and has_header:  # which did not name x, y and z
                return True
        elif any(_count_axes(_cells(line.lstrip("#/ "), separator)) == 3 for separator in SEPARATORS):
            return False
    return rows < sum(map(_is_row, lines)) / 2


def _records(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each line and its number from 0. Lines that a quoted cell spans are one."""
    numbered = enumerate(lines)
    for number, line in numbered:
        parts = [line]
        while '"' in line and line.count('"') % 2 and _OPEN_QUOTE.search(line.replace('""', "")) and _is_row(line):
            parts.append(next(numbered, (0, ""))[1])
            line += parts[-1]
            points = sum(_separator(part.replace('"', "")) is not None for part in parts)
            if not parts[-1] or len(parts) > FIRST_ROWS or points > 1:
                raise ValueError(f"a quote that opens in line {number + 1} is not closed before the next point")
        yield number, line


class _Rows:
    """The lines that hold points, with decimal points and no empty cells. It remembers the last, for errors."""

    def __init__(self, file: TextIO, dialect: Dialect) -> None:
        self.file, self.dialect = file, dialect
        self.number, self.line = 0, ""
        self.promised = 0  # the points that a .pts file's counts add up to

    def __iter__(self) -> Iterator[str]:
        dialect, separator = self.dialect, self.dialect.separator
        gap, mark = separator * 2, re.escape(separator)
        empty_cell = re.compile(rf'(^|(?<={mark})) *("")?(?={mark}|$)')
        for number, line in _records(self.file):
            line = line.strip(" \r\n")
            self.number, self.line = number + 1, line
            if dialect.counts_points and line.isdecimal():
                self.promised += int(line)
                continue
            if number < dialect.start or not (line[:1].isdigit() or _is_row(line)):
                if line.startswith("#") and number != dialect.header and self._could_be_point(line):
                    raise ValueError("it may be a comment or a point; remove the line, or its #")
                continue
            if "#" in line:
                line = _FAILED_CELL.sub("nan", line)
            if dialect.decimal_comma:
                if "." in line and re.search(r"\d\.\d", line):
                    raise ValueError("it has both decimal commas and points; save it without thousands separators")
                line = line.replace(",", ".") if separator != "," else _QUOTED.sub(_with_point, line)
            if '"' in line:
                line = empty_cell.sub("nan", re.sub(r"[\r\n]+", " ", line)) if separator != " " else line
            elif separator != " " and (gap in line.replace(" ", "") or separator in (line[0], line[-1])):
                line = empty_cell.sub("nan", line)
            yield line

    def _could_be_point(self, line: str) -> bool:
        """Whether a line with a # in front is a whole row, which starts with a name such as `#3`."""
        cells, dialect = _cells(line[:MAX_LINE], self.dialect.separator), self.dialect
        starts_with_x = dialect.numeric[0] and (not dialect.is_named or _count_axes(dialect.fields[:1]))
        return not starts_with_x and len(cells) == len(dialect.fields) and _count_numbers(cells) >= 3


def _with_point(cell: re.Match) -> str:
    return cell[0].replace(",", ".")


def _open(path: Path, encoding: str = "utf-8-sig", mode: str = "r") -> TextIO:
    return path.open(mode, encoding=encoding, errors="surrogateescape", newline="")  # type: ignore[return-value]


def _is_row(line: str) -> bool:
    """Whether a line is neither empty nor a comment."""
    content = line.lstrip('\ufeff \t,;|"\x1a\r\n')
    if not content.startswith(("#", "//")):
        return bool(content)
    return bool(_FAILED_CELL.match(content)) or line.lstrip().startswith((",", ";", "|", '"'))


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else re.sub(r"[\r\n]+", " ", line)
    line = _FAILED_CELL.sub("nan", line) if "#" in line else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _separator(line: str) -> str | None:
    """The separator that splits a line into three or more numbers, if any does."""
    for separator in SEPARATORS:
        if len(line) < csv.field_size_limit():
            cells = _cells(line, separator)
            is_other = separator == "," and any(re.fullmatch(r"[-+\d.e]+\s+[-+\d.e]+", cell) for cell in cells)
            if _count_numbers(cells) >= 3 and not is_other:
                return separator
    return None


def _dialect(path: Path, hints: Hints) -> Dialect:
    """Work out a file's separator, header, first row and column types from its first lines."""
    with _open(path) as file:
        lines: list[str] = []
        for number, line in _records(iter(lambda: file.readline(MAX_LINE), "")):
            lines += [""] * (number - len(lines)) + [line]
            if number >= FIRST_LINES:
                break
    if lines and lines[0].lower().startswith("ncols"):
        raise ValueError("it is a raster grid of heights, not a point cloud")
    start = next((number for number, line in enumerate(lines) if _is_row(line) and _separator(line)), None)
    if start is None:
        raise ValueError("it has no rows of x, y and z; text must be UTF-8, with plain numbers in 3 or more columns")
    separator = _separator(lines[start]) or " "
    width = len(_cells(lines[start], separator))
    # A row above that one with a faulty cell is no title, and must not be lost.
    above = [(number, _cells(line, separator)) for number, line in enumerate(lines[:start]) if _is_row(line)]
    title = max((number for number, cells in above if _count_axes(cells) >= 2), default=-1)
    faulty = (number for number, cells in above if number > title and len(cells) == width and _is_faulty_row(cells))
    start = next(faulty, start)
    header, names = _header(lines[:start], separator, width, hints.columns is not None)

    rows = [_cells(line, separator) for line in lines[start : start + FIRST_ROWS] if _is_row(line)]
    columns = [list(filter(None, column)) for column in zip(*(row for row in rows if len(row) == width), strict=True)]
    is_named, is_pts = any(names), path.suffix.lower() == ".pts"
    filled = [at for at, column in enumerate(columns) if column or names[at]]
    kept = list(range(width)) if len(filled) < 3 else filled
    if not is_named:
        results = _count_results(path, start, separator, [columns[at] for at in filled])
        if len(filled) >= 3 and filled[2] == filled[0] + 2:  # the separator is not doubled, so a gap is a column
            kept = sorted({*filled, *range(filled[0], filled[-1 - results])})
        if is_pts and hints.columns is None:
            hints = hints._replace(columns=PTS_COLUMNS.get(len(kept) - results))
        for at, name in zip(kept, column_names(len(kept), results, hints), strict=True):
            names[at] = "" if re.fullmatch(r"column\d+", name) else name
        is_named = hints.columns is not None
    empty = [at not in kept for at in range(width)]
    axes = {find_field(names, choices) for choices in AXES}
    numeric = [
        name in axes or _count_numbers(column) >= (min(len(column), 1) if header is None else len(column))
        for name, column in zip(names, columns, strict=True)
    ]
    counts_rows = len(rows) > 2 and any(columns[0] == list(map(str, range(one, one + len(rows)))) for one in (0, 1))
    if not is_named and len(kept) - results > 3 and counts_rows:
        raise ValueError("its first column may be x, or number the rows; add a header or --columns, such as id,x,y,z")
    mark = '"' if separator == "," else ","  # between commas, only a quoted cell can hold one
    commas = (_cells(line, separator) for line in lines[start:] if mark in line and _is_row(line))
    decimal_comma = any("," in cell for row in commas for cell in itertools.compress(row, numeric))
    fields = [name or f"column{number}" for number, name in enumerate(names, 1)]
    return Dialect(separator, header, start, fields, is_named, numeric, empty, decimal_comma, is_pts)


def _is_faulty_row(cells: Sequence[str]) -> bool:
    """Whether cells with too few numbers are a point all the same: a title has words, or stands in the first cell."""
    numbers = _count_numbers(cells)
    return numbers >= 2 or (numbers == 1 and not cells[0] and sum(map(bool, cells)) == 1)


def _count_results(path: Path, start: int, separator: str, columns: Sequence[Sequence[str]]) -> int:
    """How many of the last columns `write` added, given the cells of their first rows."""
    are_signed = [all(map(_RESULT_CELL.fullmatch, cells)) for cells in columns]
    count = 0 if all(are_signed[:1]) else len(list(itertools.takewhile(bool, are_signed[:2:-1])))
    if not count:
        return 0
    with _open(path) as file:  # the user's own labels may also start with many a -1
        lines = filter(_is_row, itertools.islice(file, start, None))
        rows = (list(filter(None, _cells(line, separator))) for line in lines)
        cells = next((cells[-count:] for cells in rows if len(cells) > 3 and "-1" not in cells[-1:]), [])
    return sum(cell.startswith("+") for cell in cells)


def _count_axes(names: Sequence[str]) -> int:
    return sum(find_field(names, choices) is not None for choices in AXES)


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _header(lines: list[str], separator: str, columns: int, is_overruled: bool) -> tuple[int | None, list[str]]:
    """Find the header's line and names: the last line that names the axes. A header of other names is an error."""
    titles = [(number, _cells(line.lstrip("#/ "), separator)) for number, line in enumerate(lines)][::-1]
    for number, names in titles:
        if _count_axes(names) >= 2:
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
            if is_overruled:
                return number, [""] * columns
            raise ValueError(
                f"line {number + 1} must name the columns x, y and z in metres, but has {', '.join(names)[:200]}; "
                "or name them with --columns (data.columns)"
            )
    return None, [""] * columns


def _tidied(column: np.ndarray) -> np.ndarray:
    return column if column.dtype.kind == "f" else np.char.strip(column.astype(str))
