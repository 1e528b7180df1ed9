"""The command line."""

import argparse
import logging
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

import uvloop

from kserve_v2.cli import flags
from kserve_v2.cli.check import check
from kserve_v2.cli.server import Server
from kserve_v2.engine.options import CONTROL_MODES, STREAM_FORMS, Options
from kserve_v2.engine.repository.finder import installed_layouts
from kserve_v2.observability import logs
from kserve_v2.observability.logs import configure_logging, settings_for
from kserve_v2.protocol.errors import LoadError
from kserve_v2.protocol.version import __version__

_ABOUT = "An inference server for the KServe Open Inference Protocol v2."
_LOG_LEVELS = ("debug", "info", "warning", "error")
_PATH = "a model file, a model folder or a repository; also s3://, gs://, az:// or hf://"
_SERVE_FLAGS: dict[str, tuple[Any, str]] = {
    "host": (str, "address to listen on; 0.0.0.0 for all"),
    "http_port": (flags.port, "REST port; 0 for any free one"),
    "grpc_port": (flags.port, "gRPC port"),
    "metrics_port": (flags.port, "Prometheus port"),
    "name": (str, "name for a single model, in place of its file's or folder's"),
    "max_request_bytes": (flags.size, "largest request"),
    "model_control_mode": (flags.one_of(CONTROL_MODES), ", ".join(CONTROL_MODES)),
    "load_model": (flags.names, "explicit or on demand, a model to load at the start; * for all"),
    "repository_poll_secs": (flags.seconds, "time between polls"),
    "max_model_memory_bytes": (flags.size, "on demand, the workers' room (default: 80%% of all)"),
    "idle_unload_secs": (flags.seconds, "on demand, unload a model that has no call for this long"),
    "exit_on_error": (flags.truth, "stop if a model fails to load at the start"),
    "strict_readiness": (flags.truth, "be ready only while every model is"),
    "exit_timeout_secs": (flags.seconds, "time that accepted requests get, after a signal"),
    "allow_client_shm": (flags.truth, "let clients pass tensors in system shared memory"),
    "response_cache_bytes": (flags.size_or_zero, "room for the models that cache answers"),
    "reload": (flags.truth, "load a model again when its files change"),
    "debug": (flags.truth, "let breakpoint() stop in a model, with its timeouts off"),
    "grpc_stream_form": (
        flags.one_of(STREAM_FORMS),
        "ModelStreamInfer's replies: triton or mlserver",
    ),
}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    command = next(iter(arguments), "")
    others = entry_points(group="kserve_v2.commands")
    try:
        if command in others.names:
            status = others[command].load()(arguments[1:])
        else:
            arguments, its_own = _split_off_a_scripts(list(arguments))
            options = _parser(() if command in ("serve", "check") else others).parse_args(arguments)
            options.model_arguments = its_own
            status = options.run(options)
    except LoadError as error:
        logs.say(f"kserve-v2: {error}", sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return int(status)


def _split_off_a_scripts(words: list[str]) -> tuple[list[str], list[str]]:
    """Our arguments, and those after `--` if a Python file comes before it."""
    end = words.index("--") if "--" in words else 0
    if any(word.endswith(".py") for word in words[:end]):
        return words[:end], words[end + 1 :]
    return words, []


def _parser(other_commands: Iterable[EntryPoint]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="kserve-v2", description=_ABOUT)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    serve = commands.add_parser(
        "serve",
        help="serve models over REST and gRPC",
        epilog="Each flag is also a variable: --http-port is KSERVE_V2_HTTP_PORT.",
    )
    serve.set_defaults(run=_serve)
    serve.add_argument("path", metavar="PATH", help=_PATH)
    defaults = Options(metrics_port=8002)
    for key, (convert, meaning) in _SERVE_FLAGS.items():
        flags.add_flag(
            serve, "--" + key.replace("_", "-"), convert, getattr(defaults, key), meaning
        )
    flags.add_flag(serve, "--log-level", flags.one_of(_LOG_LEVELS), "info", ", ".join(_LOG_LEVELS))
    flags.add_flag(serve, "--log-format", flags.one_of(("text", "json")), "text", "text or json")
    flags.add_operations_flags(serve)

    check = commands.add_parser("check", help="load every model, and say which can run")
    check.set_defaults(run=_check)
    check.add_argument("path", metavar="PATH", help=_PATH)
    check.add_argument(
        "--layout",
        choices=sorted(entry_points(group="kserve_v2.layouts").names),
        help="read every folder as that server would",
    )
    for key, (convert, meaning) in flags.ENVIRONMENT_FLAGS.items():
        flags.add_flag(
            check, "--" + key.replace("_", "-"), convert, getattr(defaults, key), meaning
        )

    tune = commands.add_parser("tune", help="find the settings under which a model answers most")
    tune.set_defaults(run=_tune)
    tune.add_argument("path", metavar="PATH", help="one model's file or folder")
    flags.add_flag(
        tune, "--p99-ms", flags.milliseconds, 100, "the time that 99%% of calls may take"
    )
    flags.add_flag(tune, "--requests", Path, None, "a JSON request on each line; else its example")
    flags.add_flag(tune, "--step-secs", flags.seconds, 0.5, "time for each number of callers")
    for entry in other_commands:
        commands.add_parser(entry.name, help=import_module(entry.module).__doc__)
    return parser


def _serve(given: argparse.Namespace) -> int:
    levels = settings_for(logging.getLevelNamesMapping()[given.log_level.upper()])
    configure_logging(
        levels | {"json": given.log_format == "json", "load_tracebacks": given.reload}
    )
    options = {key: getattr(given, key) for key in _SERVE_FLAGS} | flags.operations_options(given)
    Server(given.path, model_arguments=given.model_arguments, **options).run()
    return 0


def _tune(given: argparse.Namespace) -> int:
    from kserve_v2.cli.tune import tune  # Its codecs would slow the start of a server.

    configure_logging(settings_for(logging.ERROR))
    report, is_met = uvloop.run(tune(given.path, given.p99_ms, given.requests, given.step_secs))
    print(report)
    return 0 if is_met else 1


def _check(given: argparse.Namespace) -> int:
    configure_logging(settings_for(logging.ERROR) | {"log_error": False})  # The report says it all.
    layout = installed_layouts()[given.layout].alone() if given.layout else None
    options = {key: getattr(given, key) for key in (*flags.ENVIRONMENT_FLAGS, "model_arguments")}
    report, all_run = uvloop.run(check(given.path, layout, **options))
    print(report)
    return 0 if all_run else 1
