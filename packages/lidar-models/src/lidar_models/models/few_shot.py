"""PiMAE's image path as a classifier, whose features then tell unseen classes apart."""

from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

import mmae3d
from lidar_models.models.base import Architecture


class FewShot(Architecture):
    task = "classify"
    summary = ("image_size", "patch_size", "width", "specific_depth", "shared_depth")
    name: str = "few-shot"
    image_size: PositiveInt = 224  # both sides
    patch_size: PositiveInt = 16
    width: PositiveInt = 256
    heads: PositiveInt = 4
    hidden: PositiveInt = 128
    dropout: float = Field(default=0.1, ge=0, lt=1)
    specific_depth: NonNegativeInt = 3
    shared_depth: PositiveInt = 3
    # The episodes that it is scored on.
    ways: int = Field(default=5, ge=2)
    shots: tuple[PositiveInt, ...] = Field(default=(5, 1), min_length=1)  # the first ranks models
    queries: PositiveInt = 15  # of each class, or as many as are left
    episodes: int = Field(default=600, ge=2, le=1_000_000)

    def build(self, in_channels: int, classes: int) -> nn.Module:
        return FewShotNetwork(self, classes)


class FewShotNetwork(nn.Module):
    def __init__(self, settings: FewShot, classes: int) -> None:
        super().__init__()
        shared = settings.model_dump(include={"patch_size", "width", "heads", "hidden", "dropout"})
        self.encoder = mmae3d.PiMAE(
            modalities="images", image_size=(settings.image_size,) * 2, specific_depth=settings.specific_depth,
            shared_depth=settings.shared_depth, shared_decoder_depth=0, specific_decoder_depth=0, **shared,
        )  # fmt: skip
        del self.encoder.image_decoder
        self.norm, self.classifier = nn.LayerNorm(settings.width), nn.Linear(settings.width, classes)

    def features(self, images: Tensor) -> Tensor:
        """(B, width): the class token, for pictures (B, 3, H, W) from 0 to 1."""
        return self.norm(self.encoder.encode(None, images)["class"][:, 0])

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.features(images))
