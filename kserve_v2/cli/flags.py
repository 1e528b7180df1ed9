"""Flags that are also environment variables, and those that every serving command takes."""

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import core_schema as schema

from kserve_v2.engine.options import GRPC_ENGINES, Options
from kserve_v2.engine.validation import Rule
from kserve_v2.protocol.errors import LoadError
from kserve_v2.system.text_files import read_text

port = Rule("a port, from 0 to 65535", schema.int_schema(ge=0, le=65535))
size = Rule("a number of bytes, like 67108864", schema.int_schema(gt=0))
size_or_zero = Rule("a number of bytes, like 67108864", schema.int_schema(ge=0))
seconds = Rule("a number of seconds, above 0", schema.float_schema(gt=0, allow_inf_nan=False))
milliseconds = Rule(
    "a number of milliseconds, above 0", schema.float_schema(gt=0, allow_inf_nan=False)
)
truth = Rule("true or false", schema.bool_schema())
collector = Rule(
    "an address like http://host:4318 or grpc://host:4317",
    schema.str_schema(pattern="^(https?|grpc)://[^/]"),
)


def add_flag(
    parser: argparse.ArgumentParser,
    flag: str,
    convert: Callable[[str], Any],
    default: object,
    meaning: str,
) -> None:
    """`convert` raises a ValueError that says what the text should have been."""
    variable = _variable_of(flag[2:])
    given = os.environ.get(variable)
    if convert in (key, file) and given == "":  # An unfilled secret must not turn checks off.
        raise LoadError(f"{variable} is empty; give it a {convert.__name__}, or unset it")
    if convert is port and given and given.startswith("tcp://"):
        given = None  # Kubernetes sets these for a Service named like kserve-v2-http.

    def checked(text: str) -> Any:
        try:
            return convert(text)
        except ValueError as error:
            origin = f" (from {variable})" if text is given else ""
            shown = "the value" if convert is key else repr(text)
            raise argparse.ArgumentTypeError(f"{shown}{origin} is not {error}") from None

    shown = str(default).lower() if convert is truth else default
    help = meaning if default in (None, (), "") else f"{meaning} (default: {shown})"
    more: dict[str, Any] = (
        {"nargs": "?", "const": True, "metavar": "BOOL"} if convert is truth else {}
    )
    if convert is names:
        more = {"action": _Extend, "metavar": "NAME"}
    parser.add_argument(flag, type=checked, default=given or default, help=help, **more)


def _variable_of(name: str) -> str:
    return "KSERVE_V2_" + name.upper().replace("-", "_")


class _Extend(argparse.Action):
    """Flags add to one another, but replace the variable. argparse's "extend" would add to it."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        so_far = getattr(namespace, self.dest)
        setattr(namespace, self.dest, [*(so_far if isinstance(so_far, list) else ()), *values])


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def one_of(choices: Sequence[str]) -> Rule:
    """argparse's own `choices` would let a variable's value through unchecked."""
    words = schema.literal_schema(list(choices))
    return Rule(f"one of {', '.join(choices)}", schema.str_schema(to_lower=True), words)


def key(text: str) -> str:
    text = text.strip()
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("a key: one line of ASCII text")
    return text


def file(text: str) -> str:
    if not text:
        raise ValueError("a file's path")
    return text


ENVIRONMENT_FLAGS: dict[str, tuple[Callable[[str], Any], str]] = {
    "install_requirements": (truth, "build an environment for each model from its requirements"),
    "environments_dir": (str, "where built and unpacked environments are kept"),
}
_OPERATIONS: dict[str, tuple[Callable[[str], Any], str]] = {
    "api_key": (key, "the key that every call but a health probe must bring"),
    "api_key_file": (file, "a file that holds it"),
    "control_key": (key, "a separate key for loading and unloading"),
    "control_key_file": (file, "a file that holds it"),
    "tls_cert": (file, "a PEM certificate chain, for REST and gRPC"),
    "tls_key": (file, "its private key"),
    "tls_client_ca": (file, "PEM certificates; each client must show one that they have signed"),
    "otlp_endpoint": (collector, "send traces to this OpenTelemetry collector"),
    "max_upload_bytes": (size, "room for all the bodies that are still arriving"),
    "read_timeout_secs": (seconds, "longest silence in the middle of a request"),
    "keep_alive_secs": (seconds, "longest silence between requests"),
    "max_connection_age_secs": (seconds, "ask clients to reconnect after this long"),
    "shutdown_delay_secs": (seconds, "after a signal, serve this long while not ready"),
    "grpc_engine": (one_of(GRPC_ENGINES), "fast, or aio for grpcio's server"),
    "access_log": (truth, "log a line for each inference call"),
    "ui": (truth, "serve the console at /ui"),
    **ENVIRONMENT_FLAGS,
}


def add_operations_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags for keys, TLS, traces, connections and environments."""
    for name, (convert, meaning) in _OPERATIONS.items():
        default = getattr(Options(), name, None) or None
        add_flag(parser, "--" + name.replace("_", "-"), convert, default, meaning)
    parser.add_argument(
        "--no-ui", dest="ui", action="store_false", default=argparse.SUPPRESS, help="--ui false"
    )


def operations_options(given: argparse.Namespace) -> dict[str, Any]:
    """What those flags said, as options of a Server. It takes the keys out of the environment."""
    options = {name: value for name in _OPERATIONS if (value := getattr(given, name)) is not None}
    for name in ("api_key", "control_key"):
        os.environ.pop(_variable_of(name), None)  # A model in a thread shares the environment.
        if (path := options.pop(f"{name}_file", None)) is None:
            continue
        if name in options:
            raise LoadError(f"the {name} is given twice, by value and as {path}; keep one")
        try:
            options[name] = key(read_text(Path(path)))
        except ValueError as error:
            raise LoadError(f"{path} must hold {error}") from None
    return options
