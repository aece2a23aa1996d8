"""Every architecture, by the name that recipes and model folders call it."""

from lidar_models.models.base import Architecture, OwnNetwork
from lidar_models.models.centerpoint import CenterPoint
from lidar_models.models.cylinder3d import Cylinder3D
from lidar_models.models.detr2d import DETR
from lidar_models.models.detr3d import DETR3D
from lidar_models.models.few_shot import FewShot
from lidar_models.models.fidnet import FIDNet
from lidar_models.models.groupfree3d import GroupFree3D
from lidar_models.models.lasernet import LaserNet
from lidar_models.models.link import LinKEncoderOnly, LinKUNet, MinkUNet
from lidar_models.models.monodetr import MonoDETR
from lidar_models.models.pimae import PiMAE
from lidar_models.models.ptv3 import PTv3

ARCHITECTURES: dict[str, type[Architecture]] = {
    "link": LinKUNet,
    "link-encoder": LinKEncoderOnly,
    "minkunet": MinkUNet,
    "ptv3": PTv3,
    "fidnet": FIDNet,
    "cylinder3d": Cylinder3D,
    "lasernet": LaserNet,
    "centerpoint": CenterPoint,
    "3detr": DETR3D,
    "groupfree3d": GroupFree3D,
    "detr": DETR,
    "monodetr": MonoDETR,
    "few-shot": FewShot,
    "pimae": PiMAE,
    "own": OwnNetwork,
}
