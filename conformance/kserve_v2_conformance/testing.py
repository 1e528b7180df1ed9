"""The checks as pytest tests."""

import pytest

from kserve_v2_conformance.options import Options
from kserve_v2_conformance.registry import CHECKS, MUST
from kserve_v2_conformance.reports.words import details, notices, places
from kserve_v2_conformance.results import FAILED, KNOWN, SKIPPED, Report, outcome_of
from kserve_v2_conformance.runner import run


@pytest.fixture(scope="module")
def conformance_report(conformance_options: Options) -> Report:
    return run(conformance_options)


@pytest.mark.parametrize("name", CHECKS)
def test_conformance(conformance_report: Report, name: str) -> None:
    results = conformance_report.by_check().get(name)
    if not results:
        pytest.skip("not selected")
    outcome = outcome_of(results)
    alike = [each for each in results if each.outcome == outcome]
    if outcome == SKIPPED:
        pytest.skip(alike[0].reason)
    if outcome in (FAILED, KNOWN):
        lines = [places(alike), *(f"{label}: {text}" for label, text in details(alike[0]).items())]
        if outcome == FAILED and (conformance_report.strict or CHECKS[name].level == MUST):
            pytest.fail("\n".join(lines), pytrace=False)
        pytest.xfail("; ".join(lines))


def test_conformance_run_is_whole(conformance_report: Report) -> None:
    report = conformance_report
    if report.aborted or (report.strict and report.unexpected_passes):
        pytest.fail("\n".join(notices(report)), pytrace=False)
    if notices(report):
        pytest.skip(" ".join(notices(report)))


__all__ = ["conformance_report", "test_conformance", "test_conformance_run_is_whole"]
