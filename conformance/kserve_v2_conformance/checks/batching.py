"""Callers who arrive together, and whom a batcher may merge."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from kserve_v2_conformance.registry import MUST, SHOULD, check, practice, spec
from kserve_v2_conformance.tester import Tester, same_outputs
from kserve_v2_conformance.verdicts import Failure, Skip, expect, require
from kserve_v2_conformance.wires.base import Inference, Reply

_OWN = spec("Inference Response JSON Object")
_CALLERS = 8
_BUSY = ("HTTP 429", "HTTP 503", "UNAVAILABLE", "RESOURCE_EXHAUSTED")


def _together(t: Tester, requests: Sequence[Inference]) -> list[Reply]:
    start = threading.Barrier(len(requests))

    def call(request: Inference) -> Reply:
        start.wait()
        return t.wire.infer(request)

    try:
        with ThreadPoolExecutor(len(requests)) as threads:
            return list(threads.map(call, requests))
    finally:
        t.wire.last_command = None  # No single call shows what went wrong.


def _concurrently(
    t: Tester,
    request_for: Callable[[int], Inference],
    bystander: Inference | None = None,
    rounds: int = 1,
) -> list[Reply]:
    """Each answer in a crowd must be the answer alone. Returns the replies that were errors."""
    t.stable_baseline()
    candidates = [request_for(caller) for caller in range(_CALLERS)]
    pairs = [(request, alone) for request in candidates if (alone := t.wire.infer(request)).ok]
    if len({repr([each.values for each in alone.outputs]) for _, alone in pairs}) < 2:
        raise Skip("no two inputs were found that get different answers")
    requests, errors, answered = [request for request, _ in pairs], [], 0
    for _ in range(rounds):
        replies = _together(t, [*requests, *filter(None, [bystander] * 2)])
        for (request, alone), reply in zip(pairs, replies, strict=False):
            if not reply.ok:
                errors.append(reply)
                continue
            answered += 1
            try:
                same_outputs(alone, reply)
                if request.id and alone.field("id") == request.id:
                    expect("id", reply.field("id"), request.id)
            except Failure as failure:
                raise Failure(f"as when it ran alone, {failure.expected}", failure.actual) from None
    if not answered and all(reply.status in _BUSY for reply in errors):
        raise Skip("the server was too busy to answer any of them")
    return [reply for reply in errors if reply.status not in _BUSY]


def _none_failed(errors: list[Reply]) -> None:
    require(not errors, "success, as when it ran alone", errors[:1])


def _with_id(t: Tester) -> Callable[[int], Inference]:
    return lambda caller: replace(t.model.request(caller), id=f"caller-{caller}")


def _bad_request(t: Tester) -> Inference:
    first, *rest = t.request().inputs
    return t.request(inputs=[replace(first, values=first.values[:-1]), *rest])


@check(MUST, _OWN)
def concurrent_callers_get_their_own_answers(t: Tester) -> None:
    """Callers who send different data at once each get the answer, and the id, that is theirs."""
    _none_failed(_concurrently(t, _with_id(t), rounds=2))


@check(MUST, _OWN)
def callers_may_share_an_id(t: Tester) -> None:
    """Callers who use the same id at once each get their own answer."""
    _none_failed(_concurrently(t, lambda caller: replace(t.model.request(caller), id="1")))


@check(MUST, _OWN)
def callers_may_send_different_row_counts(t: Tester) -> None:
    """Callers who send one row and several at once each get their own rows."""
    specs = t.model.input_specs()
    if t.model.sample or not specs or not all(each.shape[:1] == [-1] for each in specs):
        raise Skip("its first dimension is fixed, or comes from the sample")
    _none_failed(_concurrently(t, lambda caller: t.model.request(caller, rows=1 + caller % 3)))


@check(MUST, _OWN)
def callers_may_send_different_shapes(t: Tester) -> None:
    """Callers whose later dimensions differ each get their own answer."""
    if t.model.sample or not any(-1 in each.shape[1:] for each in t.model.input_specs()):
        raise Skip("its later dimensions are fixed, or come from the sample")
    _none_failed(_concurrently(t, lambda caller: t.model.request(caller, other=2 + caller % 3)))


@check(MUST, _OWN)
def callers_may_ask_for_different_outputs(t: Tester) -> None:
    """Callers who name different outputs at once each get theirs."""
    names = [entry["name"] for entry in t.baseline().entries()]
    if len(names) < 2:
        raise Skip("the model returns one output")
    _none_failed(
        _concurrently(t, lambda n: replace(t.model.request(n), outputs=[names[n % len(names)]]))
    )


@check(MUST, _OWN)
def bad_request_does_not_change_other_answers(t: Tester) -> None:
    """Beside a request with too few values, nobody gets a wrong answer."""
    _concurrently(t, _with_id(t), _bad_request(t))


@check(SHOULD, practice("one caller's mistake should not fail another's request"))
def bad_request_fails_alone(t: Tester) -> None:
    """Beside a request with too few values, everyone else is answered."""
    _none_failed(_concurrently(t, _with_id(t), _bad_request(t)))
