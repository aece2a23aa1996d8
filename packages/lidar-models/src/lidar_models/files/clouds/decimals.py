"""Reads large tables of plain decimals, several times as fast as NumPy. Anything else it leaves to NumPy."""

from typing import Any

import numpy as np

from lidar_models.support.compiling import compiled

POWERS = 10.0 ** np.arange(23)  # all exact, as is a whole number below 2⁵³; so their quotient is rightly rounded
BLANK, TAB, RETURN, NEWLINE, MINUS, ZERO = b" \t\r\n-0"


def read_decimals(text: np.ndarray, columns: int, separator: str, point: str, most: int | None) -> np.ndarray | None:
    """The first `most` rows, or all, of these bytes; None unless every cell is a decimal that can be read exactly."""
    lines = _count_lines(text) if most is None else most
    if lines * columns > len(text):  # which mostly empty lines would allocate for nothing
        return None
    table = np.empty((lines, columns))
    rows = _parse(table, text, ord(separator), ord(point), POWERS)
    return None if rows < 0 else table[:rows]


@compiled
def _count_lines(text: Any) -> int:
    count = 1
    for at in range(len(text)):
        count += text[at] == NEWLINE
    return count


@compiled
def _parse(table: Any, text: Any, separator: int, point: int, powers: Any) -> int:
    """The number of rows, or -1."""
    row = column = separators = digits = whole = 0
    places, sign = -1, 1.0  # the digits after the point, once there is one
    for at in range(len(text) + 1):
        byte = text[np.uint64(at)] if at < len(text) else NEWLINE
        if ZERO <= byte <= ZERO + 9:
            whole, digits, places = 10 * whole + (byte - ZERO), digits + 1, places + (places >= 0)
        elif byte == point and places < 0:
            places = 0
        elif byte == MINUS and not digits and places < 0 and sign > 0:
            sign = -1.0
        elif byte in (separator, BLANK, TAB, RETURN, NEWLINE):
            if digits:
                in_place = column < table.shape[1] and (separator == BLANK or separators == column)
                if digits > 18 or whole > 2**53 or not in_place or row == len(table):
                    return -1
                table[row, column] = sign * whole / powers[max(places, 0)]
                column, digits, whole, places, sign = column + 1, 0, 0, -1, 1.0
            elif places >= 0 or sign < 0:
                return -1
            separators += byte == separator != BLANK
            if byte == NEWLINE and (column or separators):
                if column < table.shape[1] or separators >= column:
                    return -1
                row, column, separators = row + 1, 0, 0
                if row == len(table):
                    break
        else:
            return -1
    return row
