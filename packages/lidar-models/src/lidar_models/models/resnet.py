"""ResNet (He et al., CVPR 2016), from the transformers library."""

from typing import Any, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from lidar_models.files.errors import import_extra
from lidar_models.models.pretrained import hub_weights, load_named
from lidar_models.support.settings import Settings

__all__ = ["ResNet"]

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet's colours


class ResNet(Settings):
    """The settings of a ResNet backbone. The defaults are ResNet-50.

    Args:
        stem: the width of the first convolution.
        widths: of each stage.
        depths: the blocks of each stage.
        bottleneck: whether blocks are bottlenecks, or basic.
        weights: a name on Hugging Face's hub, or a folder. With any, the norms, stem and first stage are frozen.

    Example:
        >>> resnet18 = ResNet(widths=(64, 128, 256, 512), depths=(2, 2, 2, 2), bottleneck=False, weights=None)
        >>> resnet18.stem
        64
    """

    stem: PositiveInt = 64
    widths: tuple[PositiveInt, ...] = Field(default=(256, 512, 1024, 2048), min_length=1)
    depths: tuple[PositiveInt, ...] = (3, 4, 6, 3)
    bottleneck: bool = True
    weights: str | None = "microsoft/resnet-50"

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if len(self.widths) != len(self.depths):
            raise ValueError("widths and depths need a value for each stage")
        return self

    def library_config(self) -> Any:
        return import_extra("transformers", "images").ResNetConfig(
            embedding_size=self.stem, hidden_sizes=list(self.widths), depths=list(self.depths),
            layer_type="bottleneck" if self.bottleneck else "basic",
        )  # fmt: skip


class ResNetStages(nn.Module):
    """Takes images (B, 3, H, W) from 0 to 1, and gives each stage's map. The first has a stride of 4."""

    def __init__(self, settings: ResNet) -> None:
        super().__init__()
        self.settings = settings
        self.resnet = import_extra("transformers", "images").ResNetModel(settings.library_config())
        self.fixed: list[nn.Module] = []
        if settings.weights is not None:
            norms = [module for module in self.modules() if isinstance(module, nn.BatchNorm2d)]
            self.fixed = [self.resnet.embedder, self.resnet.encoder.stages[0], *norms]
        for module in self.fixed:
            module.requires_grad_(False)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.fixed:
            module.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        mean, std = images.new_tensor([MEAN, STD])[..., None, None]
        x = ((images - mean) / std).to(next(self.parameters()).dtype)
        # Channels last is faster, but below 16 of them torch's strided 1 × 1 convolution corrupts memory that way.
        narrow = min(self.settings.stem, *self.settings.widths) < 16
        x = x.contiguous(memory_format=torch.contiguous_format if narrow else torch.channels_last)
        return list(self.resnet(x, output_hidden_states=True).hidden_states[1:])

    def load_published(self) -> list[str]:
        if self.settings.weights is None:
            return []
        stored = {name.removeprefix("resnet."): value for name, value in hub_weights(self.settings.weights).items()}
        load_named(self.resnet, stored, self.settings.weights)
        return [f"Took the backbone from {self.settings.weights}"]
