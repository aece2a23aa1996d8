"""On a GPU, torch's own kernels do the pooling. Attention calls torch's fused kernels directly, and needs no op."""

from serialize_pc.nn._reference import group_argmax, group_maxima

__all__ = ["group_argmax", "group_maxima"]
