import numpy as np
import torch

import lasermix
from integration.op_cases import TORCH_FUNC, Case, randn

PUBLIC = ["lasermix", "lasermix.training"]
BANDS = {"areas": 3, "pitch_degrees": (-40, 40)}


def on_scans(function, **options):
    return Case(lambda device: (function, [randn(7, 3, device=device) for _ in "ab"]), kernels=False, **options)


def mixed(make, may_raise=TORCH_FUNC, **options):
    """A mix is made from the points' values, which `torch.func` hides."""
    return on_scans(lambda a, b: make(a, b, generator=np.random.default_rng(0), **options)(a, b), may_raise=may_raise)


def ready_mix(device):
    a, b = randn(7, 3, device=device), randn(5, 3, device=device)
    return lasermix.laser_mix(a, b, **BANDS), [a, b]


CASES = {
    "Mix": Case(ready_mix, kernels=False),
    "area_index": on_scans(lambda a, b: lasermix.area_index(torch.cat([a, b]), **BANDS), may_raise=TORCH_FUNC),
    "cut_mix": mixed(lasermix.cut_mix, pitch_degrees=(-40, 40)),
    "cut_out": mixed(lasermix.cut_out, **BANDS),
    "laser_mix": mixed(lasermix.laser_mix, **BANDS),
    "laser_mix_images": on_scans(lambda a, b: lasermix.laser_mix_images(a, b, areas=3)),
    "mix_up": mixed(lasermix.mix_up, may_raise=()),
}
FLOAT32 = "its losses are float32, too coarse for finite differences; its own tests compare forward and reverse mode"
EXCUSED = {
    **dict.fromkeys(["CBST", "CPS", "CutMixSeg", "LaserMix", "MeanTeacher", "Supervised", "cross_entropy"], FLOAT32),
    "Method": "a base class",
    "Scans": "a named tuple",
    "SpatialPrior": "holds counts",
    "spatial_prior": "takes integers",
    "split_labelled": "takes no tensor",
}
