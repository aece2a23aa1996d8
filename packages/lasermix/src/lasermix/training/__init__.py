"""Semi-supervised training for any torch module whose `forward(points, batch)` gives logits (N, classes)."""

from lasermix.training.base import Method, Scans, Supervised, cross_entropy
from lasermix.training.pseudo_labels import CBST, CPS
from lasermix.training.teacher import CutMixSeg, LaserMix, MeanTeacher

__all__ = ["CBST", "CPS", "CutMixSeg", "LaserMix", "MeanTeacher", "Method", "Scans", "Supervised", "cross_entropy"]
