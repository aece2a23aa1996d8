import math

import pytest
import torch

from rangeview import (
    AggregationNetwork,
    LaserNet,
    LaserNetOutput,
    box_corners,
    box_iou_3d,
    calibration_values,
    laplace_kl,
    laplace_nll,
    points_in_boxes,
)

BEAMS = [2 - 1.2 * beam for beam in range(12)]
SIZES = [(4, 1.8, 1.5), (0.8, 0.8, 1.8)]
BOXES = torch.tensor(
    [[12, 4, -0.9, 4.4, 1.9, 1.6, 0.5], [16, -5, -0.95, 3.7, 1.7, 1.5, -2.0], [9, -0.5, -0.8, 0.9, 0.8, 1.8, 1.0]]
)
LABELS = torch.tensor([0, 0, 1])


def tiny(**options):
    defaults = {"channels": (16, 16), "blocks": 1, "aggregator_blocks": 1, "width": 61, "components": (3, 1)}
    return LaserNet(2, sizes=SIZES, sensor=BEAMS, **(defaults | options))


def scan(boxes=BOXES):
    """Marches each ray until it meets a box, the ground or a wall."""
    azimuths = (45 - 90 * (torch.arange(61) + 0.5) / 61).deg2rad()
    elevation, azimuth = torch.cartesian_prod(torch.tensor(BEAMS).deg2rad(), azimuths).T
    rays = torch.stack([elevation.cos() * azimuth.cos(), elevation.cos() * azimuth.sin(), elevation.sin()], dim=1)
    steps = rays[:, None] * torch.linspace(5, 30, 200)[:, None]
    hit = (points_in_boxes(steps.flatten(0, 1), boxes).view(-1, 200) >= 0) | (steps[..., 2] < -1.75)
    hit[:, -1] = True
    return torch.cat([steps[torch.arange(len(rays)), hit.byte().argmax(1)], torch.full((len(rays), 1), 0.3)], dim=1)


def perfect_output(model, boxes, sigma=1.0):
    """Every object point's components all give its box of `boxes`, by the paper's rule written out."""
    output = model(scan())
    points = output.points.flatten(0, 2)
    owner = points_in_boxes(points, BOXES)
    logits, codes = torch.zeros(len(points), 3), torch.zeros(len(points), sum(model.components), 12)
    logits[:, 2] = 30 * (owner < 0)
    for i in (owner >= 0).nonzero()[:, 0].tolist():
        (x, y, z), box, label = points[i].tolist(), boxes[owner[i]].tolist(), LABELS[owner[i]]
        azimuth = math.atan2(y, x)
        offset, turn = complex(box[0] - x, box[1] - y) / complex(x, y) * math.hypot(x, y), box[6] - azimuth
        sizes = [math.log(size / typical) for size, typical in zip(box[3:6], SIZES[label], strict=True)]
        first = turn if model.one_vector else 2 * turn
        angles = math.cos(first), math.sin(first), 30 * math.cos(turn), 30 * math.sin(turn)
        codes[i] = torch.tensor([offset.real, offset.imag, box[2] - z, *sizes, *angles, math.log(sigma), 0])
        logits[i, label] = 30
    output = output._replace(logits=logits.T.reshape(1, 3, 12, 61), codes=codes.view(1, 12, 61, -1, 12))
    return output, owner[owner >= 0].bincount()


@pytest.mark.parametrize(("nms", "heading"), [("adaptive-hard", "axis"), ("fixed", "vector"), ("soft", "axis")])
def test_perfect_codes_decode_to_the_labels(nms, heading):
    model = tiny(nms=nms, heading=heading)
    output, counts = perfect_output(model, BOXES)
    found = model.decode(output)
    order = box_iou_3d(BOXES, found.boxes).argmax(1)
    assert len(found.boxes) == 3
    torch.testing.assert_close(found.boxes[order], BOXES, rtol=0, atol=1e-4)
    assert torch.equal(found.labels[order], LABELS)
    torch.testing.assert_close(found.sigmas[order], counts**-0.5)
    likelihoods = torch.tensor([1 / 3, 1 / 3, 1]) * counts.sqrt() / 2 * counts / (counts + 4)
    torch.testing.assert_close(found.scores[order], likelihoods / (1 + likelihoods))


def test_inference_settings_change_after_construction():
    model = tiny()
    output, counts = perfect_output(model, BOXES)
    model.min_score = 0
    soft = model.decode(output)
    assert len(soft.boxes) == 7
    assert soft.sigmas[3:].min() > 1.4  # the copies are now about as uncertain as a car is wide
    model.min_score = soft.scores[3].item() + 0.01
    assert len(model.decode(output).boxes) == 3
    model.max_boxes = 2
    assert torch.equal(model.decode(output).boxes, soft.boxes[:2])
    model.min_score, model.max_boxes, model.mean_shift = 0, 1000, False
    assert len(model.decode(output).boxes) == counts @ torch.tensor([3, 3, 1])
    model.class_threshold = 1
    assert model.decode(output).boxes.shape == (0, 7)


