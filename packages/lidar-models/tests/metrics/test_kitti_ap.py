"""KITTI's AP, against the kit's recorded curves and against its rules spelled out in loops."""

import tarfile

import numpy as np
import pytest
import shapely

from lidar_models.datasets.kitti.results import score_folders
from lidar_models.files.kitti_objects import parse_objects
from lidar_models.metrics.kitti import average_precisions, precision_curves

LEVELS = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}
CAR = "Car 0 0 0 100 100 200 200 1.5 2 4 0 1 10 0"


def test_the_kits_curves_on_real_detections(samples):
    source = samples / "data/evaluators/kitti_object"

    def read(name, scored):
        with tarfile.open(source / f"{name}.tar.gz") as archive:
            texts = [(entry.name, archive.extractfile(entry).read().decode()) for entry in archive if entry.isfile()]
        return parse_objects(sorted(texts)[:7480], scored=scored)

    curves = precision_curves(read("label_2", False), read("detections", True))
    for kind, name in {
        "2d": "detection",
        "bev": "detection_ground",
        "3d": "detection_3d",
        "aos": "orientation",
    }.items():
        ours = [curves[f"Car/{kind}/{level}"] for level in LEVELS]
        np.testing.assert_allclose(ours, np.loadtxt(source / f"stats_car_{name}.txt"), atol=1e-6)


def crowded_frame(random):
    """Rows of a type and 15 numbers, where results compete for labels, with tied scores and borderline heights."""
    labels, results = [], []
    for _ in range(random.integers(0, 8)):
        left, top = random.uniform(0, 60, 2)
        image_box = [left, round(top), left + 50, round(top) + random.choice([24, 25, 30, 40, 41, 60])]
        box = [1.5, 1.6, 3, random.uniform(-2, 2), 1, random.uniform(10, 12), random.uniform(-3, 3)]
        numbers = np.array([random.choice([0, 0.15, 0.3, 0.6]), random.choice([0, 0, 1, 2, 3]), 0, *image_box, *box, 0])
        name = random.choice(["Car", "Car", "Van", "Pedestrian", "Person_sitting", "Cyclist", "Truck", "DontCare"])
        labels.append((name, numbers))
        for _ in range(random.integers(0, 4)):
            noisy = numbers + random.normal(0, [0, 0, 1, 3, 3, 3, 3, *[0.08] * 7, 0])
            noisy[14] = random.integers(1, 30) / 30
            results.append((random.choice([name.replace("DontCare", "Car"), "Car", "Pedestrian"]), noisy))
    return labels, results


def overlap(kind, label, result):
    if kind in ("2d", "own"):
        a, b = shapely.box(*label[3:7]), shapely.box(*result[3:7])
        return (a & b).area / (b if kind == "own" else a | b).area

    def footprint(row):
        _, width, length, x, _, z, rotation = row[7:14]
        corners = np.array([1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j]) / 2
        points = (corners.real * length + 1j * corners.imag * width) * np.exp(-1j * rotation) + x + 1j * z
        return shapely.Polygon(np.column_stack([points.real, points.imag]))

    a, b = footprint(label), footprint(result)
    if kind == "bev":
        return (a & b).area / (a | b).area
    shared = (a & b).area * max(0, min(label[11], result[11]) - max(label[11] - label[7], result[11] - result[7]))
    return shared / (a.area * label[7] + b.area * result[7] - shared)


