import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rangeview import SENSORS, laser_ids, project, uniform_beams

WINDOWS = [(-180, 180), (0, 360), (-45, 45), (135, -135), (135, 225), (-400, -100)]


def ring_scan(beams, columns=24):
    """In KITTI's order, with each point's laser."""
    elevation, azimuth = np.meshgrid(np.radians(beams), (np.arange(columns) + 0.5) * math.tau / columns, indexing="ij")
    rays = np.stack([np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)], 2)
    points = torch.from_numpy(rays).float().flatten(0, 1)
    return points * (5 + 20 * torch.rand(len(points), 1)), torch.arange(len(beams)).repeat_interleave(columns)


@given(st.integers(0, 150), st.sampled_from(WINDOWS), st.integers(1, 9), st.integers(1, 5), st.booleans())
def test_equals_a_loop(device, count, window, width, height, by_laser):
    points, batch = torch.randn(count, 4) * 10, torch.randint(2, (count,)) * 2
    points[count // 2 :: 5] = points[:1].clone()  # ties
    points[3::11] = 0
    laser = torch.randint(-1, height, (count,)) if by_laser else torch.full((count,), -1)
    beams = np.sort(torch.rand(height).numpy() * 100 - 50)[::-1]
    view = project(
        points.to(device), sensor=beams, width=width, azimuth_degrees=window, max_range=22, batch=batch.to(device),
        batch_size=4, laser=laser.to(device) if by_laser else None,
    )  # fmt: skip

    span, pixels, index = (window[1] - window[0]) % 360 or 360, [], np.full(4 * height * width, -1)
    ranges = np.linalg.norm(points[:, :3].double(), axis=1)
    for i, (x, y, z, _) in enumerate(points.tolist()):
        turned = (window[1] - math.degrees(math.atan2(y, x))) % 360
        row = laser[i] if laser[i] >= 0 else np.abs(beams - math.degrees(math.atan2(z, math.hypot(x, y)))).argmin()
        seen = turned <= span and 0 < ranges[i] <= 22
        pixels.append(int(batch[i] * height + row) * width + int(turned / span * width) if seen else -1)
        if seen and (index[pixels[i]] < 0 or ranges[i] < ranges[index[pixels[i]]]):
            index[pixels[i]] = i
    assert view.pixel.tolist() == pixels
    assert view.index.tolist() == index.reshape(4, height, width).tolist()
    np.testing.assert_allclose(view.ranges.cpu(), ranges, rtol=1e-6)


def test_points_on_the_axes_and_the_seam(device):
    points = torch.tensor([[-1.0, 0, 0], [-1, -1e-30, 0], [0, 1, 0], [1, 0, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1]])
    pixel = project(points.to(device), sensor=[10, -20], width=5).pixel.tolist()
    assert pixel[0] == 0
    assert pixel[1] in (0, 4)
    assert pixel[2:] == [1, 2, 3, 2, 7]


def test_real_scans_match_the_spherical_formula(samples):
    for path in sorted(samples.glob("data/semantickitti/sequences/*/velodyne/000000.bin"))[:3]:
        points = np.fromfile(path, np.float32).reshape(-1, 4)
        x, y, z, _ = points.astype(float).T
        columns = 1024 * (1 - np.arctan2(y, x) / np.pi)
        rows = 64 * (3 - np.degrees(np.arctan2(z, np.hypot(x, y)))) / 28
        clear = (np.abs(columns - columns.round()) > 1e-3) & (np.abs(rows - rows.round()) > 1e-4)
        expected = rows.clip(0, 63).astype(int) * 2048 + columns.astype(int)
        found = project(torch.from_numpy(points), sensor=uniform_beams(64, 3, -25)).pixel.numpy()
        assert clear.mean() > 0.99
        assert (found == expected)[clear].all()


def test_real_kitti_scans_give_64_lasers_and_fuller_images(samples):
    paths = sorted(samples.glob("data/*kitti/**/velodyne/*.bin"))
    assert len(paths) > 30
    for path in paths:
        points = torch.from_numpy(np.fromfile(path, np.float32).reshape(-1, 4))
        azimuth = np.arctan2(points[:, 1].double().numpy(), points[:, 0].double().numpy()) % math.tau
        ids, front = laser_ids(points), points[:, 0] > points[:, 1].abs()
        assert np.array_equal(ids, np.append(0, np.cumsum(np.diff(azimuth) < -math.pi)))
        assert ids[-1] == 63
        assert torch.equal(laser_ids(points[front]), ids[front])
        assert project(points, laser=ids).occupied.sum() > project(points).occupied.sum()


@pytest.mark.parametrize("sensor", SENSORS)
def test_each_beam_of_a_preset_gets_its_row(sensor):
    points, lasers = ring_scan(SENSORS[sensor])
    assert torch.equal(project(points, sensor=sensor.upper(), width=24).pixel // 24, lasers)
    assert torch.equal(laser_ids(points, sensor=sensor), lasers)


def test_only_clouds_out_of_order_lose_their_lasers(device):
    points, lasers = ring_scan(SENSORS["vlp16"])
    points[5], lasers[5] = 0, -1
    lost = [
        points[torch.randperm(len(points))],
        points * torch.tensor([1, -1, 1]),
        points.view(16, 24, 3).transpose(0, 1).flatten(0, 1),
        points.view(16, 24, 3).flip(0).flatten(0, 1),
    ]
    interleaved = torch.stack([points, *lost, points], dim=1).flatten(0, 1).to(device)
    ids = laser_ids(interleaved, sensor="vlp16", batch=torch.arange(6, device=device).repeat(len(points)))
    assert ids.view(-1, 6).T.tolist() == [lasers.tolist(), *[[-1] * len(points)] * 4, lasers.tolist()]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool])
