"""The request parameters that a model declares, with their types and defaults."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from kserve_v2.protocol.errors import InvalidRequest, LoadError, quoted

# A JSON Schema for each name, which is also how the metadata and OpenAPI list them.
Declared: TypeAlias = Mapping[str, Mapping[str, Any]]

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_WANTED = {
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number, like 0.5",
    "string": "text",
}
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_INTEGERS = range(-(1 << 63), 1 << 64)


def declare(given: Any) -> Declared:
    """From a model's `request_parameters`: each name's default, or its type if it has none."""
    if not isinstance(given, Mapping) or not all(type(name) is str for name in given):
        raise LoadError('request_parameters must be a dict like {"threshold": 0.5, "top_k": int}')
    declared = {}
    for name, value in given.items():
        value = value.item() if isinstance(value, np.generic) else value
        if type(value) in _TYPES:
            declared[name] = {"type": _TYPES[type(value)], "default": value}
        elif type(value) is type and value in _TYPES:
            declared[name] = {"type": _TYPES[value]}
        elif type(value) is dict and str(value.get("type")) in _WANTED:  # a JSON Schema
            declared[name] = value
        else:
            raise LoadError(
                f"request_parameters: {quoted(name)} must be bool, int, float or str, "
                f"or a default of one of those types; got {value!r}"
            )
    return declared


def take_declared(declared: Declared, parameters: dict[str, Any]) -> dict[str, Any]:
    """Remove the declared parameters, and return them typed, with the defaults of the rest."""
    taken = {}
    for name, schema in declared.items():
        if name in parameters:
            taken[name] = typed(name, schema["type"], parameters.pop(name))
        elif "default" in schema:
            taken[name] = schema["default"]
    return taken


def typed(name: str, kind: str, value: Any) -> Any:
    """Text that spells such a value counts as one, since a query can hold nothing else."""
    given = _read(kind, value) if type(value) is str and kind != "string" else value
    if kind == "integer" and type(given) is float and given.is_integer() and abs(given) < 1 << 53:
        given = int(given)
    elif kind == "number" and type(given) is int:
        given = float(given)
    if _TYPES.get(type(given)) != kind or (kind == "integer" and given not in _INTEGERS):
        raise InvalidRequest(
            f"parameter {quoted(name)} must be {_WANTED[kind]}, got {quoted(value)}"
        )
    return given


def _read(kind: str, text: str) -> Any:
    if kind == "boolean":
        return _FLAGS.get(text.lower())
    try:
        if kind == "integer" and "." not in text:
            return int(text)
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None
