import json
from types import SimpleNamespace

import laspy
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from lidar_models import Cloud, create_model, load_model, load_recipe, read_cloud, train
from lidar_models.core.tiling import tiled
from lidar_models.datasets import OwnScans
from lidar_models.datasets.clips import Clip
from lidar_models.models.detection import BoxBatch
from lidar_models.structures.tiles import Tiles
from lidar_models.tasks import assemble
from lidar_models_fixtures import write_las

UTM = np.array([500_000, 4_000_000, 300])


def town(seed=0, width=120, count=40_000):
    """Sloping ground (2), and flat roofs (6) that are 8 m wide on a grid of 20 m."""
    xy = np.random.default_rng(seed).uniform(0, width, (count, 2))
    roofs = (np.abs(xy % 20 - 10) < 4).all(1)
    return np.column_stack([xy, 0.02 * xy[:, 0] + 5 * roofs]) + UTM, np.where(roofs, 6, 2)


@given(count=st.integers(0, 300), spread=st.sampled_from([(0, 0), (3, 3), (99, 1), (40, 70), (1e6, 1e6)]))
def test_tiles_answer_for_each_point_once_and_see_all_near_it(count, spread):
    xyz = np.random.default_rng(count).uniform(0, 1, (count, 3)) * [*spread, 5] + UTM
    xyz[::7], xyz[3::50] = np.nan, 0
    cloud, answered = Cloud(xyz), np.zeros(count, int)
    for tile in Tiles(cloud, 10):
        answered[tile.rows[tile.inner]] += 1
        np.testing.assert_array_equal(tile.cloud.xyz + tile.origin, xyz[tile.rows])
        assert np.abs(tile.cloud.xyz[:, :2]).max() <= 5
        assert np.percentile(tile.cloud.xyz[:, 2], 2) == pytest.approx(-1.7)
        gaps = np.abs(xyz[:, None, :2] - xyz[tile.rows[tile.inner], :2]).max(2).min(1)
        assert set(np.flatnonzero(gaps < 0.999)) <= set(tile.rows)
    np.testing.assert_array_equal(answered, cloud.returns())


def test_a_scans_model_takes_a_survey_wherever_it_lies(run):
    model, (xyz, _) = load_model(run), town(count=5000)
    rows = np.column_stack([np.round(xyz * 64) / 64, np.full(len(xyz), 0.3)])
    labels = model.predict(rows).labels
    assert labels.min() >= 0
    np.testing.assert_array_equal(model.predict(rows - [2**18, 2**21, 512, 0]).labels, labels)
    for far, cause in (rows, "subtract the sensor's position"), (rows * [1e6, 1, 1, 1], "past the limit"):
        with pytest.raises(ValueError, match=cause):
            (model if "limit" in cause else create_model("lasermix-fidnet-semantickitti-small")).predict(far)


def test_training_sees_the_tiles_that_prediction_does(tmp_path):
    (xyz, labels), seen = town(count=3000), []
    model = create_model("minkunet-semantickitti-small", settings={"tile_size": 50, "input_channels": list("xyz")})
    model.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model.predict(xyz)
    clips = tiled([Clip(Cloud(xyz), (), labels)], model.config, tmp_path / "tiles")
    assert len(seen) == 9
    torch.testing.assert_close([model.config.network_input(clip.cloud)[0] for clip in clips], seen, rtol=0, atol=0)


