"""The spconv layer beside dense torch. Nothing here needs spconv."""

import copy
import itertools
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import linkconv
import linkconv.compat.spconv as spconv
from linkconv.spconv import LinKBlock
from linkconv_oracles import assert_near, assert_same_with_gradients, random_cells

SHAPE = (6, 5, 7)


def tensor(count=60, channels=3, ndim=3, device="cpu"):
    indices = random_cells(count, (1,) * (3 - ndim) + SHAPE[-ndim:])[:, [0, *range(4 - ndim, 4)]].int()
    features = torch.randn(count, channels).to(device).requires_grad_()
    return spconv.SparseConvTensor(features, indices.to(device), SHAPE[-ndim:], 2)


def with_duplicates(x):
    indices = torch.cat([x.indices, x.indices[::3], x.indices[:5]])
    features = torch.cat([x.features.detach(), torch.randn(len(indices) - len(x.indices), x.features.shape[1])])
    return spconv.SparseConvTensor(features.requires_grad_(), indices, x.spatial_shape, 2)


def densify(x):
    dense = x.features.new_zeros(2, *x.spatial_shape, x.features.shape[1])
    return dense.index_put(tuple(x.indices.long().T), x.features).movedim(-1, 1)


def rows_at(dense, x):
    return dense.movedim(1, -1)[tuple(x.indices.long().T)]


def network():
    return spconv.SparseSequential(
        spconv.SubMConv3d(3, 3, (3, 1, 3), indice_key="fine"),
        spconv.SparseConv3d(3, 16, 3, 2, 1, indice_key="down"),
        nn.BatchNorm1d(16),
        nn.ReLU(),
        spconv.SubMConv3d(16, 16, 3),
        spconv.SubMConv3d(16, 5, 1),
        spconv.SparseMaxPool3d(2, indice_key="pool"),
        spconv.SparseInverseConv3d(5, 5, 2, "pool"),
        up=spconv.SparseInverseConv3d(5, 4, 3, "down"),
    )


@pytest.mark.parametrize(("ndim", "count"), [(1, 6), (2, 25), (3, 60)])
def test_convolutions_and_their_gradients_equal_dense_torch(device, ndim, count):
    x, conv, transposed = (
        tensor(count, 3, ndim, device),
        getattr(F, f"conv{ndim}d"),
        getattr(F, f"conv_transpose{ndim}d"),
    )

    def check(name, options, x, dense_layer):
        layer = getattr(spconv, f"{name}{ndim}d")(3, 3, 3, **options).to(device)
        out, dense = layer(x), dense_layer(densify(x), layer.weight.movedim(-1, 1), layer.bias)
        assert list(dense.shape[2:]) == out.spatial_shape
        assert_same_with_gradients(
            out.features,
            rows_at(dense, out),
            [x.features, layer.weight, layer.bias],
            1e-3 if x.features.is_cuda else 2e-5,
        )
        return out.replace_feature(out.features.detach().requires_grad_())

    same = check("SubMConv", {"dilation": 2}, x, lambda *inputs: conv(*inputs, padding=2, dilation=2))
    coarse = check("SparseConv", {"stride": 2, "padding": 1, "indice_key": "a"}, same, lambda *a: conv(*a, 2, 1))
    extra = [1 - size % 2 for size in x.spatial_shape]
    back = check(
        "SparseInverseConv",
        {"indice_key": "a"},
        coarse,
        lambda d, w, b: transposed(d, w.transpose(0, 1), b, 2, 1, extra),
    )
    check("SparseConvTranspose", {"stride": 2}, x, lambda d, w, b: transposed(d, w.transpose(0, 1), b, 2))
    assert back.indices is same.indices is x.indices


def test_pooling_that_spconv_s_cpu_build_lacks():
    x = tensor(25, ndim=2)
    occupied = densify(x.replace_feature(torch.ones(25, 3)))
    mean, largest = spconv.SparseAvgPool2d(3, 2, 1)(x), spconv.SparseMaxPool2d(3, 2, 1)(x)
    assert_near(mean.features, rows_at(F.avg_pool2d(densify(x), 3, 2, 1) / F.avg_pool2d(occupied, 3, 2, 1), mean))
    assert_near(largest.features, rows_at(F.max_pool2d(densify(x).masked_fill(occupied == 0, -99), 3, 2, 1), largest))
    assert (largest.features < 0).any()
    x = with_duplicates(x)
    clouds = [x.features[x.indices[:, 0] == cloud] for cloud in (0, 1)]
    assert_near(spconv.SparseGlobalAvgPool()(x), torch.stack([rows.mean(0) for rows in clouds]))
    assert_near(spconv.SparseGlobalMaxPool()(x), torch.stack([rows.amax(0) for rows in clouds]))
    assert_near(spconv.functional.sparse_add(x).features.sum(0), x.features.sum(0))


