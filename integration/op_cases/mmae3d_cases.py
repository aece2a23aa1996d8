import torch

import mmae3d
from integration.op_cases import FORWARD, Case, as_function, randn

PUBLIC = ["mmae3d"]


def on_clouds(function, *sizes, **options):
    return Case(lambda device: (function, [randn(2, size, 3, device=device) for size in sizes]), **options)


def gather(device):
    index = torch.tensor([[[2, -1], [2, 0]], [[-1, 1], [0, 0]]], device=device)
    return lambda values: mmae3d.gather_points(values, index), [randn(2, 3, 2, device=device)]


def with_camera(function, *shape, **options):
    """`function(values, projection)`, on positive values and a camera that looks along z."""

    def build(device):
        projection = torch.eye(3, 4, device=device) + 0.1 * randn(1, 3, 4, device=device)
        return function, [randn(*shape, device=device).abs() + 1, projection]

    return Case(build, kernels=False, **options)


def layer(make):
    def build(device):
        return as_function(make(), lambda module, tokens: module(tokens), randn(1, 3, 4, device=device))

    # torch's fused attention raises in the first modes, and its layer norm is wrong in the last.
    return Case(build, may_raise=(*FORWARD, "double backward"), kernels=False, wrong_in_torch=("jvp of jvp",))


CASES = {
    "EncoderLayer": layer(lambda: mmae3d.EncoderLayer(4, 2, hidden=4, dropout=0)),
    "ViTBlock": layer(lambda: mmae3d.ViTBlock(4, 2)),
    "ball_query": on_clouds(lambda queries, points: mmae3d.ball_query(queries, points, 2.0, 3), 2, 5),
    "camera_projection": on_clouds(lambda a, b: mmae3d.camera_projection(a, tilt=b), 3, 3, kernels=False),
    "chamfer_distance": on_clouds(mmae3d.chamfer_distance, 3, 5),
    "depth_to_points": with_camera(mmae3d.depth_to_points, 1, 2, 2, may_raise=("vmap",)),
    "farthest_point_sample": on_clouds(lambda points: mmae3d.farthest_point_sample(points, 3), 5),
    "gather_points": Case(gather),
    "group_points": on_clouds(lambda points: mmae3d.group_points(points, groups=2, group_size=3), 6, kernels=False),
    "knn": on_clouds(lambda queries, points: mmae3d.knn(queries, points, 3), 2, 5),
    "points_to_patches": with_camera(
        lambda *inputs: mmae3d.points_to_patches(*inputs, (4, 4), patch_size=1), 1, 4, 3, may_raise=("vmap",)
    ),
    "points_to_pixels": with_camera(
        lambda *inputs: mmae3d.points_to_pixels(*inputs, (4, 4)), 1, 4, 3, may_raise=("vmap",)
    ),
    "resize_projection": with_camera(lambda _, projection: mmae3d.resize_projection(projection, (2, 3), (4, 5)), 1),
}
EXCUSED = {
    "CrossAttention": "a named tuple",
    "PiMAE": "its losses are float32, too coarse for finite differences; its tests compare forward and reverse mode",
    "PiMAEOutput": "a named tuple",
    "Tokens": "a named tuple",
    "convert_authors_weights": "renames weights",
}
