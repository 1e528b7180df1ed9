"""The command line."""

import argparse
import logging
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import kserve_v2
from kserve_v2.logs import configure_logging
from kserve_v2.protocol.errors import LoadError
from kserve_v2.server import DEFAULT_MAX_REQUEST_BYTES, Server

_LOG_LEVELS = ("debug", "info", "warning", "error")


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    command = next(iter(arguments), "")
    others = entry_points(group="kserve_v2.commands")
    try:
        if command in others.names:
            status = others[command].load()(arguments[1:])
        else:
            options = _parser(() if command == "serve" else others).parse_args(arguments)
            status = options.run(options)
    except LoadError as error:
        print(f"kserve-v2: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return int(status)


def _parser(other_commands: Iterable[EntryPoint]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="kserve-v2", description=kserve_v2.__doc__)
    parser.add_argument("--version", action="version", version=f"%(prog)s {kserve_v2.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    serve = commands.add_parser(
        "serve",
        help="serve models over REST and gRPC",
        epilog="Each flag is also a variable: --http-port is KSERVE_V2_HTTP_PORT.",
    )
    serve.set_defaults(run=_serve)
    serve.add_argument("path", metavar="PATH", help="a model file, a model folder or a repository")
    _flag(serve, "--host", str, "127.0.0.1", "address to listen on; 0.0.0.0 for all")
    _flag(serve, "--http-port", _port, 8000, "REST port; 0 for any free one")
    _flag(serve, "--grpc-port", _port, 8001, "gRPC port")
    _flag(serve, "--metrics-port", _port, 8002, "Prometheus port")
    _flag(serve, "--name", str, None, "name for a single model, in place of its file's or folder's")
    _flag(serve, "--max-request-bytes", _size, DEFAULT_MAX_REQUEST_BYTES, "largest request")
    _flag(serve, "--log-level", _log_level, "info", ", ".join(_LOG_LEVELS))
    for entry in other_commands:
        commands.add_parser(entry.name, help=import_module(entry.module).__doc__)
    return parser


def _flag(
    parser: argparse.ArgumentParser,
    flag: str,
    convert: Callable[[str], Any],
    default: object,
    meaning: str,
) -> None:
    variable = "KSERVE_V2_" + flag[2:].upper().replace("-", "_")
    given = os.environ.get(variable)
    if convert is _port and given and given.startswith("tcp://"):
        given = None  # Kubernetes sets these for a Service named like kserve-v2-http.

    def checked(text: str) -> Any:
        try:
            return convert(text)
        except ValueError as error:
            origin = f" (from {variable})" if text is given else ""
            raise argparse.ArgumentTypeError(f"{text!r}{origin} is not {error}") from None

    help = meaning if default is None else f"{meaning} (default: {default})"
    parser.add_argument(flag, type=checked, default=given or default, help=help)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ValueError("a port, from 0 to 65535")
    return int(text)


def _size(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ValueError("a number of bytes, like 67108864")
    return int(text)


def _log_level(text: str) -> int:
    if text.lower() not in _LOG_LEVELS:
        raise ValueError(f"one of {', '.join(_LOG_LEVELS)}")
    return logging.getLevelNamesMapping()[text.upper()]


def _serve(options: argparse.Namespace) -> int:
    configure_logging(options.log_level)
    Server(
        options.path,
        host=options.host,
        http_port=options.http_port,
        grpc_port=options.grpc_port,
        metrics_port=options.metrics_port,
        max_request_bytes=options.max_request_bytes,
        name=options.name,
    ).run()
    return 0
