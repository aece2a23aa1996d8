import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import linkconv
from linkconv import LinKBlock, SparseTensor
from linkconv_oracles import assert_same_with_gradients, parameter, random_tensor

needs_recent_torch = pytest.mark.skipif(torch.__version__ < "2.11", reason="older compilers break the graph")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@needs_recent_torch
@pytest.mark.parametrize(("kernel", "backend"), [("cos", "inductor"), ("cos_x", "aot_eager")])
def test_block_is_one_graph_for_all_sizes(device, kernel, backend):
    block = LinKBlock(16, kernel=kernel, block_size=3, block_range=3 if kernel == "cos" else 2).to(device)
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(block, backend=counter, fullgraph=True, dynamic=True)
    compilations = set()
    for count in (50, 121, 300):
        x, same = random_tensor(count, 16, device), random_tensor(count, 16, device)
        expected = block(same.with_features(x.features)).features
        assert_same_with_gradients(compiled(x).features, expected, [x.features, *block.parameters()], 1e-4)
        compilations.add(counter.frame_count)
    assert len(compilations) == 1


@needs_recent_torch
@pytest.mark.parametrize(("reduce", "bounds"), [("mean", None), ("first", (-2, -2, -2, 2, 2, 2)), ("max", None)])
def test_ops_are_one_graph_for_all_sizes(device, reduce, bounds):
    weights = [parameter(size, size, size, 4, 4, device=device, scale=0.3) for size in (3, 2, 2)]
    frequencies = parameter(2, 3, device=device)

    def network(points):
        x, inverse = linkconv.voxelize(points, 0.5, reduce=reduce, bounds=bounds)
        coarse = linkconv.sparse_conv3d(linkconv.submanifold_conv3d(x, weights[0]), weights[1], stride=2)
        coarse = linkconv.link_conv(coarse, frequencies)
        fine = linkconv.sparse_inverse_conv3d(coarse, weights[2]) + linkconv.upsample(coarse, x)
        grown = linkconv.sparse_conv_transpose3d(coarse, weights[2], stride=2)
        return fine.features[inverse] + grown.features.sum(0)

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(network, backend=counter, fullgraph=True, dynamic=True)
    for count in (60, 150):
        points = parameter(count, 4, device=device)
        assert_same_with_gradients(compiled(points), network(points), [points, frequencies, *weights])
    assert counter.frame_count == 1


def test_a_whole_stage_compiles_with_default_settings(device):
    stage, x = linkconv.LinKStage(16).to(device).eval(), random_tensor(100, 16, device)
    y = torch.compile(stage, backend="aot_eager")(SparseTensor(x.features, x.coords))
    assert_same_with_gradients(y.features, stage(x).features, [x.features], 1e-4)


@needs_recent_torch
def test_forward_mode_within_a_compiled_function():
    x, weight = random_tensor(20, 2, "cpu"), torch.randn(3, 1, 1, 2, 2)
    tangent = torch.randn(20, 2)

    def convolve(features):
        return linkconv.submanifold_conv3d(x.with_features(features), weight).features

    expected = convolve(tangent)
    compiled = torch.compile(lambda rows: torch.func.jvp(convolve, (rows,), (tangent,))[1], backend="aot_eager")
    torch.testing.assert_close(compiled(x.features.detach()), expected)
