"""Progress and the summary, for a terminal."""

from collections import Counter

from kserve_v2_conformance.checks import GROUPS
from kserve_v2_conformance.reports.words import details, notices, places, printable, tallies, title
from kserve_v2_conformance.results import FAILED, KNOWN, PASSED, SKIPPED, Report, Result, outcome_of

GROUP_WIDTH = max(map(len, GROUPS)) + 2
_MARKS = {PASSED: ".", FAILED: "F", KNOWN: "x", SKIPPED: "s"}


class Progress:
    """A line for each group, and a mark for each check."""

    def __init__(self) -> None:
        self._group = ""

    def __call__(self, results: list[Result]) -> None:
        group = results[0].check.group
        if group != self._group:
            print(("\n" if self._group else "") + f"{group:{GROUP_WIDTH}}", end="")
            self._group = group
        print(_MARKS[outcome_of(results)], end="", flush=True)


def summary(report: Report) -> str:
    lines, skipped = [""], Counter[str]()
    for name, results in report.by_check().items():
        if failures := [each for each in results if each.outcome == FAILED]:
            lines += ["", f"FAILED {results[0].check.level} {name} ({places(failures)})"]
            lines += [f"  {label:9}{text}" for label, text in details(failures[0]).items()]
        elif outcome_of(results) == SKIPPED:
            skipped[results[0].reason] += 1
    if skipped:
        lines += ["", "Skipped"]
        lines += [f"  {count:3}  {reason}" for reason, count in skipped.most_common()]
    models = f"{len(report.models)} model{'s' * (len(report.models) != 1)}"
    lines += ["", f"{title(report)}: {models}, {report.seconds:.1f} s", *tallies(report)]
    lines += [*notices(report), "PASSED" if report.passed else "FAILED"]
    return "\n".join(map(printable, lines))
