"""The model repository extension."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from kserve_v2_conformance.registry import SHOULD, TRANSPORTS, check, extension_page
from kserve_v2_conformance.tester import NO_SUCH_NAME, Tester
from kserve_v2_conformance.verdicts import Skip, require
from kserve_v2_conformance.wires.base import Reply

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


def _index(t: Tester, only_ready: bool = False) -> list[dict[str, Any]]:
    return t.wire.index(only_ready).named_objects()


@_repository_check()
def index_lists_ready_models(t: Tester) -> None:
    """The index lists each model that serves, with the state READY."""
    ready = {entry["name"] for entry in _index(t) if entry.get("state") == "READY"}
    missing = [model.name for model in t.server.models if model.name not in ready]
    require(not missing, f"READY for {missing}", sorted(ready))


@_repository_check()
def index_can_list_only_ready_models(t: Tester) -> None:
    """With "ready": true, the index lists nothing that is not ready."""
    others = [entry for entry in _index(t, only_ready=True) if entry.get("state") != "READY"]
    require(not others, "only the state READY", others)


def _spare_model(t: Tester) -> Tester:
    """An echo model if there is one, since nobody else depends on it."""
    return replace(t, model=next((each for each in t.server.models if each.is_echo), t.model))


def _control(t: Tester, action: str) -> Reply:
    reply = t.wire.control(action, t.model.name)
    if reply.status in _CONTROL_IS_OFF:
        raise Skip(f"model control seems to be off ({reply!r:.120})")
    return reply


@contextmanager
def _unloaded(t: Tester) -> Iterator[None]:
    unloaded = _control(t, "unload")
    try:
        unloaded.succeeded()
        deadline = time.monotonic() + t.server.options.timeout
        while t.wire.says_yes(reply := t.wire.model_ready(t.model.name)):  # It may take a moment.
            require(time.monotonic() < deadline, "not ready after the unload", reply)
            time.sleep(0.05)
        yield
    finally:
        last = t.wire.last_command
        loaded = t.wire.control("load", t.model.name)
        t.wire.last_command = last if loaded.ok else loaded.command
    loaded.succeeded()


@_repository_check(changes=True)
def model_can_be_unloaded_and_loaded(t: Tester) -> None:
    """An unloaded model stops being ready, and is ready again when its load call returns."""
    t = _spare_model(t)
    with _unloaded(t):
        pass
    reply = t.wire.model_ready(t.model.name)
    require(t.wire.says_yes(reply), "ready after the load", reply)


@_repository_check(changes=True)
def unloaded_model_stays_in_the_index(t: Tester) -> None:
    """The index still lists an unloaded model, with a state other than READY."""
    t = _spare_model(t)
    with _unloaded(t):
        states = [entry.get("state") for entry in _index(t) if entry["name"] == t.model.name]
        require(states and "READY" not in states, f"{t.model.name!r} listed, not READY", states)


@_repository_check(changes=True)
def loaded_model_can_be_loaded_again(t: Tester) -> None:
    """Loading a model that is loaded succeeds, and the model answers as before."""
    t = _spare_model(t)
    t.baseline()
    _control(t, "load").succeeded()
    t.expect_usual_answer(t.infer())


@_repository_check(changes=True)
def unknown_model_cannot_be_loaded(t: Tester) -> None:
    """Loading a model that is not in the repository fails."""
    reply = t.wire.control("load", NO_SUCH_NAME)
    require(not reply.ok, "an error", reply)
