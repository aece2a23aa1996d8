"""PiMAE's image path as a classifier, whose features then tell unseen classes apart."""

from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

import mmae3d
from lidar_models.models.base import Architecture

__all__ = ["FewShot"]


class FewShot(Architecture):
    """The settings of a few-shot image classifier, made of PiMAE's image encoder and shared encoder.

    Args:
        image_size: both sides of the input, in pixels.
        patch_size: both sides of a token, in pixels.
        width: of the tokens.
        heads: of the attention.
        hidden: the width of the feed-forward layers.
        dropout: its rate.
        specific_depth: the image encoder's layers.
        shared_depth: the shared encoder's layers.
        ways: the classes of an episode, in scoring.
        shots: the numbers of support images for each class. The first ranks models.
        queries: the query images of each class, or as many as are left.
        episodes: how many are scored.

    Example:
        >>> network = FewShot(image_size=32, width=16, specific_depth=1, shared_depth=1).build(3, classes=5)
        >>> network(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 5])
    """

    task = "classify"
    summary = ("image_size", "patch_size", "width", "specific_depth", "shared_depth")
    name: str = "few-shot"
    image_size: PositiveInt = 224
    patch_size: PositiveInt = 16
    width: PositiveInt = 256
    heads: PositiveInt = 4
    hidden: PositiveInt = 128
    dropout: float = Field(default=0.1, ge=0, lt=1)
    specific_depth: NonNegativeInt = 3
    shared_depth: PositiveInt = 3
    ways: int = Field(default=5, ge=2)
    shots: tuple[PositiveInt, ...] = Field(default=(5, 1), min_length=1)
    queries: PositiveInt = 15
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
        """(B, width): the class token, for images (B, 3, H, W) from 0 to 1."""
        return self.norm(self.encoder.encode(None, images)["class"][:, 0])

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.features(images))
