"""What commands print."""

import json
from typing import Any


def describe(architecture: Any) -> str:
    return " ".join(f"{name}={getattr(architecture, name)}".replace(" ", "") for name in architecture.summary)


def print_scores(scores: dict[str, Any], as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(scores, indent=2))
    elif "miou" in scores:
        rows = [*scores["iou"].items(), ("mIoU", scores["miou"]), ("accuracy", scores["accuracy"])]
        print("\n".join(f"{name:22}{value:6.1f}" for name, value in rows if value is not None))
    else:
        _print_by_prefix({name: value for name, value in scores.items() if isinstance(value, float)})


def _print_by_prefix(scores: dict[str, float]) -> None:
    """Keys that differ only after their last slash share a line."""
    lines: dict[str, list[str]] = {}
    for key, value in scores.items():
        prefix, _, name = key.rpartition("/")
        lines.setdefault(prefix or name, []).append(f"{name} {value:5.1f}" if prefix else f"{value:.4g}")
    print("\n".join(f"{prefix:22}{'   '.join(cells)}" for prefix, cells in lines.items()))
