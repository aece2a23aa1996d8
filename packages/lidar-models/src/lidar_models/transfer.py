"""Starting a network from another run's weights."""

from collections.abc import Callable
from typing import Any

from torch import nn

from lidar_models.model import Model


def transfer_weights(source: Model, target: Model) -> list[str]:
    """Copy what `TRANSFERS` names, or between like networks everything. Returns the names of the target's tensors.

    If any weight that is meant to move does not fit, it raises and moves none.
    """
    names = source.config.model.name, target.config.model.name
    if names not in TRANSFERS and names[0] != names[1]:
        raise ValueError(f"a {names[1]} cannot start from a {names[0]}")
    given, taking = TRANSFERS.get(names, _everything)(source, target)
    offered, wanted = ({name: tuple(value.shape) for name, value in m.state_dict().items()} for m in (given, taking))
    if wrong := [name for name in wanted | offered if wanted.get(name) != offered.get(name)]:
        raise ValueError(
            f"{len(wrong)} weights of the {names[0]} do not fit the {names[1]}: {wrong[0]} is "
            f"{offered.get(wrong[0], 'absent')} in the first and {wanted.get(wrong[0], 'absent')} in the second"
        )
    taking.load_state_dict(given.state_dict())
    prefix = next(name for name, module in target.network.named_modules() if module is taking)
    return [f"{prefix}.{name}".lstrip(".") for name in wanted]


def _everything(source: Model, target: Model) -> tuple[nn.Module, nn.Module]:
    if source.classes != target.classes:
        raise ValueError(f"the run to start from has the classes {list(source.classes)}, not {list(target.classes)}")
    return source.network, target.network


def _point_layers(source: Any, target: Any) -> tuple[nn.Module, nn.Module]:
    """PiMAE's point encoder and then its shared one."""
    if source.config.model.modalities == "images":
        raise ValueError("the run was pre-trained on images alone, so it has no point layers")
    if (heads := source.config.model.heads) != target.config.model.heads:  # which no shape would show
        raise ValueError(f"the pre-trained layers have {heads} heads, and the detector's {target.config.model.heads}")
    return nn.Sequential(*source.network.point_encoder, *source.network.shared_encoder), target.network.encoder


TRANSFERS: dict[tuple[str, str], Callable[[Any, Any], tuple[nn.Module, nn.Module]]] = {
    ("pimae", "3detr"): _point_layers
}
