"""Runs each check on each wire and model that it applies to."""

import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from kserve_v2_conformance.model_under_test import ModelUnderTest
from kserve_v2_conformance.options import Options
from kserve_v2_conformance.registry import Check
from kserve_v2_conformance.results import FAILED, PASSED, SKIPPED, Report, Result
from kserve_v2_conformance.selection import KnownFailures, select
from kserve_v2_conformance.server_under_test import ServerUnderTest
from kserve_v2_conformance.tester import Tester
from kserve_v2_conformance.verdicts import Failure, NoReply, Skip, shown
from kserve_v2_conformance.wires.base import BINARY, HTTP, JSON
from kserve_v2_conformance.wires.shell import connection_flags

_MOST_TIMEOUTS = 3


def run(options: Options, on_check: Callable[[list[Result]], None] | None = None) -> Report:
    """Test a server. Raises CannotTest if that cannot begin. `on_check` hears of progress."""
    began = time.monotonic()
    chosen, known = select(options), KnownFailures(options.known_failures)
    with closing(ServerUnderTest(options)) as server:
        server.prepare()
        about = {key: str(server.metadata.get(key) or "") for key in ("name", "version")}
        about |= {"http": options.http or "", "grpc": options.grpc or ""}
        report = Report(about, [model.name for model in server.models], options.strict)
        runner = _Runner(server, report)
        for check in chosen:
            results = list(runner.results_of(check))
            for result in results:
                known.mark(result)
            report.results += results
            if on_check:
                on_check(results)
        runner.abort_if_server_stopped()
    report.unanswered_models = [model.name for model in server.models if not model.has_answered]
    report.unexpected_passes = known.unexpected_passes()
    report.seconds = time.monotonic() - began
    return report


class _Runner:
    def __init__(self, server: ServerUnderTest, report: Report) -> None:
        self._server = server
        self._report = report
        self._last_ran = "connecting"
        self._hung: set[tuple[str, str]] = set()  # each a check and a model

    def results_of(self, check: Check) -> Iterator[Result]:
        if check.scope:
            models = [each for each in self._server.models if check.scope.includes(each)]
        else:
            models = sorted(self._server.models, key=lambda each: each.is_for_extensions)[:1]
        if reason := self._reason_to_skip(check, models):
            yield Result(check, "", "", SKIPPED, reason)
            return
        for wire in check.wires:
            if reason := self._reason_to_skip_wire(wire):
                yield Result(check, wire, "", SKIPPED, reason)
                continue
            for model in models:
                result = Result(check, wire, model.name if check.scope else "", SKIPPED)
                if self._report.aborted:
                    result.reason = "the run ended early"
                elif (check.name, result.model) in self._hung:
                    result.reason = "it hung on another encoding"
                else:
                    self._try(result, Tester(self._server, self._server.wires[wire], model))
                yield result

    def abort_if_server_stopped(self) -> None:
        if not self._report.aborted and not self._server.is_alive():
            self._report.aborted = f"the server stopped answering after {self._last_ran}"

    def _reason_to_skip(self, check: Check, models: list[ModelUnderTest]) -> str | None:
        options = self._server.options
        if self._report.aborted:
            return "the run ended early"
        if check.risky and not options.risky:
            return "it may crash a server; allow it with --risky"
        if check.extension and check.extension not in self._server.extensions:
            return f"the server does not advertise {check.extension}"
        if check.changes and not options.allow_changes:
            return "it changes the server's state; allow it with --allow-changes"
        if check.scope and not models:
            wanted = check.scope.description
            if wanted.startswith("echo") and not any(m.is_echo for m in self._server.models):
                wanted = "echo model"  # One line in the summary, not one for each datatype.
            return f"there is no {wanted}; see --write-models"
        return None

    def _reason_to_skip_wire(self, wire: str) -> str | None:
        if wire not in self._server.wires:
            return f"no --{'http' if wire in (HTTP, JSON, BINARY) else 'grpc'} address was given"
        if wire == BINARY and "binary_tensor_data" not in self._server.extensions:
            return "the server does not advertise binary_tensor_data"
        return None

    def _try(self, result: Result, tester: Tester) -> None:
        began, tester.wire.last_command = time.monotonic(), None
        failure = None
        try:
            result.check.run(tester)
            result.outcome = PASSED
        except Skip as skip:
            result.reason = str(skip)
        except Failure as error:
            failure = error
        except (TypeError, ValueError, LookupError, AttributeError, RecursionError) as error:
            failure = Failure("a reply of the documented form", shown(error))
        result.seconds = time.monotonic() - began
        if failure:
            result.outcome = FAILED
            result.expected, result.actual = failure.expected, failure.actual
            command = tester.wire.last_command
            result.request = command() if command else ""
            result.rerun = _rerun_command(self._server.options, result)
        if isinstance(failure, NoReply) or (result.check.risky and result.outcome != SKIPPED):
            self._abort_if_stuck(result, tester, isinstance(failure, NoReply) and failure.timed_out)
        if result.outcome != SKIPPED:
            self._last_ran = result.id

    def _abort_if_stuck(self, result: Result, tester: Tester, timed_out: bool) -> None:
        """End the run if all that follows would only wait, or fail for the same cause."""
        if timed_out:
            self._hung.add((result.check.name, result.model))
        when = f"during {result.id}, after {self._last_ran}"
        if not self._server.is_alive():
            self._report.aborted = f"the server stopped answering {when}"
        elif result.model and _has_stopped(tester):
            self._report.aborted = f"model {result.model!r} stopped answering {when}"
        elif len(self._hung) == _MOST_TIMEOUTS:
            self._report.aborted = f"{_MOST_TIMEOUTS} calls hung, the last {when}; see --timeout"


def _has_stopped(tester: Tester) -> bool:
    replies = tester.model.baselines.get(tester.wire.encoding)
    if not isinstance(replies, tuple) or not replies[0].ok:
        return False
    try:
        return not tester.wire.infer(tester.model.request()).ok
    except Failure:
        return True


def _rerun_command(options: Options, result: Result) -> str:
    words = ["kserve-v2", "conformance", "--check", result.check.name]
    values = {"--http": options.http, "--grpc": options.grpc}
    words += [word for flag, value in values.items() if value for word in (flag, value)]
    for model in [result.model] if result.model and not options.samples else options.models:
        words.append(f"--model={model}")
    words += [f"--sample={sample}" for sample in options.samples]
    switches = {
        "--tls": options.tls,
        "--risky": result.check.risky,
        "--allow-changes": result.check.changes,
    }
    words += [flag for flag, is_on in switches.items() if is_on]
    flags = connection_flags(options, "--header", "--ca-cert", "--client-cert", "--client-key")
    return shlex.join(words) + flags
