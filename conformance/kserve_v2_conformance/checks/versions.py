"""Calls that name a version."""

from kserve_v2_conformance.registry import MUST, SHOULD, TRANSPORTS, check, practice, spec
from kserve_v2_conformance.tester import Tester
from kserve_v2_conformance.verdicts import Skip, expect, require

_LISTED = spec("Model Metadata Response JSON Object")
_NO_SUCH_VERSION = "987654"


def _versions(t: Tester) -> list[str]:
    if not t.model.versions:
        raise Skip("its metadata lists no versions")
    return t.model.versions[-3:]


@check(MUST, _LISTED, TRANSPORTS)
def listed_versions_have_metadata(t: Tester) -> None:
    """Each version that the metadata lists may be asked for its own metadata."""
    for version in _versions(t):
        expect("name", t.wire.model_metadata(t.model.name, version).field("name"), t.model.name)


@check(SHOULD, _LISTED, TRANSPORTS)
def listed_versions_are_ready(t: Tester) -> None:
    """Each version that the metadata lists says that it is ready."""
    for version in _versions(t):
        reply = t.wire.model_ready(t.model.name, version)
        require(t.wire.says_yes(reply), f"version {version!r} to be ready", reply)


@check(MUST, spec("Inference Response JSON Object"))
def named_version_answers(t: Tester) -> None:
    """A request for a listed version is answered by that version."""
    # Versions may take other inputs, so only the plain request's own version must accept it.
    usual = t.baseline().field("model_version")
    versions = _versions(t)
    for version in versions:
        reply = t.infer(version=version)
        if reply.ok or version == usual or len(t.model.versions) == 1:
            answered = reply.field("model_version")
            require(answered in (version, None, ""), f"model_version {version!r}", answered)


@check(SHOULD, _LISTED)
def default_version_is_listed(t: Tester) -> None:
    """With no version named, the response says which listed version answered."""
    _versions(t)
    answered = t.baseline().field("model_version")
    require(answered in t.model.versions, f"a model_version among {t.model.versions}", answered)


@check(SHOULD, practice("an answer from another version is a wrong answer"))
def unknown_version_is_refused(t: Tester) -> None:
    """A request for a version that does not exist fails."""
    reply = t.infer(version=_NO_SUCH_VERSION)
    require(not reply.ok, "an error", reply)


@check(SHOULD, practice("a rollout waits for its version to be ready"), TRANSPORTS)
def unknown_version_is_not_ready(t: Tester) -> None:
    """A version that does not exist is not said to be ready."""
    reply = t.wire.model_ready(t.model.name, _NO_SUCH_VERSION)
    require(not t.wire.says_yes(reply), "not ready, or an error", reply)


@check(SHOULD, practice("a client must not be shown another version's tensors"), TRANSPORTS)
def unknown_version_has_no_metadata(t: Tester) -> None:
    """Asking for the metadata of a version that does not exist fails."""
    reply = t.wire.model_metadata(t.model.name, _NO_SUCH_VERSION)
    require(not reply.ok, "an error", reply)
