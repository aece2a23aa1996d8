"""nuScenes' mAP, five errors and detection score (NDS), as its development kit computes them."""

from collections.abc import Sequence

import numpy as np

from lidar_models.files.nuscenes_results import BICYCLE_RACK, BOX, CLASSES, headings, pose_matrix
from lidar_models.metrics.greedy import match_greedily, squares, touching_pairs

DISTANCES = (0.5, 1.0, 2.0, 4.0)  # metres between the centres of a match
ERROR_DISTANCE = 2.0
RECALLS = np.linspace(0, 1, 101)
FIRST_RECALL = 11  # those up to 0.1 do not count
LEAST_PRECISION = 0.1
ERRORS = ("mate", "mase", "maoe", "mave", "maae")  # translation, scale, orientation, velocity, attribute
UNDEFINED_ERRORS = {"traffic_cone": ("maoe", "mave", "maae"), "barrier": ("mave", "maae")}
RANGES = {"motorcycle": 40, "bicycle": 40, "pedestrian": 40, "barrier": 30, "traffic_cone": 30}  # the others: 50 m


class _Rows:
    """The boxes of all frames, in one array."""

    def __init__(self, boxes: Sequence[np.ndarray]) -> None:
        self.boxes = np.concatenate([frame.view(f"V{BOX.itemsize}") for frame in boxes]).view(BOX)  # as bytes: quicker
        self.frames = np.repeat(np.arange(len(boxes)), [len(frame) for frame in boxes])
        self.labels = self.boxes["label"].copy()  # contiguous, since every class reads it

    def of_class(self, label: int) -> tuple[np.ndarray, np.ndarray]:
        rows = np.flatnonzero(self.labels == label)
        return self.frames[rows], self.boxes.take(rows)


def detection_scores(
    labels: Sequence[np.ndarray], detections: Sequence[np.ndarray], egos: np.ndarray
) -> dict[str, float]:
    """In percent "nds", "map" and "ap/CLASS", and `ERRORS` in their own units.

    Each frame has an array of `BOX` for its labels, bicycle racks included, one for its detections, and in `egos`
    the vehicle's x and y.
    """
    truth, found = _Rows(labels), _Rows(detections)
    racks = truth.of_class(BICYCLE_RACK)
    precisions, errors = {}, {}
    for label, name in enumerate(CLASSES):
        wanted, offered = (_scored(name, *side.of_class(label), egos, racks) for side in (truth, found))
        precisions[name], errors[name] = _score_class(name, *wanted, *offered)
    mean_precision = np.mean(list(precisions.values()))
    mean_errors = {
        key: np.mean([errors[name][key] for name in CLASSES if key not in UNDEFINED_ERRORS.get(name, ())])
        for key in ERRORS
    }
    nds = (5 * mean_precision + sum(max(0, 1 - error) for error in mean_errors.values())) / 10
    scores = {"nds": 100 * nds, "map": 100 * mean_precision, **mean_errors}
    scores |= {f"ap/{name}": 100 * precision for name, precision in precisions.items()}
    return {key: float(value) for key, value in scores.items()}


def _scored(
    name: str, frames: np.ndarray, boxes: np.ndarray, egos: np.ndarray, racks: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Apply the kit's filters: drop the boxes that are too far away, hold no point, or are cycles in a rack."""
    centers = boxes["translation"]
    kept = (_lengths(centers[:, :2] - egos[frames]) < RANGES.get(name, 50)) & (boxes["empty"] == 0)
    for frame, rack in zip(*racks, strict=True) if name in ("bicycle", "motorcycle") else ():
        rows = slice(*np.searchsorted(frames, [frame, frame + 1]))
        pose = pose_matrix(np.concatenate([rack["translation"], rack["rotation"]]))
        offsets = (centers[rows] - pose[:3, 3]) @ pose[:3, :3]
        kept[rows] &= (np.abs(offsets) > rack["size"][[1, 0, 2]] / 2).any(1)
    return frames[kept], boxes.compress(kept)


def _score_class(
    name: str, label_frames: np.ndarray, labels: np.ndarray, frames: np.ndarray, detections: np.ndarray
) -> tuple[float, dict[str, float]]:
    """The AP, averaged over `DISTANCES`, and the errors."""
    ranking = np.argsort(detections["score"], kind="stable")[::-1]  # of equal scores, the later comes first
    scores, ranks = detections["score"][ranking], np.empty_like(ranking)
    ranks[ranking] = np.arange(len(ranking))
    centers, label_centers = detections["translation"][:, :2].copy(), labels["translation"][:, :2].copy()
    row, label = touching_pairs(frames, squares(centers, 0), label_frames, squares(label_centers, max(DISTANCES)))
    gaps = _lengths(centers[row] - label_centers[label])
    by_rank = np.lexsort((gaps, ranks[row]))  # each detection in turn takes the nearest free label
    rank, label, gaps = ranks[row[by_rank]], label[by_rank], gaps[by_rank]

    precisions, errors = np.zeros((len(DISTANCES), len(RECALLS))), dict.fromkeys(ERRORS, 1.0)
    for precision, distance in zip(precisions, DISTANCES, strict=True):
        pairs = np.flatnonzero(gaps < distance)
        matches = pairs[match_greedily(rank[pairs], label[pairs])]
        if not len(matches):
            continue
        hits = np.bincount(rank[matches], minlength=len(scores)).cumsum()
        recalls = hits / len(labels)
        precision[:] = np.interp(RECALLS, recalls, hits / np.arange(1, len(hits) + 1), right=0)
        if distance == ERROR_DISTANCE:
            thresholds = np.trim_zeros(np.interp(RECALLS, recalls, scores, right=0), "b")[FIRST_RECALL:]
            matched = detections[ranking[rank[matches]]]
            for key, values in _match_errors(name, labels[label[matches]], matched).items():
                errors[key] = _mean_error(values, matched["score"], thresholds)
    return (precisions[:, FIRST_RECALL:] - LEAST_PRECISION).clip(0).mean() / (1 - LEAST_PRECISION), errors


def _match_errors(name: str, labels: np.ndarray, detections: np.ndarray) -> dict[str, np.ndarray]:
    """The five true-positive errors of each match; NaN where a label's velocity or attribute is unknown."""
    period = np.pi if name == "barrier" else 2 * np.pi
    shared = np.minimum(labels["size"], detections["size"]).prod(1)
    turns = headings(labels["rotation"]) - headings(detections["rotation"])
    return {
        "mate": _lengths((labels["translation"] - detections["translation"])[:, :2]),
        "mase": 1 - shared / (labels["size"].prod(1) + detections["size"].prod(1) - shared),
        "maoe": np.abs((turns + period / 2) % period - period / 2),
        "mave": _lengths(labels["velocity"] - detections["velocity"]),
        "maae": np.where(labels["attribute"] == 0, np.nan, labels["attribute"] != detections["attribute"]),
    }


def _mean_error(errors: np.ndarray, scores: np.ndarray, thresholds: np.ndarray) -> float:
    """The running mean of the errors by falling score, read off at each threshold, and averaged."""
    known = np.cumsum(~np.isnan(errors))
    if not len(thresholds) or not known[-1]:
        return 1.0
    running = np.nancumsum(errors) / np.maximum(known, 1)
    return np.interp(thresholds, scores[::-1], running[::-1]).mean()


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(vectors[:, 0] ** 2 + vectors[:, 1] ** 2)
