"""The published LinK detector: its backbone beside the same on spconv and plain torch, and the work around it."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.harness import Bench, Row, within
from benchmarks.link_unet import SpconvTwin
from benchmarks.peers import plain_link, spconv, spconv_peer
from lidar_models import load_recipe
from lidar_models.datasets.nuscenes.tables import NuScenesTables
from lidar_models.models.centerpoint import CenterPoint
from lidar_models.models.centerpoint.backbone import from_above
from lidar_models.models.centerpoint.targets import make_targets
from lidar_models.models.detection import BoxBatch
from lidar_models.structures.boxes import Boxes
from lidar_models.transforms.gt_sampling import GTSampler
from linkconv import SparseTensor

CHANNELS, FRAMES, OBJECTS = ("x", "y", "z", "intensity", "time"), 10, 60


def run(bench: Bench) -> Iterator[Row]:
    settings = CenterPoint()
    network = settings.network(CHANNELS, sum(settings.class_groups, ())).to(bench.device).eval()
    points, batch, source = ten_frames(bench)
    voxels = network.voxelize(points, batch)

    @torch.no_grad()
    def ours():  # on a fresh tensor, so that both sides build their maps
        return from_above(network.backbone(SparseTensor(voxels.features, voxels.coords, voxels.shape)))

    peers = []
    if spconv:
        twin = BackboneTwin(network.backbone)
        theirs = torch.no_grad()(lambda: twin(voxels))
        peers = [spconv_peer(theirs, within(1e-2 if bench.on_gpu else 1e-4), beside="plain torch")]
    work = f"LinK detector's backbone, inference ({source}, {len(voxels.coords):,} voxels)"
    yield bench.versus(work, ours, peers, None if bench.on_gpu else 3)

    objects, optimizer = random_objects(voxels.batch_size, bench.device), torch.optim.AdamW(network.parameters())
    with torch.no_grad():
        maps = network(points, batch)  # untrained, so most tasks have the full 1,000 candidates

    cloud, random, nothing = points[batch == 0].cpu(), np.random.default_rng(0), Boxes.concatenate([])
    pasting, classes = load_recipe("link-centerpoint-nuscenes").pasting, sum(settings.class_groups, ())
    places = cloud[random.integers(len(cloud), size=1000), :3].numpy()  # objects to paste, cut out of this same cloud
    stock = Boxes(np.hstack([places, np.tile([4, 2, 1.5, 0], (1000, 1))]), np.arange(1000) % len(classes))
    gt_sampler = GTSampler(pasting, pasting.cut(cloud, stock, classes), classes)

    def step():
        optimizer.zero_grad()
        sum(network.train().loss(network(points, batch), objects).values()).backward()
        optimizer.step()

    parts = bench.race(
        {
            "voxelising": lambda: network.voxelize(points, batch),
            "pasting, on the host": lambda: gt_sampler(cloud, nothing, random),
            f"targets for {OBJECTS} objects a cloud": lambda: make_targets(settings, objects, maps.heat.shape),
            "decoding, with the box branches and NMS": lambda: network.decode(maps),
        }
    )
    yield from (Row(f"LinK detector, {name}", time) for name, time in parts.items())
    whole = bench.race({"": step})[""]
    yield Row("LinK detector, those four", sum(parts.values()), "a training step", whole, None if bench.on_gpu else 10)


def ten_frames(bench):
    """Points, their batch index and what they are. The samples have no sweeps, so key frames stand in for them."""
    folder, clouds = Path(os.environ.get("LIDAR_SAMPLES", "samples"), "data/nuscenes"), int(bench.batch.max()) + 1
    if folder.is_dir():
        tables, source = NuScenesTables(folder), f"{FRAMES} real nuScenes key frames as one cloud"
        frames = [frame for frame in tables.key_frames("trainval") if frame.path.exists()]
        parts = [aggregate(tables, frames[FRAMES * cloud : FRAMES * (cloud + 1)]) for cloud in range(clouds)]
    else:
        source, scans = (
            f"{FRAMES} shifted quarters of a scan",
            bench.points.cpu().split(bench.batch.bincount().tolist()),
        )
        shifts = torch.arange(FRAMES)[:, None] * torch.tensor([0.4, 0, 0, 0, 0.05])
        parts = [torch.cat([F.pad(scan[i % 4 :: 4], (0, 1)) + shifts[i] for i in range(FRAMES)]) for scan in scans]
    batch = torch.repeat_interleave(torch.tensor([len(part) for part in parts]))
    return torch.cat(parts).to(bench.device), batch.to(bench.device), source


def aggregate(tables, frames):
    """The frames' points as the last one sees them."""
    parts = []
    for frame in reversed(frames):
        rows = np.fromfile(frame.path, np.float32).reshape(-1, 5)
        rows = rows if frame is frames[-1] else rows[np.abs(rows[:, :2]).max(1) >= 1]
        motion = np.linalg.solve(tables.pose(frames[-1]), tables.pose(frame))
        rows[:, :3] = rows[:, :3] @ motion[:3, :3].T + motion[:3, 3]
        rows[:, 4] = (frames[-1].timestamp - frame.timestamp) / 1e6
        parts.append(rows)
    return torch.from_numpy(np.concatenate(parts))


