"""The CPU kernels under the threads, processes and machines that users have."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import linkconv
from linkconv import _launch as launch
from linkconv._norms import moments
from linkconv_oracles import assert_near, random_tensor

AGAINST_REFERENCE = """
import torch, linkconv
from linkconv import _vectors
x, _ = linkconv.voxelize(torch.randn(3000, 40), 0.3)
x.features.requires_grad_()
network = torch.nn.Sequential(linkconv.LinKBlock(40, kernel="cos_x"), linkconv.ResidualBlock(40, 48))
def run():
    y = network(linkconv.SparseTensor(x.features, x.coords)).features
    return [y, *torch.autograd.grad(y.square().sum(), [x.features, *network.parameters()])]
ours = run()
with linkconv.use_reference():
    assert all((a - b).norm() < 1e-2 * b.norm() for a, b in zip(ours, run()))
print(_vectors.VECTOR_BYTES)
"""


def block_result(_=None, backward=True):
    generator = torch.Generator().manual_seed(0)
    x, weight = random_tensor(3000, 16, "cpu", shape=(20, 20, 20)), torch.randn(3, 3, 3, 16, 16, generator=generator)
    y = linkconv.link_conv(linkconv.submanifold_conv3d(x, weight.requires_grad_()), weight[0, 0, 0, :, :3]).features
    gradients = torch.autograd.grad(y.sum(), weight) if backward else ()
    return torch.cat([y.detach().flatten(), *(gradient.flatten() / 1000 for gradient in gradients)])


def python(code, **environment):
    command = [sys.executable, "-W", "error:a kernel of", "-c", code]  # falling back would hide a broken kernel
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("threads", [1, 5])
def test_any_thread_count_is_respected(threads):
    expected, before = block_result(), torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert_near(block_result(), expected)
        assert launch.thread_count() == torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)


def test_python_threads_at_once(python_threads):
    assert all(torch.equal(result, block_result()) for result in python_threads.map(block_result, range(9)))


def test_without_openmp_a_thread_pool_gives_the_same_bits(monkeypatch):
    expected = block_result()
    monkeypatch.setattr(launch, "_openmp_entry", lambda: 0)
    assert torch.equal(block_result(), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_forked_workers_after_use_in_the_parent():
    forward = functools.partial(block_result, backward=False)  # torch's CUDA builds refuse autograd after a fork
    expected = forward()
    options = {"collate_fn": forward, "num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
    results = list(torch.utils.data.DataLoader(range(4), **options))
    assert len(results) == 4
    for result in results:
        assert_near(result, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_fork_before_the_first_kernel_is_noticed():
    code = """
import multiprocessing, torch, linkconv
torch.set_num_threads(2)
def job():
    from linkconv import _launch
    return _launch.thread_count()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(job).get(60))
"""
    assert python(code) == "1"


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs an x86 CPU")
@pytest.mark.parametrize(("cpu", "features", "width"), [("haswell", "+avx,+avx2,+fma", "32"), ("x86-64", "", "16")])
def test_narrower_vectors(cpu, features, width):
    assert python(AGAINST_REFERENCE, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features) == width


@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache with XDG_CACHE_HOME")
def test_an_install_where_no_cache_can_be_written(tmp_path):
    package = tmp_path / "linkconv"
    shutil.copytree(Path(linkconv.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for blocker in (
        package / "__pycache__",
        package / "_cpu/__pycache__",
        tmp_path / "home",
    ):  # files in the folders' places stop root too
        blocker.touch()
    code = "import torch, linkconv; print(linkconv.__file__, linkconv.voxelize(torch.eye(3), 0.5)[1].tolist())"
    code += "; import sys; assert 'torch._dynamo' not in sys.modules"  # compiling does not import it either
    printed = python(code, PYTHONPATH=str(tmp_path), XDG_CACHE_HOME=str(tmp_path / "home"), NUMBA_CACHE_DIR="")
    assert printed == f"{package / '__init__.py'} [2, 1, 0]"


def test_a_warm_start_compiles_nothing_and_imports_little():
    code = """
import sys, torch, linkconv
assert "numba" not in sys.modules
linkconv.LinKBlock(16)(linkconv.voxelize(torch.randn(50, 16), 0.5)[0])
assert "torch._dynamo" not in sys.modules
"""
    first, warm = (python(code, NUMBA_DEBUG_CACHE="1") for _ in range(2))
    assert first.count("data saved") + first.count("data loaded") == warm.count("data loaded") > 0
    assert "data saved" not in warm


def test_kernels_that_cannot_compile_fall_back_with_one_warning(monkeypatch):
    def broken(*_):
        raise launch.CompileError("no such intrinsic")

    def run():
        torch.manual_seed(0)
        x = random_tensor(50, 16, "cpu")
        y = linkconv.ResidualBlock(16, 16)(x).features
        return torch.cat([y, *torch.autograd.grad(y.square().sum(), x.features)])

    expected = run()
    monkeypatch.setattr(linkconv._backends, "failed", set())
    monkeypatch.setattr(launch, "_arrays", broken)
    with pytest.warns(RuntimeWarning, match="could not be compiled.*no such intrinsic") as caught:
        assert_near(run(), expected)
    assert len(caught) == 1
    assert "could not be compiled" in linkconv.describe_backend("cpu")


def test_a_compiler_error_is_recognised():
    @launch.serial
    def untyped(array):
        array.no_such_method()

    with pytest.raises(launch.CompileError, match="no_such_method"):
        untyped(torch.zeros(1))


def test_the_reference_setting_loads_no_kernel():
    code = """
import sys, torch, linkconv
x = linkconv.voxelize(torch.randn(50, 16), 0.5)[0]
linkconv.LinKStage(16)(x).features.sum().backward()
print(linkconv.backend_name("cpu"), "numba" in sys.modules)
"""
    assert python(code, LIDAR_BACKEND="reference") == "reference False"


def test_an_unknown_back_end_is_refused(monkeypatch):
    monkeypatch.setenv("LIDAR_BACKEND", "refrence")
    with pytest.raises(ValueError, match='LIDAR_BACKEND must be "reference" or unset'):
        linkconv.voxelize(torch.eye(3), 0.5)


def test_an_op_with_no_derivatives_raises_and_still_maps_over_a_batch():
    rows = torch.randn(2, 9, 16)
    assert_near(torch.vmap(moments)(rows)[0], rows.mean(1))
    for differentiate in (
        lambda: torch.func.jvp(moments, (rows[0],), (rows[1],)),
        lambda: torch.func.grad(lambda item: moments(item)[0].sum())(rows[0]),
        lambda: moments(rows[0].requires_grad_())[0].sum().backward(),
    ):
        with pytest.raises(NotImplementedError, match="linkconv::moments has no derivative"):
            differentiate()
