"""Every public op and layer of the small packages, under each of torch's ways to differentiate or batch a function.

A result is right or an error, never silently zero. What is right comes from finite differences, in float64, on the
plain back end. The cases are in `op_cases/`.
"""

import importlib
import sys

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from integration.numba_cuda_tools import use_backend

PACKAGES = ["lasermix", "linkconv", "mmae3d", "rangeview", "serialize_pc"]
FILES = {package: importlib.import_module(f"integration.op_cases.{package}_cases") for package in PACKAGES}
STEP, TOLERANCE = 1e-6, 2e-3


class Problem:
    """A case as a function from one vector to one vector, with a point, a direction and a curved loss."""

    def __init__(self, case, device, dtype=torch.float32):
        torch.manual_seed(0)
        self.function, inputs = case.build(device)
        self.shapes, self.sizes = [item.shape for item in inputs], [item.numel() for item in inputs]
        self.point = torch.cat([item.flatten() for item in inputs]).to(dtype)
        self.direction = torch.randn(len(self.point)).to(self.point)

    def value(self, point):
        results = self.function(*map(torch.reshape, point.split(self.sizes), self.shapes))
        results = [results] if isinstance(results, torch.Tensor) else results
        # The last term gives integer results a graph.
        return torch.cat([item.flatten().to(point.dtype) for item in results]) + 0 * point[0]

    def loss(self, point, weight=1):
        value = self.value(point) * weight
        return (torch.arange(len(value)).to(value).cos() * (value + value.square() / 2)).sum()

    def gradient(self, point, loss=None):
        point = point.clone().requires_grad_()
        return torch.autograd.grad((loss or self.loss)(point), point)[0]

    def difference(self, function):
        return (function(self.point + STEP * self.direction) - function(self.point - STEP * self.direction)) / 2 / STEP


def right_answers(p):
    gradient, curvature = p.gradient(p.point), p.difference(p.gradient)
    assert is_near(gradient @ p.direction, p.difference(p.loss)), "the plain gradient differs from finite differences"
    tangent, weight = p.difference(p.value), p.point.new_tensor(1)
    by_weight = [p.gradient(p.point, lambda x, w=w: p.loss(x, w)) for w in (weight + STEP, weight - STEP)]
    return {
        "inference mode": p.value(p.point),
        "backward": gradient,
        "checkpoint": gradient,
        "double backward": curvature,
        "forward_ad": tangent,
        "forward over reverse": (by_weight[0] - by_weight[1]) / 2 / STEP,
        "jvp": tangent,
        "jvp of jvp": curvature @ p.direction,
        "func.grad": gradient,
        "vmap": torch.stack([p.value(p.point), p.value(nearby(p))]),
    }


def nearby(p):
    return p.point * (1 + p.direction / 100)


def inference_mode(p):
    with torch.inference_mode():
        return p.value(p.point)


def double_backward(p):
    point = p.point.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(p.loss(point), point, create_graph=True)
    return torch.autograd.grad(gradient, point, p.direction)[0]


def dual_numbers(p):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(p.value(forward_ad.make_dual(p.point, p.direction))).tangent


def forward_over_reverse(p):
    """The tangent enters after the op, so only its backward pass meets one."""
    with forward_ad.dual_level():
        weight = forward_ad.make_dual(p.point.new_tensor(1), p.point.new_tensor(1))
        tangent = forward_ad.unpack_dual(p.gradient(p.point, lambda point: p.loss(point, weight))).tangent
    return torch.zeros_like(p.point) if tangent is None else tangent


def along(p, function):
    return lambda point: torch.func.jvp(function, (point,), (p.direction,))[1]


MODES = {
    "inference mode": inference_mode,
    "backward": lambda p: p.gradient(p.point),
    "checkpoint": lambda p: p.gradient(p.point, lambda point: checkpoint(p.loss, point, use_reentrant=False)),
    "double backward": double_backward,
    "forward_ad": dual_numbers,
    "forward over reverse": forward_over_reverse,
    "jvp": lambda p: along(p, p.value)(p.point),
    "jvp of jvp": lambda p: along(p, along(p, p.loss))(p.point),
    "func.grad": lambda p: torch.func.grad(p.loss)(p.point),
    "vmap": lambda p: torch.vmap(p.value)(torch.stack([p.point, nearby(p)])),
}
LEAVE_CACHES = ("inference mode", "func.grad")  # training must still work on what these have cached


def is_near(got, expected):
    error = (got.double() - expected).norm()
    return got.shape == expected.shape and bool(error <= TOLERANCE * expected.norm() + 1e-5)


@pytest.fixture
def device(request, package, monkeypatch, tmp_path_factory):
    if request.param == "emulated" and package == "linkconv" and sys.platform == "linux":
        from linkconv_emulation import emulate_cuda

        emulate_cuda(monkeypatch, tmp_path_factory.getbasetemp())
    return use_backend(request.param, package, monkeypatch)


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_has_a_case_or_a_reason(package):
    file = FILES[package]
    public = [name for module in file.PUBLIC for name in importlib.import_module(module).__all__]
    assert sorted([*{name.partition(",")[0] for name in file.CASES}, *file.EXCUSED]) == sorted(set(public))


def named_cases(kernels):
    cases = [(package, name, case) for package, file in FILES.items() for name, case in file.CASES.items()]
    return [(package, name) for package, name, case in cases if case.kernels == kernels]


@pytest.mark.parametrize(("package", "name"), named_cases(kernels=True))
def test_an_op_with_kernels_is_right_or_raises(package, name, device, monkeypatch):
    case = FILES[package].CASES[name]
    with monkeypatch.context() as patch:
        use_backend("reference", package, patch)
        expected = right_answers(Problem(case, device, torch.float64))
    check(case, device, expected)


@pytest.mark.parametrize(("package", "name"), named_cases(kernels=False))
def test_any_other_op_is_right_or_raises(package, name, monkeypatch):
    case, device = FILES[package].CASES[name], torch.device("cpu")
    with monkeypatch.context() as patch:
        patch.setenv("LIDAR_BACKEND", "reference")
        expected = right_answers(Problem(case, device, torch.float64))
    check(case, device, expected)


def check(case, device, expected):
    faults = {}
    for mode, run in MODES.items():
        if mode in case.wrong_in_torch:
            continue
        problem = Problem(case, device)
        try:
            got = run(problem)
        except RuntimeError as error:  # NotImplementedError is one
            if mode not in case.may_raise:
                faults[mode] = error
            continue
        if not is_near(got, expected[mode]):
            faults[mode] = f"off by {(got - expected[mode]).norm():.3g} in {expected[mode].norm():.3g}"
        if mode in LEAVE_CACHES and not is_near(problem.gradient(problem.point), expected["backward"]):
            faults[f"backward after {mode}"] = "wrong"
    assert not faults, "\n".join(f"{mode}: {fault}" for mode, fault in faults.items())
