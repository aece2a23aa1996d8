"""Published weights: from Hugging Face's hub, and under other code bases' names."""

import re
from collections.abc import Mapping
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from lidar_models.files.errors import import_extra
from lidar_models.support.weights import check_weights


def hub_file(source: str, name: str) -> str:
    """The path of a file in a folder, or in a model on Hugging Face's hub, which is downloaded once."""
    return import_extra("transformers.utils", "images").cached_file(source, name)


def hub_weights(source: str) -> dict[str, Tensor]:
    return safetensors.torch.load_file(hub_file(source, "model.safetensors"))


def load_named(module: nn.Module, stored: Mapping[str, Tensor], source: str) -> None:
    """Load a module's weights from `stored`, which may hold more than it needs."""
    wanted = {name: value for name, value in module.state_dict().items() if not name.endswith("num_batches_tracked")}
    taken = {name: stored[name] for name in wanted if name in stored}
    check_weights(taken, wanted, source=source)
    module.load_state_dict(taken, strict=False)


def renamed(name: str, replacements: Mapping[str, Any]) -> str:
    """A weight's name after each regular expression's replacement, in order."""
    for pattern, replacement in replacements.items():
        name = re.sub(pattern, replacement, name)
    return name
