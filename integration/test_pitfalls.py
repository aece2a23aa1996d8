"""Faults that users keep meeting in point-cloud libraries, on every kind of network and in every package.

Those that only one op can have are among its own tests; docs/development.md says where.
"""

import importlib
import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from lidar_models import Cloud, create_model
from lidar_models.models.detection import BoxBatch
from lidar_models.recipes import RECIPES

# The last small recipe of each network.
ON_CLOUDS = ("segment", "detect")
NETWORKS = {r.model.name: name for name, r in RECIPES.items() if name.endswith("-small") and r.task in ON_CLOUDS}
COARSE = {"centerpoint": {"voxel_edges": (0.8, 0.8, 0.5), "min_score": 0}, "lasernet": {"width": 64, "min_score": 0}}
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


@pytest.fixture(params=NETWORKS)
def model(request):
    return create_model(NETWORKS[request.param], settings={"model": COARSE.get(request.param, {})}).eval()


def scan(count=400):
    return (np.random.default_rng(0).uniform([4, -3, -1.7, 0], [9, 3, 0.3, 1], (count, 4))).astype(np.float32)


def values(result):
    return np.column_stack([result.scores, getattr(result, "labels", getattr(result, "boxes", None))])


def rows_for(model, count):
    return model.config.network_input(Cloud.from_rows(scan(count)))[0]


def loss_of(model, points, batch=None):
    output = model(points, batch)
    if model.config.task == "segment":
        return output.float().square().sum()
    nothing = BoxBatch(torch.zeros(0, 7), torch.zeros(0).long(), torch.zeros(0).long())
    return sum(model.network.loss(output, nothing).values())


@pytest.mark.parametrize("sizes", [(0,), (1,), (100, 0, 1)])
@pytest.mark.parametrize("away", [0, 900])
def test_training_goes_on_with_next_to_no_points_or_all_out_of_range(model, sizes, away):
    points = rows_for(model, sum(sizes))
    points[:, 0] += away
    loss_of(model.train(), points, torch.repeat_interleave(torch.tensor(sizes))).backward()
    assert all(value.grad.isfinite().all() for value in model.parameters())


def test_rows_with_no_return_change_nothing_else(model):
    holes = np.array([[np.nan, 1, 1, 0], [0, 0, 0, 0.5], [1, -np.inf, 1, 0]], np.float32)
    expected, result = values(model.predict(scan())), values(model.predict(np.insert(scan(), [0, 9, 9], holes, 0)))
    if model.config.task == "segment":
        expected = np.insert(expected, [0, 9, 9], [0, -1], 0)
    np.testing.assert_array_equal(result, expected)
    assert len(values(model.predict(holes[:0]))) == 0
    points = rows_for(model, 9)
    points[3, 1] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        model(points)


def test_any_type_and_layout_gives_the_same_and_is_not_changed(model):
    expected, wide = values(model.predict(scan())), np.asfortranarray(np.repeat(scan(), 2, 0), np.float64)[::2]
    wide.flags.writeable = False
    for rows in wide, torch.tensor(scan()), scan().astype(">f4"):
        np.testing.assert_array_equal(values(model.predict(rows)), expected)
        np.testing.assert_array_equal(rows, scan())


def test_far_apart_points_and_map_coordinates(model):
    assert np.isfinite(values(model.predict([[-350, 0.01, 0, 0.5], [350, 0.01, 0, 0.5]]))).all()
    rows, shift = np.round(scan().astype(float) * 1024) / 1024, np.array([500_000, 4_000_000, 0, 0])
    if model.config.model.needs_sensor:
        with pytest.raises(ValueError, match="subtract the sensor's position"):
            model.predict(rows + shift)
    else:
        np.testing.assert_array_equal(model.predict(rows + shift).scores, model.predict(rows + shift / 1000).scores)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [True, False])
def test_half_precision_stays_finite_with_16_bit_intensities(model, training, dtype, autocast):
    points = rows_for(model, 300)
    if "intensity" in model.config.channels:
        points[::2, 3] = 65535
    with torch.autocast("cpu", dtype, enabled=autocast):
        assert loss_of((model if autocast else model.to(dtype)).train(training), points).isfinite()


def test_threads_and_forked_workers_give_the_same(model, python_threads):
    def scores(_=None):
        return model.predict(scan()).scores

    before, results = torch.get_num_threads(), []
    for threads in 1, 2, before:
        torch.set_num_threads(threads)
        results.append(scores())
        assert torch.get_num_threads() == threads
    results += python_threads.map(scores, range(2))
    if sys.platform == "linux":
        options = {"num_workers": 1, "multiprocessing_context": multiprocessing.get_context("fork"), "timeout": 120}
        results += torch.utils.data.DataLoader([0], collate_fn=scores, **options)
    np.testing.assert_array_equal(scores(), results[2])
    for result in results:
        np.testing.assert_allclose(result, results[0], atol=1e-4)


def test_a_nuscenes_scale_is_rescaled_or_named(model):
    if "intensity" in model.config.channels:
        loud = scan() * np.float32([1, 1, 1, 256])
        np.testing.assert_array_equal(values(model.predict(loud, intensity_scale=256)), values(model.predict(scan())))
        with pytest.raises(ValueError, match="intensities run from"):
            model.predict(loud)
    else:
        np.testing.assert_array_equal(values(model.predict(scan()[:, :3])), values(model.predict(scan())))


@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache with XDG_CACHE_HOME")
@pytest.mark.parametrize(
    ("package", "call"),
    [
        ("serialize_pc", "serialize_pc.encode(torch.arange(90).view(30, 3), order='hilbert', depth=7)"),
        ("rangeview", "rangeview.nms_rotated(torch.rand(30, 7), torch.rand(30), iou_threshold=0.05)"),
        ("mmae3d", "mmae3d.knn(torch.rand(1, 9, 3), torch.rand(1, 99, 3), 4)"),
        ("lidar_models", "lidar_models.metrics.greedy.match_greedily(*torch.randint(5, (2, 9)).numpy())"),
    ],
)
def test_a_read_only_install_on_a_cpu_without_avx512(package, call, tmp_path):
    """Files stand where the cache folders would, which stops root too. linkconv has its own such tests."""
    module = importlib.import_module(call.partition("(")[0].rpartition(".")[0])
    source = Path(sys.modules[package].__file__).parent
    shutil.copytree(source, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    for blocker in [*(path.parent / "__pycache__" for path in tmp_path.rglob("__init__.py")), tmp_path / "home"]:
        blocker.touch()
    environment = {"PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "home"), "NUMBA_CACHE_DIR": ""}
    environment |= {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    code = f"import torch, {module.__name__}; torch.manual_seed(0); print({package}.__file__, {call}.tolist())"
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    expected = eval(call, {"torch": torch, package: sys.modules[package]}).tolist()
    assert done.stdout.strip() == f"{tmp_path / package / '__init__.py'} {expected}", done.stderr
