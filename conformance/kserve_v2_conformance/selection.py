"""Which checks run, and which failures are already known."""

import difflib
from fnmatch import fnmatchcase
from os import PathLike

from kserve_v2_conformance import checks  # noqa: F401 - importing them registers them
from kserve_v2_conformance.options import CannotTest, Options, read_text
from kserve_v2_conformance.registry import CHECKS, MUST, SHOULD, Check
from kserve_v2_conformance.results import FAILED, KNOWN, PASSED, Result


def select(options: Options) -> list[Check]:
    """In the order written, but those that may hurt the server go last."""
    level = options.level and options.level.upper()
    if level not in (None, MUST, SHOULD):
        raise CannotTest(f"--level is must or should, not {options.level!r}")
    named = {name for pattern in options.checks or ["*"] for name in _matching(pattern, "--check")}
    chosen = [
        each for each in CHECKS.values() if each.name in named and level in (None, each.level)
    ]
    if not chosen:
        raise CannotTest("no check has both that name and that level; see --list")
    return sorted(chosen, key=lambda each: (each.risky, each.changes))


def _matching(pattern: str, where: str) -> list[str]:
    names = [n for n, each in CHECKS.items() if fnmatchcase(n, pattern) or pattern == each.group]
    if not names:
        nearest = difflib.get_close_matches(pattern, CHECKS, n=1)
        hint = f"did you mean {nearest[0]}?" if nearest else "--list shows them"
        raise CannotTest(f"{where}: no check matches {pattern!r}; {hint}")
    return names


class KnownFailures:
    """A line is `check[/encoding[/model]]`, where each part may hold wildcards."""

    def __init__(self, file: str | PathLike[str] | None) -> None:
        self._lines: dict[str, tuple[list[str], str, str]] = {}
        self._outcomes: dict[str, set[str]] = {}
        for number, text in enumerate(read_text(file).splitlines() if file else (), 1):
            if line := text.partition("#")[0].strip():
                name, wire, model = (*line.split("/", 2), "*", "*")[:3]
                self._lines[line] = _matching(name, f"{file}, line {number}"), wire, model

    def mark(self, result: Result) -> None:
        outcome = result.outcome
        for line, (names, wire, model) in self._lines.items():
            here = fnmatchcase(result.wire, wire) and fnmatchcase(result.model, model)
            if here and result.check.name in names:
                self._outcomes.setdefault(line, set()).add(outcome)
                if outcome == FAILED:
                    result.outcome = KNOWN

    def unexpected_passes(self) -> list[str]:
        seen = self._outcomes
        return [line for line in seen if PASSED in seen[line] and FAILED not in seen[line]]
