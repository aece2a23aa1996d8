import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from lidar_models.models.centerpoint import CenterPoint, from_above
from lidar_models.models.centerpoint.maps import Maps
from lidar_models.models.centerpoint.targets import make_targets
from lidar_models.models.detection import BoxBatch
from linkconv import voxelize
from rangeview import box_iou_bev

CHANNELS, CLASSES = ("x", "y", "z", "intensity"), ("pedestrian", "car", "traffic_cone")
TASKS = [[1], [0, 2]]
TINY = {"bounds": (-12, -8, -2, 12, 8, 2), "voxel_edges": (0.25, 0.25, 0.5), "stage_channels": (16, 16)}
TINY |= {"stage_blocks": (0, 1), "neck_channels": (16, 16), "neck_depth": 1, "neck_out_channels": 8}
TINY |= {"head_channels": 16, "branch_channels": 8}


def tiny(**changes):
    return CenterPoint(**TINY | changes).network(CHANNELS, CLASSES)


def scattered(*sizes):
    points = (torch.rand(sum(sizes), 4) - 0.5) * torch.tensor([24, 16, 4, 1])
    return points, torch.repeat_interleave(torch.tensor(sizes))


def objects_of(rows, labels, batch=None, velocities=None):
    labels = torch.tensor(labels, dtype=torch.int64)
    batch = torch.zeros_like(labels) if batch is None else torch.tensor(batch)
    velocities = None if velocities is None else torch.tensor(velocities).view(-1, 2)
    return BoxBatch(torch.tensor(rows).view(-1, 7), labels, batch, velocities=velocities)


def dense_maps(heat, codes):
    """From codes (B, 10, Y, X) for each task."""
    return Maps(heat, [lambda cells, part=part: part[cells[:, 0], :, cells[:, 1], cells[:, 2]] for part in codes])


def all_codes(maps):
    cells = torch.ones_like(maps.heat[:, 0]).nonzero()
    return torch.stack([codes_at(cells) for codes_at in maps.codes]).unflatten(1, maps.heat[:, 0].shape)


@pytest.mark.parametrize(("link", "backbone"), [(True, 4_482_752), (False, 2_695_312)])
def test_published_parameter_counts(link, backbone):
    settings = CenterPoint(link=link)
    network = settings.network((*CHANNELS, "time"), sum(settings.class_groups, ()))
    unused = link * 3 * (16 + 32 + 64 + 128) // 2  # the half of the authors' position weights that nothing reads
    counts = [sum(weight.numel() for weight in part.parameters()) for part in network.children()]
    assert counts == [backbone - unused, 4_576_768, 1_669_510]
    assert (network.backbone.shape, settings.map_shape) == ((1440, 1440, 41), (180, 180))


