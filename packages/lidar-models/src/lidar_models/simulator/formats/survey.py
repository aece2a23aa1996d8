"""A mobile-mapping survey: the streets' scans, joined by their poses and laid side by side, as LAZ in UTM."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lidar_models.simulator.sensors import Sensor
from lidar_models.simulator.sequence import Frame

from .scenes import Scenes

BLOCK = 60.0  # metres of each street, along both axes
CORNER = np.array([500_000.0, 5_200_000, 400])  # in UTM zone 32 north


def write(out: Path, scenes: Scenes, sensor: Sensor) -> None:
    import laspy
    import pyproj

    header = laspy.LasHeader(point_format=6, version="1.4")
    header.offsets, header.scales = CORNER, np.full(3, 0.001)
    header.add_crs(pyproj.CRS("EPSG:32632"))
    header.add_extra_dim(laspy.ExtraBytesParams("label", "u1", "SemanticKITTI's class, from 1"))
    for split, drives in scenes.items():
        if not drives:
            continue
        (out / split).mkdir()
        with laspy.open(out / split / "survey.laz", "w", header=header) as writer:
            for number, drive in enumerate(drives):
                corner = CORNER + BLOCK * np.array([*divmod(number, math.isqrt(len(drives) - 1) + 1), 0])
                for xyz, intensity, labels in _scans(drive):
                    points = laspy.ScaleAwarePointRecord.zeros(len(xyz), header=header)
                    points.x, points.y, points.z = (xyz + corner).T
                    points.intensity = np.rint(65535 * intensity).astype(np.uint16)
                    points["label"] = labels + 1
                    writer.write_points(points)


def _scans(drive: Iterator[Frame]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each scan's points within the block around the first one's sensor, with their intensities and labels."""
    for frame in drive:
        if frame.time == 0:
            middle = frame.pose[:3, 3]
        xyz = frame.points[:, :3] @ frame.pose[:3, :3].T + frame.pose[:3, 3] - middle
        inside = (np.abs(xyz[:, :2]) < BLOCK / 2).all(1)
        yield xyz[inside], frame.points[inside, 3], frame.labels[inside]
