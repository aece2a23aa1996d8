"""What happens to points before a network sees them. Whatever is random draws from the generator it is given."""

from lidar_models.transforms.augmentation import Augmentation
from lidar_models.transforms.sampling import VoxelSampling
from lidar_models.transforms.tta import View, Voting

__all__ = ["Augmentation", "View", "Voting", "VoxelSampling"]
