"""Marks methods as routes, and finds them again."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel

Method = TypeVar("Method", bound=Callable[..., Any])
_MARK = "__custom_handler__"


class CustomHandler(BaseModel):
    rest_path: str
    rest_method: str = "POST"


def custom_handler(rest_path: str, rest_method: str = "POST") -> Callable[[Method], Method]:
    def mark(method: Method) -> Method:
        register_custom_handler(CustomHandler(rest_path=rest_path, rest_method=rest_method), method)
        return method

    return mark


def register_custom_handler(handler: CustomHandler, method: Callable[..., Any]) -> None:
    setattr(method, _MARK, handler)


def get_custom_handlers(model: object) -> list[tuple[CustomHandler, Callable[..., Any]]]:
    # A static search runs none of the model's properties.
    return [
        (handler, getattr(model, name))
        for name, member in inspect.getmembers_static(model)
        if isinstance(handler := getattr(_function(member), _MARK, None), CustomHandler)
    ]


def _function(member: Any) -> Any:
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member
