"""The benchmark harness, and that the benchmarks time what the recipes run."""

import numpy as np
import pytest
import torch

from benchmarks import headline, link_conv
from benchmarks.harness import INSTALLED, WRITTEN, Bench, Peer, Row, Stopwatch, assert_mostly_equal
from benchmarks.laser_mix import check_mixes
from lidar_models import create_model
from linkconv import LinKBlock

VALUES = torch.linspace(1, 2, 100)


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (VALUES, VALUES + 1e-3, {}),
        (VALUES, VALUES[:-1], {}),
        (VALUES, VALUES * torch.nan, {}),
        ([VALUES, VALUES], [VALUES, VALUES.flip(0)], {}),
        (torch.tensor([10**6]), np.array([10**6 + 1]), {}),
        (VALUES, VALUES.clamp(max=1.9), {"check": assert_mostly_equal}),
        (([VALUES] * 2, [VALUES] * 2), ([VALUES] * 2, [VALUES, VALUES.flip(0)]), {"check": check_mixes}),
    ],
)
def test_a_peer_that_disagrees_is_not_timed(ours, theirs, options):
    calls = []
    peer = Peer("other", INSTALLED, lambda: calls.append(1) or theirs, **options)
    with pytest.raises(AssertionError, match="the job: other gives another result"):
        Stopwatch(0).versus("the job", lambda: ours, [peer])
    assert calls == [1]


def test_the_fastest_peer_counts_and_is_marked(monkeypatch):
    monkeypatch.setattr(Stopwatch, "_time", lambda _, work: work.milliseconds)

    def taking(milliseconds, result=VALUES):
        def work():
            return result

        work.milliseconds = milliseconds
        return work

    peers = [Peer("slow", INSTALLED, taking(9, VALUES.numpy())), Peer("quick", WRITTEN, taking(6, 0), differs="random")]
    row = Stopwatch(0).versus("the job", taking(2), peers, target=4)
    assert str(row) == "| the job | 2 ms | quick (our baseline) | 6 ms | 3.00× | 4×, MISSED |"


def test_the_headline_is_a_range_over_runs_and_forms():
    rows = [
        Row(f"`link_conv` in {recipe}, forward", 10, "plain torch, index_add (our baseline)", theirs)
        for recipe, theirs in [("a", 30), ("b", 52), ("a", 41), ("b", 50)]
    ]
    lines = list(headline.tables(rows))
    assert lines[1].endswith("| 3.0–4.1 |")
    assert lines[-1].endswith("forward | plain torch (our baseline) | 3.0–5.2 |")


@pytest.mark.parametrize("recipe", link_conv.FORMS)
@torch.no_grad()
def test_link_conv_is_timed_in_the_recipes_forms(recipe):
    form, network, seen = link_conv.FORMS[recipe], create_model(recipe).network.eval(), []
    bench = Bench(0)
    bench.points, bench.batch = bench.points[::200].clone(), bench.batch[::200].clone()
    bench.points[:, :3] = (bench.points[:, :3] / 0.05).round() * 0.05 + 0.01  # where rounding and flooring agree
    blocks = [module for module in network.modules() if isinstance(module, LinKBlock)]
    for block in blocks:
        assert (block.kernel, block.block_range, block.block_size, block.groups) == form[:4]
        block.register_forward_pre_hook(lambda _, inputs: seen.append(tuple(inputs[0].features.shape)))
    if "centerpoint" in recipe:
        network.backbone(network.voxelize(torch.nn.functional.pad(bench.points, (0, 1))))
    else:
        network(bench.points, bench.batch)
    assert seen == list(zip(map(len, link_conv.stages(bench, recipe)), form.channels, strict=True))
