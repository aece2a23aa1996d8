import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from lasermix import area_index, cut_mix, cut_out, laser_mix, laser_mix_images, mix_up, spatial_prior, split_labelled

PAIRS = st.tuples(st.integers(0, 999), st.integers(0, 60), st.integers(0, 60))
LIMITS = {"pitch_degrees": (-25, 3)}


def scans(seed, *sizes):
    """The last column numbers the points."""
    rows = np.random.default_rng(seed).normal((0, 0, -2), (10, 10, 4), (sum(sizes), 3))
    return np.split(np.column_stack([rows, np.arange(len(rows))]), [sizes[0]])


def inclinations(points):
    return np.degrees(np.arctan2(points[:, 2], np.hypot(points[:, 0], points[:, 1])))


def by_masks(a, b, areas):
    edges, mixes = np.linspace(3, -25, areas + 1), ([], [])
    for area in range(areas):
        for source, points in enumerate((a, b)):
            angles = inclinations(points).clip(-25 + 1e-4, 3 - 1e-4)
            mixes[(area + source) % 2].append(points[(edges[area + 1] < angles) & (angles <= edges[area])])
    return [np.concatenate(parts) for parts in mixes]


@given(pair=PAIRS, areas=st.integers(1, 8), run=st.sampled_from([1, 300]))
def test_it_equals_a_mask_for_each_area_on_arrays_and_tensors(device, pair, areas, run):
    a, b = (points.repeat(run, axis=0) for points in scans(*pair))
    a[:, 3], b[:, 3] = np.arange(len(a)), -np.arange(len(b))
    tensors = [torch.from_numpy(points).to(device) for points in (a, b)]
    for mix in laser_mix(a, b, areas=areas, **LIMITS), laser_mix(*tensors, areas=areas, **LIMITS):
        for array, tensor, expected in zip(mix(a, b), mix(*tensors), by_masks(a, b, areas), strict=True):
            assert_array_equal(array, expected)
            assert_array_equal(tensor.cpu(), expected)


@given(pair=PAIRS, areas=st.integers(1, 20), sectors=st.integers(1, 9))
def test_mixing_twice_gives_the_scans_back(pair, areas, sectors):
    a, b = mixed = scans(*pair)
    for _ in range(2):
        mixed = laser_mix(*mixed, areas=areas, sectors=sectors, **LIMITS)(*mixed)
    for original, again in zip((a, b), mixed, strict=True):
        assert_array_equal(again[again[:, 3].argsort()], original)


@given(pair=PAIRS, kind=st.sampled_from([laser_mix, cut_mix, mix_up]))
def test_no_point_is_lost_and_labels_travel_with_theirs(device, pair, kind):
    a, b = (torch.from_numpy(points).to(device) for points in scans(*pair))
    mix = kind(a, b, generator=np.random.default_rng(0))
    points, labels = torch.cat(mix(a, b)), torch.cat(mix(a[:, 3].long(), b[:, 3].long()))
    assert torch.equal(points[:, 3].long(), labels)
    assert torch.equal(points[labels.argsort()], torch.cat([a, b]))


