"""Typed settings whose errors name the mistake."""

import difflib
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from lidar_models.support.values import as_meant

Entry = TypeVar("Entry")
MAX_PROBLEMS = 6  # in one message
TABLES = "classes", "up_to", "class_iou", "components", "sizes", "factors", "field_scales"  # keyed by a user's names


class Settings(BaseModel):
    """The base of all settings: frozen, with unknown names refused and values read as people type them."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _read_as_meant(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for name in values:
            if name not in cls.model_fields:
                raise ValueError(unknown("setting", str(name), cls.model_fields))
        return {name: as_meant(value, cls.model_fields[name].annotation) for name, value in values.items()}

    @classmethod
    def parse(cls, values: Any, source: object) -> Self:
        """Validate `values`, or raise a one-line error that starts with `source`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problems = [
                [".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")]
                for problem in error.errors()
            ]
            message = "; ".join(": ".join(filter(None, parts)) for parts in problems[:MAX_PROBLEMS])
        except ArithmeticError as error:
            message = f"a number is too large or too small ({error})"
        raise ValueError(f"{source}: {' '.join(message.splitlines())}")


def name_key(name: str) -> str:
    """Normalise a name, so that letter case, the composition of accents and surrounding space do not matter."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).casefold()).strip()


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    """The message for a name that is none of the choices. It suggests the nearest."""
    by_key = {name_key(choice): choice for choice in choices}
    nearest = difflib.get_close_matches(name_key(name), list(by_key), n=1)
    others = f"use {', '.join(by_key.values())}" if by_key else "there are none"
    return f"unknown {kind} {name!r}; " + (f"did you mean {by_key[nearest[0]]!r}?" if nearest else others)


def look_up(table: Mapping[str, Entry], name: str, kind: str) -> Entry:
    """Get an entry by its name in any letter case, or raise a ValueError that suggests the nearest."""
    if name.lower() not in table:
        raise ValueError(unknown(kind, name, table))
    return table[name.lower()]


def apply_changes(values: dict[str, Any], changes: Mapping[str, Any]) -> None:
    """Merge in changes, whose keys may be dotted and whose values may be tables."""
    if "epochs" in changes:  # or the recipe's steps would overrule the epochs that were asked for
        values.update(steps=None, min_steps=0)
    for key, change in changes.items():
        for name in reversed(key.split(".")):
            change = {name: change}
        _merge(values, change)


def _merge(values: dict[str, Any], changes: Mapping[str, Any]) -> None:
    for name, change in changes.items():
        if isinstance(change, Mapping) and (change or name not in TABLES):  # `{}` empties such a table
            if not isinstance(values.get(name), dict):
                values[name] = {}
            _merge(values[name], change)
        else:
            values[name] = change
