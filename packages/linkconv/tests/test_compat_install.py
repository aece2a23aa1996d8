"""`install` and `python -m linkconv.compat`, in the ways that training programs start their processes."""

import os
import runpy
import subprocess
import sys

import pytest

import linkconv.compat.spconv

ON_EACH_RANK = """
import sys

import spconv.pytorch as spconv
import torch

torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
torch.manual_seed(0)
down, up = spconv.SparseConv2d(2, 3, 2, indice_key="a"), spconv.SparseInverseConv2d(3, 2, 2, "a")
network = spconv.SparseSequential(down, up)
x = spconv.SparseConvTensor(torch.ones(2, 2), torch.tensor([[0, 1, 1], [0, 1, 2]]).int(), [4, 4], 1)
alone = torch.autograd.grad(network(x).features.sum(), list(network.parameters()))
shared = torch.nn.parallel.DistributedDataParallel(network)
shared(x.select_by_index(torch.arange(2 * rank))).features.sum().backward()  # rank 0 has no rows
torch.testing.assert_close([2 * value.grad for value in network.parameters()], list(alone))
torch.distributed.destroy_process_group()
open(f"rank{rank}", "w").write(f"{spconv.__name__} {sys.argv[1:]}")
"""
SPAWNING = """
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import cumm.tensorview
import neighbour
from spconv.pytorch.conv import SubMConv3d


def module_of(layer):
    return isinstance(layer, SubMConv3d) and SubMConv3d.__module__


if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(pool.submit(module_of, SubMConv3d(1, 1, 3)).result(), sys.argv[1:])
    sys.exit(7)
"""


def launch(*arguments, folder):
    command = [sys.executable, "-m", "linkconv.compat", *arguments]
    environment = os.environ | {"LIDAR_BACKEND": "reference"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)


@pytest.fixture
def _undo_install(monkeypatch):
    def engine_modules():
        return [name for name in sys.modules if name.partition(".")[0] in ("spconv", "cumm")]

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONPATH", "theirs")
    before = {name: sys.modules[name] for name in engine_modules()}
    yield
    for name in engine_modules():
        del sys.modules[name]
    sys.modules.update(before)


@pytest.mark.usefixtures("_undo_install")
def test_install_gives_the_paths_that_programs_import():
    assert sys.modules.get("spconv.pytorch") is not linkconv.compat.spconv
    linkconv.compat.install()
    linkconv.compat.install()
    import cumm.tensorview as tv
    import spconv.pytorch.modules
    from spconv.core import ConvAlgo
    from spconv.pytorch.utils import PointToVoxel
    from spconv.utils import Point2VoxelCPU3d

    ours = linkconv.compat.spconv
    assert (spconv.pytorch, spconv.pytorch.modules, ConvAlgo) == (ours, ours.modules, ours.ConvAlgo)
    assert (PointToVoxel, Point2VoxelCPU3d) == (ours.PointToVoxel, ours.utils.Point2VoxelCPU3d)
    assert (spconv.__version__, spconv.constants.SPCONV_USE_DIRECT_TABLE) == ("2.3.8", True)
    assert tv.__name__.startswith("linkconv")
    assert os.environ["PYTHONPATH"].split(os.pathsep) == [sys.path[0], "theirs"]
    with pytest.raises(ImportError, match="VoxelGenerator"):  # by this, OpenPCDet tells spconv 2 from 1
        from spconv.utils import VoxelGenerator  # noqa: F401
    with pytest.raises(ImportError, match="quantization"):
        import spconv.pytorch.quantization


def test_a_script_keeps_its_arguments_folder_exit_code_and_spawned_processes(tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/neighbour.py").touch()
    (tmp_path / "tools/train.py").write_text(SPAWNING)
    done = launch("tools/train.py", "-m", "--help", folder=tmp_path)
    assert (done.returncode, done.stdout.strip()) == (7, "linkconv.compat.spconv.conv ['-m', '--help']"), done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="torchrun needs more setting up elsewhere")
def test_ddp_under_torchrun(tmp_path):
    (tmp_path / "train.py").write_text(ON_EACH_RANK)
    options = "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    done = launch("-m", "torch.distributed.run", *options, "train.py", "--epochs=1", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert {(tmp_path / f"rank{rank}").read_text() for rank in (0, 1)} == {"linkconv.compat.spconv ['--epochs=1']"}


def test_a_missing_script_is_named(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["compat", "absent.py"])
    with pytest.raises(SystemExit):
        runpy.run_module("linkconv.compat", run_name="__main__")
    assert "there is no script absent.py" in capsys.readouterr().err
