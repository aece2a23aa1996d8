"""Boxes as JSON, and as OpenPCDet's lines of `x y z length width height yaw class`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lidar_models.files.errors import naming
from lidar_models.structures.boxes import Boxes


def encode_detections(found: Boxes, classes: Sequence[str]) -> bytes:
    """A list with one object on each line."""
    columns = {"score": found.scores, "center": found.boxes[:, :3], "size": found.boxes[:, 3:6]}
    columns |= {"yaw": found.boxes[:, 6], "sigma": found.sigmas, "velocity": found.velocities}
    values = {name: column.astype(float).round(6).tolist() for name, column in columns.items() if column is not None}
    rows = zip([classes[label] for label in found.box_labels], *values.values(), strict=True)
    lines = (json.dumps(dict(zip(["class", *values], row, strict=True))) for row in rows)
    return ("[\n" + ",\n".join(lines) + "\n]\n").encode()


def encode_box_lines(found: Boxes, classes: Sequence[str]) -> str:
    """With the score last."""
    assert found.scores is not None
    rows = zip(found.boxes.tolist(), found.box_labels.tolist(), found.scores.tolist(), strict=True)
    names = ["_".join(name.split()) for name in classes]
    return "".join(f"{' '.join(f'{x:.4f}' for x in box)} {names[label]} {score:.6f}\n" for box, label, score in rows)


def read_boxes(path: Path) -> tuple[np.ndarray, list[str]]:
    """Boxes (M, 7) and their classes' names, from either form."""
    with naming(path):
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".json":
            rows = [([*item["center"], *item["size"], item["yaw"]], str(item["class"])) for item in json.loads(text)]
        else:
            rows = _box_lines(text.splitlines())
        boxes = np.array([box for box, _ in rows], np.float64).reshape(len(rows), 7)
        if not np.isfinite(boxes).all() or (boxes[:, 3:6] <= 0).any():
            raise ValueError("boxes must be finite, with a length, width and height above 0")
    return boxes, [name for _, name in rows]


def _box_lines(lines: Sequence[str]) -> list[tuple[list[float], str]]:
    """Cells may be parted by blanks, commas or semicolons; with the first or the last, commas may be decimal."""
    rows: list[tuple[list[float], str]] = []
    for number, line in enumerate(lines, 1):
        cells = re.split(r"[\s;]+" if re.match(r"\s*[^\s;]*\d[\s;]+[-+.\d]", line) else r"[\s,;]+", line.strip(" \t,;"))
        is_title = not rows and not re.match(r"[-+.]*\d", cells[0]) and not re.search(r"\d[.,]\d.*\d[.,]\d", line)
        if is_title or not cells[0] or cells[0].startswith("#"):
            continue
        words = cells[7:-1] if len(cells) > 8 and re.fullmatch(r"[\d.,e-]+", cells[-1]) else cells[7:]  # less a score
        try:
            box = [float(cells[place].replace(",", ".")) for place in range(7)]
            rows.append((box, " ".join([words[0], *words[1:]]).strip('"')))
        except (ValueError, IndexError):
            raise ValueError(
                f"line {number} must be `x y z length width height yaw class`, but is {line[:80]!r}"
            ) from None
    return rows
