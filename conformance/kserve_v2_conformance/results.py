"""What a run found."""

from collections import Counter
from dataclasses import dataclass, field

from kserve_v2_conformance.registry import MUST, Check

PASSED, FAILED, SKIPPED, KNOWN = "passed", "failed", "skipped", "known-failure"
OUTCOMES = (PASSED, FAILED, KNOWN, SKIPPED)


@dataclass
class Result:
    """One check, on one wire and one model."""

    check: Check
    wire: str
    model: str
    outcome: str
    reason: str = ""  # why it was skipped
    expected: str = ""
    actual: str = ""
    request: str = ""  # a curl or grpcurl command, unless it would be too long
    rerun: str = ""  # the runner's own command for this check
    seconds: float = 0.0

    @property
    def id(self) -> str:
        return "/".join(filter(None, (self.check.name, self.wire, self.model)))


@dataclass
class Report:
    server: dict[str, str]
    models: list[str]
    strict: bool
    results: list[Result] = field(default_factory=list)
    unanswered_models: list[str] = field(default_factory=list)  # no inference succeeded on these
    aborted: str = ""  # why the run ended early
    unexpected_passes: list[str] = field(default_factory=list)  # lines of the known-failures file
    seconds: float = 0.0

    @property
    def tested_inference(self) -> bool:
        return len(self.unanswered_models) < len(self.models)

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.outcome == FAILED]

    @property
    def passed(self) -> bool:
        """No MUST failed and the run was whole. If strict, nothing at all was amiss."""
        if self.strict:
            return not (self.aborted or self.failures or self.unexpected_passes)
        return not self.aborted and all(each.check.level != MUST for each in self.failures)

    def by_check(self) -> dict[str, list[Result]]:
        groups: dict[str, list[Result]] = {}
        for result in self.results:
            groups.setdefault(result.check.name, []).append(result)
        return groups

    def counts(self, level: str | None = None) -> dict[str, int]:
        """How many checks had each outcome."""
        groups = [each for each in self.by_check().values() if level in (None, each[0].check.level)]
        counted = Counter(map(outcome_of, groups))
        return {outcome: counted[outcome] for outcome in OUTCOMES}


def outcome_of(results: list[Result]) -> str:
    """A check fails if it failed anywhere, and passes only if it ran somewhere."""
    seen = {result.outcome for result in results}
    return next(outcome for outcome in (FAILED, KNOWN, PASSED, SKIPPED) if outcome in seen)
