"""The logging extension."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from kserve_v2_conformance.registry import SHOULD, TRANSPORTS, check, extension_page
from kserve_v2_conformance.tester import Tester, expect_refusal
from kserve_v2_conformance.verdicts import Skip, expect, require
from kserve_v2_conformance.wires.extensions import log_settings

_logging_check = partial(
    check, SHOULD, extension_page("Logging"), TRANSPORTS, None, extension="logging"
)
_TYPES = {
    "log_file": str,
    "log_info": bool,
    "log_warning": bool,
    "log_error": bool,
    "log_verbose_level": int,
    "log_format": str,
}
_LOCKED = ("HTTP 403", "HTTP 501", "PERMISSION_DENIED", "UNIMPLEMENTED")


@contextmanager
def _restoring_log_info(t: Tester) -> Iterator[bool]:
    before = log_settings(t.wire).field("log_info")
    require(isinstance(before, bool), "a boolean for log_info", before)
    if (reply := log_settings(t.wire, log_info=before)).status in _LOCKED:
        raise Skip(f"the log settings seem to be locked ({reply!r:.120})")
    try:
        yield before
    finally:
        last = t.wire.last_command
        log_settings(t.wire, log_info=before).succeeded()
        t.wire.last_command = last


@_logging_check()
def log_settings_are_listed(t: Tester) -> None:
    """The six log settings can be read, each with its type."""
    reply = log_settings(t.wire)
    for name, kind in _TYPES.items():
        require(type(reply.field(name)) is kind, f"a {kind.__name__} for {name}", reply)


@_logging_check(changes=True)
def log_setting_can_be_changed(t: Tester) -> None:
    """A change to one setting shows in its reply and in later reads, and leaves the rest alone."""
    with _restoring_log_info(t) as before:
        wanted = log_settings(t.wire).succeeded().document | {"log_info": not before}
        expect("settings", log_settings(t.wire, log_info=not before).succeeded().document, wanted)
        expect("settings", log_settings(t.wire).succeeded().document, wanted)


@_logging_check(changes=True)
def log_setting_must_have_its_type(t: Tester) -> None:
    """A word for a boolean setting is the caller's fault."""
    with _restoring_log_info(t):
        expect_refusal(log_settings(t.wire, log_info="perhaps"))
