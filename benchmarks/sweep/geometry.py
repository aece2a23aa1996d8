"""rangeview's, mmae3d's and lasermix's ops. Boxes are synthetic, one for every 30 points."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

import lasermix
import mmae3d
import rangeview
from benchmarks import laser_mix, mean_shift, point_ops, project
from benchmarks.harness import INSTALLED, WRITTEN, Peer, assert_close, assert_mostly_equal
from benchmarks.nms_rotated import opencv_nms, proposals, shapely_iou
from benchmarks.sweep.cases import Case, streaming
from benchmarks.sweep.clouds import Input


def cases(given: Input) -> Iterator[Case]:
    for part in _images, _boxes, _neighbours, _mixes:
        yield from part(given)


def _images(given: Input) -> Iterator[Case]:
    points, batch, scans = given.points, given.batch, given.points.reshape(given.clouds, -1, 4).numpy()

    def projected():
        view = rangeview.project(points, sensor=project.BEAMS, batch=batch)
        return view, view.to_image(view.ranges), view.to_image(points)

    def check_indices(ours, theirs):  # rounding moves a few points; the peer counts from each scan's first row
        index = np.stack([np.where(own[0] < 0, -1, own[0] + cloud * len(scans[0])) for cloud, own in enumerate(theirs)])
        assert_mostly_equal(ours[0].index, index)

    peer = Peer("NumPy", WRITTEN, lambda: [project.by_sorting(scan) for scan in scans], check_indices)
    yield Case("`project`", projected, [peer])
    view, _, image = projected()
    rows, labels = image.permute(0, 2, 3, 1).flatten(0, 2), view.to_image(points[:, 2].floor().long() % 4)
    peer = Peer("torch's `index_select`", INSTALLED, lambda: rows.index_select(0, view.pixel))
    yield Case("`Projection.to_points`", lambda: view.to_points(image), [peer])

    def unfolded():
        """The usual form: every point's window as a row, and its nearest in range by `topk`."""
        maps = torch.stack([view.to_image(view.ranges, fill=torch.inf), labels.float()], 1)
        ranges, votes = F.unfold(maps, 5, padding=2).mT.flatten(0, 1)[view.pixel].chunk(2, 1)
        gaps, nearest = (ranges - view.ranges[:, None]).abs().topk(5, largest=False, sorted=False)
        return torch.zeros(len(gaps), 4).scatter_add_(1, votes.gather(1, nearest).long(), (gaps < 1).float()).argmax(1)

    simpler = "it does less: gaps get no Gaussian weight, and the window does not wrap around"
    yield Case(
        "`Projection.vote`", lambda: view.vote(labels), [Peer("plain torch", WRITTEN, unfolded, differs=simpler)]
    )
    yield streaming("`laser_ids`", partial(rangeview.laser_ids, batch=batch), points)


