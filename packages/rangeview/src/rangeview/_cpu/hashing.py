from typing import Any

import numpy as np

from rangeview._launch import helper

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def new_table(items: int, *tables: int) -> np.ndarray:
    """Empty slots: a power of two, and over twice `items`. `tables` are leading dimensions."""
    return np.full((*tables, 2 << items.bit_length()), -1, np.int32)


@helper
def slot_of(key: int, table: Any) -> Any:
    return (np.uint64(key) * _GOLDEN >> np.uint64(32)) & np.uint64(len(table) - 1)
