"""nuScenes' boxes and detection scores, against the development kit in its own environment."""

import json
import os
import shutil
import subprocess
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from lidar_models.datasets.nuscenes.detection import NuScenesDetection
from lidar_models.files.nuscenes_results import ATTRIBUTES, CLASSES
from lidar_models.simulator import simulate
from lidar_models_fixtures import TINY_SENSOR

KIT = """
import json, sys
import numpy as np
from nuscenes import NuScenes
from nuscenes.eval.common.config import config_factory
from nuscenes.eval.common.utils import quaternion_yaw
from nuscenes.eval.detection.evaluate import DetectionEval
from nuscenes.eval.detection.utils import category_to_detection_name
from pyquaternion import Quaternion

root, *submissions = sys.argv[1:]
kit, answer = NuScenes("v1.0-mini", root, verbose=False), {"boxes": {}}
for path in submissions:
    evaluation = DetectionEval(kit, config_factory("detection_cvpr_2019"), path, "mini_val", root, verbose=False)
    answer[path] = evaluation.evaluate()[0].serialize()
for sample in kit.sample[::4]:
    scan, rows = kit.get("sample_data", sample["data"]["LIDAR_TOP"]), []
    for box in kit.get_sample_data(scan["token"])[1]:
        row, name = kit.get("sample_annotation", box.token), category_to_detection_name(box.name)
        velocity = kit.box_velocity(box.token)
        for table in ("ego_pose", "calibrated_sensor"):
            velocity = Quaternion(kit.get(table, scan[table + "_token"])["rotation"]).inverse.rotation_matrix @ velocity
        if name and row["num_lidar_pts"] + row["num_radar_pts"]:
            rows.append([name, *box.center, *box.wlh[[1, 0, 2]], quaternion_yaw(box.orientation), *velocity[:2]])
    answer["boxes"][sample["token"]] = rows
with open(root + "/answer.json", "w") as file:
    json.dump(answer, file)
"""
ERRORS = {"mate": "trans_err", "mase": "scale_err", "maoe": "orient_err", "mave": "vel_err", "maae": "attr_err"}


@pytest.fixture(scope="module")
def kit_python():
    if python := os.environ.get("NUSCENES_PYTHON"):
        return [python]
    if not (uv := os.environ.get("HATCH_UV")):  # hatch sets this, and is installed beside it or on the path
        pytest.skip("needs nuscenes-devkit: use `hatch run`, or set NUSCENES_PYTHON to a python that has it")
    return [shutil.which("hatch", path=Path(uv).parent) or "hatch", "--env", "nuscenes", "run", "python"]


def table(root, name):
    return json.loads((root / f"v1.0-mini/{name}.json").read_text())


def complete_copy(source, root):
    """The real sample with the tables that the kit insists on. The attributes' names are arbitrary."""
    shutil.copytree(source / "v1.0-mini", root / "v1.0-mini", copy_function=shutil.copyfile)
    (root / "v1.0-mini").chmod(0o755)
    (root / "samples").symlink_to(source / "samples")
    (root / "map.png").touch()
    tokens = sorted({token for row in table(root, "sample_annotation") for token in row["attribute_tokens"]})
    log = table(root, "scene")[0]["log_token"]
    tables = {
        "attribute": [{"token": token, "name": name} for token, name in zip(tokens, ATTRIBUTES[1:], strict=False)],
        "visibility": [],
        "log": [{"token": log}],
        "map": [{"token": "map", "filename": "map.png", "log_tokens": [log]}],
    }
    for name, rows in tables.items():
        (root / f"v1.0-mini/{name}.json").write_text(json.dumps(rows))


