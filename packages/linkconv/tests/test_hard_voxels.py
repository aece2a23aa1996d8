import pytest
import torch

from linkconv import hard_voxelize

OPTIONS = {"bounds": (-1, -1, 0, 1, 1, 1), "max_points": 3}


@pytest.mark.parametrize(("count", "max_voxels"), [(0, 5), (1, 5), (400, 5), (400, 1000)])
def test_it_equals_a_loop_over_the_points(device, count, max_voxels):
    points, members, owners = torch.randn(count, 5), {}, []
    for point in points:
        cell = tuple(((point[:3] - torch.tensor([-1, -1, 0])) / 0.5).floor().int().tolist())
        if min(cell) >= 0 and max(cell) < 4 and cell[2] < 2 and (cell in members or len(members) < max_voxels):
            members.setdefault(cell, []).append(point.tolist())
        owners.append(list(members).index(cell) if cell in members else -1)
    voxels, cells, counts, inverse = hard_voxelize(points.to(device), 0.5, max_voxels=max_voxels, **OPTIONS)
    assert voxels.tolist() == [(rows + [[0] * 5] * 3)[:3] for rows in members.values()]
    assert cells.tolist() == [list(cell) for cell in members]
    assert counts.tolist() == [min(3, len(rows)) for rows in members.values()]
    assert inverse.tolist() == owners


@pytest.mark.parametrize(
    ("points", "size", "max_voxels", "message"),
    [
        (torch.full((2, 3), torch.nan), 0.5, 1, "2 points have NaN"),
        (torch.ones(2, 2), 0.5, 1, r"must be \(N, 3 \+ F\)"),
        (torch.ones(2, 3), 0.5, 0, "at least 1"),
        (torch.ones(2, 3), 1e-8, 1, "the grid has"),
    ],
)
def test_bad_input_is_refused(points, size, max_voxels, message):
    with pytest.raises(ValueError, match=message):
        hard_voxelize(points, size, max_voxels=max_voxels, **OPTIONS)
