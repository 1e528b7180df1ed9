"""The model repository extension."""

import time
from functools import partial
from typing import Any

from kserve_v2_conformance.registry import SHOULD, TRANSPORTS, check, extension_page
from kserve_v2_conformance.trial import Trial
from kserve_v2_conformance.verdicts import Skip, require

_repository_check = partial(
    check,
    SHOULD,
    extension_page("Model Repository"),
    TRANSPORTS,
    None,
    extension="model_repository",
)
_CONTROL_IS_OFF = (
    "HTTP 400",
    "HTTP 403",
    "HTTP 501",
    "HTTP 503",
    "INVALID_ARGUMENT",
    "PERMISSION_DENIED",
    "UNAVAILABLE",
    "UNIMPLEMENTED",
)


def _index(t: Trial, only_ready: bool) -> list[dict[str, Any]]:
    reply = t.wire.index(only_ready).succeeded()
    entries: list[dict[str, Any]] = reply.document
    named = isinstance(entries, list) and all(
        isinstance(e, dict) and e.get("name") for e in entries
    )
    require(named, 'a list of objects with a "name"', reply)
    return entries


@_repository_check()
def index_lists_ready_models(t: Trial) -> None:
    """The index lists each model that serves, with the state READY."""
    ready = {entry["name"] for entry in _index(t, False) if entry.get("state") == "READY"}
    missing = [model.name for model in t.target.subjects if model.name not in ready]
    require(not missing, f"READY for {missing}", sorted(ready))


@_repository_check()
def index_can_list_only_ready_models(t: Trial) -> None:
    """With "ready": true, the index lists nothing that is not ready."""
    others = [entry for entry in _index(t, True) if entry.get("state") != "READY"]
    require(not others, "only the state READY", others)


@_repository_check(changes=True)
def model_can_be_unloaded_and_loaded(t: Trial) -> None:
    """An unloaded model stops being ready, and is ready again when its load call returns."""
    name = next((each.name for each in t.target.subjects if each.is_echo), t.model.name)
    unloaded = t.wire.control("unload", name)
    if unloaded.status in _CONTROL_IS_OFF:
        raise Skip(f"model control seems to be off ({unloaded!r:.120})")
    try:
        unloaded.succeeded()
        deadline = time.monotonic() + t.target.options.timeout
        while t.wire.says_yes(reply := t.wire.model_ready(name)):  # Unloading may take a moment.
            require(time.monotonic() < deadline, "not ready after the unload", reply)
            time.sleep(0.05)
    finally:
        loaded = t.wire.control("load", name)
    loaded.succeeded()
    reply = t.wire.model_ready(name)
    require(t.wire.says_yes(reply), "ready after the load", reply)