def perturbed_submission(root, tokens, random):
    """As another program might write it: tilted boxes, tied scores, unknown velocities, and samples in any order."""
    categories = {row["token"]: row["name"] for row in table(root, "category")}
    kinds = {row["token"]: categories[row["category_token"]] for row in table(root, "instance")}
    attributes, boxes = {row["token"]: row["name"] for row in table(root, "attribute")}, defaultdict(list)
    for row in table(root, "sample_annotation"):
        kind = kinds[row["instance_token"]].replace("cone", "_cone").replace("construction", "construction_vehicle")
        name = next((name for name in CLASSES if name in kind), "car")
        for _ in range(random.choice([0, 1, 1, 2])):
            turn = Rotation.from_quat(np.roll(row["rotation"], -1)) * Rotation.from_rotvec(
                random.normal(0, [0.1, 0.1, 0.9])
            )
            true_attribute = attributes[row["attribute_tokens"][0]] if row["attribute_tokens"] else ""
            box = {
                "sample_token": row["sample_token"],
                "translation": random.normal(row["translation"], random.choice([0.1, 0.5, 2])).tolist(),
                "size": (row["size"] * random.uniform(0.7, 1.3, 3)).tolist(),
                "rotation": np.roll(turn.as_quat(), 1).tolist(),
                "velocity": [np.nan] * 2 if random.random() < 0.05 else random.normal(0, 0.3, 2).tolist(),
                "detection_name": name if random.random() < 0.9 else random.choice(CLASSES),
                "detection_score": round(random.random(), 2),
                "attribute_name": true_attribute if random.random() < 0.7 else random.choice(ATTRIBUTES),
            }
            boxes[row["sample_token"]].append(box)
    return json.dumps({"meta": {}, "results": {token: boxes[token] for token in random.permutation(tokens).tolist()}})


def perturbed(objects, random):
    noise = random.normal(0, [0.4, 0.4, 0.1, 0.02, 0.02, 0.02, 0.3], (len(objects), 7))
    velocities = objects.velocities + random.normal(0, 0.2, (len(objects), 2))
    found = replace(objects, boxes=objects.boxes + noise, velocities=velocities, scores=random.random(len(objects)))
    return found[random.random(len(objects)) < 0.8]


@pytest.mark.parametrize("source", ["simulated", "real"])
def test_boxes_and_scores_are_the_kits(source, kit_python, tmp_path, request):
    if source == "real":
        complete_copy(request.getfixturevalue("samples") / "data/nuscenes", tmp_path)
    else:
        simulate(tmp_path, format="nuscenes", train_scenes=0, val_scenes=2, frames=3, sensor=TINY_SENSOR)
    dataset, random = NuScenesDetection(tmp_path), np.random.default_rng(0)
    frames, ours, theirs = dataset.frames("trainval"), tmp_path / "ours.json", tmp_path / "theirs.json"
    found = [perturbed(dataset.objects(frame), random) for frame in frames]
    dataset.write_submission(ours, "trainval", zip(frames, found, strict=True))
    theirs.write_text(perturbed_submission(tmp_path, [frame.sample_token for frame in frames], random))
    (tmp_path / "kit.py").write_text(KIT)
    command = [*kit_python, "-I", *map(str, (tmp_path / "kit.py", tmp_path, ours, theirs))]
    subprocess.run(command, cwd=request.config.rootpath, check=True)
    answer = json.loads((tmp_path / "answer.json").read_text())

    for path, scores in {ours: dataset.score("trainval", found), theirs: dataset.score_submission(theirs)}.items():
        kit = answer[str(path)]
        expected = {"nds": 100 * kit["nd_score"], "map": 100 * kit["mean_ap"]}
        expected |= {key: kit["tp_errors"][name] for key, name in ERRORS.items()}
        expected |= {f"ap/{name}": 100 * value for name, value in kit["mean_dist_aps"].items()}
        assert 5 < scores["map"] < 90
        assert scores == pytest.approx(expected, abs=1e-9)

    by_token = {frame.sample_token: frame for frame in frames}
    for token, rows in answer["boxes"].items():
        objects = dataset.objects(by_token[token])
        assert [CLASSES[label] for label in objects.box_labels] == [row[0] for row in rows]
        np.testing.assert_allclose(np.hstack([objects.boxes, objects.velocities]), [row[1:] for row in rows], atol=1e-5)