def test_a_repeated_cell_is_its_first_row_to_its_neighbours():
    distinct = tensor()
    x, layer = with_duplicates(distinct), spconv.SubMConv3d(3, 5, 3)
    cells, expected = x.indices.tolist(), []
    for row, (cloud, *cell) in enumerate(cells):
        total = layer.bias
        for tap in itertools.product(range(3), repeat=3):
            if (other := [cloud, *(place + step - 1 for place, step in zip(cell, tap, strict=True))]) in cells:
                source = row if tap == (1, 1, 1) else cells.index(other)
                total = total + layer.weight[(slice(None), *tap)] @ x.features[source]
        expected.append(total)
    with torch.inference_mode():
        layer(x)  # the maps made here must serve training too
    assert_same_with_gradients(layer(x).features, torch.stack(expected), [x.features, *layer.parameters()])
    assert torch.equal(x.dense(), densify(distinct))
    assert torch.equal(spconv.spatial.RemoveDuplicate()(x).indices, distinct.indices)
    down_and_up = spconv.SparseSequential(
        spconv.SparseConv3d(3, 4, 2, 2, indice_key="a"), spconv.SparseInverseConv3d(4, 3, 2, "a")
    )
    for module in down_and_up, spconv.SparseSequential(LinKBlock(3, axes="zyx", block_size=2)):
        assert_near(module(x).features, module(distinct).features[[cells.index(cell) for cell in cells]])
    with pytest.raises(ValueError, match="duplicate rows"):
        linkconv.SparseTensor(x.features, x.indices).to_dense()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("edit", ["in place", "in place, then copied", "replaced"])
def test_maps_follow_edits_of_the_indices(mode, edit):
    layer = spconv.SubMConv3d(3, 3, 3, indice_key="a")
    with mode():
        for x in layer(tensor()), layer(spconv.SparseConv3d(3, 3, 1, (1, 1, 2))(tensor())):
            if edit == "replaced":
                x.indices = x.indices.flip(0)
            else:
                x.indices[:] = x.indices.flip(0)
            x = copy.deepcopy(x) if "copied" in edit else x
            fresh = spconv.SparseConvTensor(x.features, x.indices.clone(), x.spatial_shape, 2)
            assert torch.equal(layer(x).features, layer(fresh).features)


def test_maps_are_built_once(monkeypatch):
    calls, build = [], linkconv._grid.neighbour_table
    monkeypatch.setattr(linkconv._grid, "neighbour_table", lambda *arguments: calls.append(1) or build(*arguments))
    same = spconv.SubMConv3d(3, 3, 3, indice_key="a")
    x = spconv.SparseInverseConv3d(3, 3, 2, "b")(spconv.SparseConv3d(3, 3, 2, 2, indice_key="b")(same(tensor())))
    same(same(spconv.SparseConvTensor(x.features, x.indices, x.spatial_shape, 2, indice_dict=x.indice_dict)))
    assert len(calls) == 2


def test_an_edit_of_a_weight_s_data_counts():
    layer, x = spconv.SubMConv3d(3, 5, 3, bias=False).eval(), tensor()
    before = layer(x).features
    layer.weight.data.view(-1).mul_(2)
    assert_near(layer(x).features, 2 * before)


@pytest.mark.parametrize("training", [True, False])
def test_a_fused_norm_equals_a_hooked_one(training):
    fused, x, seen = network().train(training), tensor(), []
    hooked = copy.deepcopy(fused)
    for member in hooked[2], hooked[3]:
        member.register_forward_hook(lambda *_: seen.append(1))
    assert_same_with_gradients(fused(x).features, hooked(x).features, [x.features])
    assert_near(fused[2].running_var, hooked[2].running_var)
    assert len(seen) == 2


