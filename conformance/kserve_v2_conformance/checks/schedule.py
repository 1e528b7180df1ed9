"""The schedule policy extension."""

from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial

from kserve_v2_conformance.extension_models import QUEUE
from kserve_v2_conformance.extension_requests import to_queue
from kserve_v2_conformance.registry import (
    EACH_MODEL,
    SHOULD,
    TRANSPORTS,
    check,
    extension_page,
    reference,
)
from kserve_v2_conformance.tester import Tester, expect_refusal
from kserve_v2_conformance.verdicts import Failure
from kserve_v2_conformance.wires.base import Inference, Reply, Unsigned

_schedule_check = partial(
    check,
    SHOULD,
    extension_page("Schedule Policy"),
    TRANSPORTS,
    per=reference(QUEUE),
    extension="schedule_policy",
)
CALLERS = 8  # Triton takes a few requests off its queue before the model is free.
# Milliseconds of work for each request. Over a slow link, only the longer ones make a queue.
_WORK = (15, 60, 150)


@contextmanager
def _concurrently(t: Tester, request: Inference) -> Iterator[list[Future[Reply]]]:
    try:
        with ThreadPoolExecutor(CALLERS) as threads:
            yield [threads.submit(t.ask, request) for _ in range(CALLERS)]
    finally:
        t.wire.last_command = None


def _turn(reply: Reply) -> int:
    return int(reply.output("turn").values[0])


@_schedule_check(per=EACH_MODEL)
def priority_and_timeout_are_accepted(t: Tester) -> None:
    """A request may carry a priority and a timeout, whether or not the model uses them."""
    schedule = {"priority": Unsigned(1), "timeout": 60_000_000}
    t.expect_usual_answer(t.infer(parameters=t.request().parameters | schedule))


@_schedule_check()
def priority_must_be_a_number(t: Tester) -> None:
    """A word for a priority is the caller's fault."""
    expect_refusal(t.ask(to_queue(0, priority="high")))


@_schedule_check()
def urgent_request_overtakes_the_queue(t: Tester) -> None:
    """A request of priority 1 runs before those of priority 2 that are waiting."""
    for work in _WORK:
        with _concurrently(t, to_queue(work, priority=Unsigned(2))) as waiting:
            wait(waiting, return_when=FIRST_COMPLETED)
            urgent = _turn(t.ask(to_queue(0, priority=Unsigned(1))))
            overtaken = sum(_turn(each.result()) > urgent for each in waiting)
        if overtaken >= 2:  # One alone may just have been late.
            return
    raise Failure(f"it to overtake several of {CALLERS} requests", f"it overtook {overtaken}")


@_schedule_check()
def request_times_out_in_the_queue(t: Tester) -> None:
    """A request that waits for longer than its timeout, in microseconds, fails."""
    t.ask(to_queue(0, timeout=5_000_000)).succeeded()
    for work in _WORK:
        with _concurrently(t, to_queue(work, timeout=5000)) as waiting:
            if not all(each.result().ok for each in waiting):
                return
    raise Failure(f"an error for some of {CALLERS} requests with 5 ms to wait", "none failed")