def test_one_las_file_trains_a_model_that_labels_another(command, tmp_path):
    for name, seed in ("data", 0), ("new", 1):
        (tmp_path / name).mkdir()
        xyz, truth = town(seed)
        write_las(tmp_path / name / "a.laz", xyz, classification=truth if name == "data" else 0 * truth + 1)
    (left, _), (right, _) = (OwnScans(tmp_path / "data").scans(split)[0] for split in ("train", "val"))
    assert len(right) == pytest.approx(8000, rel=0.01)
    assert (left.xyz.max(0) <= right.xyz.min(0)).any()

    settings = {"steps": 60, "model.channels": 16, "tile_size": 40, "optimizer.warmup_steps": 5, "validations": 0}
    model = train("link-encoder-semantickitti-small", tmp_path / "data", out=tmp_path / "run", settings=settings)
    assert (model.classes, model.config.model.voxel_size) == (("ground", "building"), pytest.approx(0.6, abs=0.06))
    assert json.loads(command("eval", tmp_path / "run", "--data", tmp_path / "data", "--json"))["miou"] > 95
    command("predict", tmp_path / "run", tmp_path / "new", "--out", tmp_path / "out")
    result = laspy.read(tmp_path / "out/a.laz")
    assert ((result.prediction == truth).mean() > 0.99, set(result.classification)) == (True, {1})
    command("predict", tmp_path / "run", tmp_path / "new", "--out", tmp_path / "over", "--field", "Classification")
    np.testing.assert_array_equal(read_cloud(tmp_path / "over/a.laz").fields["classification"], result.prediction)
    command("show", tmp_path / "out/a.laz", "--out", tmp_path / "a.png")

    (tmp_path / "new/a.laz").rename(tmp_path / "data/b.laz")
    settings |= {"steps": 2, "semi.method": "lasermix", "data.ignore": 1}
    train("link-encoder-semantickitti-small", tmp_path / "data", out=tmp_path / "semi", settings=settings)
    assert load_recipe(tmp_path / "semi/recipe.json").semi.method == "lasermix"
    with pytest.raises(ValueError, match="fidnet needs scans"):
        train("lasermix-fidnet-semantickitti-small", tmp_path / "data", out=tmp_path / "range")


class Peaks(nn.Linear):
    """A detector that puts a box near every high point, a little differently in each tile."""

    def forward(self, points, batch):
        return points[points[:, 2] > 1]

    def decode(self, peaks):
        boxes = torch.cat([peaks + 0.2 * torch.rand(3) - 0.1, peaks.new_tensor([4, 2, 2, 0]).expand(len(peaks), 4)], 1)
        return BoxBatch(boxes, *torch.zeros(2, len(peaks), dtype=torch.int64), torch.rand(len(peaks)))


def test_an_object_on_a_seam_is_found_once():
    ground = town(count=9000)[0] * [1, 1, 0]
    peaks = np.array([[x, y, 5] for x in range(0, 120, 8) for y in range(0, 120, 8)]) + UTM * [1, 1, 0]
    config = load_recipe("link-centerpoint-kitti-small", {"tile_size": 20, "input_channels": list("xyz")}).config()
    found = assemble(config, Peaks(1, 1)).predict(np.vstack([ground, peaks]))
    assert len(found) == len(peaks)
    assert np.abs(found.boxes[:, None, :3] - peaks).max(2).min(0).max() < 0.11


def test_a_detector_trains_on_a_survey(command, tmp_path):
    write_las(tmp_path / "a.las", town(count=9000)[0])
    centres = np.array([[x, y, 3] for x in range(10, 120, 20) for y in range(10, 120, 20)]) + UTM
    (tmp_path / "a.txt").write_text("".join(f"{x} {y} {z} 8 8 6 0 house\n" for x, y, z in centres))
    model = train(
        "link-centerpoint-kitti-small",
        tmp_path,
        out=tmp_path / ".run",
        settings={"steps": 2, "model.min_score": 0, "model.max_candidates": 9000, "model.max_kept": 9000},
    )
    assert model.config.model.bounds[:2] == (-25, -25)
    boxes = model.predict(read_cloud(tmp_path / "a.las")).boxes
    assert np.abs(boxes[:, :2] - UTM[:2] - 60).max() < 70
    command("show", tmp_path / "a.las", "--out", tmp_path / "a.png")


def test_training_never_sees_whole_what_prediction_would_tile(tmp_path):
    xyz, labels = town(count=500)
    data = SimpleNamespace(classes=["a", "b"], scans=lambda split: [(Cloud(xyz - UTM + 900), labels // 6)])
    settings = {"steps": 1, "input_channels": list("xyz")}
    with pytest.raises(ValueError, match="set tile_size"):
        train("minkunet-semantickitti-small", data, out=tmp_path / "a", settings=settings)
    train("minkunet-semantickitti-small", data, out=tmp_path / "b", settings=settings | {"tile_size": 50})


def test_a_dense_room_is_seen_whole_and_a_dense_campus_in_tiles():
    recipe, xyz = load_recipe("ptv3-s3dis"), np.random.default_rng(0).random((2_100_000, 3), np.float32)
    assert [recipe.is_survey(Cloud(width * xyz)) for width in (40, 400)] == [False, True]
