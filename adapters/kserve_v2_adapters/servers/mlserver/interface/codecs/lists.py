"""Data that is a list, or one bare element."""

from collections.abc import Iterator
from typing import Any

ListElement = bytes | str


def is_list_of(payload: Any, instance_type: type) -> bool:
    return isinstance(payload, list) and all(isinstance(each, instance_type) for each in payload)


def as_list(payload: Any) -> Iterator[Any]:
    return iter(payload if isinstance(payload, list) else [payload])
