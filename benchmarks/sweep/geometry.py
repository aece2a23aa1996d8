"""rangeview's, mmae3d's and lasermix's ops. Boxes are synthetic, one for every 30 points."""

from collections.abc import Iterator
from functools import partial

import cv2
import fpsample
import numpy as np
import shapely
import torch
import torch.nn.functional as F
from scipy.spatial import cKDTree

import lasermix
import mmae3d
import rangeview
from benchmarks import laser_mix, mean_shift, project
from benchmarks.nms_rotated import proposals
from benchmarks.sweep.clouds import Input
from benchmarks.sweep.measuring import Case, streaming


def cases(given: Input) -> Iterator[Case]:
    for part in _images, _boxes, _neighbours, _mixes:
        yield from part(given)


def _images(given: Input) -> Iterator[Case]:
    points, batch, scans = given.points, given.batch, given.points.reshape(given.clouds, -1, 4).numpy()

    def projected():
        view = rangeview.project(points, sensor=project.BEAMS, batch=batch)
        return view, view.to_image(view.ranges), view.to_image(points)

    yield Case("`project`", projected, {"NumPy": lambda: [project.by_sorting(scan) for scan in scans]})
    view, _, image = projected()
    rows, labels = image.permute(0, 2, 3, 1).flatten(0, 2), view.to_image(points[:, 2].floor().long() % 4)
    yield Case(
        "`Projection.to_points`", lambda: view.to_points(image), {"torch's": lambda: rows.index_select(0, view.pixel)}
    )

    def unfolded():
        """The usual form: every point's window as a row, and its nearest in range by `topk`."""
        maps = torch.stack([view.to_image(view.ranges, fill=torch.inf), labels.float()], 1)
        ranges, votes = F.unfold(maps, 5, padding=2).mT.flatten(0, 1)[view.pixel].chunk(2, 1)
        gaps, nearest = (ranges - view.ranges[:, None]).abs().topk(5, largest=False, sorted=False)
        return torch.zeros(len(gaps), 4).scatter_add_(1, votes.gather(1, nearest).long(), (gaps < 1).float()).argmax(1)

    yield Case("`Projection.vote`", lambda: view.vote(labels), {"plain torch": unfolded})
    yield streaming("`laser_ids`", partial(rangeview.laser_ids, batch=batch), points)


