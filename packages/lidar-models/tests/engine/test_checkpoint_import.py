import argparse
import collections
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from lidar_models import import_checkpoint, load_model
from lidar_models.engine.importers.checkpoint import read_checkpoint
from lidar_models.engine.importers.link import convert_weights
from lidar_models.engine.recipe_files import load_recipe
from linkconv import SparseTensor

CASES = {
    "unet_cos_x_r2s3g1": "link-semantickitti",
    "unet_cos_r3s7g2": "link-cos-semantickitti",
    "encoder_cos_x_r2s3g1": "link-encoder-semantickitti",
    "encoder_cos_r3s5g2": "link-encoder-cos-semantickitti",
    "mink__r0s0g0": "minkunet-semantickitti",
}


def golden_case(samples, case):
    golden, prefix = np.load(samples / "golden/link_seg_tiny.npz"), f"{case}/state/"
    state = {key.removeprefix(prefix): torch.from_numpy(golden[key]) for key in golden if key.startswith(prefix)}
    x = SparseTensor(torch.from_numpy(golden["input"]), torch.from_numpy(golden["coords"])[:, [3, 0, 1, 2]])
    return state, x, torch.from_numpy(golden[f"{case}/logits"])


@pytest.mark.parametrize(("case", "recipe"), CASES.items())
def test_networks_equal_the_authors(samples, tmp_path, case, recipe):
    state, x, logits = golden_case(samples, case)
    architecture = load_recipe(recipe, {"model.channels": 8}).model
    backbone = architecture.build(4, 20).backbone.eval()
    backbone.load_state_dict(convert_weights(state, architecture.name))
    torch.testing.assert_close(backbone(x).features, logits, rtol=0, atol=1e-4)

    torch.save({"model": {f"module.{key}": value for key, value in state.items()}}, tmp_path / "max-iou.pt")
    import_checkpoint(recipe, tmp_path / "max-iou.pt", out=tmp_path / "run")
    imported = load_model(tmp_path / "run", device="cpu").network.backbone
    torch.testing.assert_close(imported(x).features, logits[:, 1:], rtol=0, atol=1e-4)
    for other in set(CASES.values()) - {recipe}:
        with pytest.raises(ValueError, match=f"import it as {recipe}$"):
            import_checkpoint(other, tmp_path / "max-iou.pt", out=tmp_path / "other")


def test_a_checkpoint_with_a_missing_layer_is_refused(samples, tmp_path):
    state, _, _ = golden_case(samples, "unet_cos_x_r2s3g1")
    del state["elk3_tail.0.kernel"]
    torch.save(state, tmp_path / "a.pt")
    with pytest.raises(ValueError, match=r"link_tail\.weight is absent in the file"):
        import_checkpoint("link-semantickitti", tmp_path / "a.pt", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def training_checkpoint(tmp_path):
    network = torch.nn.Linear(2, 3)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
    return network, {
        "model": collections.OrderedDict((f"module.{name}", value) for name, value in network.named_parameters()),
        "optimizer": optimizer.state_dict(),
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 2]),
        "best": [np.float64(67.7), np.arange(3), argparse.Namespace(a=1), collections.defaultdict(list, a=[1]), {1}],
        "hook": MakesAFile(tmp_path / "ran"),
    }


@pytest.mark.parametrize("options", [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 4}])
def test_whole_training_checkpoints_are_read_without_running_them(tmp_path, options):
    network, content = training_checkpoint(tmp_path)
    torch.save(content, tmp_path / "a.pt", **options)
    torch.testing.assert_close(read_checkpoint(tmp_path / "a.pt").weights, dict(network.state_dict()))
    assert not (tmp_path / "ran").exists()


def test_cuda_storages_and_classes_that_are_not_installed(tmp_path):
    network, content = training_checkpoint(tmp_path)
    torch.save(content, tmp_path / "a.pt")
    edits = {
        b"X\x03\x00\x00\x00cpu": b"X\x06\x00\x00\x00cuda:3",
        b"numpy._core": b"numpy.core",
        b"argparse": b"torchpack",
    }
    with zipfile.ZipFile(tmp_path / "a.pt") as source, zipfile.ZipFile(tmp_path / "b.pt", "w") as edited:
        for name in source.namelist():
            data = source.read(name)
            for old, new in edits.items() if name.endswith("data.pkl") else ():
                data = data.replace(old, new)
                assert new in data
            edited.writestr(name, data)
    torch.testing.assert_close(read_checkpoint(tmp_path / "b.pt").weights, dict(network.state_dict()))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_other_files_are_refused(tmp_path):
    (tmp_path / "page.pt").write_text("<html>Quota exceeded</html>")
    torch.save({"epoch": 1}, tmp_path / "none.pt")
    torch.save(torch.nn.Linear(1, 1).state_dict(), tmp_path / "linear.pt")
    torch.jit.script(torch.nn.Linear(1, 1)).save(tmp_path / "script.pt")
    causes = {"page": "not a readable", "none": "holds no weights", "linear": "not a LinK", "script": "TorchScript"}
    for name, cause in (causes | {"typo": "No such file"}).items():
        with pytest.raises((ValueError, FileNotFoundError), match=cause):
            import_checkpoint("link-semantickitti", tmp_path / f"{name}.pt", out=tmp_path / "run")
