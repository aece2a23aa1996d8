"""The settings that a network is built from."""

from torch import nn

from lidar_models.settings import Settings


class Architecture(Settings):
    name: str  # its key in `ARCHITECTURES`

    def build(self, in_channels: int, classes: int) -> nn.Module:
        raise NotImplementedError


class OwnNetwork(Architecture):
    """A user's module. Its code is not stored, so loading needs an instance of it."""

    name: str = "own"
    class_name: str

    def build(self, in_channels: int, classes: int) -> nn.Module:
        raise ValueError(
            f"this model is a {self.class_name}, whose code is not stored with it; "
            f"in Python, use load_model(folder, network={self.class_name}(...))"
        )
