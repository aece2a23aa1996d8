"""The values of settings, as people type them."""

import json
import re
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

_JSON_WORDS = {"none": "null", "null": "null", "true": "true", "false": "false"}


class TypedNumber(float):
    """A number that keeps its spelling, for when it turns out to be a name, such as the folder 2024.10."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


def read_value(text: str) -> Any:
    """Parse JSON, or a list or table whose quotes a shell has removed. Anything else stays text."""
    text = text.strip()
    attempts = [_JSON_WORDS.get(text.lower(), text)]
    if text[:1] in ("[", "{"):
        attempts.append(re.sub(r"""[^][{},:=\s][^][{},:=]*|=""", _quoted, text))
    for attempt in attempts:
        try:
            return json.loads(attempt, parse_float=TypedNumber, parse_constant=str)
        except (ValueError, RecursionError):
            continue
    return text


def split_list(text: str) -> list[Any]:
    """Parse `a,b`, `[a,b]` or `(a,b)`. A comma within a pattern's brackets is no separator."""
    text = re.sub(r"^\(([^()]*,[^()]*)\)$", r"\1", text.strip())
    if isinstance(value := read_value(text), list):
        return value
    parts = filter(None, map(str.strip, re.findall(r"(?:\[[^][]*\]|[^,])+", text)))
    return [part if (value := read_value(part)) is None else value for part in parts]


def as_meant(value: Any, annotation: Any) -> Any:
    """Coerce a value to its setting's type: one value or `a,b` to a list, a number to text, None to empty."""
    kinds = _kinds(annotation)
    if value is None:
        return None if NoneType in kinds else () if tuple in kinds else {} if dict in kinds else None
    is_single = isinstance(value, str | int | float)
    if tuple in kinds and is_single and (kinds.keys() <= {tuple, NoneType} or "," in str(value)):
        is_name = isinstance(value, str) and kinds[tuple][:1] == (str,) and not re.search(r",|^\[.*\]$|^$", value)
        value = split_list(value) if isinstance(value, str) and not is_name else [value]
    if tuple in kinds and isinstance(value, list | tuple) and kinds[tuple][1:] == (...,):
        return [as_meant(item, kinds[tuple][0]) for item in value]
    if dict in kinds and isinstance(value, dict) and kinds[dict]:
        return {str(name): as_meant(item, kinds[dict][1]) for name, item in value.items()}
    if isinstance(value, bool):
        return value if bool in kinds or not kinds.keys() & {int, float} else str(value)  # which is then no number
    if isinstance(value, int | float) and str in kinds and not kinds.keys() & {int, float}:
        return str(value)
    return float(value) if isinstance(value, TypedNumber) else value


def _quoted(word: re.Match[str]) -> str:
    """A bare word of a list or table, as JSON."""
    text = word[0].strip()
    is_json = re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|true|false", text)
    return ":" if text == "=" else text if is_json else json.dumps(text.strip("\"'"))


@cache
def _kinds(annotation: Any) -> dict[Any, tuple[Any, ...]]:
    """The types that an annotation allows, each with its arguments."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _kinds(arguments[0])
    if origin in (Union, UnionType):
        return {kind: own for member in arguments for kind, own in _kinds(member).items()}
    return {origin or annotation: arguments}
