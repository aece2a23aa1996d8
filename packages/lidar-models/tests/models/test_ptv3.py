import json

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from lidar_models import create_model, import_checkpoint, load_model, load_recipe
from lidar_models.engine.importers.pointcept import convert_weights
from lidar_models.models.ptv3 import PointTransformerV3, PTv3
from lidar_models_fixtures import TINY_PTV3
from linkconv import SparseTensor


@pytest.fixture(scope="module")
def golden(samples):
    return dict(np.load(samples / "golden/ptv3_tiny.npz"))


def golden_settings(golden):
    config, names = json.loads(str(golden["config"])), {"channels": "channels", "heads": "num_head", "blocks": "depths"}
    sides = {"encoder": "enc", "decoder": "dec"}
    return {"patch_size": 128} | {f"{s}_{n}": config[f"{sides[s]}_{names[n]}"] for s in sides for n in names}


def golden_state(golden, *groups):
    return {key.split("/")[1]: torch.from_numpy(value) for key, value in golden.items() if key.split("/")[0] in groups}


def golden_batch(golden):
    return torch.repeat_interleave(torch.from_numpy(np.diff(golden["input/offset"], prepend=0)))


@pytest.mark.parametrize(
    ("case", "generation"),
    [("current", "v1.6"), ("current", "v1.5.2"), ("v151", "v1.5.1"), ("v151_nonflash_rpe", "v1.5.1")],
)
def test_the_network_equals_the_authors(golden, case, generation):
    rpe = case.endswith("rpe")
    network = PointTransformerV3(PTv3(generation=generation, rpe=rpe, **golden_settings(golden)), 4).eval()
    state = convert_weights(golden_state(golden, "state", *["rpe_state"] * rpe))
    network.load_state_dict({name: value for name, value in state.items() if not name.startswith("head.")})
    for stages in (network.encoder, network.decoder) if rpe else ():
        for level, stage in enumerate(stages):  # the authors' non-flash path shrinks patches to the smallest cloud
            for block in stage.blocks:
                block.attention.patch_size = min(128, *np.diff(golden[f"trace/enc{level}/offset"], prepend=0).tolist())
    coords = torch.cat([golden_batch(golden)[:, None], torch.from_numpy(golden["input/grid_coord"])], dim=1)
    features = network(SparseTensor(torch.from_numpy(golden["input/feat"]), coords)).features
    assert_close(features, torch.from_numpy(golden[f"{case}/feat"]), rtol=0, atol=1e-4)


@pytest.mark.parametrize(("case", "generation", "old_spconv"), [("v151", "v1.5.1", True), ("current", "1.6", False)])
@torch.no_grad()
def test_an_imported_checkpoint_gives_the_authors_logits_from_points(golden, tmp_path, case, generation, old_spconv):
    state, stem = golden_state(golden, "state"), "backbone.embedding.stem.conv.weight"
    state[stem] = state[stem].permute(1, 2, 3, 0, 4) if old_spconv else state[stem]
    torch.save({"epoch": 50, "state_dict": {f"module.{k}": v for k, v in state.items()}}, tmp_path / "best.pth")
    options = {"generation": generation, "settings": {"model": golden_settings(golden)}}
    import_checkpoint("ptv3-semantickitti", tmp_path / "best.pth", out=tmp_path / "run", **options)
    model, points = load_model(tmp_path / "run", device="cpu"), torch.from_numpy(golden["input/feat"])
    expected = torch.from_numpy(golden[f"{case}/logits"])
    assert_close(model(points, golden_batch(golden)), expected, rtol=0, atol=1e-4)
    assert_close(model(points[2872:]), expected[2872:], rtol=0, atol=1e-4)
    assert model.config.signed_colors == (case == "v151")


def test_import_asks_for_the_generation_and_refuses_what_it_cannot_run(tmp_path):
    stem = {"backbone.embedding.stem.conv.weight": torch.zeros(48, 5, 5, 5, 6)}
    torch.save(stem | {"backbone.embedding.stem.norm.norm.0.weight": torch.ones(48)}, tmp_path / "ppt.pth")
    torch.save(stem, tmp_path / "wide.pth")
    torch.save({"weight": torch.ones(1)}, tmp_path / "other.pth")
    for name, generation, message in [
        ("wide", None, r"All released weights are v1\.5\.1"),
        ("wide", "v1.4", r"v1\.5\.1.*v1\.5\.2.*v1\.6"),
        ("wide", "v1.5.1", "do not fit"),
        ("ppt", "v1.5.1", r"multi-dataset \(PPT\)"),
        ("other", "v1.5.1", "not a PTv3"),
    ]:
        with pytest.raises(ValueError, match=message):
            import_checkpoint("ptv3-scannet", tmp_path / f"{name}.pth", out=tmp_path / "run", generation=generation)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("recipe", "count", "classes"),
    [
        ("ptv3-nuscenes", 46_158_272, 16),
        ("ptv3-extreme-waymo", 46_158_272, 22),
        ("ptv3-scannet", 46_166_272, 20),
        ("ptv3-s3dis", 46_189_708, 13),
    ],
)
def test_published_parameter_counts(recipe, count, classes):
    with torch.device("meta"):
        assert sum(value.numel() for value in create_model(recipe).parameters()) == count + 65 * classes