def _boxes(given: Input) -> Iterator[Case]:
    count = len(given.points) // 30
    boxes, others = proposals(2 * count, count).split(count)
    crowd, scores = proposals(count, max(count // 40, 1)), torch.rand(count) + 0.05
    one, other = (shapely.polygons(rangeview.box_corners(side.double())[:, :4, :2].numpy()) for side in (boxes, others))

    def by_shapely(hull=False):
        shared = shapely.area(shapely.intersection(one, other))
        return shared / (shapely.area(one) + shapely.area(other) - shared), hull and shapely.convex_hull(
            shapely.geometrycollections(np.stack([one, other], 1))
        )

    for op in rangeview.box_iou_bev, rangeview.box_iou_3d, rangeview.box_giou_3d:
        peer = partial(by_shapely, op is rangeview.box_giou_3d)
        yield Case(f"`{op.__name__}`", partial(op, boxes, others, paired=True), {"shapely": peer})
    yield streaming("`box_corners`", rangeview.box_corners, boxes)
    rectangles = [((x, y), (length, width), np.degrees(yaw)) for x, y, _, length, width, _, yaw in crowd.tolist()]
    peers = {
        "OpenCV's rotated NMS": partial(cv2.dnn.NMSBoxesRotated, rectangles[:5000], scores[:5000].tolist(), 0, 0.2)
    }
    yield Case("`nms_rotated`", lambda: rangeview.nms_rotated(crowd[:5000], scores[:5000]), peers)
    yield Case("`soft_nms_rotated`", lambda: rangeview.soft_nms_rotated(crowd[:5000], scores[:5000]), peers)
    yield Case("`adaptive_nms`", lambda: rangeview.adaptive_nms(crowd[:5000], scores[:5000]), peers)

    centres, corners = crowd[:, :2].contiguous(), rangeview.box_corners(crowd)[:, :4, :2].flatten(1)
    forms = {
        f"plain torch, {name}": partial(mean_shift.in_torch, centres, corners, scores, name == "dense")
        for name in ("dense", "sorted")
    }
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

    for op in rangeview.points_in_boxes, rangeview.count_points_in_boxes:
        yield Case(f"`{op.__name__}`", partial(op, given.points, few), {"NumPy": lambda: list(box_by_box())})


def _neighbours(given: Input) -> Iterator[Case]:
    xyz, count, threads = given.xyz, min(2048, given.xyz.shape[1] // 8), torch.get_num_threads()
    queries = mmae3d.gather_points(xyz, mmae3d.farthest_point_sample(xyz, count))
    clouds, asked = xyz.double().numpy(), queries.double().numpy()

    def sampled(height):
        return [fpsample.bucket_fps_kdline_sampling(cloud, count, height, start_idx=0) for cloud in xyz.numpy()]

    def searched(search, sources=clouds, targets=asked):
        pairs = zip(sources, targets, strict=True)
        return [search(cKDTree(cloud, balanced_tree=False, compact_nodes=False), own) for cloud, own in pairs]

    def nearest(k, **options):
        return lambda tree, own: tree.query(own, k, workers=threads, **options)

    heights = {f"fpsample, height {height}": partial(sampled, height) for height in (3, 6, 9)}
    yield Case("`farthest_point_sample`", lambda: mmae3d.farthest_point_sample(xyz, count), heights)
    yield Case("`knn`", lambda: mmae3d.knn(queries, xyz, 32), {"SciPy": partial(searched, nearest(32))})
    balls = {"SciPy": partial(searched, nearest(64, distance_upper_bound=0.2))}
    yield Case("`ball_query`", lambda: mmae3d.ball_query(queries, xyz, 0.2, 64), balls)
    both_ways = {"SciPy": lambda: (searched(nearest(1)), searched(nearest(1), asked, clouds))}
    yield Case("`chamfer_distance`", lambda: mmae3d.chamfer_distance(queries, xyz), both_ways)
    index, rows = mmae3d.knn(queries, xyz, 32), torch.arange(given.clouds)[:, None, None]
    features = torch.randn(*xyz.shape[:2], given.channels)
    yield Case(
        "`gather_points`",
        lambda: mmae3d.gather_points(features, index),
        {"torch's indexing": lambda: features[rows, index]},
    )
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
            np.concatenate([own[side][~masks[side]], *[own[1 - side][masks[1 - side]]] * refill])
            for own in (scans, labels)
            for side in (0, 1)
        ]

    def pitch(scan):
        return np.degrees(np.arctan2(scan[:, 2], np.sqrt(scan[:, 0] ** 2 + scan[:, 1] ** 2)))

    def bands(scan):
        return ((laser_mix.HIGH - pitch(scan)) * (6 / (laser_mix.HIGH - laser_mix.LOW))).astype(np.int64).clip(0, 5)

    def window(scan):
        return (np.abs(pitch(scan) + 10) < 10) & (np.abs(np.arctan2(scan[:, 1], scan[:, 0])) < 2.2)

    masks = "NumPy's masks"
    yield Case(
        "`laser_mix`",
        applied(partial(lasermix.laser_mix, **view)),
        {masks: lambda: laser_mix.by_masks(np, scans, labels, 6)},
    )
    yield Case(
        "`cut_out`",
        applied(partial(lasermix.cut_out, **view)),
        {masks: lambda: swapped(lambda scan: bands(scan) % 2 == 1, False)},
    )
    yield Case(
        "`cut_mix`", applied(partial(lasermix.cut_mix, generator=random, **view)), {masks: lambda: swapped(window)}
    )
    at_random = {masks: lambda: swapped(lambda scan: random.random(len(scan)) < 0.5)}
    yield Case("`mix_up`", applied(partial(lasermix.mix_up, generator=random)), at_random)
    yield Case("`area_index`", lambda: lasermix.area_index(scans[0], **view), {"NumPy": lambda: bands(scans[0])})
    yield streaming("`spatial_prior`", partial(lasermix.spatial_prior, areas=6, classes=19), bands(scans[0]), labels[0])
    images = np.ones((2, 5, 64, len(scans[0]) // 64), np.float32)
    yield streaming("`laser_mix_images`", lasermix.laser_mix_images, *images)
