"""Typed settings whose errors name the mistake."""

import difflib
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

Entry = TypeVar("Entry")


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_names(cls, values: Any) -> Any:
        for name in values if isinstance(values, dict) else ():
            if name not in cls.model_fields:
                raise ValueError(unknown("setting", name, cls.model_fields))
        return values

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
            raise ValueError(f"{source}: " + "; ".join(": ".join(filter(None, parts)) for parts in problems)) from None


def name_key(name: str) -> str:
    """The same text for names that differ only in case, in the composition of accents or in surrounding space."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).casefold()).strip()


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name.lower(), list(choices), n=1)
    others = f"use {', '.join(choices)}" if choices else "there are none"
    return f"unknown {kind} {name!r}; " + (f"did you mean {nearest[0]!r}?" if nearest else others)


def look_up(table: Mapping[str, Entry], name: str, kind: str) -> Entry:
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
        if isinstance(change, Mapping):
            if not isinstance(values.get(name), dict):
                values[name] = {}
            _merge(values[name], change)
        else:
            values[name] = change
