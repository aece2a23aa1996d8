"""What the detectors of DETR's family share: decoder layers, the matcher and the set loss."""

from lidar_models.models.detr.layers import Attention, DecoderLayer, mlp
from lidar_models.models.detr.matching import Matches, match, rectangle_giou, set_class_loss, set_focal_loss

__all__ = ["Attention", "DecoderLayer", "Matches", "match", "mlp", "rectangle_giou", "set_class_loss", "set_focal_loss"]