def test_tasks_follow_class_names():
    assert CenterPoint().tasks(CLASSES) == TASKS
    assert CenterPoint().tasks(["Car", "Pedestrian", "Cyclist"]) == [[0], [1], [2]]
    assert CenterPoint().tasks(["cow", "trailer", "bus"]) == [[2, 1], [0]]
    assert CenterPoint(single_task=True).tasks(CLASSES) == [[0, 1, 2]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bounds": (0, 0, 0, 1, 1, 0)}, "bounds must be the lowest"),
        ({"link": (True, False)}, r"link needs one value, or as many as stage_channels has \(4\)"),
        ({"neck_depth": (1, 2, 3)}, "neck_depth needs one value"),
        ({"class_groups": [["car"], ["bus", "car"]]}, "names 'car' twice"),
        ({"voxel_edges": (0.001, 0.001, 0.2)}, "13500 x 13500 cells, past the limit"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        CenterPoint.parse(settings, "model")


PLACES = st.tuples(st.integers(0, 1), st.integers(0, 2), st.integers(0, 1))  # cloud, and a plot of 8 × 8 m
SHAPES = st.tuples(
    *[st.floats(2, 6)] * 2, st.floats(-2, 2), *[st.floats(0.25, 2.5)] * 3, st.floats(-3.125, 3.125),
    *[st.floats(-20, 20)] * 2, st.integers(0, 2),
)  # fmt: skip


@given(st.dictionaries(PLACES, SHAPES), st.sampled_from([(0.25, 0.25, 0.5), (0.13, 0.21, 0.5)]))
def test_targets_decode_to_their_boxes(plots, edges):
    rows = [[8 * i - 12 + x, 8 * j - 8 + y, *rest, cloud] for (cloud, i, j), (x, y, *rest) in sorted(plots.items())]
    rows = torch.tensor(rows).view(-1, 11)
    objects = BoxBatch(rows[:, :7], rows[:, 9].long(), rows[:, 10].long(), velocities=rows[:, 7:9])
    network = tiny(voxel_edges=edges, min_score=0.999)
    targets = make_targets(network.settings, objects, (2, 3, *network.settings.map_shape))
    codes = torch.zeros(2, 10, *network.settings.map_shape)
    codes[targets.cells[:, 0], :, targets.cells[:, 1], targets.cells[:, 2]] = targets.codes
    found = network.decode(dense_maps(targets.heat, [codes, codes]))
    order = (found.batch * 100 + (found.boxes[:, 0] + 12) // 8 * 10 + (found.boxes[:, 1] + 8) // 8).argsort()
    decoded = torch.cat([found.boxes, found.velocities, found.labels[:, None], found.batch[:, None]], dim=1)
    torch.testing.assert_close(decoded[order], rows)


def plain_losses(heat, codes, objects):
    """The published formulas, object by object, on the tiny map with its cells of 0.5 m."""
    heat_loss = box_loss = 0
    rows, columns = np.mgrid[:32, :48]
    for labels, task_codes in zip(TASKS, codes, strict=True):
        q, target, found, errors, n = heat[:, labels].clip(1e-4, 1 - 1e-4), np.zeros_like(heat[:, labels]), 0, 0, 0
        for box, label, cloud, velocity in zip(*(objects[field].tolist() for field in (0, 1, 2, 5)), strict=True):
            x, y, length, width = (box[0] + 12) / 0.5, (box[1] + 8) / 0.5, box[3] / 0.5, box[4] / 0.5
            if not (0 <= int(x) < 48 and 0 <= int(y) < 32):
                continue
            radius = max(
                2, int(-0.1 * (width + length) + (0.01 * (width + length) ** 2 + 0.36 * width * length) ** 0.5)
            )
            square = np.maximum(abs(rows - int(y)), abs(columns - int(x))) <= radius
            if label == -1:
                target[cloud, :, square] = 1
            if label not in labels:
                continue
            peak = np.exp(-((rows - int(y)) ** 2 + (columns - int(x)) ** 2) / (2 * ((2 * radius + 1) / 6) ** 2))
            plane, n = (cloud, labels.index(label)), n + 1
            target[plane] = np.maximum(target[plane], peak * square)
            found += (1 - q[plane][int(y), int(x)]) ** 2 * math.log(q[plane][int(y), int(x)])
            code = x - int(x), y - int(y), box[2], *np.log(box[3:6]), math.sin(box[6]), math.cos(box[6]), *velocity
            errors += np.nansum(abs(task_codes[cloud, :, int(y), int(x)] - code) * ([1] * 8 + [0.2] * 2))
        heat_loss -= (found + ((1 - target) ** 4 * q**2 * np.log(1 - q)).sum()) / max(n, 1)
        box_loss += 0.25 * errors / (n + 1e-4)
    return {"heat": heat_loss, "box": box_loss}


@pytest.mark.parametrize("count", [0, 1, 40])
def test_losses_equal_the_published_formulas(count):
    low, high = torch.tensor([[-13, -9, -2, 0.3, 0.3, 0.5, -4], [13, 9, 2, 12, 4, 3, 4]]).double()
    velocities = torch.randn(count, 2).masked_fill(torch.rand(count, 1) < 0.3, math.nan)
    boxes = low.lerp(high, torch.rand(count, 7).double())
    objects = BoxBatch(boxes, torch.randint(-1, 3, (count,)), torch.randint(2, (count,)), velocities=velocities)
    heat, codes = (4 * torch.randn(2, 3, 32, 48).double()).sigmoid(), torch.randn(2, 2, 10, 32, 48).double()
    losses = tiny().loss(dense_maps(heat, codes), objects)
    expected = plain_losses(heat.numpy(), codes.numpy(), objects)
    assert {name: value.item() for name, value in losses.items()} == pytest.approx(expected, rel=1e-6)


def test_an_ignored_object_is_neither_wanted_nor_penalised():
    heat, codes = torch.full((1, 3, 32, 48), 0.5, requires_grad=True), torch.zeros(2, 1, 10, 32, 48)
    sum(tiny().loss(dense_maps(heat, codes), objects_of([0.1, 0.1, 0, 4, 2, 1.5, 0], [-1])).values()).backward()
    assert (heat.grad[0, :, 14:19, 22:27] == 0).all()
    assert (heat.grad > 0).sum() == 3 * (32 * 48 - 25)


def test_bad_labels_and_points_are_refused():
    network, box = tiny(), [0.0, 0, 0, 4, 2, 1.5, 0]
    output = network(*scattered(50))
    with pytest.raises(ValueError, match="box labels must run from -1 to 2"):
        network.loss(output, objects_of(box, [3]))
    with pytest.raises(ValueError, match="boxes hold NaN"):
        network.loss(output, objects_of([math.nan, *box[1:]], [0]))
    with pytest.raises(ValueError, match="NaN"):
        network(torch.tensor([[math.nan, 0, 0, 0]]))
    with pytest.raises(ValueError, match="expected rows of x, y, z, intensity"):
        network(torch.zeros(3, 5))


def test_limits_count_within_each_cloud_and_task():
    heat = torch.zeros(2, 3, 32, 48)
    heat[0, 1, 0, :6], heat[1, 1, 5, :3] = torch.tensor([0.5, 0.5, 0.5, 0.9, 0.5, 0.1]), 0.3
    heat[0, 0, 0, 0], heat[0, 2, 0, 0] = 0.6, 0.7
    codes = torch.zeros(2, 2, 10, 32, 48)
    codes[:, :, 3:6] = -2
    found = tiny(max_candidates=3).decode(dense_maps(heat, codes))
    assert (found.batch.tolist(), found.labels.tolist()) == ([0, 0, 0, 0, 1, 1, 1], [1, 2, 1, 1, 1, 1, 1])
    assert found.boxes[:, 0].tolist() == [-10.5, -12, -12, -11.5, -12, -11.5, -11]
    assert tiny(max_kept=1).decode(dense_maps(heat, codes)).scores.tolist() == pytest.approx([0.9, 0.7, 0.3])
    codes[0, 0, 2] = 50  # far above the bounds
    assert tiny().decode(dense_maps(heat, codes)).batch.tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("training", [True, False])
def test_codes_at_cells_equal_dense_convolutions(training):
    task, x = tiny().head.tasks[0].double().train(training), torch.randn(2, 16, 5, 7).double().requires_grad_()
    task.hidden[1].running_mean.normal_()
    ours = task(x)[1](torch.ones(2, 5, 7).nonzero())
    parts = [layer(part) for layer, part in zip(task.outputs.values(), task.hidden(x).chunk(5, dim=1), strict=True)]
    dense = torch.cat(parts, dim=1).permute(0, 2, 3, 1).flatten(0, 2)
    inputs = [x, *task.hidden.parameters(), *task.outputs.parameters()]
    torch.testing.assert_close(*([out, *torch.autograd.grad(out.square().sum(), inputs)] for out in (ours, dense)))


@pytest.mark.parametrize("sizes", [(0,), (1,), (100, 0, 1), (100, 0), "outside"])
@pytest.mark.parametrize("labels", [[], [-1], [1]])
def test_training_goes_on_with_next_to_nothing(sizes, labels):
    network, (points, batch) = tiny(), scattered(5) if sizes == "outside" else scattered(*sizes)
    points = points + 100 * (sizes == "outside")
    last_cloud = 0 if sizes == "outside" else len(sizes) - 1
    objects = objects_of([0.0, 0, 0, 4, 0, 1.5, 0] * len(labels), labels)
    loss = sum(network.loss(network(points, batch), objects._replace(batch=objects.batch + last_cloud)).values())
    loss.backward()
    assert loss.isfinite()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in network.parameters())
    found = tiny(min_score=0.99).eval()
    assert found.decode(found.mirrored(points, batch)).boxes.shape == (0, 7)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("cast", [False, True])
@pytest.mark.parametrize("training", [True, False])
def test_half_precision_stays_finite(dtype, cast, training):
    network, (points, batch) = tiny(bounds=(-4, -2, -2, 4, 2, 2), min_score=0).train(training), scattered(900)
    network, points[0] = network.to(dtype) if cast else network, torch.tensor([0, 0, 0, 65535])
    with torch.autocast("cpu", dtype, enabled=not cast):
        output = network(points, batch)
        loss, found = (
            sum(network.loss(output, objects_of([0.0, 0, 0, 4, 2, 1, 0], [1])).values()),
            network.decode(output),
        )
    loss.backward()
    assert loss.isfinite()
    assert len(found.boxes)
    assert found.boxes.dtype == torch.float32


@torch.no_grad()
def test_a_cloud_does_not_depend_on_its_batch_mates_or_its_order():
    network, (points, batch) = tiny().eval(), scattered(1, 3000)
    points[1:500, :3] = points[1:500, :3] / 100 + 0.2  # many points in a voxel
    beside, again, alone = network(points, batch), network(points, batch), network(points[1:].flip(0))
    assert torch.equal(beside.heat, again.heat)
    torch.testing.assert_close(beside.heat[1:], alone.heat)
    torch.testing.assert_close(all_codes(beside)[:, 1:], all_codes(alone))


@pytest.mark.parametrize("stages", [1, 2, 3, 4, 5])
def test_no_height_is_lost_on_the_way_to_the_map(stages):
    for height in 1, 7, 8, 14, 26, 40, 42:
        options = {"bounds": (0, 0, 0, 33, 35, height), "voxel_edges": (1, 1, 1), "stage_blocks": 0, "link": False}
        network = tiny(**options, stage_channels=(2,) * stages).eval()
        cells = torch.tensor([[32.0, 34, z, 0] for z in range(height)])
        top = network.backbone(network.voxelize(cells + 0.5, torch.arange(height)))
        assert top.coords[:, 0].unique().tolist() == list(range(height))
        assert top.shape == (*network.settings.map_shape[::-1], network.backbone.layers)


def test_an_odd_map_trains_and_decodes():
    network = tiny(bounds=(0, -46.25, -2, 156.3, 46.25, 2), neck_channels=(4, 4, 4), head_channels=4, velocity=False)
    output = network(*scattered(300))
    assert output.heat.shape == (1, 3, 185, 313)
    sum(network.loss(output, objects_of([156.2, 46.2, 0, 4, 2, 1, 0], [1])).values()).backward()
    assert network.head.tasks[0].outputs["z"].bias.grad.abs().sum() > 0
    assert network.decode(output).velocities is None


@pytest.mark.parametrize(
    ("bounds", "axes"),
    [((-12, -8, -2, 12, 8, 2), [0, 1]), ((0, -8, -2, 12, 8, 2), [1]), ((-12, -7.9, -2, 12, 7.9, 2), [0])],
)
@torch.no_grad()
def test_mirrored_output_is_symmetric_about_each_centred_axis(bounds, axes):
    network, (points, batch) = tiny(bounds=bounds, velocity=False).double().eval(), scattered(800)
    points, passes = points.double(), []
    network.register_forward_hook(lambda *_: passes.append(1))
    output = network.mirrored(points, batch)
    assert len(passes) == 2 ** len(axes)
    for axis in axes:
        opposite = network.mirrored(points * (1 - 2 * F.one_hot(torch.tensor(axis), 4)), batch)
        torch.testing.assert_close(opposite.heat.flip(3 - axis), output.heat)
        codes = all_codes(opposite).flip(3 - axis)
        codes[..., axis], codes[..., 7 - axis] = 1 - codes[..., axis], -codes[..., 7 - axis]
        torch.testing.assert_close(codes, all_codes(output))


def test_it_learns_a_toy_scene():
    boxes = [[-5.2, 3.1, -0.5, 4.2, 1.8, 1.5, 0.4], [4.4, -2.3, -0.3, 4.8, 2, 1.7, 2], [7.1, 4.6, 0, 0.9, 0.8, 1.8, -1]]
    objects = objects_of(boxes, [1, 1, 0], velocities=[[3.0, 1], [math.nan, math.nan], [0, -1]])
    x, y, z, length, width, height, yaw = objects.boxes.repeat_interleave(200, 0).T
    along, across, up = (torch.rand(3, 600) - 0.5) * torch.stack([length, width, height])
    solids = [x + along * yaw.cos() - across * yaw.sin(), y + along * yaw.sin() + across * yaw.cos(), z + up, 0 * z]
    points = torch.cat([torch.stack(solids, dim=1), scattered(300)[0] * torch.tensor([1, 1, 0, 1]) - 1.2])

    network, steps = tiny(single_task=True, min_score=0.3), 120
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.9))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    for norm in network.modules():
        if hasattr(norm, "momentum"):
            norm.momentum = 0.2  # the published 0.01 needs hundreds of steps
    for _ in range(steps):
        optimizer.zero_grad()
        sum(network.loss(network(points), objects).values()).backward()
        optimizer.step()
        schedule.step()
    found = network.decode(network.eval()(points))
    overlaps, match = box_iou_bev(objects.boxes, found.boxes).max(1)
    assert len(found.boxes) == 3
    assert (overlaps > 0.8).all()
    assert found.labels[match].tolist() == [1, 1, 0]
    torch.testing.assert_close(found.boxes[match], objects.boxes, rtol=0, atol=0.2)
    torch.testing.assert_close(found.velocities[match][::2], objects.velocities[::2], rtol=0, atol=0.3)


@pytest.mark.parametrize("training", [True, False])
def test_an_output_keeps_its_boxes_when_the_weights_change(training):
    head = tiny().head.train(training)
    with torch.no_grad():
        output = head(torch.rand(1, 16, 4, 6))
        before = all_codes(output)
        for value in head.state_dict().values():
            value += 1
        assert torch.equal(all_codes(output), before)


def test_a_birds_eye_view_of_an_unbounded_grid_is_refused():
    with pytest.raises(ValueError, match="give `bounds` to voxelize"):
        from_above(voxelize(torch.rand(5, 4), 0.5)[0])