def test_networks_and_tensors_survive_copying_and_pickling():
    net, x = network().eval().requires_grad_(False), tensor()
    x.features = x.features.detach()
    coarse = net[1](x)
    for clone in copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item)):
        assert torch.equal(clone(net)(clone(x)).features, net(x).features)
        twin = clone(coarse).replace_feature(coarse.features[:, :5])
        assert torch.equal(net.up(twin).features, net.up(coarse.replace_feature(twin.features)).features)


@pytest.mark.parametrize("count", [0, 1, 60])
def test_autocast_trains_on_any_number_of_rows(count):
    net, x = network(), with_duplicates(tensor(count))
    with torch.autocast("cpu", torch.bfloat16):
        out = net(x).features
    out.sum().backward()
    assert (out.dtype, out.shape) == (torch.bfloat16, (len(x.features), 4))
    assert all(value.grad.dtype == torch.float32 and value.grad.isfinite().all() for value in net.parameters())
    assert_near(out, net(x).features, 0.05)


def saved_as(net, layout, keep=()):
    def convert(weight):
        older = weight.permute(1, 2, 3, 4, 0) if layout == "RSCK" else weight.permute(1, 2, 3, 0, 4)
        return weight.reshape(older.shape) if weight.shape[1:4] == (1, 1, 1) else older

    return {key: convert(v) if v.ndim == 5 and key not in keep else v for key, v in net.state_dict().items()}


@pytest.mark.parametrize(("layout", "keep"), [("RSCK", ()), ("RSKC", ()), ("RSKC", ("1.weight", "up.weight"))])
def test_older_layouts_load_even_into_square_layers(layout, keep):
    source, target = network(), network()
    source[0].weight.data.normal_()
    saved = saved_as(source, layout, keep)
    shapes = [value.shape for value in saved.values()]
    target.load_state_dict(saved)
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)
    assert [value.shape for value in saved.values()] == shapes


def test_spconv_s_setting_names_a_layout_that_shapes_cannot(monkeypatch):
    source, target = spconv.SubMConv3d(4, 4, 3), spconv.SubMConv3d(4, 4, 3)
    monkeypatch.setenv("SPCONV_SAVED_WEIGHT_LAYOUT", "RSKC")
    target.load_state_dict(saved_as(source, "RSKC"))
    assert torch.equal(target.weight, source.weight)
    with pytest.raises(RuntimeError, match="size mismatch"):
        spconv.SubMConv3d(4, 5, 3).load_state_dict(source.state_dict())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: spconv.SubMConv4d(3, 3, 3), NotImplementedError, "SubMConv4d is 4D"),
        (lambda x: spconv.SubMConv3d(4, 4, 3, groups=2), NotImplementedError, "groups=2"),
        (lambda x: spconv.conv.SparseConvolution(3, 3, 3, act_type="ReLU"), NotImplementedError, "act_type=ReLU"),
        (lambda x: spconv.SubMConv2d(3, 3, 3)(x), ValueError, "SubMConv2d is 2D"),
        (lambda x: spconv.SubMConv3d(4, 3, 3)(x), ValueError, "takes 4 channels"),
        (lambda x: spconv.SubMConv3d(3, 3, 2)(x), ValueError, "must be odd"),
        (lambda x: spconv.SubMConv3d(3, 3, 3)(x.features), TypeError, "got a torch.Tensor"),
        (lambda x: spconv.SubMConv3d(3, 3, 3)(x.replace_feature(x.features[1:])), ValueError, "59 rows of features"),
        (lambda x: spconv.SubMConv3d(3, 3, 5, indice_key="fine")(network()[0](x)), ValueError, "share the indice_key"),
        (lambda x: spconv.SparseMaxPool3d(2, indice_key="fine")(network()[0](x)), ValueError, "is taken"),
        (lambda x: spconv.SparseInverseConv3d(3, 3, 3, "down")(x), ValueError, "no strided layer"),
        (lambda x: spconv.SparseInverseConv3d(16, 3, 2, "down")(network()[1](x)), ValueError, "to invert 'down'"),
        (lambda x: spconv.SparseConvTensor(x.features, x.indices, [2] * 3, 2).dense(), ValueError, "outside the shape"),
        (lambda x: spconv.AddTable()([x, tensor(5)]), ValueError, "AddTable needs tensors on the same cells"),
    ],
)
def test_what_is_unsupported_or_wrong_is_refused_by_name(call, error, message):
    with pytest.raises(error, match=message):
        call(tensor())
