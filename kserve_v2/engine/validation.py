"""Checks the values that people type: in settings files, as attributes, flags and variables.

It uses pydantic's core alone. The rest is slow to import, and would delay the workers' start.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from pydantic_core import SchemaValidator, ValidationError
from pydantic_core import core_schema as schema

from kserve_v2.api.settings import KEYS, Settings
from kserve_v2.protocol.errors import LoadError, listed, quoted, suggestion


class Rule:
    """The steps that a value must pass in turn, and the words for such a value."""

    def __init__(self, wanted: str, *steps: schema.CoreSchema) -> None:
        self._wanted = wanted
        self._validator = SchemaValidator(schema.chain_schema(list(steps)))

    def __call__(self, value: Any) -> Any:
        """The converted value. Raises a ValueError that says what it should have been."""
        try:
            return self._validator.validate_python(value)
        except ValidationError:
            raise ValueError(self._wanted) from None

    def check(self, name: str, value: Any) -> Any:
        try:
            return self(value)
        except ValueError as error:
            raise LoadError(f"{name} must be {error}, got {quoted(value)}") from None


def _whole(least: int) -> schema.CoreSchema:
    return schema.int_schema(ge=least, strict=True)


def _choice(*words: str) -> Rule:
    return Rule(" or ".join(map(quoted, words)), schema.literal_schema(list(words)))


_TEXT = schema.str_schema(strict=True)
_INTEGER = schema.int_schema(strict=True)
_AS_TEXT = schema.no_info_plain_validator_function(str)  # so that true is not read as 1
_NUMBER = schema.float_schema(ge=0, allow_inf_nan=False)
_LENIENT: dict[type, Rule] = {
    int: Rule("a whole number from 0", _AS_TEXT, _NUMBER, schema.int_schema()),
    float: Rule("a number from 0", _AS_TEXT, _NUMBER),
    bool: Rule("true or false", _AS_TEXT, schema.bool_schema()),
    str: Rule("text in quotes", schema.union_schema([_TEXT, _INTEGER]), _AS_TEXT),
    list: Rule("a JSON list", schema.list_schema()),
    dict: Rule("a JSON object", schema.dict_schema()),
}


def check_value(name: str, value: Any, kind: type) -> Any:
    """Another server's setting as an int, float, bool, str, list or dict. "8" is a number too.

    Raises a LoadError that starts with `name`. No number may be negative.
    """
    return _LENIENT[kind].check(name, value)


_QUEUE_KEYS = ["max_queue_size", "queue_timeout_ms", "on_queue_timeout", "allow_timeout_override"]
_QUEUE = schema.dict_schema(schema.literal_schema(_QUEUE_KEYS))
_FROM_ZERO = Rule("a whole number from 0", _whole(0))
_BY_TYPE: dict[Any, Rule] = {
    bool: Rule("true or false", schema.bool_schema(strict=True)),
    int: Rule("a whole number from 1", _whole(1)),
    float: Rule("a number of milliseconds, from 0", schema.float_schema(strict=True), _NUMBER),
    tuple[str, ...]: Rule('a list of names, like ["x-tenant"]', schema.list_schema(_TEXT)),
    tuple[int, ...]: Rule("a list of row counts, like [4, 8]", schema.list_schema(_whole(1))),
}
_SETTINGS = {each.name: _BY_TYPE[each.type] for each in fields(Settings) if each.type in _BY_TYPE}
_SETTINGS |= dict.fromkeys(("max_batch_size", "priority_levels", "default_priority"), _FROM_ZERO)
_SETTINGS["threads"] = _FROM_ZERO
_SETTINGS |= {
    "isolation": _choice("process", "thread"),
    "environment": Rule('a path in quotes, like ".venv"', _TEXT),
    "oversize": _choice("split", "refuse", "whole"),
    "on_queue_timeout": _choice("refuse", "delay"),
    "pad_inputs": Rule(
        "a table of the numbers to pad with, like {input_ids = 0}",
        schema.dict_schema(_TEXT, schema.float_schema(strict=True)),
    ),
    "priority_queues": Rule(
        f"tables like [priority_queues.1], of {listed(_QUEUE_KEYS)}",
        schema.dict_schema(schema.str_schema(pattern=r"^\d+$"), _QUEUE),
    ),
}
RULES = {
    "pinned": _BY_TYPE[bool],
    "default_version": Rule("a version, like 2", schema.union_schema([_TEXT, _INTEGER]), _AS_TEXT),
    "version_weights": Rule(
        "a table of versions and their shares, like {1 = 90, 2 = 10}",
        schema.dict_schema(_TEXT, schema.float_schema(ge=0, le=1e15, strict=True)),
    ),
}


def check_settings(values: Mapping[str, Any], also_known: tuple[str, ...] = ()) -> None:
    """Raises LoadError for a key that is not one of a model's settings, or for a bad value."""
    for key, value in values.items():
        if key not in KEYS:
            hint = suggestion(key.lower(), KEYS + also_known)
            raise LoadError(f"unknown key {quoted(key)}; {hint} (a model's own go under [options])")
        _SETTINGS[key].check(key, value)
    for own in values.get("priority_queues", {}).values():
        check_settings(own)
