"""Chooses among a model's versions, for the calls that name none."""

import random
from collections.abc import Collection, Mapping
from itertools import accumulate

from kserve_v2.engine.repository.model_toml import FILE_NAME, Rules
from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.scheduling.sequence_scheduler import SequenceScheduler
from kserve_v2.protocol.errors import LoadError, listed, quoted
from kserve_v2.protocol.messages import InferRequest


def check_versions(rules: Rules, versions: Collection[str]) -> None:
    named = dict.fromkeys(rules.version_weights, "version_weights")
    named |= {rules.default_version: "default_version"} if rules.default_version else {}
    for version, key in named.items():
        if version not in versions:
            raise LoadError(
                f"{key} in its {FILE_NAME} names version {quoted(version)}, but it has "
                f"{listed(filter(None, versions))}; add that version, or change the key"
            )


def default_of(rules: Rules, versions: Mapping[str, ServedModel]) -> ServedModel:
    """Unless one is named, the highest of those with the greatest weight."""
    heaviest = max(reversed(list(versions)), key=lambda each: rules.version_weights.get(each, 0))
    return versions[rules.default_version or heaviest]


class Rollout:
    """Only a model with a choice to make for each request has one."""

    def __init__(self, rules: Rules, versions: Mapping[str, ServedModel]) -> None:
        self.versions = versions
        weights = {each: rules.version_weights.get(each, 0) for each in versions}
        self._choices = [versions[each] for each, weight in weights.items() if weight]
        self._totals = list(accumulate(filter(None, weights.values()))) or [1]
        self._choices = self._choices or [default_of(rules, versions)]
        self._sequenced = {
            model: model.scheduler
            for model in reversed(list(versions.values()))
            if isinstance(model.scheduler, SequenceScheduler)
        }

    @classmethod
    def if_needed(cls, rules: Rules, versions: Mapping[str, ServedModel]) -> "Rollout | None":
        has_sequences = any(each.description.settings.sequences for each in versions.values())
        is_needed = len(versions) > 1 and (rules.version_weights or has_sequences)
        return cls(rules, versions) if is_needed else None

    def draw(self, drawn: str = "") -> ServedModel:
        """`drawn` is an earlier draw for the same request."""
        if drawn and drawn in self.versions:
            return self.versions[drawn]
        return random.choices(self._choices, cum_weights=self._totals)[0]

    def for_sequence(self, request: InferRequest, drawn: ServedModel) -> ServedModel:
        """A sequence stays with the version on which it began."""
        id = request.schedule.sequence_id or request.form.parameters.get("sequence_id")
        if not id or type(id) not in (int, str):
            return drawn
        for model, scheduler in self._sequenced.items():
            if scheduler.holds(id):
                return model
        if drawn.pool is None:  # An ensemble keeps no record of its sequences.
            return random.Random(id).choices(self._choices, cum_weights=self._totals)[0]
        return drawn
