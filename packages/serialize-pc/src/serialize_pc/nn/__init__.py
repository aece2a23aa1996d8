"""Point Transformer V3's attention and pooling along the curves (Wu et al., CVPR 2024). Needs torch."""

from serialize_pc.nn.attention import SerializedAttention, serialized_attention
from serialize_pc.nn.level import Level, Patches, partition
from serialize_pc.nn.pooling import SerializedPooling, SerializedUnpooling

__all__ = [
    "Level",
    "Patches",
    "SerializedAttention",
    "SerializedPooling",
    "SerializedUnpooling",
    "partition",
    "serialized_attention",
]
