"""CenterPoint (Yin et al., CVPR 2021), with LinK's backbone (Lu et al., CVPR 2023) or the plain one."""

from lidar_models.models.centerpoint.backbone import from_above
from lidar_models.models.centerpoint.head import CentreHead
from lidar_models.models.centerpoint.network import CenterPoint, CenterPointNetwork
from lidar_models.models.centerpoint.settings import CenterPointSettings

__all__ = ["CenterPoint", "CenterPointNetwork", "CenterPointSettings", "CentreHead", "from_above"]
