"""Checks that stored weights fit a network, with a one-line error where `load_state_dict` prints pages."""

from collections.abc import Mapping

from torch import Tensor


def misfits(given: Mapping[str, Tensor], needed: Mapping[str, Tensor]) -> list[str]:
    """The names that only one of two state dicts has, or whose shapes differ."""
    return [name for name in {**needed, **given} if _shape(given, name) != _shape(needed, name)]


def check_weights(
    given: Mapping[str, Tensor], needed: Mapping[str, Tensor], *, source: str = "the file", target: str = "the network"
) -> None:
    """Raise a ValueError unless two state dicts have the same names and shapes. The message calls them as told."""
    if wrong := misfits(given, needed):
        name = wrong[0]
        raise ValueError(
            f"{len(wrong)} weights do not fit {target}; "
            f"{name} is {_shape(given, name)} in {source} and {_shape(needed, name)} in {target}"
        )


def _shape(weights: Mapping[str, Tensor], name: str) -> object:
    return tuple(weights[name].shape) if name in weights else "absent"
