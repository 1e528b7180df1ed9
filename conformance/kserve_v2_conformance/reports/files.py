"""The JSON, JUnit and Markdown reports."""

import json
import re
from collections import Counter
from xml.etree import ElementTree

from kserve_v2_conformance.registry import MUST
from kserve_v2_conformance.reports.words import details, notices, places, printable, tallies, title
from kserve_v2_conformance.results import FAILED, KNOWN, SKIPPED, Report, Result, outcome_of

FORMAT_VERSION = 1


def as_json(report: Report) -> str:
    document = {
        "format_version": FORMAT_VERSION,
        "server": report.server,
        "models": report.models,
        "passed": report.passed,
        "strict": report.strict,
        "tested_inference": report.tested_inference,
        "aborted": report.aborted or None,
        "unexpected_passes": report.unexpected_passes,
        "seconds": round(report.seconds, 3),
        "summary": report.counts(),
        "checks": [
            {
                "name": name,
                "group": results[0].check.group,
                "level": results[0].check.level,
                "rule": results[0].check.rule,
                "source": results[0].check.source,
                "outcome": outcome_of(results),
                "results": [_result(each) for each in results],
            }
            for name, results in report.by_check().items()
        ],
    }
    return json.dumps(document, indent=1) + "\n"


def _result(result: Result) -> dict[str, str]:
    keys = ("model", "outcome", "reason", "expected", "actual", "request", "rerun")
    fields = {"encoding": result.wire} | {key: getattr(result, key) for key in keys}
    return {key: value for key, value in fields.items() if value}


def as_junit(report: Report) -> str:
    """A failure here is one that fails the run; a SHOULD that does not is shown as skipped."""
    suite = ElementTree.Element("testsuite", name=printable(title(report)))
    for result in report.results:
        check = result.check
        case = _case(suite, f"conformance.{check.group}", result.id, result.seconds)
        message = f"{check.level}: expected {result.expected}, got {result.actual}"
        text = "\n".join(f"{label}: {line}" for label, line in details(result).items())
        if result.outcome == FAILED and (report.strict or check.level == MUST):
            _mark(case, "failure", message, text)
        elif result.outcome in (FAILED, KNOWN):
            _mark(case, "skipped", f"{result.outcome}, and tolerated. {message}", text)
        elif result.outcome == SKIPPED:
            _mark(case, "skipped", result.reason)
    if report.aborted:
        _mark(_case(suite, "conformance", "run_is_whole"), "error", report.aborted)
    for line in report.unexpected_passes:
        kind = "failure" if report.strict else "skipped"
        _mark(_case(suite, "conformance.known_failures", line), kind, "unexpected pass")
    counts = Counter(mark.tag for case in suite for mark in case)
    suite.set("tests", str(len(suite)))
    for key, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(key, str(counts[tag]))
    suite.set("time", str(round(report.seconds, 3)))
    ElementTree.SubElement(suite, "system-out").text = "\n".join(map(printable, notices(report)))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"


def _case(
    suite: ElementTree.Element, group: str, name: str, seconds: float = 0
) -> ElementTree.Element:
    return ElementTree.SubElement(
        suite, "testcase", classname=group, name=printable(name), time=f"{seconds:.4f}"
    )


def _mark(case: ElementTree.Element, tag: str, message: str, text: str | None = None) -> None:
    ElementTree.SubElement(case, tag, message=printable(message)).text = text


def as_markdown(report: Report) -> str:
    lines = [
        f"# Conformance: {'passed' if report.passed else 'failed'}",
        "",
        _text(title(report)),
        "",
    ]
    lines += [f"- {_text(line)}" for line in tallies(report) + notices(report)]
    rows = ["", "## Checks", "", "| Check | Level | Outcome | Where, or why |", "|---|---|---|---|"]
    for name, results in report.by_check().items():
        outcome, level = outcome_of(results), results[0].check.level
        alike = [each for each in results if each.outcome == outcome]
        note = alike[0].reason if outcome == SKIPPED else places(alike)
        rows.append(f"| `{name}` | {level} | {outcome} | {_text(note)} |")
        if outcome == FAILED:
            lines += ["", f"## {level} `{name}`", "", f"Failed on {_text(note)}.", ""]
            # Indented code has no fence for a server's text to close.
            lines += [f"    {label:9}{text}" for label, text in details(alike[0]).items()]
    return "\n".join(lines + rows) + "\n"


def _text(text: str) -> str:
    entities = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*_\[\]|#@~!$]", lambda match: "\\" + match[0], entities)
