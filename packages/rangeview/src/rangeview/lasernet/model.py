"""From points to a range image, to a mixture of boxes at each pixel, and on to losses or detections."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rangeview._checks import check_boxes, check_positive, floats, integers, point_rows
from rangeview.boxes import points_in_boxes
from rangeview.clustering import fuse, mean_shift
from rangeview.lasernet.coding import CODE_SIZE, LOG_SIGMA, LOGIT, VOTE_SIZE, to_boxes, to_codes, to_votes
from rangeview.lasernet.inputs import input_channels
from rangeview.lasernet.laplace import corner_errors, laplace_kl, laplace_nll
from rangeview.lasernet.network import AggregationNetwork
from rangeview.nms import adaptive_nms, first_of_each, nms_rotated, soft_nms_rotated
from rangeview.projection import Projection, laser_ids, project
from rangeview.sensors import beam_table

CAR = (3.9, 1.6, 1.56)
TYPICAL_SIGMA = 0.25  # metres: where `balanced` leaves the corner loss as it is
SMALL_OBJECT_POINTS = 100  # that each object weighs in the focal loss, on top of its own
STRAY_VOTES = 4  # a cluster of so few has its score halved
SPARSE_POINTS = 10  # with `balanced`, an object of this many points weighs half
NMS_RULES = ("adaptive-soft", "adaptive-hard", "soft", "fixed")


class LaserNetOutput(NamedTuple):
    """LaserNet's raw predictions at each pixel, which its `loss` and `decode` take.

    Args:
        logits: (B, classes + 1, H, W). The last class is the background.
        codes: (B, H, W, components of all classes, 12): each mixture component's box parameters, log σ and logit.
        points: (B, H, W, 3) the point in each pixel, in metres.
        occupied: (B, H, W) bool: which pixels hold a point.
        pixel: (N,) each input point's place in the flattened (B, H, W), or −1.

    Example:
        >>> model = LaserNet(1, channels=(4,), blocks=1, sensor=[1, -1], width=8)
        >>> points = torch.tensor([[9.0, 0, 0, 0.5], [9, 1, 0, 0.5]])
        >>> model(points).codes.shape
        torch.Size([1, 2, 8, 1, 12])
    """

    logits: Tensor
    codes: Tensor
    points: Tensor
    occupied: Tensor
    pixel: Tensor


class Detections(NamedTuple):
    """Detected boxes, cloud by cloud, and within each cloud by falling score.

    Args:
        boxes: (K, 7) as (x, y, z, length, width, height, yaw), in metres and radians.
        scores: (K,), at least 0 and below 1.
        labels: (K,) class indices.
        sigmas: (K,) the Laplace scale of each corner coordinate, in metres; 0 without `uncertainty`.
        batch: (K,) each box's cloud.

    Example:
        >>> model = LaserNet(1, channels=(4,), blocks=1, sensor=[1, -1], width=8)
        >>> points = torch.tensor([[9.0, 0, 0, 0.5], [9, 1, 0, 0.5]])
        >>> detections = model.decode(model(points))
        >>> detections.boxes[detections.batch == 0].shape[1]
        7
    """

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    sigmas: Tensor
    batch: Tensor


class _Proposals(NamedTuple):
    """For P pixels, each with its class, and that class's components (padded to the most that any class has)."""

    real: Tensor  # (P, K): which slots are components
    codes: Tensor  # (P, K, 12)
    log_weights: Tensor  # (P, K): of the mixture
    cluster: Tensor  # (P, K); meaningless in padding
    boxes: Tensor  # (clusters, 7)
    sigmas: Tensor  # (clusters,)
    weights: Tensor  # (clusters,): the members' mean mixture weight, times their confidence
    groups: Tensor  # (clusters,): cloud * classes + class