def _boxes(given: Input) -> Iterator[Case]:
    count = len(given.points) // 30
    boxes, others = proposals(2 * count, count).split(count)
    crowd, scores = proposals(count, max(count // 40, 1)), torch.rand(count) + 0.05
    for op, peer in (
        (rangeview.box_iou_bev, shapely_iou(boxes, others)),
        (rangeview.box_iou_3d, shapely_iou(boxes, others, volumes=True)),
        (rangeview.box_giou_3d, shapely_iou(boxes, others, volumes=True, generalised=True)),
    ):
        yield Case(f"`{op.__name__}`", partial(op, boxes, others, paired=True), [peer])
    yield streaming("`box_corners`", rangeview.box_corners, boxes)
    hard_nms = opencv_nms(crowd[:5000], scores[:5000])
    yield Case("`nms_rotated`", lambda: rangeview.nms_rotated(crowd[:5000], scores[:5000]), [hard_nms])
    for op in rangeview.soft_nms_rotated, rangeview.adaptive_nms:
        peer = replace(hard_nms, differs="it does less: its NMS is neither soft nor adaptive")
        yield Case(f"`{op.__name__}`", partial(op, crowd[:5000], scores[:5000]), [peer])

    centres, corners = crowd[:, :2].contiguous(), rangeview.box_corners(crowd)[:, :4, :2].flatten(1)
    forms = mean_shift.peers(centres, corners, scores)
    yield Case("`mean_shift` and `fuse`", lambda: rangeview.fuse(corners, scores, rangeview.mean_shift(centres)), forms)
    errors, sigmas = corners - corners.roll(1, 0), scores[:, None]
    yield streaming("`laplace_nll`", rangeview.laplace_nll, errors, sigmas)
    yield streaming("`laplace_kl`", rangeview.laplace_kl, errors, sigmas, sigmas / 2)
    yield streaming("`calibration_values`", rangeview.calibration_values, boxes, scores, others)

    few = boxes[:50].clone()
    few[:, :3] = given.points[torch.linspace(0, len(given.points) - 1, len(few)).long(), :3]
    x, y, z = given.points[:, :3].T.contiguous().numpy()

    def box_by_box():
        for cx, cy, cz, length, width, height, yaw in few.tolist():
            near = np.flatnonzero(np.abs(x - cx) < length + width)
            dx, dy, cos, sin = x[near] - cx, y[near] - cy, np.cos(yaw), np.sin(yaw)
            yield near[
                (abs(dx * cos + dy * sin) < length / 2)
                & (abs(dy * cos - dx * sin) < width / 2)
                & (abs(z[near] - cz) < height / 2)
            ]

    def check_first_boxes(ours, members):  # the peer has float32, so a point on a face may go either way
        first = np.full(len(x), -1)
        for box in reversed(range(len(members))):
            first[members[box]] = box
        assert_mostly_equal(ours, first, 0.9999)

    def check_counts(ours, members):
        assert_close(ours.double(), np.array([len(rows) for rows in members]), 1e-3)

    for op, check in (rangeview.points_in_boxes, check_first_boxes), (rangeview.count_points_in_boxes, check_counts):
        peer = Peer("NumPy", WRITTEN, lambda: list(box_by_box()), check)
        yield Case(f"`{op.__name__}`", partial(op, given.points, few), [peer])


def _neighbours(given: Input) -> Iterator[Case]:
    xyz, count = given.xyz, min(2048, given.xyz.shape[1] // 8)
    queries = mmae3d.gather_points(xyz, mmae3d.farthest_point_sample(xyz, count))
    peers = point_ops.fpsample_peers(xyz, count)
    yield Case("`farthest_point_sample`", lambda: mmae3d.farthest_point_sample(xyz, count), peers)
    yield Case("`knn`", lambda: mmae3d.knn(queries, xyz, 32), [point_ops.scipy_knn(queries, xyz, 32)])
    peers = point_ops.scipy_balls(queries, xyz, 0.2, 64)
    yield Case("`ball_query`", lambda: mmae3d.ball_query(queries, xyz, 0.2, 64), peers)

    searches = point_ops.scipy_search("query", queries, xyz, 1), point_ops.scipy_search("query", xyz, queries, 1)

    def check_chamfer(ours, theirs):
        assert_close(ours, sum(np.array([(found[0] ** 2).mean() for found in way]) for way in theirs), 1e-4)

    peer = Peer("SciPy", INSTALLED, lambda: [search() for search in searches], check_chamfer)
    yield Case("`chamfer_distance`", lambda: mmae3d.chamfer_distance(queries, xyz), [peer])
    index, rows = mmae3d.knn(queries, xyz, 32), torch.arange(given.clouds)[:, None, None]
    features = torch.randn(*xyz.shape[:2], given.channels)
    peer = Peer("torch's indexing", INSTALLED, lambda: features[rows, index])
    yield Case("`gather_points`", lambda: mmae3d.gather_points(features, index), [peer])
    yield streaming("`group_points`", partial(mmae3d.group_points, samples=8 * count if count < 256 else count), xyz)

    size = 256, 352
    camera = mmae3d.camera_projection(
        torch.tensor([[260.0, 0, 176], [0, 260, 128], [0, 0, 1]]).expand(given.clouds, 3, 3)
    )
    yield streaming("`points_to_pixels`", mmae3d.points_to_pixels, xyz, camera, size)
    yield streaming("`points_to_patches`", mmae3d.points_to_patches, xyz, camera, size)
    side = int(xyz.shape[1] ** 0.5)
    yield streaming("`depth_to_points`", mmae3d.depth_to_points, torch.rand(given.clouds, side, side) + 1, camera)


def _mixes(given: Input) -> Iterator[Case]:
    scans = given.points.numpy(), (given.points[:, [1, 0, 2, 3]] * torch.tensor([1.1, -0.9, 1, 1])).contiguous().numpy()
    labels, view = [np.arange(len(scan)) % 19 for scan in scans], {"pitch_degrees": (laser_mix.LOW, laser_mix.HIGH)}
    random = np.random.default_rng(0)

    def applied(make):
        def work():
            mix = make(*scans)
            return mix(*scans), mix(*labels)

        return work

    def swapped(choose, refill=True):
        masks = [choose(scan) for scan in scans]
        return [
            [np.concatenate([own[side][~masks[side]], *[own[1 - side][masks[1 - side]]] * refill]) for side in (0, 1)]
            for own in (scans, labels)
        ]

    def pitch(scan):
        return np.degrees(np.arctan2(scan[:, 2], np.sqrt(scan[:, 0] ** 2 + scan[:, 1] ** 2)))

    def bands(scan):
        return ((laser_mix.HIGH - pitch(scan)) * (6 / (laser_mix.HIGH - laser_mix.LOW))).astype(np.int64).clip(0, 5)

    def window(scan):
        return (np.abs(pitch(scan) + 10) < 10) & (np.abs(np.arctan2(scan[:, 1], scan[:, 0])) < 2.2)

    masks = partial(Peer, "NumPy's masks", WRITTEN)
    peer = masks(lambda: laser_mix.by_masks(np, scans, labels, 6), laser_mix.check_mixes)
    yield Case("`laser_mix`", applied(partial(lasermix.laser_mix, **view)), [peer])
    peer = masks(lambda: swapped(lambda scan: bands(scan) % 2 == 1, False), laser_mix.check_mixes)
    yield Case("`cut_out`", applied(partial(lasermix.cut_out, **view)), [peer])
    peer = masks(lambda: swapped(window), differs="we draw the window at random, and its is a fixed one")
    yield Case("`cut_mix`", applied(partial(lasermix.cut_mix, generator=random, **view)), [peer])
    peer = masks(lambda: swapped(lambda scan: random.random(len(scan)) < 0.5), differs="each side draws its own points")
    yield Case("`mix_up`", applied(partial(lasermix.mix_up, generator=random)), [peer])
    peer = Peer("NumPy", WRITTEN, lambda: bands(scans[0]), assert_mostly_equal)
    yield Case("`area_index`", lambda: lasermix.area_index(scans[0], **view), [peer])
    yield streaming("`spatial_prior`", partial(lasermix.spatial_prior, areas=6, classes=19), bands(scans[0]), labels[0])
    images = np.ones((2, 5, 64, len(scans[0]) // 64), np.float32)
    yield streaming("`laser_mix_images`", lasermix.laser_mix_images, *images)
