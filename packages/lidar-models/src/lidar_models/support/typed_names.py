"""The names of classes and parameters that a user has typed into a recipe. Each must match something."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lidar_models.support.settings import apply_changes, unknown
from lidar_models.support.values import as_meant

# By setting, whether it is looked up in any letter case.
CLASS_TABLES = {
    "pasting.up_to": True, "model.components": True, "model.sizes": True, "model.class_groups": False,
    "tta.class_iou": False,
}  # fmt: skip


@dataclass(frozen=True)
class TypedNames:
    """The names that a user typed, by setting. They are not stored, and play no part in comparing recipes."""

    names: Mapping[str, Sequence[str]] = field(default_factory=dict, compare=False)

    def after(self, changes: Mapping[str, Any]) -> "TypedNames":
        """Add the names in `changes`, which must be valid settings."""
        tree: dict[str, Any] = {}
        apply_changes(tree, changes)
        names = dict(self.names)
        for setting in *CLASS_TABLES, "optimizer.factors":
            part, _, name = setting.partition(".")
            table = tree[part].get(name) if isinstance(tree.get(part), dict) else None
            if table and isinstance(table, dict):
                names[setting] = [*names.get(setting, ()), *map(str, table)]
            elif table:
                names[setting] = [name for group in as_meant(table, tuple[tuple[str, ...], ...]) for name in group]
            elif table is not None:
                names.pop(setting, None)
        return TypedNames(names)

    def check_classes(self, classes: Sequence[str]) -> None:
        """Raise if a typed class name is none of the data's."""
        for setting, any_case in CLASS_TABLES.items():
            spell = str.lower if any_case else str
            for name in self.names.get(setting, ()):
                if spell(name) not in map(spell, classes):
                    raise ValueError(f"{setting}: {unknown('class', name, classes)}")

    def check_parameters(self, parameters: Iterable[str]) -> None:
        """Raise if a typed part of the network is in no parameter's name."""
        names = list(parameters)
        for word in self.names.get("optimizer.factors", ()):
            if not any(word in name for name in names):
                parts = dict.fromkeys(part for name in names for part in name.split(".") if not part.isdigit())
                raise ValueError(f"optimizer.factors: {unknown('part of the network', word, parts)}")
