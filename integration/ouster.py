"""Scans as another maker's driver would save them."""

import numpy as np
from pypcd4 import PointCloud


def write_ouster(path, cloud, labels=None, beams=64):
    """As Ouster's ROS driver saves a scan: 16-bit signal, and rings that count from the top."""
    x, y, z = cloud.xyz.T
    angles, ranges = np.arctan2(z, np.hypot(x, y)), np.linalg.norm(cloud.xyz, axis=1)
    columns = {"x": x, "y": y, "z": z, "intensity": np.float32(4000) * cloud.intensity}
    columns["t"] = ((np.arctan2(y, x) + np.pi) / (2 * np.pi) * 1e8).astype("u4")
    columns["reflectivity"] = (255 * cloud.intensity).astype("u2")
    columns["ring"] = np.rint((angles.max() - angles) / np.ptp(angles) * (beams - 1)).astype("u2")
    columns |= {"ambient": np.random.default_rng(0).integers(900, size=len(x), dtype="u2")}
    columns |= {"range": (1000 * ranges).astype("u4")} | ({} if labels is None else {"label": labels.astype("u4")})
    path.parent.mkdir(parents=True, exist_ok=True)
    PointCloud.from_points(list(columns.values()), list(columns), [c.dtype for c in columns.values()]).save(path)