def by_the_rules(frames, overlaps, name, kind, level):
    """AP and AOS."""
    limit, (height, occlusion, truncation) = 0.7 if name == "Car" else 0.5, LEVELS[level]
    neighbour = {"Car": "Van", "Pedestrian": "Person_sitting"}.get(name)

    def is_valid(kind, row):
        return kind == name and row[6] - row[4] > height and row[1] <= occlusion and row[0] <= truncation

    def run(threshold):
        hits, false = [], 0
        for (labels, results), table in zip(frames, overlaps, strict=True):
            low = [row[6] - row[4] < height for _, row in results]
            free = [j for j, (of, row) in enumerate(results) if (of == name or low[j]) and row[14] >= (threshold or 0)]
            for i, label in enumerate(labels):
                near = [j for j in free if table[kind][i][j] > limit and label[0] in (name, neighbour)]
                if not near:
                    continue
                tall = [j for j in near if not low[j]]
                if threshold is None:
                    best = max(near, key=lambda j, rows=results: rows[j][1][14])
                else:
                    best = max(tall, key=table[kind][i].__getitem__) if tall else near[0]
                free.remove(best)
                if is_valid(*label) and not low[best]:
                    hits.append((results[best][1][14], (1 + np.cos(label[1][2] - results[best][1][2])) / 2))
            regions = [i for i, label in enumerate(labels) if label[0] == "DontCare" and kind == "2d"]
            false += sum(not low[j] and not any(table["own"][i][j] > limit for i in regions) for j in free)
        return hits, false

    valid = sum(is_valid(*label) for labels, _ in frames for label in labels)
    scores, recall, points = sorted((score for score, _ in run(None)[0]), reverse=True), 0, []
    for i, score in enumerate(scores):
        if i == len(scores) - 1 or not (i + 2) / valid - recall < recall - (i + 1) / valid:
            hits, false = run(score)
            points.append(np.array([len(hits), sum(similar for _, similar in hits)]) / (len(hits) + false))
            recall += 1 / 40
    return sum((np.max(points[slot:], axis=0) for slot in range(1, len(points))), np.zeros(2)) * 100 / 40


def test_all_classes_follow_the_rules():
    random = np.random.default_rng(0)
    frames = [crowded_frame(random) for _ in range(120)]
    overlaps = [
        {kind: [[overlap(kind, a, b) for _, b in results] for _, a in labels] for kind in ("2d", "own", "bev", "3d")}
        for labels, results in frames
    ]

    def parse(side):
        lines = ([" ".join([name, *map(str, row[: 14 + side])]) for name, row in frame[side]] for frame in frames)
        return parse_objects(enumerate(map("\n".join, lines)), scored=bool(side))

    expected = {}
    for name in ("Car", "Pedestrian", "Cyclist"):
        for level in LEVELS:
            for kind in ("bev", "3d", "2d"):
                expected[f"{name}/{kind}/{level}"], similarity = by_the_rules(frames, overlaps, name, kind, level)
            expected[f"{name}/aos/{level}"] = similarity
    assert min(value for key, value in expected.items() if key.endswith("hard")) > 0
    assert average_precisions(parse(0), parse(1)) == pytest.approx(expected, abs=1e-9)


def test_results_in_2d_alone_and_none_at_all():
    labels = parse_objects(enumerate([CAR] * 41))
    flat = "Car -1 -1 -10 100 100 200 200 -1 -1 -1 -1000 -1000 -1000 -10 0.5"
    scores = average_precisions(labels, parse_objects(enumerate([flat] * 41), scored=True))
    assert (scores["Car/2d/easy"], scores["Car/3d/easy"], "Car/aos/easy" in scores) == (100, 0, False)
    assert set(average_precisions(labels, parse_objects([], scored=True)).values()) == {0}


def test_which_frames_count(tmp_path):
    labels, results = tmp_path / "training/label_2", tmp_path / "results/data"
    for folder, count, text in [(labels, 200, CAR), (results, 100, f"{CAR} 0.5")]:
        folder.mkdir(parents=True)
        for number in range(count):
            (folder / f"{number:06d}.txt").write_text(text)

    def score(**options):
        return score_folders(labels, results.parent, **options)["Car/3d/easy"]

    with pytest.raises(FileNotFoundError, match=r"100 of the 200 frames .* 000100\.txt; pass --missing"):
        score()
    assert (score(missing="skip"), score(missing="empty")) == (100, 50)
    (tmp_path / "ImageSets").mkdir()
    (tmp_path / "ImageSets/val.txt").write_text("\n".join(map(str, range(100))))
    assert score() == 100
    for number in range(25):
        (results / f"{number:06d}.txt").unlink()
    with pytest.raises(FileNotFoundError, match="25 of the 100 frames of val"):
        score()
    assert score(missing="empty") == 75
    with pytest.raises(ValueError, match="did you mean 'skip'"):
        score(missing="skipp")
    with pytest.raises(ValueError, match="125 result files have no labels"):
        score_folders(results, labels)
    with pytest.raises(ValueError, match="line 1: expected a type, 14 finite numbers and a score"):
        score_folders(labels, labels)
    with pytest.raises(FileNotFoundError, match=r"has no \.txt files"):
        score_folders(labels, tmp_path)
