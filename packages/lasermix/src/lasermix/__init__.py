"""LaserMix (Kong et al., CVPR 2023) on NumPy arrays and torch tensors. `lasermix.training` needs torch."""

from lasermix.areas import area_index
from lasermix.mixing import Mix, cut_mix, cut_out, laser_mix, laser_mix_images, mix_up
from lasermix.prior import SpatialPrior, spatial_prior
from lasermix.splits import split_labelled

__all__ = [
    "Mix",
    "SpatialPrior",
    "area_index",
    "cut_mix",
    "cut_out",
    "laser_mix",
    "laser_mix_images",
    "mix_up",
    "spatial_prior",
    "split_labelled",
]