@pytest.mark.parametrize("options", [{}, {"box_loss": "kl"}, {"heading": "vector"}, {"uncertainty": False}])
def test_losses_of_known_errors(options):
    model = tiny(balanced=False, mixture_weight=0.25, **options)
    predicted = BOXES + torch.tensor([0.1, 0, 0.2, 0, 0, 0, 0])
    output, counts = perfect_output(model, predicted, sigma=2)
    output.codes[..., :2, 0] += 3  # hindsight must pass over the first two components
    losses, sigmas = model.loss(output, BOXES, LABELS), 2 / counts.sqrt()
    corners = 0.4 / sigmas + 8 * sigmas.log() if model.uncertainty else torch.tensor(0.4 / 0.25)
    if model.box_loss == "kl":
        corners = 8 * (sigmas / 0.05).log() + 4 * (0.05 * math.exp(-2) + 0.1 + 0.05) / sigmas - 8
    assert losses["corners"].item() == pytest.approx(corners.mean().item(), abs=1e-3)
    assert losses["height"].item() == pytest.approx(0.2 / 0.25, abs=1e-3)
    assert losses["mixture"].item() == pytest.approx(0.25 * math.log(3) * 2 / 3, abs=1e-5)
    assert losses["class"] + losses["direction"] < 1e-5
    assert model.loss(perfect_output(model, BOXES)[0], BOXES, LABELS)["point"] < 1e-3
    flat = model.loss(output._replace(logits=0 * output.logits), BOXES, LABELS)["class"]
    assert flat.item() == pytest.approx(model.class_weight * (2 / 3) ** 2 * math.log(3))


@pytest.mark.parametrize("balanced", [False, True])
def test_the_best_fused_sigma_is_the_mean_error(balanced):
    model, box = tiny(balanced=balanced, components=1), BOXES[:1]
    points = points_in_boxes(scan(), box).eq(0).sum()
    for factor, slope in [(0.9, -1), (1.1, 1)]:
        shifted = BOXES + torch.tensor([0.1, 0.3, 0, 0, 0, 0, 0])
        output, _ = perfect_output(model, shifted, sigma=factor * 0.2 * math.sqrt(points))
        loss = model.loss(output._replace(codes=output.codes.requires_grad_()), box, LABELS[:1])["corners"]
        assert torch.autograd.grad(loss, output.codes)[0][..., 10].sum().sign() == slope


def test_ignored_objects_count_for_nothing():
    model = tiny()
    output = model(scan())
    boxes, labels = torch.cat([BOXES[:1], BOXES]), torch.tensor([-1, 0, -1, 1])
    gradients = torch.autograd.grad(sum(model.loss(output, boxes, labels).values()), output[:2])
    owner = points_in_boxes(output.points.flatten(0, 2), BOXES)
    assert torch.equal(gradients[0].any(1).flatten(), owner != 1)
    assert torch.equal(gradients[1].flatten(3).any(3).flatten(), (owner == 0) | (owner == 2))


@pytest.mark.parametrize(
    "options", [{}, {"box_loss": "kl", "components": 1, "heading": "vector"}, {"uncertainty": False}]
)
@pytest.mark.usefixtures("one_thread")
def test_it_overfits_a_scene(options):
    model, points, steps = tiny(nms="fixed", **options), scan(), 200
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.95))
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / steps)
        optimizer.zero_grad()
        sum(model.loss(model(points), BOXES, LABELS).values()).backward()
        optimizer.step()
    found = model.decode(model.eval()(points))
    iou, order = box_iou_3d(BOXES, found.boxes[:3]).max(1)
    assert iou.min() > 0.8
    assert torch.equal(found.labels[order], LABELS)
    assert (found.boxes[order, 6] - BOXES[:, 6]).cos().min() > 0.99
    assert (found.sigmas[:3] < 0.1).all()


