"""3³ submanifold convolution beside spconv and beside a dense product. Maps are built inside the timing."""

from collections.abc import Iterator

import torch

from benchmarks.harness import Bench, Row, assert_close, with_backward, within
from benchmarks.peers import spconv, spconv_grid, spconv_layer, spconv_peer
from linkconv import SparseTensor, submanifold_conv3d


def run(bench: Bench) -> Iterator[Row]:
    yield from headline(bench)
    fine, coarse = bench.cells(0.05), bench.cells(0.2)
    yield from _beside_spconv(bench, 64, "5 cm, shuffled rows", fine[torch.randperm(len(fine))])
    yield from _beside_spconv(bench, 33, "10 cm", bench.cells(0.1))
    yield from _beside_spconv(bench, 32, "1,000 voxels", coarse[len(coarse) // 2 :][:1000])
    yield from _beside_matmul(bench, bench.cells(0.4), 256)


def headline(bench: Bench) -> Iterator[Row]:
    for channels, centimetres, target in (32, 5, 5), (64, 5, 3.5), (128, 20, 1.7):
        coords = bench.cells(centimetres / 100)
        yield from _beside_spconv(bench, channels, f"{centimetres} cm", coords, 1.5 if bench.on_gpu else target)


def _inputs(bench, coords, channels):
    options = {"device": bench.device, "dtype": torch.float16 if bench.on_gpu else torch.float32}
    features = torch.randn(len(coords), channels, **options).requires_grad_()
    weight = (torch.randn(3, 3, 3, channels, channels, **options) / channels).requires_grad_()
    return features, weight, lambda: submanifold_conv3d(SparseTensor(features, coords), weight).features


def _beside_spconv(bench, channels, cells, coords, target=None) -> Iterator[Row]:
    name = f"3³ convolution, {channels} channels, {cells}"
    features, weight, ours = _inputs(bench, coords, channels)
    forward, both = [], []
    if spconv:
        layer, grid = spconv_layer("SubMConv3d", weight), spconv_grid(coords)

        def theirs(training=False):
            return layer.train(training)(spconv.SparseConvTensor(features, *grid)).features

        def check_features_gradient(ours, theirs):  # the weight's has another layout, and may overflow float16
            assert_close(ours[0], theirs[0], 1e-2)

        forward = [spconv_peer(torch.no_grad()(theirs), within(1e-2 if bench.on_gpu else 1e-5))]
        both = [spconv_peer(with_backward(lambda: theirs(True), [features, layer.weight]), check_features_gradient)]
    yield bench.versus(name, torch.no_grad()(ours), forward, target)
    if bench.on_gpu:  # spconv's CPU build has no working backward pass
        yield bench.versus(f"{name}, forward + backward", with_backward(ours, [features, weight]), both, target)


def _beside_matmul(bench, coords, channels) -> Iterator[Row]:
    """The peer's time is what the same number of FLOPs takes at the best rate that `torch.matmul` reaches."""
    features, weight, ours = _inputs(bench, coords, channels)
    ones = SparseTensor(torch.ones(len(coords), 1, device=bench.device), coords)
    flops = 2 * channels**2 * submanifold_conv3d(ones, ones.features.new_ones(3, 3, 3, 1, 1)).features.sum().item()
    square, tall = features.new_empty(2048, 2048).normal_(), features.detach()
    products = {
        "square": (square, square, torch.empty_like(square)),
        "tall": (tall, weight.detach()[0, 0, 0], torch.empty_like(tall)),
    }
    out = ours()
    times = bench.race(
        {
            "forward": torch.no_grad()(ours),
            "backward": lambda: torch.autograd.grad(out, [features, weight], out.detach(), retain_graph=True),
            "forward + backward": with_backward(ours, [features, weight]),
            **{name: lambda a=a, b=b, c=c: torch.matmul(a, b, out=c) for name, (a, b, c) in products.items()},
        }
    )
    rate = max(2 * a.numel() * b.shape[1] / times[name] for name, (a, b, _) in products.items())
    for title, passes, target in [("forward", 1, 0.85), ("backward", 2, 0.7), ("forward + backward", 3, 0.7)]:
        name, peer = f"3³ convolution, {channels} channels, 40 cm, {title}", f"`torch.matmul`, {rate / 1e6:.0f} GFLOP/s"
        yield Row(name, times[title], peer, passes * flops / rate, None if bench.on_gpu else target)
