"""MonoDETR (Zhang et al., ICCV 2023), with a depth encoder that can take PiMAE's shared layers."""

from lidar_models.models.monodetr.network import MonoDETR
from lidar_models.models.monodetr.settings import MonoDETRSettings

__all__ = ["MonoDETR", "MonoDETRSettings"]