@pytest.mark.parametrize("sizes", [(0,), (1,), (100, 0, 1)])
@pytest.mark.parametrize("labels", [[], [-1, -1, -1], [0, 0, 1]])
def test_sparse_batches_train_every_parameter(device, sizes, labels):
    model = tiny(width=3, class_threshold=0, min_score=0, nms="adaptive-hard").to(device)
    points = (BOXES[torch.arange(sum(sizes)) % 3, :4] + 0.3 * torch.randn(sum(sizes), 4)).to(device)
    batch = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)).to(device)
    output = model(points, batch)
    labels = torch.tensor(labels).long().to(device)
    sum(model.loss(output, BOXES[: len(labels)].to(device), labels, 0 * labels).values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    found = model.decode(output)
    assert (len(found.boxes) > 0) == (sum(sizes) > 0)
    assert set(found.batch.tolist()) <= set(batch.tolist())


def test_a_cloud_does_not_depend_on_its_batch_mates():
    model, points = tiny(class_threshold=0, min_score=0, max_boxes=20).eval(), scan()
    alone = model.decode(model(points))
    torch.testing.assert_close(model.decode(model(points)), alone, rtol=0, atol=0)
    batch = torch.arange(2).repeat_interleave(len(points))
    output = model(torch.cat([scan(BOXES[:1]), points]), batch)
    both = model.decode(output)
    assert both.batch.tolist() == [0] * 20 + [1] * 20
    torch.testing.assert_close([field[20:] for field in both[:4]], alone[:4], rtol=1e-4, atol=1e-4)
    second = model.loss(output, BOXES, LABELS, torch.ones(3).long())["corners"]
    torch.testing.assert_close(second, model.loss(model(points), BOXES, LABELS)["corners"], rtol=1e-4, atol=1e-4)


def test_rows_follow_the_lasers_unless_told_otherwise():
    points, laser = scan(), torch.arange(12).flip(0).repeat_interleave(61)
    assert torch.equal(tiny()(points, laser=laser).pixel // 61, laser)
    assert torch.equal(tiny(rows="elevation")(points, laser=laser).pixel // 61, 11 - laser)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("cast_weights", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_other_precisions(dtype, cast_weights, training):
    model, points = tiny(class_threshold=0, min_score=0, slopes=training).train(training), scan()
    points[:, 3] = 65535
    with torch.autocast("cpu", dtype, enabled=not cast_weights and dtype != torch.float64):
        output = model.to(dtype if cast_weights else torch.float32)(points.double())
        loss, found = sum(model.loss(output, BOXES.double(), LABELS).values()), model.decode(output)
    loss.backward()
    assert isinstance(output, LaserNetOutput)
    assert loss.dtype == found.boxes.dtype == torch.float32
    assert all(value.isfinite().all() for value in [loss, *found, *(p.grad for p in model.parameters())])
    assert 0 <= found.scores.min() <= found.scores.max() < 1


@pytest.mark.parametrize("width", [1, 2, 5, 313])
def test_the_network_takes_any_width(width):
    network = AggregationNetwork(5, channels=(4, 6, 8, 10), blocks=(1, 2, 1, 1))
    out = network(torch.randn(2, 5, 3, width))
    assert out.shape == (2, 10, 3, width)
    assert len(torch.autograd.grad(out.sum(), list(network.parameters()))) > 0  # raises if one is unused


def test_the_laplace_losses_equal_their_integrals():
    grid, error, sigma = torch.linspace(-3, 3, 600_001).double(), torch.tensor(0.3), torch.tensor(0.2)
    label, predicted = (torch.distributions.Laplace(*pair).log_prob(grid) for pair in [(0.0, 0.05), (error, sigma)])
    assert laplace_kl(-error, sigma, 0.05).item() == pytest.approx(
        torch.trapezoid(label.exp() * (label - predicted), grid).item(), abs=1e-5
    )
    assert laplace_nll(-error, sigma).item() + math.log(2) == pytest.approx(-predicted[300_000].item(), abs=1e-5)


def test_calibration_values_are_the_cdf_at_the_corners():
    labels, sigmas = BOXES + 0.1 * torch.randn(3, 7), torch.tensor([0.1, 0.2, 0.3])
    predicted, true = (box_corners(boxes)[:, :4, :2].flatten(1) for boxes in (BOXES, labels))
    expected = torch.distributions.Laplace(predicted, sigmas[:, None]).cdf(true)
    torch.testing.assert_close(calibration_values(BOXES, sigmas, labels), expected)
    labels[:, 6] += math.pi
    torch.testing.assert_close(calibration_values(BOXES, sigmas, labels), expected)
    assert not torch.allclose(calibration_values(BOXES, sigmas, labels, either_way=False), expected, atol=0.1)


def test_bad_input_is_named():
    model, points = tiny(), scan()
    for call, message in [
        (lambda: tiny(components=(1, 1, 1)), "components"),
        (lambda: LaserNet(2, sizes=[(4, 2, 1)]), "length, width, height"),
        (lambda: tiny(nms="gentle"), "nms must be one of"),
        (lambda: tiny(blocks=(1, 1, 1)), "blocks"),
        (lambda: model(points[:, :3]), "at least 4 columns"),
        (lambda: model(points * torch.tensor([1, 1, 1, math.nan])), "intensity"),
        (lambda: model.loss(model(points), BOXES, LABELS + 1), "box_labels must be from -1 to 1"),
        (lambda: model.loss(model(torch.cat([points] * 2), torch.arange(2).repeat(732)), BOXES, LABELS), "box_batch"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_forward_mode_agrees_with_the_backward_pass():
    model = LaserNet(1, channels=(4,), blocks=1, sensor=[3, 0, -3], width=8, rows="elevation").eval()
    points = torch.rand(40, 4) * torch.tensor([3, 4, 1, 1]) + torch.tensor([8, -2, -0.5, 0])
    direction = torch.randn(40, 4)

    def loss(points):
        return sum(model.loss(model(points), torch.tensor([[10.0, 0, 0, 4, 2, 1, 0.2]]), torch.tensor([0])).values())

    slope = torch.func.jvp(loss, (points,), (direction,))[1]
    (gradient,) = torch.autograd.grad(loss(points.requires_grad_()), points)
    assert slope.abs() > 0.1
    torch.testing.assert_close(slope, (gradient * direction).sum(), rtol=1e-3, atol=1e-3, check_dtype=False)
