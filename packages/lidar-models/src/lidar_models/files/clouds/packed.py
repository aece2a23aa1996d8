"""`.bin` files: bare rows of numbers, whose width only their values can confirm."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lidar_models.files.clouds.columns import Hints, array_cloud, if_rising, named_cloud, parse_columns
from lidar_models.files.clouds.fields import check_count, columns_of
from lidar_models.structures.cloud import Cloud

WIDTHS = range(3, 17)
FEWEST_VALUES = 64  # that can show a width
BLOCK, BLOCKS = 360, 8  # values side by side, and how many such runs are looked at
NUSCENES_SCALE = 255.0


def read(path: Path, hints: Hints) -> Cloud:
    size = path.stat().st_size
    is_nuscenes = path.name.lower().endswith(".pcd.bin")
    check_count(size // 20, size)  # the limit on points, taking rows of five floats
    if hints.columns is not None:
        row = parse_columns(hints.columns)
        if size % row.itemsize:
            raise ValueError(f"{size} bytes is not a whole number of the {row.itemsize}-byte rows that --columns gives")
        cloud = named_cloud(columns_of(np.fromfile(path, row)), hints)
        return replace(cloud, intensity_scale=NUSCENES_SCALE) if is_nuscenes else cloud
    values = np.fromfile(path, "<f4")
    width = 5 if is_nuscenes or _has_ring_column(values) else 4
    rows = _rows(values, width)
    if len(values) >= FEWEST_VALUES and not _is_plainly_a_scan(rows):
        _check_width(values, width)
    if size % (4 * width):
        raise ValueError(
            f"{size} bytes is not a whole number of rows of {width} floats; the file may be cut off, "
            "or have another row width, which --columns (data.columns) gives"
        )
    cloud = array_cloud(rows, hints) if hints.label_field or hints.unit else Cloud(rows[:, :3], rows[:, 3])
    if width == 4 or hints.label_field:
        return replace(cloud, intensity_scale=NUSCENES_SCALE) if is_nuscenes else cloud
    if is_nuscenes:
        return replace(cloud, intensity_scale=NUSCENES_SCALE, rings=rows[:, 4])
    scale = NUSCENES_SCALE if 1 < rows[:, 3].max() <= NUSCENES_SCALE else None  # another sensor's may be on any scale
    return replace(cloud, intensity_scale=scale, rings=if_rising(rows[:, 4], cloud.xyz))


def fits_columns(path: Path, columns: Sequence[str]) -> bool:
    """Whether columns that were named for other files can be this one's. Only a `.bin` could hide that they are not."""
    if path.suffix.lower() != ".bin" or not path.is_file():
        return True
    row, size = parse_columns(columns), path.stat().st_size
    if size % row.itemsize or size < 4 * FEWEST_VALUES or any(row[name] != "<f4" for name in row.names or ()):
        return size % row.itemsize == 0
    with np.errstate(invalid="ignore"):
        return _true_width(np.memmap(path, "<f4", "r"), row.itemsize // 4) == row.itemsize // 4


def _has_ring_column(values: np.ndarray) -> bool:
    """Whether every fifth value is a laser number, as in a nuScenes scan that was renamed."""
    if not all(map(float.is_integer, values[4:80:5].tolist())):
        return False
    rings, firsts = values[4::5], values[::5]
    numbered = len(rings) >= 16 and rings.any() and np.all((rings >= 0) & (rings < 256) & (rings == np.floor(rings)))
    return bool(numbered and np.any(firsts != np.floor(firsts)))  # in a file of whole numbers, any column would pass


def _rows(values: np.ndarray, width: int) -> np.ndarray:
    return values[: len(values) // width * width].reshape(-1, width)


def _spread(rows: np.ndarray, count: int) -> np.ndarray:
    """Rows from all over the file, at a step that no small width divides, so that they meet every column of it."""
    step = max(len(rows) // count, 1)
    while math.gcd(step, 2 * 3 * 5 * 7) > 1:
        step += 1 if step > 7 else -1
    return rows[::step][: 2 * count]


def _is_plainly_a_scan(rows: np.ndarray) -> bool:
    """The usual case, in microseconds: y is often well below 0, in every second and third row, and intensity never."""
    sample = _spread(rows, 96)
    below = (sample < -1.01).tobytes()
    y, intensity = below[1 :: rows.shape[1]], below[3 :: rows.shape[1]]
    is_scan = not intensity.count(1) and y.count(1) >= 18 and all(y[start::6].count(1) for start in range(6))
    return is_scan and sum(1e-3 < abs(x) < 1e7 and abs(x) != 2 for x in sample[::8, 0].tolist()) >= 6  # no float64


def _check_width(values: np.ndarray, width: int) -> None:
    with np.errstate(invalid="ignore"):
        kind = "float64" if _are_float64(values) else "float32"
        if kind == "float64":
            values = values[: len(values) // 2 * 2].view("<f8")
        found = _true_width(values, width)
        if kind == "float32" and found == width and not _is_noise(_spread(_rows(values, width), 400)[:, :3]):
            return
    remedy = "name its columns with --columns (data.columns)"
    if found != width or kind == "float64":
        names = ["x", "y", "z", "intensity", *"_" * found][:found]
        example = ("float64:" if kind == "float64" else "") + ",".join(names)
        remedy = f"they look like rows of {found} {kind}; {remedy}, such as {example}"
    fitting = [other for other in WIDTHS if len(values) % other == 0 and (other != width or kind == "float64")]
    sizes_fit = f". Its size fits a width of {', '.join(map(str, fitting))}" if fitting else ""
    raise ValueError(f"its values make no sense at a row width of {width} float32; {remedy}{sizes_fit}")


def _are_float64(values: np.ndarray) -> bool:
    """Read as float32, their high halves lie between 1 and 1,000, and their low ones are 0, ±2 or of any size."""
    sizes = np.abs(_spread(_rows(values, 4), 400))
    low, high = sizes[:, ::2], sizes[:, 1::2]
    ordinary = np.count_nonzero((low > 1e-3) & (low < 1e7) & (low != 2))
    return bool(((high > 1) & (high < 1000)).sum(0).min() > max(ordinary, 4) and ordinary < len(sizes) / 2)


def _is_noise(xyz: np.ndarray) -> bool:
    """The largest float, which some drivers put for no return, is no noise."""
    sizes = np.abs(xyz)
    return bool(np.mean(((sizes > 1e12) & (sizes < 1e38)) | ((sizes < 1e-18) & (sizes > 0))) > 0.05)


def _true_width(values: np.ndarray, assumed: int) -> int:
    """The width at which the columns differ most from each other, if that is far more than at `assumed`.

    At a wrong width every column is the same mixture of the true ones. This is a Kruskal-Wallis test, of the values
    and of their sizes, in runs from all over the file.
    """
    length = min(BLOCK, len(values))
    starts = np.linspace(0, len(values) - length, min(len(values) // length, BLOCKS)).astype(int)
    runs = np.nan_to_num(values[starts[:, None] + np.arange(length)])
    ranks = np.array([[np.searchsorted(np.sort(run), run) for run in kind] for kind in (runs, np.abs(runs))])
    ranks = ranks - ranks.mean(2, keepdims=True)
    total = np.square(ranks).sum((1, 2)).clip(1)

    def explained(width: int) -> float:
        """The share of the ranks' variance that lies between the columns, less what chance gives on average."""
        rows = ranks[:, :, : length // width * width].reshape(2, len(runs), -1, width)
        return (np.square(rows.sum(2)).sum((1, 2)) / rows.shape[2] / total).max() - (width - 1) / length

    shares = {width: explained(width) for width in WIDTHS}
    for width, share in shares.items():
        by_chance = (20 + 6 * width**0.5) / (length * len(runs) ** 0.5)  # less than once in a million files
        if width % assumed and share > max(2 * shares[assumed], by_chance):
            return next(width for width, share in shares.items() if share > 0.9 * max(shares.values()))
    # Lasers that fire in turn also make rows differ in turn, so a multiple needs rows that cannot be points.
    for times in 2, 3, 4:
        rows = _spread(_rows(values, times * assumed), 1000).reshape(-1, times, assumed)
        xyz = np.nan_to_num(rows[:, :, :3].transpose(1, 2, 0).copy())
        is_no_place = (np.abs(xyz) <= 1.01).all((1, 2)) | (xyz == np.floor(xyz)).all(2).any(1)
        if len(rows) >= 24 and is_no_place[1:].all() and not is_no_place[0] and np.abs(xyz[0]).max() > 2:
            return times * assumed
    return assumed
