"""GroupFree3D (Liu et al., ICCV 2021), with an encoder that can take PiMAE's point layers."""

from lidar_models.models.groupfree3d.network import GroupFree3D
from lidar_models.models.groupfree3d.settings import GroupFree3DSettings

__all__ = ["GroupFree3D", "GroupFree3DSettings"]
