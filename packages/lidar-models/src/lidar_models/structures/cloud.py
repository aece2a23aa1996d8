"""A point cloud in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Cloud:
    """A point cloud: every point, in its file's order and precision. `cloud[rows]` selects some of them.

    Args:
        xyz: (N, 3) in metres, z up.
        intensity: (N,), if there is one.
        intensity_scale: the intensity of the strongest return, if the format fixes it.
        colors: (N, 3) red, green and blue from 0 to 255, if there are any.
        normals: (N, 3) of unit length, if there are any.
        pose: (4, 4) from these points to coordinates that other frames of the same drive share, if it is known.
        time: when it was taken, in seconds, if that is known.
        rings: (N,) each point's laser, 0 being the lowest, if the file says.
        fields: every column of the file as it is stored, by name; or "column1" and so on, where they have none.
        from_sensor: False once it has been moved, so that (0, 0, 0) is a point like any other.

    Example:
        >>> cloud = Cloud(np.array([[1.0, 2, 3], [4, 5, 6]]), intensity=np.array([0.2, 0.9]))
        >>> len(cloud), cloud[cloud.intensity > 0.5].xyz.tolist()
        (2, [[4.0, 5.0, 6.0]])
    """

    xyz: np.ndarray
    intensity: np.ndarray | None = None
    intensity_scale: float | None = None
    colors: np.ndarray | None = None
    normals: np.ndarray | None = None
    pose: np.ndarray | None = None
    time: float | None = None
    rings: np.ndarray | None = None
    fields: Mapping[str, np.ndarray] = field(default_factory=dict)
    from_sensor: bool = True

    @staticmethod
    def from_rows(rows: Any, intensity_scale: float | None = None) -> "Cloud":
        """Make a cloud from an array with a row for each point.

        Args:
            rows: (N, 3 or more) x, y and z in metres, then intensity. With 6 or 9 columns, the next three are also red,
                green and blue, and the last three of 9 are normals; a model takes what it needs.
            intensity_scale: the intensity of the strongest return, such as 255, if it is known.

        Returns:
            A cloud that shares the array's memory.

        Example:
            >>> Cloud.from_rows(np.array([[1, 2, 3, 0.5]])).intensity.tolist()
            [0.5]
        """
        rows = np.asarray(rows)
        if rows.ndim != 2 or rows.shape[1] < 3 or rows.dtype.kind not in "fiu":
            raise ValueError(f"expected rows of x, y, z and intensity, but got {rows.dtype} of shape {rows.shape}")
        intensity = rows[:, 3] if rows.shape[1] > 3 else None
        colors = rows[:, 3:6] if rows.shape[1] in (6, 9) else None
        normals = rows[:, 6:9] if rows.shape[1] == 9 else None
        fields = {f"column{number}": column for number, column in enumerate(rows.T, 1)}
        return Cloud(rows[:, :3], intensity, intensity_scale, colors, normals, fields=fields)

    def with_fields(self, fields: Mapping[str, np.ndarray]) -> "Cloud":
        """Replace the named fields.

        Args:
            fields: (N,) arrays by name.

        Returns:
            A cloud with the same points, and these fields alone.

        Example:
            >>> list(Cloud(np.ones((2, 3))).with_fields({'range': np.ones(2)}).fields)
            ['range']
        """
        return replace(self, fields=fields)

    def __len__(self) -> int:
        return len(self.xyz)

    def __getitem__(self, rows: Any) -> "Cloud":
        columns = {name: getattr(self, name) for name in ("xyz", "intensity", "colors", "normals", "rings")}
        taken = {name: column[rows] for name, column in columns.items() if column is not None}
        return replace(self, fields={name: column[rows] for name, column in self.fields.items()}, **taken)

    def returns(self, *, from_sensor: bool = True) -> np.ndarray:
        """Find the valid returns: the points that are finite and not at (0, 0, 0), where sensors put missing ones.

        Args:
            from_sensor: with False, (0, 0, 0) is a point like any other.

        Returns:
            (N,) a boolean mask.

        Example:
            >>> Cloud(np.array([[1, 2, 3], [0, 0, 0], [np.nan, 1, 1]])).returns().tolist()
            [True, False, False]
        """
        x, y, z = self.xyz.T
        real = np.isfinite(x) & np.isfinite(y) & np.isfinite(z)
        if from_sensor and self.from_sensor:
            real &= (x != 0) | (y != 0) | (z != 0)
        return real if self.intensity is None else real & np.isfinite(self.intensity)

    def seen_from(self, other: "Cloud") -> "Cloud":
        """Transform this cloud into the frame of another one of the same drive (ego-motion compensation).

        Args:
            other: the cloud to align to. Both need a `pose`.

        Returns:
            The moved cloud, with the other's pose.

        Example:
            >>> ahead = np.eye(4)
            >>> ahead[0, 3] = 2  # metres along x
            >>> past = Cloud(np.array([[5.0, 0, 0]]), pose=np.eye(4))
            >>> past.seen_from(Cloud(np.zeros((0, 3)), pose=ahead)).xyz.tolist()
            [[3.0, 0.0, 0.0]]
        """
        if np.shape(self.pose) != (4, 4) or np.shape(other.pose) != (4, 4):  # type: ignore[arg-type]
            raise ValueError("to align past frames, the cloud and each of them need a `pose` of shape (4, 4)")
        motion = np.linalg.solve(np.asarray(other.pose, np.float64), np.asarray(self.pose, np.float64))
        if not np.isfinite(motion).all():
            raise ValueError("a pose holds NaN or infinity")
        rotation, shift = motion[:3, :3].T, motion[:3, 3]
        with np.errstate(invalid="ignore"):  # rows that are no real return stay so
            normals = None if self.normals is None else self.normals @ rotation
            return replace(self, xyz=self.xyz @ rotation + shift, normals=normals, pose=other.pose)
