"""Priorities and timeouts that are refused, or have no effect."""

import threading

from conformance.faulty.parameters import parameters_of, set_parameters
from conformance.faulty.table import fault
from kserve_v2_conformance.checks.schedule import CALLERS
from kserve_v2_conformance.extension_models import QUEUE
from kserve_v2_conformance.wires.base import JSON, RAW

ROUTES = (JSON, RAW)


@fault(ROUTES, "priority_and_timeout_are_accepted")
def priority_needs_priority_levels(call):
    return call.refuse(400, "no such level") if "priority" in parameters_of(call.body) else None


@fault(ROUTES, "priority_must_be_a_number", model=QUEUE)
def a_word_for_priority_is_ignored(call):
    set_parameters(call.body, priority=None)


def _shorten_the_work(call):
    """The check tries ever longer queues before it fails, which would only slow this test."""
    if call.model == QUEUE and call.encoding == JSON:
        call["inputs"][0]["data"] = [0]
    elif call.model == QUEUE:
        call["raw_input_contents"][0] = bytes(4)


@fault(ROUTES, "urgent_request_overtakes_the_queue", model=QUEUE)
def urgent_requests_wait_for_all_the_others(call):
    _shorten_the_work(call)
    priority = parameters_of(call.body).get("priority")
    answered = call.memory.setdefault("answered", threading.Semaphore(0))
    if priority == 1:
        assert all(answered.acquire(timeout=30) for _ in range(CALLERS))
    reply = call.forward()
    if priority == 2:
        answered.release()
    return reply


@fault(ROUTES, "request_times_out_in_the_queue", model=QUEUE)
def timeouts_are_ignored(call):
    _shorten_the_work(call)
    set_parameters(call.body, timeout=None)
