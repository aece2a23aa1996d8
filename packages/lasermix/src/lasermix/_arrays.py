"""The few steps that NumPy and torch spell differently."""

import sys
from typing import Any

import numpy as np


def is_tensor(values: Any) -> bool:
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def library(values: Any) -> Any:
    return sys.modules["torch"] if is_tensor(values) else np


def to_numpy(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if is_tensor(values) else np.asarray(values)


def like(values: Any, model: Any) -> Any:
    """`values` as the kind of array that `model` is, and on its device."""
    return library(model).as_tensor(values, device=model.device) if is_tensor(model) else to_numpy(values)


def cast(values: Any, dtype: str) -> Any:
    return values.to(getattr(library(values), dtype)) if is_tensor(values) else values.astype(dtype, copy=False)


def take(values: Any, rows: Any) -> Any:
    return values.index_select(0, like(rows, values)) if is_tensor(values) else values.take(to_numpy(rows), axis=0)


def stable_order(keys: Any) -> Any:
    return keys.argsort(stable=True) if is_tensor(keys) else keys.argsort(kind="stable")


def pair(a: Any, b: Any) -> tuple[Any, Any]:
    """Two arrays, or two tensors on one device."""
    places = [str(item.device) if is_tensor(item) else "NumPy" for item in (a, b)]
    if places[0] != places[1]:
        raise ValueError(f"the two scans must be in one place, but they are on {places[0]} and {places[1]}")
    return (a, b) if is_tensor(a) else (np.asarray(a), np.asarray(b))
