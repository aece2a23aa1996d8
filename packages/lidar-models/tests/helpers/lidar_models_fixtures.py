"""Small things that several test files use."""

import laspy
import numpy as np
import pyproj
from torch import nn

from lidar_models.core.task import Options, run_on_file
from lidar_models.simulator import Sensor

TINY_SENSOR = Sensor(elevations=tuple(np.linspace(-22, 3, 16)), columns=240, max_range=40)
TINY = {"model.channels": 16, "model.voxel_size": 0.5, "steps": 4, "validations": 2, "optimizer.warmup_steps": 2}
QUICK_RECIPE = "minkunet-semantickitti-small"
QUICK = {"model.channels": 16, "model.voxel_size": 2.0, "steps": 1, "validations": 0}
TINY_PTV3 = {
    "model": {
        "encoder_channels": [16, 16, 32], "encoder_heads": [1, 2, 2], "encoder_blocks": [1, 1, 4],
        "decoder_channels": [16, 16], "decoder_heads": [2, 1], "decoder_blocks": [1, 2],
        "encoder_attention": True, "decoder_attention": True, "patch_size": 32, "voxel_size": 0.5,
    }
}  # fmt: skip


def narrow(recipe):
    """Settings that make any segmenter's network quick."""
    if "fidnet" in recipe:
        return {"model": {"width": 64, "stem_channels": [8], "channels": 8, "blocks": [1, 2], "head_channels": [8]}}
    if "cylinder3d" in recipe:
        return {"model": {"grid": [20, 24, 6], "point_channels": [16, 16], "channels": [16, 16, 16, 16]}}
    return TINY_PTV3 if recipe.startswith("ptv3") else {"model.channels": 16}


class PointNetwork(nn.Module):
    """A user's own segmenter."""

    def __init__(self, classes=19, dropout=0.0):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Dropout(dropout), nn.Linear(16, classes))

    def forward(self, points, batch):
        return self.layers(points)


def first_scan(streets):
    return streets / "sequences/08/velodyne/000000.bin"


def random_scan(seed, points=200):
    return np.random.default_rng(seed).uniform([-20, -20, -2], [20, 20, 2], (points, 3))


def write_scan(path, xyz, **fields):
    """A `.npy` file with named fields. By default its `label` says whether a point is above 0."""
    fields = fields or {"label": (xyz[:, 2] > 0).astype(np.int32)}
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, np.rec.fromarrays([*xyz.T, *map(np.asarray, fields.values())], names=["x", "y", "z", *fields]))


def write_scans(folder, count, first=0, points=200):
    """s00.npy and so on, each with its number as the seed."""
    for seed in range(first, first + count):
        write_scan(folder / f"s{seed:02}.npy", random_scan(seed, points))
    return folder


def write_las(path, xyz, system="EPSG:32632", point_format=6, **fields):
    header = laspy.LasHeader(point_format=point_format, version="1.4" if point_format > 5 else "1.2")
    header.offsets, header.scales = np.floor(xyz.min(0)), np.full(3, 0.001)
    header.add_crs(pyproj.CRS(system))
    las = laspy.LasData(header)
    las.x, las.y, las.z = xyz.T
    for name, values in fields.items():
        las[name] = np.asarray(values)
    las.write(path)


def predict_file(model, path, **options):
    """The result that `predict` would write for a file."""
    return run_on_file(model, path, Options(**options))[1]
