"""Batchers that mix up their callers.

A check sends each request alone, and then all of them together. So a request that was seen before
is part of a crowd, and can be held for the rest with no window of time to miss.
"""

import threading
from dataclasses import replace

import numpy as np

from conformance.faulty.calls import INFER
from conformance.faulty.outputs import rewrite_outputs
from conformance.faulty.table import fault
from kserve_v2_conformance.checks.batching import _CALLERS
from kserve_v2_conformance.wires.base import JSON

_PATIENCE = 8  # seconds; less than the runner's, so that a crowd that never comes is named


def _is_in_a_crowd(call):
    seen = call.memory.setdefault(("seen", call.encoding), [])
    repeated = call.payload in seen[2:]  # The first two are the plain request.
    seen.append(call.payload)
    return repeated


def _batch_of(call):
    """The calls that arrived with this one, itself included."""
    if not _is_in_a_crowd(call):
        return [call]
    barrier = call.memory.setdefault("barrier", threading.Barrier(_CALLERS, timeout=_PATIENCE))
    places = call.memory.setdefault("places", [None] * _CALLERS)
    places[barrier.wait()] = call
    barrier.wait()
    return list(places)


def _waits_for_a_bad_request(call, reply):
    """Whether this is a good request in a crowd; if so, returns once a bad one has joined it."""
    spoilt = call.memory.setdefault(("spoilt", call.encoding), threading.Event())
    if not reply.ok:
        if call.model.startswith("echo"):
            spoilt.set()
        return False
    if not _is_in_a_crowd(call):
        return False
    assert spoilt.wait(_PATIENCE), "no bad request came"
    return True


@fault(INFER, "concurrent_callers_get_their_own_answers")
def swaps_answers(call):
    batch = _batch_of(call)
    reply = batch[batch.index(call) - 1].forward()
    if reply.ok and call["id"]:
        reply["id"] = call["id"]
    return reply


@fault(INFER, "concurrent_callers_get_their_own_answers")
def whole_batch_gets_the_first_id(call):
    first = _batch_of(call)[0]
    reply = call.forward()
    if first is not call:
        reply["id"] = first["id"]
    return reply


@fault(INFER, "callers_may_share_an_id")
def finds_answers_by_id(call):
    return {each["id"]: each for each in _batch_of(call)}[call["id"]].forward()


def _pads_to_the_largest(call, axis):
    sizes = [each["inputs"][0]["shape"][axis:][:1] for each in _batch_of(call)]
    reply = call.forward()
    if reply.ok:
        output = reply["outputs"][0]
        padding = [(0, 0), (0, 0)]
        padding[axis] = 0, max(sizes)[0] - output["shape"][axis]
        array = np.pad(np.reshape(output["data"], output["shape"]), padding)
        output.update(shape=array.shape, data=array.ravel().tolist())
    return reply


@fault(JSON, "callers_may_send_different_row_counts")
def leaves_padding_rows_in_the_answer(call):
    return _pads_to_the_largest(call, axis=0)


@fault(JSON, "callers_may_send_different_shapes")
def leaves_padding_columns_in_the_answer(call):
    return _pads_to_the_largest(call, axis=1)


@fault(JSON, "callers_may_ask_for_different_outputs", model="echo_batched")
def whole_batch_gets_the_first_callers_outputs(call):
    call["outputs"] = _batch_of(call)[0]["outputs"] or []


@fault(INFER, "bad_request_does_not_change_other_answers")
def short_request_shifts_its_neighbours_values(call):
    reply = call.forward()
    if _waits_for_a_bad_request(call, reply):
        rewrite_outputs(reply, lambda tensor: replace(tensor, values=[*tensor.values[1:], 0.0]))
    return reply


@fault(INFER, "bad_request_fails_alone")
def bad_request_fails_its_batch(call):
    reply = call.forward()
    return call.refuse(400, "cannot reshape") if _waits_for_a_bad_request(call, reply) else reply
