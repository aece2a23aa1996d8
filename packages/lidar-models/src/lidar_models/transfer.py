"""Starting a network from another run's weights."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from lidar_models.core.config import ModelConfig
from lidar_models.core.model import Model
from lidar_models.models.base import OwnNetwork
from lidar_models.support.weights import check_weights, misfits

__all__ = ["transfer_weights"]

# Weights of PiMAE, each under the names of the module that takes them.
Parts = list[tuple[Mapping[str, Tensor], nn.Module]]


def transfer_weights(source: Model, target: Model) -> list[str]:
    """Start a model from another's weights, as `train --init` does.

    From PiMAE, the pre-trained layers that suit the target move. Between like networks, all that fits moves. If any
    weight that is meant to move does not fit, it raises a ValueError and moves none.

    Args:
        source: the trained model.
        target: the model whose weights are overwritten.

    Returns:
        The names of the target's tensors that were copied.

    Example:
        >>> from lidar_models import create_model
        >>> moved = transfer_weights(create_model("pimae-rgbd-small"), create_model("3detr-sunrgbd-small"))
        >>> len(moved), all(name.startswith("encoder.") for name in moved)
        (24, True)
    """
    pimae: Any = source.config.model
    settings: Any = target.config.model
    name = settings.name
    if pimae.name != "pimae" or name not in FROM_PIMAE:
        return take_weights(source.config, source.network.state_dict(), target)
    if pimae.heads != settings.heads:  # no shape shows it
        raise ValueError(f"the pre-trained layers have {pimae.heads} heads, and the {name}'s {settings.heads}")
    prefixes = {module: prefix for prefix, module in target.network.named_modules()}
    offered, wanted = dict[str, Tensor](), dict[str, Tensor]()
    for given, taking in FROM_PIMAE[name](source.network, target.network):
        offered |= {f"{prefixes[taking]}.{own}": value for own, value in given.items()}
        wanted |= taking.state_dict(prefix=f"{prefixes[taking]}.")
    _refuse_misfits(offered, wanted, "pimae", name)
    target.network.load_state_dict(offered, strict=False)
    return list(wanted)


def take_weights(config: ModelConfig, weights: Mapping[str, Tensor], target: Model) -> list[str]:
    """Copy all that fits from a like network. Layers that depend on other classes, inputs or data stay fresh."""
    own, names = target.config, (config.model.name, target.config.model.name)
    if names[0] != names[1]:
        raise ValueError(f"a {names[1]} cannot start from a {names[0]}")
    wanted = target.network.state_dict()
    if all(getattr(config, name) == getattr(own, name) for name in ("classes", "channels", "dataset", "data")):
        _refuse_misfits(weights, wanted, *names)
    fresh = misfits(weights, wanted)
    if config.classes != own.classes and not isinstance(own.model, OwnNetwork):
        with torch.random.fork_rng(devices=[]):  # as many classes may still be others
            fresh += misfits(own.model.network(own.channels, (*own.classes, "another")).state_dict(), wanted)
    moved = [name for name in wanted if name not in fresh]
    if sum(wanted[name].numel() for name in moved) < sum(value.numel() for value in wanted.values()) / 2:
        _refuse_misfits(weights, wanted, *names)  # most must fit
    target.network.load_state_dict({name: weights[name] for name in moved}, strict=False)
    return moved


def _refuse_misfits(offered: Mapping[str, Tensor], wanted: Mapping[str, Tensor], source: str, target: str) -> None:
    check_weights(offered, wanted, source=f"the trained {source}", target=f"the new {target}")


def _point_layers(pimae: Any, network: Any) -> Parts:
    """The point encoder and then the shared one."""
    if not pimae.has_points:
        raise ValueError("the run was pre-trained on images alone, so it has no point layers")
    return [(nn.Sequential(*pimae.point_encoder, *pimae.shared_encoder).state_dict(), network.encoder)]


def _shared_layers(pimae: Any, network: Any) -> Parts:
    return [(pimae.shared_encoder.state_dict(), network.depth.encoder)]


def _image_path(pimae: Any, network: Any) -> Parts:
    """All that turns an image into the class token."""
    _require_images(pimae)
    path = "image_embedding", "image_encoder", "shared_encoder", "class_token"
    return [({name: value for name, value in pimae.state_dict().items() if name.startswith(path)}, network.encoder)]


def _image_layers(pimae: Any, network: Any) -> Parts:
    """The image encoder, and then the shared one without its narrow feed-forward parts."""
    _require_images(pimae)
    given, layers, parts = [*pimae.image_encoder, *pimae.shared_encoder], network.detr.model.encoder.layers, Parts()
    if len(given) != len(layers):
        raise ValueError(f"the pre-trained image path has {len(given)} layers, and DETR's encoder {len(layers)}")
    for block, layer in zip(given, layers, strict=True):
        joined, attention = block.attention.qkv.state_dict(), layer.self_attn
        for index, projection in enumerate((attention.q_proj, attention.k_proj, attention.v_proj)):
            parts.append(({name: value.chunk(3)[index] for name, value in joined.items()}, projection))
        pairs = [(block.attention.out, attention.o_proj), (block.norm1, layer.self_attn_layer_norm)]
        pairs += [(block.norm2, layer.final_layer_norm)]
        if block in pimae.image_encoder:
            pairs += [(block.linear1, layer.mlp.fc1), (block.linear2, layer.mlp.fc2)]
        parts += [(module.state_dict(), taking) for module, taking in pairs]
    return parts


def _require_images(pimae: Any) -> None:
    if not pimae.has_images:
        raise ValueError("the run was pre-trained on points alone, so it has no image layers")


FROM_PIMAE: dict[str, Callable[[Any, Any], Parts]] = {
    "3detr": _point_layers,
    "groupfree3d": _point_layers,
    "detr": _image_layers,
    "monodetr": _shared_layers,
    "few-shot": _image_path,
}
