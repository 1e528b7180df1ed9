"""Triton's ModelStreamInfer. No server advertises it, so it is checked where it exists."""

from dataclasses import replace
from functools import partial
from typing import Any

from kserve_v2_conformance.extension_models import MIRROR, STREAM
from kserve_v2_conformance.extension_requests import to_mirror, to_stream
from kserve_v2_conformance.registry import SHOULD, check, extension_page, reference
from kserve_v2_conformance.tester import NO_SUCH_NAME, Tester
from kserve_v2_conformance.verdicts import Skip, expect, require
from kserve_v2_conformance.wires.base import RAW, TYPED, Inference, Reply

_stream_check = partial(check, SHOULD, extension_page("gRPC: ModelStreamInfer"), (RAW, TYPED))
_PLAIN, _DECOUPLED = reference(MIRROR), reference(STREAM)


def _stream(t: Tester, *requests: Inference, **metadata: str) -> tuple[list[Reply], Reply]:
    replies, ending = t.grpc.stream(requests, **metadata)
    if ending.status == "UNIMPLEMENTED":
        raise Skip("the server has no ModelStreamInfer")
    return [t.record(reply) for reply in replies], ending


def _replies(t: Tester, *requests: Inference) -> list[Reply]:
    replies, ending = _stream(t, *requests)
    require(ending.ok, "the stream to end with OK", ending)
    return replies


def _numbers(replies: list[Reply]) -> list[Any]:
    return [reply.output("number").values[0] for reply in replies]


def _is_final(reply: Reply) -> Any:
    return reply.field("parameters").get("triton_final_response")


@_stream_check()
def stream_gives_the_usual_answer(t: Tester) -> None:
    """A request on a stream gets one reply, the same as from ModelInfer."""
    replies = _replies(t, t.request())
    expect("the count of replies to be", len(replies), 1)
    t.expect_usual_answer(replies[0])


@_stream_check(_PLAIN)
def stream_replies_carry_their_ids(t: Tester) -> None:
    """Several requests may share a stream, and each reply has its request's id."""
    replies = _replies(t, *(replace(to_mirror(), id=id) for id in "abc"))
    expect("ids", sorted(reply.field("id") for reply in replies), ["a", "b", "c"])


@_stream_check(_PLAIN)
def stream_goes_on_after_an_error(t: Tester) -> None:
    """A bad request gets a reply with error_message, and the next one is answered."""
    replies = _replies(t, replace(to_mirror(), model=NO_SUCH_NAME), to_mirror())
    require(sorted(each.ok for each in replies) == [False, True], "an error and an answer", replies)


@_stream_check(_DECOUPLED)
def stream_error_carries_its_id(t: Tester) -> None:
    """When a model fails, the reply with error_message has the request's id."""
    replies = _replies(t, to_stream(-1, id="doomed"))
    expect("the errors' ids", [each.document["id"] for each in replies if not each.ok], ["doomed"])


@_stream_check(_DECOUPLED)
def stream_error_can_be_a_status(t: Tester) -> None:
    """With the metadata triton_grpc_error: true, a model's failure ends the stream's call."""
    _, ending = _stream(t, to_stream(-1), triton_grpc_error="true")
    require(not ending.ok, "the stream to end with an error status", ending)


@_stream_check(_DECOUPLED)
def decoupled_responses_come_in_order(t: Tester) -> None:
    """Each response of a decoupled model is one reply, in order. There may be none."""
    replies = _replies(t, to_stream(0), to_stream(4, 2, 8))
    expect("numbers", _numbers(replies), [4, 2, 8])


@_stream_check(_PLAIN)
def only_reply_is_marked_final(t: Tester) -> None:
    """The reply of a model that does not stream has triton_final_response true."""
    expect("triton_final_response", list(map(_is_final, _replies(t, to_mirror()))), [True])


@_stream_check(_DECOUPLED)
def empty_final_response_can_be_asked_for(t: Tester) -> None:
    """With triton_enable_empty_final_response, a last reply has no outputs and is marked final."""
    replies = _replies(t, to_stream(4, 2, triton_enable_empty_final_response=True))
    marks = [(len(reply.entries()), _is_final(reply)) for reply in replies]
    expect("counts of outputs, and final marks,", marks, [(1, False), (1, False), (0, True)])


@_stream_check(_DECOUPLED)
def decoupled_model_needs_a_stream(t: Tester) -> None:
    """ModelInfer fails for a model that sends several responses, rather than drop some."""
    _stream(t, to_stream(1))
    reply = t.ask(to_stream(1, 2, 3))
    require(not reply.ok, "an error", reply)
