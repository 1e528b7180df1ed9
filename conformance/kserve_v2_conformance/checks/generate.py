"""The generate extension. No server advertises it, so it is checked where its routes exist."""

import json
import re
from functools import partial
from typing import Any

from kserve_v2_conformance.extension_models import MIRROR, STREAM
from kserve_v2_conformance.registry import SHOULD, check, extension_page, reference
from kserve_v2_conformance.tester import Tester, expect_refusal
from kserve_v2_conformance.verdicts import Failure, Skip, expect, require, shown
from kserve_v2_conformance.wires.base import HTTP, Reply, model_path

_generate_check = partial(check, SHOULD, extension_page("Generate"), (HTTP,))
_PLAIN, _DECOUPLED = reference(MIRROR), reference(STREAM)
_PROMPT = {"text": 'line one\n\ndata: "два"', "numbers": [5, 9, 7]}


def _post(t: Tester, route: str, body: dict[str, Any]) -> Reply:
    reply = t.record(t.http.post(f"{model_path(t.model.name)}/{route}", body))
    if reply.status in ("HTTP 404", "HTTP 405", "HTTP 501"):
        raise Skip(f"the server has no {route} route ({reply.status})")
    return reply


def _events(t: Tester, body: dict[str, Any]) -> list[dict[str, Any]]:
    reply = _post(t, "generate_stream", body).succeeded()
    *blocks, unfinished = re.sub(rb"\r\n?", b"\n", reply.body).split(b"\n\n")
    require(not unfinished.strip(), "a blank line after each event", unfinished)
    fields = (re.findall(rb"^data:(.*)", block, re.MULTILINE) for block in blocks)
    try:
        return [dict(json.loads(b"\n".join(lines))) for lines in fields if lines]
    except (ValueError, TypeError):
        raise Failure("a JSON object in each event", shown(reply.body)) from None


@_generate_check(_PLAIN)
def generate_answers_with_a_flat_object(t: Tester) -> None:
    """Each output is a key of the reply: a scalar for one element, otherwise a list."""
    reply = _post(t, "generate", _PROMPT)
    for name, value in _PROMPT.items():
        expect(f"same_{name}", reply.field(f"same_{name}"), value)


@_generate_check(_PLAIN)
def generate_names_the_model(t: Tester) -> None:
    """The reply has model_name and model_version."""
    reply = _post(t, "generate", _PROMPT)
    expect("model_name", reply.field("model_name"), MIRROR)
    require(isinstance(reply.field("model_version"), str), "a string for model_version", reply)


@_generate_check(_PLAIN)
def generate_passes_other_keys_as_parameters(t: Tester) -> None:
    """A key that names no input is a request parameter, as are those inside "parameters"."""
    reply = _post(t, "generate", _PROMPT | {"style": "terse", "parameters": {"limit": 3}})
    seen = json.loads(reply.field("seen"))
    expect("the model to see", [seen.get("style"), seen.get("limit")], ["terse", 3])


@_generate_check(_PLAIN)
def generate_needs_every_input(t: Tester) -> None:
    """A request that leaves out an input is the caller's fault."""
    expect_refusal(_post(t, "generate", {"text": "a"}))


@_generate_check(_DECOUPLED)
def generate_refuses_several_responses(t: Tester) -> None:
    """If the model sends several responses, generate reports an error rather than drop some."""
    reply = _post(t, "generate", {"numbers": [1, 2, 3]})
    require(reply.error, 'an "error"', reply)


@_generate_check(_PLAIN)
def generate_stream_is_an_event_stream(t: Tester) -> None:
    """The reply's Content-Type is text/event-stream."""
    headers = _post(t, "generate_stream", _PROMPT).succeeded().headers
    expect("Content-Type", headers.get("content-type", "").partition(";")[0], "text/event-stream")


@_generate_check(_PLAIN)
def generate_stream_serves_a_plain_model(t: Tester) -> None:
    """A model that does not stream gives one event, even if its text has blank lines."""
    expect("texts", [event.get("same_text") for event in _events(t, _PROMPT)], [_PROMPT["text"]])


@_generate_check(_DECOUPLED)
def generate_stream_has_an_event_for_each_response(t: Tester) -> None:
    """Each response is one event, in order, with no end marker. There may be none."""
    for sent, wanted in (([4, 2, 8], [4, 2, 8]), ([0], [])):
        expect("numbers", [event.get("number") for event in _events(t, {"numbers": sent})], wanted)


@_generate_check(_DECOUPLED)
def generate_stream_reports_a_late_error(t: Tester) -> None:
    """A failure after the first response comes as an event with "error"."""
    events = _events(t, {"numbers": [4, -1]})
    require(events and events[-1].get("error"), 'a last event with "error"', events)