@pytest.mark.parametrize("channels", [0, 1, 7])
def test_values_go_to_the_image_and_back(device, dtype, channels):
    points, values = torch.randn(40, 3).to(device), torch.randint(9, (40, channels)).to(device, dtype)
    view = project(points, sensor=[9, -9], width=6, azimuth_degrees=(0, 200), batch=torch.arange(40).to(device) % 2)
    image = view.to_image(values, fill=1)
    assert torch.equal(image.permute(0, 2, 3, 1), values[view.index].masked_fill(view.index[..., None] < 0, 1))
    expected = values[view.index.flatten()[view.pixel]].masked_fill(view.pixel[:, None] < 0, 0)
    assert torch.equal(view.to_points(image.contiguous()), expected)
    if channels:
        assert torch.equal(view.to_points(view.to_image(values[:, 0])), expected[:, 0])


def test_gradients(device):
    view = project(torch.randn(30, 3).to(device), sensor=[9, -9], width=6, azimuth_degrees=(0, 200))
    assert torch.autograd.gradcheck(view.to_image, torch.randn(30, 2).double().to(device).requires_grad_())
    assert torch.autograd.gradcheck(view.to_points, torch.randn(1, 2, 2, 6).double().to(device).requires_grad_())


@given(st.sampled_from(WINDOWS), st.sampled_from([3, 5]), st.integers(1, 9), st.sampled_from([0.3, 1, math.inf]))
def test_voting_equals_a_loop(device, azimuths, window, neighbours, cutoff):
    points, batch, labels = torch.randn(90, 3), torch.randint(2, (90,)), torch.randint(-1, 3, (2, 4, 7))
    view = project(
        points.to(device), sensor=[40, 10, -10, -40], width=7, azimuth_degrees=azimuths, batch=batch.to(device)
    )
    steps = [(y, x) for y in range(-(window // 2), window // 2 + 1) for x in range(-(window // 2), window // 2 + 1)]
    bell = np.exp(-np.square(steps).sum(1) / 2)
    ranges, index, expected = points.norm(dim=1).tolist(), view.index.tolist(), []
    for i, pixel in enumerate(view.pixel.tolist()):
        (cloud, row, column), near = np.unravel_index(max(pixel, 0), labels.shape), []
        for (dy, dx), scale in zip(steps, 1 - bell / bell.sum(), strict=True):
            y, x = row + dy, (column + dx) % 7 if azimuths[1] - azimuths[0] == 360 else column + dx
            if pixel >= 0 and 0 <= y < 4 and 0 <= x < 7 and index[cloud][y][x] >= 0:
                gap = abs(ranges[index[cloud][y][x]] - ranges[i]) * scale if dy or dx else 0
                near.append((gap, int(labels[cloud, y, x])))
        votes = Counter(label for gap, label in sorted(near)[:neighbours] if gap <= cutoff and label >= 0)
        expected.append(max(sorted(votes), key=votes.get, default=-1))
    assert view.vote(labels.to(device), neighbours=neighbours, window=window, cutoff=cutoff).tolist() == expected


def test_voting_keeps_a_pole_off_the_wall_behind_it(device):
    rays = torch.nn.functional.normalize(ring_scan([2, 0, -2])[0])
    view = project(torch.cat([20 * rays, 5 * rays[3::24]]).to(device), sensor=[2, 0, -2], width=24)
    truth = torch.tensor([0] * 72 + [1] * 3, device=device)
    assert view.to_points(view.to_image(truth)).sum() == 6
    assert torch.equal(view.vote(view.to_image(truth)), truth)


def test_no_points(device):
    points = torch.zeros(0, 4, device=device, requires_grad=True)
    view = project(points, width=8, laser=laser_ids(points), batch=torch.zeros(0, device=device).long())
    assert view.index.shape == (1, 64, 8)
    assert not view.occupied.any()
    assert view.vote(view.index).shape == (0,)
    assert torch.autograd.grad(view.to_points(view.to_image(points)).sum(), points)[0].shape == (0, 4)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("axis", range(3))
@pytest.mark.filterwarnings("ignore:invalid value")
def test_points_that_are_not_finite_are_refused(device, bad, axis):
    points = torch.ones(4, 4, device=device)
    points[0, 3] = points[2, axis] = bad
    for function in (project, laser_ids):
        with pytest.raises(ValueError, match="points must be finite, but row 2"):
            function(points)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensor": "velodyne"}, "one of hdl64e"),
        ({"sensor": [-5, 5]}, "from the top"),
        ({"azimuth_degrees": (10, 10)}, "azimuth_degrees"),
        ({"width": 0}, "width"),
        ({"laser": torch.tensor([0, 64])}, "laser must be from -1 to 63"),
        ({"batch": torch.tensor([0, -1])}, "batch must be from 0"),
        ({"batch": torch.tensor([0, 2]), "batch_size": 2}, "batch must be from 0 to 1"),
        ({"batch": torch.tensor([0, 10**9])}, "pixels in all"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        project(torch.ones(2, 3), **options)


def small_view(device):
    points = torch.randn(60, 3).to(device)
    return points, project(points, sensor=[10, -10], width=8)


@pytest.mark.parametrize("stray", [-2, 60, 2**40, -(2**63), 2**63 - 1])
def test_an_edited_projection_is_refused(device, stray):
    if device.type == "cuda":
        pytest.skip("torch's assertion on a GPU would end the process's use of it")
    points, view = small_view(device)
    image = view.to_image(points)
    view.index[0, 0, 0] = stray
    with pytest.raises(ValueError, match="Projection was edited"):
        view.to_image(points)
    view.index[0, 0, 0], view.pixel[0] = -1, stray
    with pytest.raises(ValueError, match="Projection was edited"):
        view.to_points(image)
    with pytest.raises(ValueError, match="Projection was edited"):
        view.vote(view.index)


def test_a_projection_whose_parts_do_not_fit_is_refused():
    points, view = small_view("cpu")
    for call, message in [
        (lambda: replace(view, index=view.index[:, :1]).to_points(torch.ones(1, 1, 8)), "was edited"),
        (lambda: replace(view, pixel=view.pixel[:3]).to_image(points[:3]), "was edited"),
        (lambda: replace(view, ranges=view.ranges[:3]).vote(view.index), "Projection.ranges must have shape"),
        (lambda: replace(view, pixel=view.pixel[:, None]).to_image(points), r"pixel \(N,\)"),
        (lambda: replace(view, index=view.index.float()).to_image(points), "must hold integers"),
        (lambda: project(points, sensor=[0], width=2**24 + 3), "width must be at most"),
        (lambda: project(points * 1e30), "squared ranges"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_a_projection_may_hold_any_type_of_integer(device):
    points, view = small_view(device)
    narrow = replace(view, index=view.index.to(torch.int8), pixel=view.pixel.to(torch.uint8))
    assert narrow.to_points(narrow.to_image(points)).equal(view.to_points(view.to_image(points)))
    assert narrow.vote(narrow.index).equal(view.vote(view.index))


def test_a_projection_made_in_inference_mode_serves_training(device):
    with torch.inference_mode():
        view = small_view(device)[1]
    image = torch.ones(1, 2, 8, device=device, requires_grad=True)
    view.to_points(image).sum().backward()
    assert image.grad.flatten().tolist() == view.pixel.bincount(minlength=16).tolist()


def test_ranges_are_differentiable(device):
    points = torch.tensor([[3.0, 4, 0], [0, 0, 0]], device=device)
    expected = torch.tensor([[0.6, 0.8, 0], [0, 0, 0]], device=device)
    torch.testing.assert_close(torch.func.jacfwd(lambda points: project(points).ranges.sum())(points), expected)
    project(points.requires_grad_()).ranges.sum().backward()
    torch.testing.assert_close(points.grad, expected)