def random_objects(clouds, device):
    low, high = torch.tensor([[-54, -54, -2, 0.5, 0.5, 1, -3], [54, 54, 0, 10, 3, 3, 3]])
    shares = torch.rand(clouds * OBJECTS, 7, generator=torch.Generator().manual_seed(0)).to(device)
    rows = torch.arange(len(shares), device=device)
    return BoxBatch(low.to(device).lerp(high.to(device), shares), rows % 10, rows // OBJECTS, velocities=shares[:, :2])


class BackboneTwin(SpconvTwin):
    """Runs our backbone's weights, in evaluation mode, with no linkconv op."""

    def __init__(self, backbone):
        self.backbone, self.layers = backbone, {}

    def __call__(self, voxels):
        x = spconv.SparseConvTensor(voxels.features, voxels.coords.int(), list(voxels.shape), voxels.batch_size)
        for (entry, norm), stage in zip(self.backbone.entries, self.backbone.stages, strict=True):
            x = self.stage(stage, self.norm(norm, self.conv(entry, x) if entry.stride[0] == 1 else self.down(entry, x)))
        x = self.norm(self.backbone.exit[1], self.down(self.backbone.exit[0], x))
        return x.dense(channels_first=False).permute(0, 4, 3, 2, 1).flatten(1, 2)

    def down(self, layer, x):
        if layer not in self.layers:
            options = {"stride": layer.stride, "padding": layer.padding, "bias": False}
            twin = spconv.SparseConv3d(layer.in_channels, layer.out_channels, layer.kernel_size, **options)
            twin.to(layer.weight).weight.data.copy_(layer.weight.permute(4, 0, 1, 2, 3))
            self.layers[layer] = twin.eval()
        return self.layers[layer](x)

    def conv(self, layer, x):
        x = super().conv(layer, x)
        if layer.bias is not None:  # spconv's CPU build cannot add it in evaluation mode
            x.features.add_(layer.bias)
        return x

    def stage(self, stage, x):
        near = self.norm(stage.residual_norm, self.conv(stage.residual_tail, self.residuals(stage.residual, x)))
        block = stage.link
        local = self.conv(block.local, near.replace_feature(x.features)).features
        options = block.block_size, block.block_range, block.kernel, "embedding_bag"
        far = plain_link(block.pre_norm(block.pre_mix(x.features)), x.indices.long(), block.frequencies, *options)
        far = near.replace_feature(F.relu(block.norm(far) + block.local_norm(local), inplace=True))
        return self.norm(stage.link_norm, self.conv(stage.link_tail, far), near.features)
