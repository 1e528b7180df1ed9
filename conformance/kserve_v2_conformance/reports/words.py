"""The wording that the reports share."""

from kserve_v2_conformance.extension_models import EXTENSION_MODELS
from kserve_v2_conformance.registry import MUST, SHOULD
from kserve_v2_conformance.results import Report, Result


def printable(text: str) -> str:
    """One line, with no control character that a terminal or an XML parser would act on."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def title(report: Report) -> str:
    server = report.server
    addresses = " and ".join(filter(None, (server["http"], server["grpc"])))
    return f"{server['name'] or 'The server'} {server['version']}".strip() + f" at {addresses}"


def details(result: Result) -> dict[str, str]:
    """What is shown of a failure."""
    check = result.check
    lines = {
        "Rule": check.rule,
        "Source": check.source,
        "Expected": result.expected,
        "Actual": result.actual,
        "Request": result.request,
        "Rerun": result.rerun,
    }
    return {label: printable(text) for label, text in lines.items() if text}


def places(results: list[Result]) -> str:
    wires = ", ".join(dict.fromkeys(each.wire for each in results))
    models = list(dict.fromkeys(each.model for each in results if each.model))
    more = f" and {len(models) - 3} more" if len(models) > 3 else ""
    return f"{wires}; {', '.join(models[:3])}{more}" if models else wires


def tallies(report: Report) -> list[str]:
    return [
        f"{level}: " + ", ".join(f"{n} {name}" for name, n in report.counts(level).items() if n)
        for level in (MUST, SHOULD)
        if any(report.counts(level).values())
    ]


def notices(report: Report) -> list[str]:
    lines = [f"Unexpected pass of the known failure {line}" for line in report.unexpected_passes]
    if report.aborted:  # That, and not a lack of samples, is why models went untested.
        lines.append(f"The run ended early: {report.aborted}.")
    elif not report.tested_inference:
        lines.append("No inference was tested. If a model needs real inputs, give --sample FILE.")
    elif names := ", ".join(n for n in report.unanswered_models if n not in EXTENSION_MODELS):
        lines.append(f"No inference was tested on {names}. Give --sample MODEL=FILE.")
    return lines
