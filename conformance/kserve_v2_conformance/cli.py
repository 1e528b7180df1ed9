"""test any v2 server, over REST and gRPC"""

import argparse
import math
import sys
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from kserve_v2_conformance.options import CannotTest, Options
from kserve_v2_conformance.reference_models import LAYOUTS, write_models
from kserve_v2_conformance.reports.console import GROUP_WIDTH, Progress, summary
from kserve_v2_conformance.reports.files import as_json, as_junit, as_markdown
from kserve_v2_conformance.reports.words import printable
from kserve_v2_conformance.runner import run
from kserve_v2_conformance.selection import select

_REPORTS = {"json": as_json, "junit": as_junit, "markdown": as_markdown}


def main(arguments: Sequence[str]) -> int:
    given = _parser().parse_args(arguments)
    given.headers = dict(given.headers)
    options = Options(**{field.name: getattr(given, field.name) for field in fields(Options)})
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if given.write_models:
            names = write_models(given.write_models, given.layout)
            print(f"Wrote {len(names)} models to {given.write_models}. Serve them, and test.")
            return 0
        if given.list:
            for check in select(options):
                print(f"{check.level:7}{check.group:{GROUP_WIDTH}}{check.name}: {check.rule}")
            return 0
        report = run(options, Progress())
        print(summary(report))
        for kind, render in _REPORTS.items():
            if file := getattr(given, kind):
                _write(file, render(report))
    except CannotTest as error:
        print(f"kserve-v2 conformance: {printable(str(error))}", file=sys.stderr)
        return 2
    return 0 if report.passed else 1


def _write(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise CannotTest(f"cannot write {file}: {error.strerror}") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kserve-v2 conformance",
        description="Test any server of the Open Inference Protocol v2.",
        epilog="Exit status: 0 passed, 1 failed, 2 could not test.",
    )
    add = parser.add_argument_group("the server").add_argument
    add("--http", metavar="URL", help="its REST address")
    add("--grpc", metavar="HOST:PORT", help="its gRPC address")
    add("--tls", action="store_true", help="use TLS for addresses that have no scheme")
    add("--ca-cert", metavar="FILE", help="trust this authority; implies --tls")
    add("--client-cert", metavar="FILE", help="for mutual TLS; implies --tls")
    add("--client-key", metavar="FILE", help="that certificate's key")
    add(
        "-H",
        "--header",
        dest="headers",
        type=_header,
        action="append",
        default=[],
        metavar="'NAME: VALUE'",
        help="send with every call",
    )
    add(
        "--timeout",
        type=_seconds,
        default=Options.timeout,
        metavar="SECONDS",
        help="for each call (default: %(default)g)",
    )
    add("--wait", type=_wait, default=0.0, metavar="SECONDS", help="for it to be ready")

    add = parser.add_argument_group("what to test").add_argument
    for name, value, meaning in (
        ("model", "NAME", "in place of all that are found"),
        ("sample", "[MODEL=]FILE", "a valid inference request, in JSON"),
        ("check", "NAME", "a check or a group; * is a wildcard"),
    ):
        add(f"--{name}", dest=f"{name}s", action="append", default=[], metavar=value, help=meaning)
    add("--level", type=str.lower, choices=("must", "should"), help="only the checks of one level")
    add("--risky", action="store_true", help="also run checks that may crash the server")
    add("--allow-changes", action="store_true", help="also run checks that change its state")

    add = parser.add_argument_group("the result").add_argument
    add("--strict", action="store_true", help="fail on a SHOULD or an unexpected pass too")
    add("--known-failures", metavar="FILE", help="failures to tolerate, one a line")
    for kind in _REPORTS:
        add(f"--{kind}", type=Path, metavar="FILE", help=f"write a {kind} report")

    add = parser.add_argument_group("without a server").add_argument
    add("--list", action="store_true", help="list the checks")
    add("--write-models", type=Path, metavar="DIR", help="write the reference models")
    add("--layout", choices=LAYOUTS, default="kserve-v2", help="the server that they are for")
    return parser


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise argparse.ArgumentTypeError("write it as 'NAME: VALUE'")
    return name.strip(), value.strip()


def _wait(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= 86400:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, up to a day")
    return seconds


def _seconds(text: str) -> float:
    if not (seconds := _wait(text)):
        raise argparse.ArgumentTypeError("it must be above 0")
    return seconds