class LaserNet(nn.Module):
    """LaserNet (Meyer et al., CVPR 2019): a probabilistic 3D object detector on range images.

    Train on the sum of `loss(model(points, batch), ...)`, and predict with `decode(model(points))`. The options from
    `class_threshold` on are attributes that may change at any time. The README gives the paper's own settings.

    Args:
        classes: the number of object classes.
        components: the mixture components of each class: one number, or one for each.
        sizes: each class's typical (length, width, height), in metres. By default a KITTI car's.
        channels: the channels of each level of the backbone.
        blocks: the residual blocks of each level: one number, or one for each.
        aggregator_blocks: the residual blocks of each aggregator.
        sensor: a name in `SENSORS`, or each row's elevation in degrees, from the top.
        width: the columns of the range image.
        azimuth_degrees: the horizontal field of view, as in `project`.
        max_range: in metres. Points beyond it are left out.
        rows: whether a point's row follows its "laser" or its "elevation".
        slopes: add four input channels, the relative change in range to each neighbouring pixel.
        heading: "axis" regresses the box's axis and its direction apart; "vector" regresses one vector.
        uncertainty: predict a σ for each box. False gives an L1 loss, plain averages and no adaptive NMS.
        box_loss: the negative log-"likelihood", or the "kl" divergence from a label with its own scale.
        label_sigma: that scale, in metres.
        balanced: weigh the losses so that neither confident boxes nor objects with many points dominate.
        class_weight: the weight of the focal loss.
        mixture_weight: the weight of the loss on the mixture's logits.
        point_weight: the weight of the L1 loss on each point's own box, before fusion.
        class_threshold: the class probability above which a point votes for a box.
        mean_shift: cluster and fuse the votes, in training too.
        nms: "adaptive-soft" or "adaptive-hard"; or "soft" or "fixed", at `iou_threshold`.
        iou_threshold: a bird's-eye-view IoU.
        min_score: the lowest score of a detection.
        max_boxes: the most detections in a cloud.

    Example:
        >>> model = LaserNet(2, components=(3, 1), channels=(4, 4), blocks=1, width=16)
        >>> model(torch.tensor([[9.0, 0, 0, 0.5]])).logits.shape
        torch.Size([1, 3, 64, 16])
    """

    def __init__(
        self,
        classes: int,
        *,
        components: int | Sequence[int] = 1,
        sizes: Sequence[Sequence[float]] | None = None,
        channels: Sequence[int] = (64, 64, 128),
        blocks: int | Sequence[int] = 7,
        aggregator_blocks: int = 2,
        sensor: str | Sequence[float] = "hdl64e",
        width: int = 512,
        azimuth_degrees: tuple[float, float] = (-45, 45),
        max_range: float = 70.0,
        rows: Literal["laser", "elevation"] = "laser",
        slopes: bool = True,
        heading: Literal["axis", "vector"] = "axis",
        uncertainty: bool = True,
        box_loss: Literal["likelihood", "kl"] = "likelihood",
        label_sigma: float = 0.05,
        balanced: bool = True,
        class_weight: float = 60.0,
        mixture_weight: float = 2.0,
        point_weight: float = 5.0,
        class_threshold: float = 0.5,
        mean_shift: bool = True,
        nms: Literal["adaptive-soft", "adaptive-hard", "soft", "fixed"] = "adaptive-soft",
        iou_threshold: float = 0.1,
        min_score: float = 0.1,
        max_boxes: int = 200,
    ) -> None:
        super().__init__()
        self.components = (components,) * classes if isinstance(components, int) else tuple(components)
        self.sizes = (CAR,) * classes if sizes is None else tuple(tuple(map(float, size)) for size in sizes)
        if classes < 1 or len(self.components) != classes or min(self.components) < 1:
            raise ValueError(f"each of the {classes} classes needs one or more components, but got {components}")
        if len(self.sizes) != classes or not all(len(size) == 3 and min(size) > 0 for size in self.sizes):
            raise ValueError(f"each of the {classes} classes needs a positive (length, width, height), but got {sizes}")
        if not label_sigma > 0:
            raise ValueError(f"label_sigma must be positive, not {label_sigma}")
        _check_choice("rows", rows, ("laser", "elevation"))
        _check_choice("heading", heading, ("axis", "vector"))
        _check_choice("box_loss", box_loss, ("likelihood", "kl"))
        _check_choice("nms", nms, NMS_RULES)
        self.classes, self.beams, self.rows, self.slopes = classes, beam_table(sensor), rows, slopes
        self.width, self.azimuth_degrees, self.max_range = width, azimuth_degrees, max_range
        self.uncertainty, self.box_loss, self.label_sigma = uncertainty, box_loss, label_sigma
        self.one_vector, self.class_weight, self.point_weight = heading == "vector", class_weight, point_weight
        self.balanced, self.mixture_weight = balanced, mixture_weight
        self.class_threshold, self.mean_shift, self.nms = class_threshold, mean_shift, nms
        self.iou_threshold, self.min_score, self.max_boxes = iou_threshold, min_score, max_boxes

        self.network = AggregationNetwork(
            9 if slopes else 5, channels=channels, blocks=blocks, aggregator_blocks=aggregator_blocks
        )
        self.class_head = nn.Linear(channels[-1], classes + 1)
        self.box_head = nn.Linear(channels[-1], sum(self.components) * CODE_SIZE)
        self._start_from_priors()

    @torch.no_grad()
    def _start_from_priors(self) -> None:
        """Mostly background; boxes of typical size just behind their points; components at different headings."""
        self.class_head.bias.zero_()[-1] = math.log(20 * self.classes)
        self.box_head.weight.mul_(0.1)
        priors = iter(self.box_head.bias.zero_().view(-1, CODE_SIZE))
        for count, (length, width, _) in zip(self.components, self.sizes, strict=True):
            for component in range(count):
                prior, angle = next(priors), math.tau * component / count
                prior[0], prior[6], prior[7] = (length + width) / 5, math.cos(angle) / 2, math.sin(angle) / 2
                prior[LOG_SIGMA] = math.log(width)

    def project(
        self, points: Tensor, batch: Tensor | None = None, laser: Tensor | None = None, *, batch_size: int | None = None
    ) -> Projection:
        """Project points into the range images that the model sees.

        Args:
            points: (N, 3 + F) in metres, in the sensor's frame.
            batch: (N,) each point's cloud.
            laser: (N,) each point's row, 0 at the top. By default it is recovered by `laser_ids`.
            batch_size: the number of clouds; by default the highest `batch` plus one.

        Returns:
            A `Projection` onto images (B, H, W).

        Example:
            >>> model = LaserNet(1, channels=(4,), blocks=1, sensor=[1, -1], width=8)
            >>> points = torch.tensor([[9.0, 0, 0, 0.5], [9, 1, 0, 0.5]])
            >>> model.project(points).index.shape
            torch.Size([1, 2, 8])
        """
        if self.rows == "elevation":
            laser = None
        elif laser is None:
            laser = laser_ids(points, sensor=self.beams, batch=batch)
        return project(
            points, sensor=self.beams, width=self.width, azimuth_degrees=self.azimuth_degrees, max_range=self.max_range,
            laser=laser, batch=batch, batch_size=batch_size,
        )  # fmt: skip

    def forward(
        self, points: Tensor, batch: Tensor | None = None, laser: Tensor | None = None, *, batch_size: int | None = None
    ) -> LaserNetOutput:
        """Predict class logits and a mixture of boxes at each pixel.

        Args:
            points: (N, 4 + F): x, y and z in metres, in the sensor's frame, and intensity from 0 to 1.
            batch: (N,) each point's cloud.
            laser: (N,) each point's row, 0 at the top. By default it is recovered by `laser_ids`.
            batch_size: the number of clouds; by default the highest `batch` plus one.

        Returns:
            A `LaserNetOutput`, for `loss` or `decode`.

        Example:
            >>> model = LaserNet(1, channels=(4,), blocks=1, sensor=[1, -1], width=8)
            >>> points = torch.tensor([[9.0, 0, 0, 0.5], [9, 1, 0, 0.5]])
            >>> model(points).logits.shape
            torch.Size([1, 2, 2, 8])
        """
        points = point_rows(points, 4)[:, :4].float()
        view = self.project(points, batch, laser, batch_size=batch_size)
        image = view.to_image(points)
        inputs = input_channels(view, image, self.slopes)
        features = self.network(inputs.to(self.box_head.weight.dtype)).permute(0, 2, 3, 1).float()
        with torch.autocast(features.device.type, enabled=False):  # half precision is too coarse for boxes
            logits, codes = (
                functional.linear(features, head.weight.float(), head.bias.float())
                for head in (self.class_head, self.box_head)
            )
        logits, xyz = logits.permute(0, 3, 1, 2).contiguous(), image.permute(0, 2, 3, 1)[..., :3]
        return LaserNetOutput(logits, codes.unflatten(3, (-1, CODE_SIZE)), xyz, view.occupied, view.pixel)

    def loss(
        self,
        output: LaserNetOutput,
        boxes: Tensor,
        box_labels: Tensor,
        box_batch: Tensor | None = None,
        *,
        label_sigmas: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Compute the training losses.

        Args:
            output: the result of `forward`.
            boxes: (M, 7) ground-truth boxes, in metres and radians.
            box_labels: (M,) class indices. The points in a box labelled −1 are ignored.
            box_batch: (M,) each box's cloud. It may be left out for a single cloud.
            label_sigmas: (M,) each label's Laplace scale in metres, for the KL loss. By default `label_sigma`.

        Returns:
            Weighted scalars to sum, by name.

        Example:
            >>> model = LaserNet(1, channels=(4,), blocks=1, sensor=[1, -1], width=8)
            >>> points = torch.tensor([[9.0, 0, 0, 0.5], [9, 1, 0, 0.5]])
            >>> list(model.loss(model(points), torch.tensor([[10.0, 0, 0, 4, 2, 1, 0]]), torch.tensor([0])))
            ['class', 'corners', 'height', 'mixture', 'point', 'direction']
        """
        boxes = floats("boxes", boxes, "M", 7, like=output.points).float()
        if box_batch is None and len(output.occupied) > 1:
            raise ValueError("a batch of several clouds needs box_batch")
        box_labels, box_batch = integers("box_labels", box_labels, boxes), integers("box_batch", box_batch, boxes)
        if label_sigmas is None:
            label_sigmas = torch.full_like(boxes[:, 0], self.label_sigma)
        check_boxes(boxes)
        check_positive("label_sigmas", floats("label_sigmas", label_sigmas, len(boxes), like=boxes))
        if ((box_labels < -1) | (box_labels >= self.classes)).any():
            raise ValueError(f"box_labels must be from -1 to {self.classes - 1}, not {box_labels.unique().tolist()}")

        points, occupied = output.points.flatten(0, 2), output.occupied.flatten()
        clouds = torch.arange(len(output.occupied), device=boxes.device).repeat_interleave(output.occupied[0].numel())
        order = (box_labels < 0).byte().argsort(stable=True)  # a real object wins a point from an ignored one
        owner = points_in_boxes(points, boxes[order], batch=clouds, box_batch=box_batch[order])
        targets = functional.pad(box_labels[order], (0, 1), value=self.classes)[owner].masked_fill(~occupied, -1)
        pixels = ((targets >= 0) & (owner >= 0)).nonzero()[:, 0]
        labels, owner = targets[pixels], order[owner[pixels]]
        counts = owner.bincount()
        shares = 1 / ((counts[owner] + SPARSE_POINTS * self.balanced) * counts.count_nonzero())

        with torch.autocast(boxes.device.type, enabled=False):
            terms = self._regression(output, pixels, labels, boxes[owner], label_sigmas[owner])
            emphasis = torch.ones_like(points[:, 0])
            if self.balanced:  # or a far object's few points would count for nothing beside the background
                emphasis[pixels] += SMALL_OBJECT_POINTS / (counts[owner] + SPARSE_POINTS)
            focal = _focal_loss(output.logits, targets.view_as(output.occupied), emphasis)
        return {"class": self.class_weight * focal} | {name: (term * shares).sum() for name, term in terms.items()}

    def _regression(
        self, output: LaserNetOutput, pixels: Tensor, labels: Tensor, truth: Tensor, label_sigmas: Tensor
    ) -> dict[str, Tensor]:
        """Each object point's losses, on the component whose fused box is nearest to the label."""
        found, rows = self._propose(output, pixels, labels), torch.arange(len(pixels), device=pixels.device)
        best = torch.zeros_like(pixels)
        if max(self.components) > 1:
            candidates = found.boxes.detach().index_select(0, found.cluster.flatten())
            repeated = truth.repeat_interleave(found.real.shape[1], dim=0)
            misses = corner_errors(candidates, repeated, not self.one_vector).view(*found.real.shape, 8)
            best = misses.norm(dim=2).masked_fill(~found.real, math.inf).argmin(1)
        cluster = found.cluster[rows, best]
        boxes, sigmas = found.boxes.index_select(0, cluster), found.sigmas.index_select(0, cluster)[:, None]
        errors = corner_errors(boxes, truth, not self.one_vector)
        codes = found.codes[rows, best]
        points, sizes = output.points.flatten(0, 2)[pixels], truth.new_tensor(self.sizes)[labels]
        wanted = to_codes(truth, points, sizes, self.one_vector)
        return {
            "corners": self._corner_loss(errors, sigmas, label_sigmas[:, None]),
            "height": (boxes - truth)[:, 2::3].abs().sum(1) / TYPICAL_SIGMA,
            "mixture": -self.mixture_weight * found.log_weights[rows, best],
            "point": self.point_weight * (codes[:, :8] - wanted[:, :8]).abs().sum(1),
            "direction": functional.softplus(-(codes[:, 8:10] * wanted[:, 8:]).sum(1)) * (not self.one_vector),
        }

    def _corner_loss(self, errors: Tensor, sigmas: Tensor, label_sigmas: Tensor) -> Tensor:
        if not self.uncertainty:
            return errors.abs().sum(-1) / TYPICAL_SIGMA
        each = laplace_kl(errors, sigmas, label_sigmas) if self.box_loss == "kl" else laplace_nll(errors, sigmas)
        # The gradient goes as 1/σ, so sure boxes drown out all else. This factor leaves each box's best σ where it is.
        return (each * (sigmas.detach() / TYPICAL_SIGMA if self.balanced else 1)).sum(-1)

    @torch.no_grad()
    def decode(self, output: LaserNetOutput) -> Detections:
        """Turn the predictions into boxes by thresholding, mean shift, fusion and NMS. It records no gradients.

        Args:
            output: the result of `forward`.

        Returns:
            The `Detections` of all the clouds.

        Example:
            >>> model = LaserNet(1, channels=(4,), blocks=1, sensor=[1, -1], width=8)
            >>> points = torch.tensor([[9.0, 0, 0, 0.5], [9, 1, 0, 0.5]])
            >>> model.decode(model.eval()(points)).boxes.shape  # untrained, it sees only background
            torch.Size([0, 7])
        """
        _check_choice("nms", self.nms, NMS_RULES)
        if not 0 <= self.min_score < 1:
            raise ValueError(f"min_score must be at least 0 and below 1, not {self.min_score}")
        chances = output.logits.softmax(1)[:, :-1].flatten(2)
        clouds, labels, places = ((chances > self.class_threshold) & output.occupied.flatten(1)[:, None]).nonzero().T
        confidence = chances[clouds, labels, places] ** (1 + self.balanced)
        found = self._propose(output, clouds * chances.shape[2] + places, labels, confidence)
        if self.balanced:  # which makes pixels bolder, and a stray one's σ says nothing of whether it is on an object
            votes = found.cluster[found.real].bincount()
            found = found._replace(weights=found.weights * votes / (votes + STRAY_VOTES))
        floor = self.min_score / (1 - self.min_score)

        if self.uncertainty and self.nms.startswith("adaptive"):
            widths = found.boxes.new_tensor(self.sizes)[found.groups % self.classes, 1]
            keep, sigmas, likelihoods = adaptive_nms(
                found.boxes, found.sigmas, weights=found.weights, typical_width=widths, groups=found.groups,
                soft=self.nms == "adaptive-soft", min_score=floor,
            )  # fmt: skip
        else:
            likelihoods = found.weights / (2 * found.sigmas if self.uncertainty else 1)
            options: dict[str, Any] = {"iou_threshold": self.iou_threshold, "groups": found.groups}
            if self.nms == "soft":
                keep, likelihoods = soft_nms_rotated(found.boxes, likelihoods, min_score=floor, **options)
            else:
                keep = nms_rotated(found.boxes, likelihoods, **options)
                keep = keep[likelihoods[keep] >= floor]
                likelihoods = likelihoods[keep]
            sigmas = found.sigmas[keep] * self.uncertainty

        batch, labels = found.groups[keep] // self.classes, found.groups[keep] % self.classes
        order = batch.argsort(stable=True)
        order = order[first_of_each(batch[order], self.max_boxes)]
        scores = likelihoods / (1 + likelihoods)
        return Detections(found.boxes[keep[order]], scores[order], labels[order], sigmas[order], batch[order])

    def _propose(
        self, output: LaserNetOutput, pixels: Tensor, labels: Tensor, confidence: Tensor | None = None
    ) -> _Proposals:
        """Mean shift and fusion, apart for each cloud, class and component. Training and prediction share it."""
        counts, slots = labels.new_tensor(self.components), torch.arange(max(self.components), device=labels.device)
        real = slots < counts[labels, None]
        places = (pixels * sum(self.components) + (counts.cumsum(0) - counts)[labels])[:, None] + slots * real
        codes = output.codes.reshape(-1, CODE_SIZE).index_select(0, places.flatten()).view(*real.shape, CODE_SIZE)
        log_weights = codes[..., LOGIT].masked_fill(~real, -math.inf).T.log_softmax(0).T

        members = real.flatten().nonzero()[:, 0]
        row, slot = members // len(slots), members % len(slots)
        member_codes = codes.flatten(0, 1).index_select(0, members)
        points = output.points.flatten(0, 2).index_select(0, pixels[row])
        votes = to_votes(
            member_codes, points, codes.new_tensor(self.sizes).index_select(0, labels[row]), self.one_vector
        )
        sigmas = (member_codes[:, LOG_SIGMA].clamp(-5, 6) * self.uncertainty).exp()
        weights = (log_weights.detach().exp() * (1 if confidence is None else confidence[:, None])).flatten()[members]
        groups = (pixels // output.occupied[0].numel() * self.classes + labels)[row]
        cluster = torch.arange(len(members), device=labels.device)
        if self.mean_shift:
            cluster = mean_shift(votes[:, :2], groups=groups * len(slots) + slot)
        fused, sigmas = fuse(torch.cat([votes, weights[:, None]], dim=1), sigmas, cluster)
        return _Proposals(
            real, codes, log_weights, torch.zeros_like(places).masked_scatter_(real, cluster),
            to_boxes(fused, self.one_vector), sigmas, fused[:, VOTE_SIZE],
            groups.new_zeros(len(fused)).scatter_(0, cluster, groups),
        )  # fmt: skip


def _focal_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Focal loss with γ = 2, averaged over the pixels whose target is not −1."""
    cross_entropy = functional.cross_entropy(logits, targets, ignore_index=-1, reduction="none")
    losses = (1 - (-cross_entropy).exp()).square() * cross_entropy * weights.view_as(cross_entropy)
    return losses.sum() / (targets >= 0).sum().clamp(min=1)


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