@given(pair=PAIRS, areas=st.integers(1, 6), sectors=st.integers(1, 6))
def test_sectors_make_a_chessboard_about_any_origin(device, pair, areas, sectors):
    (a, b), origin = scans(*pair), np.array([5e5, 4e6, 2, 0])
    band = ((3 - inclinations(a)) * areas // 28).clip(0, areas - 1)
    sector = (180 - np.degrees(np.arctan2(a[:, 1], a[:, 0]))) * sectors // 360
    moved, options = [torch.from_numpy(x + origin).to(device) for x in (a, b)], {"origin": origin[:3], **LIMITS}
    assert_array_equal(area_index(moved[0], areas=areas, sectors=sectors, **options).cpu(), band * sectors + sector)
    kept = cut_out(*moved, areas=areas, sectors=sectors, **options)(a, b)[0]
    assert sorted(kept[:, 3]) == a[(band + sector) % 2 == 0, 3].tolist()


def test_limits_from_the_data_ignore_a_stray_point_and_keep_it():
    angles = np.radians([*np.linspace(-30, 10, 1000), 89])
    points = np.column_stack([np.cos(angles), 0 * angles, np.sin(angles)])
    assert np.bincount(area_index(points, areas=4)).tolist() == pytest.approx([256, 245, 245, 255], abs=2)


def test_cut_mix_swaps_its_share_and_draws_from_the_generator():
    pitch, azimuth = np.radians(np.random.default_rng(0).uniform((-25, -180), (3, 180), (20_000, 2))).T
    a = np.column_stack([np.cos(azimuth), np.sin(azimuth), np.tan(pitch)])
    firsts = [
        cut_mix(a, a[:0], share=0.3, generator=np.random.default_rng(s), **LIMITS)(a, a[:0])[0] for s in (0, 0, 1, 2)
    ]
    assert [len(first) for first in firsts] == pytest.approx([14_000] * 4, rel=0.02)
    assert [np.array_equal(firsts[0], first) for first in firsts] == [True, True, False, False]
    sizes = {len(laser_mix(a, a[:0], areas=(1, 2), generator=np.random.default_rng(s))(a, a[:0])[1]) for s in range(9)}
    assert len(sizes) == 2


def test_range_images_swap_bands_of_rows(device):
    a, b = torch.zeros(2, 5, 64, 8, device=device), torch.ones(2, 5, 64, 8, device=device)
    first, second = laser_mix_images(a, b, areas=5)
    assert (first[1, 2, :, 3].diff().nonzero()[:, 0] + 1).tolist() == [12, 25, 38, 51]
    assert not first[..., 0, :].any()
    assert torch.equal(first + second, b)
    last = laser_mix_images(*(x[0].permute(1, 2, 0).cpu().numpy() for x in (a, b)), areas=5, row_axis=0)[0]
    assert_array_equal(last, first[0].permute(1, 2, 0).cpu())


def test_odd_inputs_and_gradients():
    a, b = (points.round() for points in scans(0, 50, 40))
    expected = laser_mix(a, b, **LIMITS).parts
    a.flags.writeable = False
    for convert in np.asfortranarray, lambda x: x.astype(np.int16), lambda x: torch.tensor(x).bfloat16():
        assert_array_equal(np.concatenate(laser_mix(convert(a), convert(b), **LIMITS).parts), np.concatenate(expected))
    a, b = torch.tensor(a, requires_grad=True), torch.tensor(b)
    laser_mix(a, b, **LIMITS)(a, b)[0].sum().backward()
    assert_array_equal(a.grad[:, 0], area_index(a, **LIMITS) % 2 == 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: laser_mix(a, a * np.nan), "NaN or infinite"),
        (lambda a: laser_mix(a, torch.from_numpy(a)), "on NumPy and cpu"),
        (lambda a: laser_mix(a, a[:, :2]), r"\(N, 3 \+ F\)"),
        (lambda a: laser_mix(a, a, pitch_degrees=(3, -25)), "lowest and highest"),
        (lambda a: laser_mix(a, a, areas=0), "from 1"),
        (lambda a: laser_mix(a, a, areas=10**9), "4096 at most"),
        (lambda a: laser_mix(a, a)(a, a[1:]), "expected 9 and 9 rows"),
        (lambda a: laser_mix_images(a, a, areas=10), "the 9 rows"),
        (lambda a: split_labelled(22, 0.01), "labels none"),
        (lambda a: split_labelled(22, 10), "from 1/22 to 1"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((9, 3)))


@given(pairs=st.lists(st.tuples(st.integers(0, 3), st.integers(-1, 4)), min_size=2))
def test_the_prior_equals_its_definition(pairs):
    parts = (spatial_prior(*zip(*part, strict=True), areas=4, classes=5) for part in (pairs[:1], pairs[1:]))
    counted = [pair for pair in pairs if pair[1] >= 0]
    surprises = [-np.log(counted.count(pair) / sum(area == pair[0] for area, _ in counted)) for pair in counted]
    prior = next(parts) + next(parts)
    assert prior.conditional_entropy == pytest.approx(np.mean(surprises or 0), abs=1e-9)
    assert prior.conditional_entropy <= prior.entropy + 1e-9


@pytest.mark.parametrize(("total", "counts"), [(19_130, [191, 1913, 3826, 9565]), (28_130, [281, 2813, 5626, 14_065])])
def test_splits_have_the_published_sizes(total, counts):
    splits = [split_labelled(total, share) for share in (0.01, 0.1, 0.2, 0.5)]
    assert [len(labelled) for labelled, _ in splits] == counts
    assert all(sorted(np.concatenate(split)) == list(range(total)) for split in splits)
    assert set(splits[0][0]) < set(splits[1][0])
    assert set(splits[0][0]) != set(split_labelled(total, 0.01, seed=1)[0])
    assert set(np.diff(split_labelled(total, 0.5, kind="sequential")[0])) == {1}
    assert len(split_labelled(100, 0.29)[0]) == 29


def test_another_process_without_torch_mixes_and_splits_alike():
    code = """
import sys, lasermix
a = [[1, 0, 0], [1, 0, -1]]
lasermix.laser_mix(a, a)(a, a)
print(lasermix.split_labelled(100, 0.1, seed=3)[0].tolist(), "torch" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.strip() == f"{split_labelled(100, 0.1, seed=3)[0].tolist()} False"


def test_counts_may_be_small_numpy_integers():
    a, b = np.random.default_rng(0).normal(size=(2, 200, 3))
    found = laser_mix(a, b, areas=np.uint8(130), sectors=np.uint8(2))(a, b)
    np.testing.assert_equal(found, laser_mix(a, b, areas=130, sectors=2)(a, b))
