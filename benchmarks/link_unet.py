"""The published LinK UNet, from points to logits, beside the same network on spconv and plain torch."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F

import linkconv
from benchmarks.harness import WRITTEN, Bench, Peer, Row, within
from benchmarks.peers import plain_link, spconv, spconv_grid, spconv_layer, spconv_peer, voxelize_plainly
from lidar_models import create_model, load_recipe
from lidar_models.models.losses import cross_entropy, lovasz_softmax
from lidar_models.models.voxels import nearest_cells


def run(bench: Bench) -> Iterator[Row]:
    yield from headline(bench)
    model = create_model("link-semantickitti").to(bench.device).train()
    optimizer = load_recipe("link-semantickitti").optimizer.build(model)
    for group in optimizer.param_groups:
        group["lr"] = 1e-12  # the weights stay as they are, so that both sides' losses can be compared
    labels = (bench.points[:, 2] * 4).long() % 19  # any labels take the same time

    def step():
        logits = model(bench.points, bench.batch)
        optimizer.zero_grad()
        loss = cross_entropy(logits, labels) + lovasz_softmax(logits, labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    reference = Peer("the plain torch reference", WRITTEN, linkconv.use_reference()(step), within(1e-3))
    yield bench.versus("LinK UNet, training step", step, [reference], None if bench.on_gpu else 3)


def headline(bench: Bench) -> Iterator[Row]:
    model = create_model("link-semantickitti").to(bench.device).eval()
    ours, peers = torch.no_grad()(lambda: model(bench.points, bench.batch)), []
    if spconv:
        twin = SpconvTwin(model.network)
        theirs = torch.no_grad()(lambda: twin(bench.points, bench.batch))
        peers = [spconv_peer(theirs, within(1e-2 if bench.on_gpu else 1e-4), beside="plain torch")]
    yield bench.versus("LinK UNet, inference", ours, peers, None if bench.on_gpu else 2.5)


class SpconvTwin:
    """Runs our network's weights, in evaluation mode, with no linkconv op. Layers of a level share their maps."""

    def __init__(self, network):
        self.voxel_size, (self.encoder, self.head), self.layers = network.voxel_size, network.backbone, {}

    def __call__(self, points, batch):
        coords, first, inverse = voxelize_plainly(nearest_cells(points, self.voxel_size), batch)
        x = spconv.SparseConvTensor(points[first], *spconv_grid(coords))

        stem = self.encoder.stem
        x, skips = self.norm(stem[3], self.conv(stem[2], self.norm(stem[1], self.conv(stem[0], x)))), []
        for level, (down, stage) in enumerate(zip(self.encoder.downs, self.encoder.stages, strict=True)):
            skips.append(x.features)
            x = self.stage(stage, self.norm(down[1], self.conv(down[0], x, "SparseConv3d", f"down{level}", stride=2)))
        for up, stage in zip(self.head.ups, self.head.stages, strict=True):
            x = self.norm(up[1], self.conv(up[0], x, "SparseInverseConv3d", f"down{len(skips) - 1}"))
            x = self.residuals(stage, x.replace_feature(torch.cat([x.features, skips.pop()], dim=1)))
        return self.head.classifier[0](x.features).index_select(0, inverse)

    def conv(self, layer, x, kind="SubMConv3d", key=None, **options):
        if layer not in self.layers:
            key = key or f"level{x.spatial_shape}"
            self.layers[layer] = spconv_layer(kind, layer.weight, indice_key=key, **options).eval()
        return self.layers[layer](x)

    def norm(self, layer, x, residual=None):
        out = layer.norm(x.features)
        out = out if residual is None else out.add_(residual)
        return x.replace_feature(out.relu_() if layer.relu else out)

    def residuals(self, blocks, x):
        for block in blocks:
            skip = block.skip[1].norm(x.features @ block.skip[0].weight[0, 0, 0]) if len(block.skip) else x.features
            x = self.norm(block.norm2, self.conv(block.conv2, self.norm(block.norm1, self.conv(block.conv1, x))), skip)
        return x

    def stage(self, stage, x):
        near = self.norm(stage.residual_norm, self.conv(stage.residual_tail, self.residuals(stage.residual, x)))
        block = stage.link
        local = self.conv(block.local, near.replace_feature(x.features)).features
        frequencies = block.frequencies * block.position_scale * block.alpha[:, None]
        options = block.block_size, block.block_range, block.kernel, "embedding_bag"
        far = plain_link(block.pre_norm(block.pre_mix(x.features)), x.indices.long(), frequencies, *options)
        far = near.replace_feature(F.relu(block.norm(far) + block.local_norm(local), inplace=True))
        return self.norm(stage.link_norm, self.conv(stage.link_tail, far), near.features)
