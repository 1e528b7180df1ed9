"""Takes and refuses arguments as Triton's C++ bindings do."""

import operator
from collections.abc import Collection
from typing import Any, TypeVar

T = TypeVar("T")


def text(name: str, value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    raise _wrong_type(name, "str or bytes", value)


def whole(name: str, value: Any, least: int = 0) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise TypeError(f"{name} must be a whole number from {least}, got {value!r}")
    return operator.index(value)


def several(name: str, values: Collection[T] | None) -> list[T]:
    if values is None or isinstance(values, str | bytes):
        raise _wrong_type(name, "a list", values)
    return list(values)


def check_optional(name: str, value: object, kind: type) -> None:
    if value is not None and not isinstance(value, kind):
        raise _wrong_type(name, f"a pb_utils.{kind.__name__}", value)


def _wrong_type(name: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}")
