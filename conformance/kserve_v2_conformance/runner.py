"""Runs each check on each wire and model that it applies to."""

import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from kserve_v2_conformance.options import Options
from kserve_v2_conformance.registry import Check
from kserve_v2_conformance.results import FAILED, PASSED, SKIPPED, Report, Result
from kserve_v2_conformance.selection import KnownFailures, select
from kserve_v2_conformance.subject import Subject
from kserve_v2_conformance.target import Target
from kserve_v2_conformance.trial import Trial
from kserve_v2_conformance.verdicts import Failure, NoReply, Skip, shown
from kserve_v2_conformance.wires.base import BINARY, HTTP, JSON
from kserve_v2_conformance.wires.shell import connection_flags

_MOST_TIMEOUTS = 3


def run(options: Options, on_check: Callable[[list[Result]], None] | None = None) -> Report:
    """Test a server. Raises CannotTest if that cannot begin. `on_check` hears of progress."""
    began = time.monotonic()
    chosen, known = select(options), KnownFailures(options.known_failures)
    with closing(Target(options)) as target:
        target.prepare()
        server = {key: str(target.metadata.get(key) or "") for key in ("name", "version")}
        server |= {"http": options.http or "", "grpc": options.grpc or ""}
        report = Report(server, [model.name for model in target.subjects], options.strict)
        runner = _Runner(target, report)
        for check in chosen:
            results = list(runner.results_of(check))
            for result in results:
                known.excuse(result)
            report.results += results
            if on_check:
                on_check(results)
        runner.look_for_death()
    report.unanswered_models = [model.name for model in target.subjects if not model.has_answered]
    report.unexpected_passes = known.unexpected_passes()
    report.seconds = time.monotonic() - began
    return report


class _Runner:
    def __init__(self, target: Target, report: Report) -> None:
        self._target = target
        self._report = report
        self._last_ran = "connecting"
        self._hung: set[tuple[str, str]] = set()  # each a check and a model

    def results_of(self, check: Check) -> Iterator[Result]:
        subjects = self._target.subjects
        models = (
            [each for each in subjects if check.scope.includes(each)]
            if check.scope
            else sorted(subjects, key=lambda each: each.is_for_extensions)[:1]
        )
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
                    self._try(result, Trial(self._target, self._target.wires[wire], model))
                yield result

    def look_for_death(self) -> None:
        if not self._report.aborted and not self._target.is_alive():
            self._report.aborted = f"the server stopped answering after {self._last_ran}"

    def _reason_to_skip(self, check: Check, models: list[Subject]) -> str | None:
        options = self._target.options
        if self._report.aborted:
            return "the run ended early"
        if check.risky and not options.risky:
            return "it may crash a server; allow it with --risky"
        if check.extension and check.extension not in self._target.extensions:
            return f"the server does not advertise {check.extension}"
        if check.changes and not options.allow_changes:
            return "it changes the server's state; allow it with --allow-changes"
        if check.scope and not models:
            wanted = check.scope.description
            if wanted.startswith("echo") and not any(m.is_echo for m in self._target.subjects):
                wanted = "echo model"  # One line in the summary, not one for each datatype.
            return f"there is no {wanted}; see --write-models"
        return None

    def _reason_to_skip_wire(self, wire: str) -> str | None:
        if wire not in self._target.wires:
            return f"no --{'http' if wire in (HTTP, JSON, BINARY) else 'grpc'} address was given"
        if wire == BINARY and "binary_tensor_data" not in self._target.extensions:
            return "the server does not advertise binary_tensor_data"
        return None

    def _try(self, result: Result, trial: Trial) -> None:
        began, trial.wire.last_command = time.monotonic(), None
        failure = None
        try:
            result.check.run(trial)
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
            command = trial.wire.last_command
            result.request = command() if command else ""
            result.rerun = _rerun_command(self._target.options, result)
        if isinstance(failure, NoReply) or (result.check.risky and result.outcome != SKIPPED):
            self._look_for_damage(result, trial, isinstance(failure, NoReply) and failure.timed_out)
        if result.outcome != SKIPPED:
            self._last_ran = result.id

    def _look_for_damage(self, result: Result, trial: Trial, timed_out: bool) -> None:
        """End the run if all that follows would only wait, or fail for the same cause."""
        if timed_out:
            self._hung.add((result.check.name, result.model))
        when = f"during {result.id}, after {self._last_ran}"
        if not self._target.is_alive():
            self._report.aborted = f"the server stopped answering {when}"
        elif result.model and _has_stopped(trial):
            self._report.aborted = f"model {result.model!r} stopped answering {when}"
        elif len(self._hung) == _MOST_TIMEOUTS:
            self._report.aborted = f"{_MOST_TIMEOUTS} calls hung, the last {when}; see --timeout"


def _has_stopped(trial: Trial) -> bool:
    replies = trial.model.baselines.get(trial.wire.encoding)
    if not isinstance(replies, tuple) or not replies[0].ok:
        return False
    try:
        return not trial.wire.infer(trial.model.request()).ok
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
