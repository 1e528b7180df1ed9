"""The one family of errors, and the one table that maps it onto both transports."""

import difflib
import json
import logging
from collections.abc import Iterable
from typing import Any, TypeVar

log = logging.getLogger("kserve_v2")
E = TypeVar("E", bound="ServingError")

GRPC_CODE_BY_STATUS = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ALREADY_EXISTS",
    413: "RESOURCE_EXHAUSTED",
    422: "FAILED_PRECONDITION",
    429: "RESOURCE_EXHAUSTED",
    499: "CANCELLED",
    500: "INTERNAL",
    501: "UNIMPLEMENTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class ServingError(Exception):
    """A failure whose message is meant for the caller."""

    status = 500
    _grpc_code = ""
    _fault: tuple[str, dict[str, Any]] | None = None  # its kind and facts, for a dialect's phrase

    def __init__(self, message: str, status: int | None = None, grpc_code: str = "") -> None:
        super().__init__(message)
        self._grpc_code = grpc_code
        if status is not None:
            if not 400 <= status <= 599:
                raise ValueError(f"an error's status must be from 400 to 599, got {status}")
            self.status = int(status)

    @property
    def grpc_code(self) -> str:
        general = 400 if self.status < 500 else 500
        return self._grpc_code or GRPC_CODE_BY_STATUS.get(self.status, GRPC_CODE_BY_STATUS[general])

    @property
    def codes(self) -> tuple[int, str]:
        return self.status, self.grpc_code

    def copy(self) -> "ServingError":
        """To raise: one error may fail many calls, and each raise adds to its traceback."""
        copy = ServingError(str(self), *self.codes)
        copy._fault = self._fault
        return copy


class InvalidRequest(ServingError):
    """The caller is at fault. `status` may choose another 4xx code."""

    status = 400


class NotFound(ServingError):
    status = 404


class TooLarge(ServingError):
    status = 413

    def __init__(self, limit: int) -> None:
        super().__init__(
            f"the request is larger than the limit of {limit} bytes; "
            "send less, or raise the server's --max-request-bytes"
        )


class Unsupported(ServingError):
    status = 501


class Unavailable(ServingError):
    """Not ready, or overloaded: worth trying again."""

    status = 503


class TimedOut(ServingError):
    status = 504


class LoadError(Exception):
    """A model or the server cannot start. The message is shown alone, with no traceback."""


def of_kind(error: E, kind: str, **facts: Any) -> E:
    """Marks an error for which other servers have words of their own."""
    error._fault = kind, facts
    return error


def as_serving_error(error: BaseException) -> ServingError:
    """What the caller is told. A fault of the server's own goes to the log only."""
    if isinstance(error, ServingError):
        return error
    log.error("internal error", exc_info=error)
    return ServingError("internal error; the server's log has the details")


def quoted(value: object, limit: int = 120) -> str:
    """A caller's value, short and escaped enough for a message or a log line."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    if isinstance(value, str):
        value = value[: limit + 1]
    text = json.dumps(value, ensure_ascii=False, default=repr)
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= limit else text[:limit] + "..."


def listed(names: Iterable[str], limit: int = 20) -> str:
    shown = [quoted(name) for name in names]
    return ", ".join(shown[:limit]) + (", ..." if len(shown) > limit else "") or "none"


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest known one, or all of them."""
    choices = list(known)
    nearest = difflib.get_close_matches(word, choices, n=1)
    return f"did you mean {quoted(nearest[0])}?" if nearest else f"choose from {listed(choices)}"
