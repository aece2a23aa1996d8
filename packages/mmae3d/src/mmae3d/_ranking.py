"""The list of a query's nearest points, which the CPU and the CUDA kernels keep alike."""

from typing import Any

from mmae3d._launch import helper


@helper
def insert(distances: Any, rows: Any, filled: int, distance: float, row: int) -> int:
    """Put a point in its place among the `filled` that are sorted by distance and row. Gives the new number."""
    slot = filled
    while slot > 0 and (distances[slot - 1] > distance or (distances[slot - 1] == distance and rows[slot - 1] > row)):
        if slot < len(rows):
            distances[slot], rows[slot] = distances[slot - 1], rows[slot - 1]
        slot -= 1
    if slot < len(rows):
        distances[slot], rows[slot] = distance, row
    return min(filled + 1, len(rows))
