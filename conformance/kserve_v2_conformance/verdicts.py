"""How a check ends, when it does not pass."""

from typing import Any


class Failure(Exception):
    def __init__(self, expected: str, actual: str) -> None:
        super().__init__(f"expected {expected}, got {actual}")
        self.expected, self.actual = expected, actual


class NoReply(Failure):
    """The connection failed, or time ran out."""

    def __init__(self, cause: str, timed_out: bool = False) -> None:
        super().__init__("a reply", cause)
        self.timed_out = timed_out


class Skip(Exception):
    """The check cannot apply. The message says why."""


def shown(value: Any, limit: int = 300) -> str:
    text = repr(value)
    return text if len(text) <= limit else text[:limit] + "..."


def require(holds: object, expected: str, actual: Any) -> None:
    if not holds:
        raise Failure(expected, shown(actual))


def expect(what: str, actual: Any, expected: Any) -> None:
    require(
        type(actual) is type(expected) and actual == expected, f"{what} {shown(expected)}", actual
    )
