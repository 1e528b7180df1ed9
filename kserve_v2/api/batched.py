"""The decorator that turns batching on for a typed function."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])


@overload
def batched(function: F, /) -> F: ...
@overload
def batched(*, max_batch_size: int = ...) -> Callable[[F], F]: ...
def batched(function: Any = None, /, *, max_batch_size: int = 32) -> Any:
    """Lets callers share a call of a function that takes lists and returns an item for each row.

    The function itself is unchanged, and so is what its callers send and get.
    """

    def mark(function: Any) -> Any:
        if not callable(function):
            raise TypeError(f"write @batched or @batched(max_batch_size=8), not {function!r}")
        function.max_batch_size = max_batch_size
        return function

    return mark if function is None else mark(function)
