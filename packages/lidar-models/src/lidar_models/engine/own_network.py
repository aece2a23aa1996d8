"""A user's own network: importing its class when the user names it, and building it."""

import copy
import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from lidar_models.core.config import ModelConfig
from lidar_models.models.base import OwnNetwork
from lidar_models.support.settings import unknown

Network = nn.Module | Callable[..., nn.Module] | str  # an instance, its class, or "module:Class"


def network_class(network: Callable[..., nn.Module] | str) -> Callable[..., nn.Module]:
    """The class itself, or the one that `module:Class` names. The module may lie in the current directory."""
    if not isinstance(network, str):
        return network
    place, _, name = network.rpartition(":")
    if not place or not name:
        raise ValueError(f"--network takes module:Class, such as my_networks:PointNet, but got {network!r}")
    folder, module = (Path(place).parent, Path(place).stem) if place.endswith(".py") else (Path(), place)
    if str(folder.absolute()) not in sys.path:
        sys.path.insert(0, str(folder.absolute()))  # it stays, for the processes that load data
    importlib.invalidate_caches()
    members = vars(importlib.import_module(module))
    if not callable(members.get(name)):
        classes = [own for own, member in members.items() if isinstance(member, type)]
        raise ValueError(f"{place}: {unknown('class', name, classes)}")
    return members[name]


def network_settings(network: Callable[..., nn.Module]) -> dict[str, Any]:
    """The changes to a recipe that put this class in its network's place."""
    name = getattr(network, "__name__", type(network).__name__)
    return {"model": {"name": "own", "class_name": name, "arguments": {}}}


def build_network(network: Network | None, config: ModelConfig) -> nn.Module | None:
    """An instance for this config: `Class(in_channels, classes, **arguments)`. None stands for the config's own."""
    if network is None or isinstance(network, nn.Module):
        return network
    if not isinstance(config.model, OwnNetwork):
        raise ValueError(f"this model is a {config.model.name}, which is built in; leave out --network")
    constructor, arguments = network_class(network), config.model.arguments or {}
    sizes = len(config.channels), len(config.classes)
    try:
        inspect.signature(constructor).bind(*sizes, **arguments)
    except TypeError as error:
        call = ", ".join(["in_channels", "classes", *(f"{name}={value!r}" for name, value in arguments.items())])
        raise ValueError(f"{config.model.class_name}({call}) cannot be called: {error}") from None
    built = constructor(*sizes, **copy.deepcopy(arguments))
    if not isinstance(built, nn.Module):
        raise ValueError(f"{config.model.class_name} must be a torch.nn.Module, but gave a {type(built).__name__}")
    return built
