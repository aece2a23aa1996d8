"""Taking several spellings of a class's name as one. `key` gives the same for all of them."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from lidar_models.datasets.own.settings import Value

Key = TypeVar("Key")


def group_spellings(counts: Counter[Value], key: Callable[[Value], Key]) -> dict[Key, list[Value]]:
    """The stored values by their key, the commonest first."""
    groups: dict[Key, list[Value]] = {}
    for value, _ in counts.most_common():
        groups.setdefault(key(value), []).append(value)
    return groups


def with_spellings(
    classes: Mapping[str, Sequence[Value]],
    found: Collection[Value],
    ignored: Collection[Value],
    key: Callable[[Value], Value],
) -> dict[str, tuple[Value, ...]]:
    """A spelling that the settings do not hold goes to the class with one like it."""
    placed = {*ignored, *(value for values in classes.values() for value in values)}
    owners = {key(value): name for name, values in reversed(list(classes.items())) for value in values}
    further = [value for value in found if value not in placed]
    return {name: (*own, *(v for v in further if owners.get(key(v)) == name)) for name, own in classes.items()}
