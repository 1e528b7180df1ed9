"""Flags that are also environment variables."""

import argparse
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

_TRUTH = {"true": True, "1": True, "yes": True, "on": True}
_TRUTH |= {"false": False, "0": False, "no": False, "off": False}


def add_flag(
    parser: argparse.ArgumentParser,
    flag: str,
    convert: Callable[[str], Any],
    default: object,
    meaning: str,
) -> None:
    """`convert` raises a ValueError that says what the text should have been."""
    variable = "KSERVE_V2_" + flag[2:].upper().replace("-", "_")
    given = os.environ.get(variable)
    if convert is port and given and given.startswith("tcp://"):
        given = None  # Kubernetes sets these for a Service named like kserve-v2-http.

    def checked(text: str) -> Any:
        try:
            return convert(text)
        except ValueError as error:
            origin = f" (from {variable})" if text is given else ""
            raise argparse.ArgumentTypeError(f"{text!r}{origin} is not {error}") from None

    shown = str(default).lower() if convert is truth else default
    help = meaning if default in (None, ()) else f"{meaning} (default: {shown})"
    more: dict[str, Any] = (
        {"nargs": "?", "const": True, "metavar": "BOOL"} if convert is truth else {}
    )
    if convert is names:
        more = {"action": _Extend, "metavar": "NAME"}
    parser.add_argument(flag, type=checked, default=given or default, help=help, **more)


class _Extend(argparse.Action):
    """Flags add to one another, but replace the variable."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        so_far = getattr(namespace, self.dest)
        setattr(namespace, self.dest, [*(so_far if isinstance(so_far, list) else ()), *values])


def port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ValueError("a port, from 0 to 65535")
    return int(text)


def size(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ValueError("a number of bytes, like 67108864")
    return int(text)


def size_or_zero(text: str) -> int:
    return 0 if text == "0" else size(text)


def seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ValueError("a number of seconds, above 0")


def truth(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError("true or false")
    return _TRUTH[text.lower()]


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def one_of(choices: Sequence[str]) -> Callable[[str], str]:
    def convert(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return text.lower()

    return convert
