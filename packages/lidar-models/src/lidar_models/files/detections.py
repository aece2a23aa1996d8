"""Detections as JSON."""

import json
from collections.abc import Sequence

from lidar_models.boxes import Boxes


def encode_detections(found: Boxes, classes: Sequence[str]) -> bytes:
    """A list with one object on each line."""
    columns = {"score": found.scores, "center": found.boxes[:, :3], "size": found.boxes[:, 3:6]}
    columns |= {"yaw": found.boxes[:, 6], "sigma": found.sigmas, "velocity": found.velocities}
    values = {name: column.astype(float).round(6).tolist() for name, column in columns.items() if column is not None}
    rows = zip([classes[label] for label in found.box_labels], *values.values(), strict=True)
    lines = (json.dumps(dict(zip(["class", *values], row, strict=True))) for row in rows)
    return ("[\n" + ",\n".join(lines) + "\n]\n").encode()