def test_drop_path_rates():
    with torch.device("meta"):
        network = PointTransformerV3(PTv3(), 4)
    running_order = [*network.encoder, *reversed(network.decoder)]
    rates = [block.drop_path for stage in running_order for block in stage.blocks]
    assert rates == pytest.approx([*np.linspace(0, 0.3, 14), *np.linspace(0.3, 0, 8)])


@pytest.mark.parametrize(("generation", "depth"), [("v1.5.2", 4), ("v1.6", 5)])
def test_generations_differ_in_the_depth_of_the_curves(generation, depth):
    model = create_model("ptv3-semantickitti", settings=TINY_PTV3 | {"model.generation": generation}).eval()
    seen = []
    model.network.backbone.pools[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1]))
    model(torch.tensor([[0.1, 0.1, 0.1, 0], [15.1 * 0.5, 0.1, 0.1, 0]]))
    assert seen[0].serialization.depth == depth


@pytest.mark.parametrize(("off", "kept"), [("attention", "xcpe"), ("convolution", "attention")])
def test_each_stage_can_drop_attention_or_convolution(off, kept):
    settings = TINY_PTV3 | {f"model.encoder_{off}": [False, True, False], f"model.decoder_{off}": False}
    model = create_model("ptv3-semantickitti", settings=settings)
    network = model.network.backbone
    parts = [{"xcpe", "attention"} & set(stage.blocks[0]._modules) for stage in (*network.encoder, *network.decoder)]
    assert parts == [{kept}, {"xcpe", "attention"}, {kept}, {kept}, {kept}]
    model(torch.randn(200, 4)).square().sum().backward()
    assert all(value.grad is not None for value in model.parameters())
    with pytest.raises(ValueError, match=f"encoder_{off} needs a value for each of 5 stages"):
        load_recipe("ptv3-waymo", {f"model.encoder_{off}": [True]})


@pytest.mark.parametrize(("name", "rate", "share", "last"), [("waymo", 2e-3, 0.04, 100), ("scannet", 6e-3, 0.05, 1000)])
def test_the_schedule_equals_torchs_one_cycle(name, rate, share, last):
    model, settings = create_model("ptv3-waymo", settings=TINY_PTV3), load_recipe(f"ptv3-{name}").optimizer
    ours, theirs = settings.build(model), settings.build(model)
    in_blocks = [value for key, value in model.named_parameters() if ".encoder." in key or ".decoder." in key]
    assert list(map(id, ours.param_groups[1]["params"])) == list(map(id, in_blocks))
    peaks = [group["lr"] for group in ours.param_groups]
    cycle = torch.optim.lr_scheduler.OneCycleLR(
        theirs, [rate, rate / 10], 200, pct_start=share, div_factor=10, final_div_factor=last
    )
    for step in range(200):
        settings.set_momentum(ours, step, 200)
        for peak, mine, other in zip(peaks, ours.param_groups, theirs.param_groups, strict=True):
            assert [peak * settings.rate_factor(step, 200), *mine["betas"]] == pytest.approx(
                [other["lr"], *other["betas"]]
            )
        theirs.step()
        cycle.step()


def test_the_curves_and_their_shuffling_are_settings():
    def logits(seed=0, training=False, **settings):
        torch.manual_seed(0)
        settings = {f"model.{name}": value for name, value in (settings | {"drop_path": 0, "patch_size": 8}).items()}
        model, points = create_model("ptv3-semantickitti-small", settings=settings), 5 * torch.rand(500, 4)
        torch.manual_seed(seed)
        return model.train(training)(points)

    assert not torch.equal(logits(), logits(orders=["hilbert"]))
    assert not torch.equal(logits(1, True), logits(2, True))
    assert torch.equal(logits(1, True, shuffle_orders=False), logits(2, True, shuffle_orders=False))
