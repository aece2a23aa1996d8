"""SUN RGB-D's layout: VoteNet's clouds and boxes, with the extraction's images and calibration."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from lidar_models.datasets.sunrgbd import EXTRACTION, LAST_VALIDATION_ID, PREPARED
from lidar_models.simulator.rooms import View

from .scenes import save


def write(out: Path, split: str, views: Iterable[View]) -> None:
    folder = out / PREPARED[split]
    folder.mkdir(parents=True)
    for number, view in enumerate(views, 1 if split == "val" else LAST_VALIDATION_ID + 1):
        name, boxes = f"{number:06d}", view.boxes.astype(np.float64)
        rows = np.hstack([view.xyz, view.colors / np.float32(255)])
        np.savez(folder / f"{name}_pc.npz", pc=rows.astype(np.float16))  # its steps are below the depth's noise
        np.save(folder / f"{name}_bbox.npy", np.column_stack([boxes * (1, 1, 1, 0.5, 0.5, 0.5, -1), view.box_labels]))
        save(out / EXTRACTION / "image" / f"{name}.jpg", Image.fromarray(view.image), quality=90)
        from_one = view.intrinsics + np.outer((1, 1, 0), (0, 0, 1))
        lines = (" ".join(f"{value:.8g}" for value in matrix.T.flat) + "\n" for matrix in (view.tilt, from_one))
        save(out / EXTRACTION / "calib" / f"{name}.txt", "".join(lines))
