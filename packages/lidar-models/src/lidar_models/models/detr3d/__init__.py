"""3DETR (Misra et al., ICCV 2021), with the deeper encoder that PiMAE's weights fill."""

from lidar_models.models.detr3d.network import DETR3D
from lidar_models.models.detr3d.settings import DETR3DSettings

__all__ = ["DETR3D", "DETR3DSettings"]
