"""The real scheduler and a real worker, under every mix of requests."""

import asyncio
from dataclasses import dataclass
from time import monotonic

import numpy as np
import uvloop
from hypothesis import given, settings
from hypothesis import strategies as st

from kserve_v2 import InvalidRequest, Model, TensorSpec
from kserve_v2.api.source import ModelSource
from kserve_v2.engine.options import Options
from kserve_v2.engine.repository.served import start_scheduler
from kserve_v2.engine.service import Service
from kserve_v2.observability.stats import Stats
from kserve_v2.protocol.messages import Form, InferRequest, types_of

RAISES, REFUSES, DROPS_A_ROW = 1, 2, 3


class Subject(Model):
    """Each row is `[caller, fault, row number...]`. The answer depends on all that keys a batch."""

    outputs = [TensorSpec("y", "FP64", [-1, -1]), TensorSpec("seen", "BYTES", [-1])]
    vary_headers = ["X-Tenant"]

    def __init__(self):
        self.calls = []

    def predict(self, inputs, context):
        x, first = inputs["x"], context.requests[0]
        self.calls.append(x.copy())
        for caller, fault in x[:, :2].astype(int):
            if fault == RAISES:
                raise ValueError(f"caller {caller}")
            if fault == REFUSES:
                raise InvalidRequest(f"caller {caller}")
        for request in context.requests:
            request.response_parameters["caller"] = int(x[request.rows][0, 0])
        seen = (x.dtype.name, context.parameters, first.input_parameters, first.headers["x-tenant"])
        keep = x[:, 1] != DROPS_A_ROW
        x += 1  # A rerun must not see this.
        outputs = {"y": x[keep].astype(float), "seen": [repr(seen)] * keep.sum()}
        return {name: outputs[name] for name in context.outputs}


class AsyncSubject(Subject):
    async def predict(self, inputs, context):
        await asyncio.sleep(0)
        return super().predict(inputs, context)


@dataclass
class Ask:
    rows: int
    width: int
    dtype: str
    parameters: dict
    input_parameters: dict
    tenant: str
    outputs: tuple
    fault: int
    leaves: str

    def array(self, caller):
        x = np.repeat(np.arange(self.rows, dtype=self.dtype)[:, None], self.width, axis=1)
        x[:, 0], x[:, 1] = caller, 0
        x[-1, 1] = self.fault
        return x

    def request(self, caller):
        headers = [(b"x-tenant", self.tenant.encode())]
        inputs = {"x": self.array(caller)}
        form = Form(types_of(inputs), self.parameters, self.outputs, self.input_parameters)
        return InferRequest(form, inputs, "same id", headers=headers)


def mostly(usual, *others):
    return st.sampled_from([usual] * 3 * len(others) + list(others))


asks = st.builds(
    Ask,
    rows=mostly(1, 2, 3, 9, 20),
    width=mostly(3, 4),
    dtype=mostly("int64", "float32"),
    parameters=mostly({"p": 1}, {"p": True}, {"p": 1.0}, {}),
    input_parameters=mostly({}, {"x": {"unit": "m"}}),
    tenant=mostly("a", "b"),
    outputs=mostly(("y", "seen"), ("seen",), ("seen", "y")),
    fault=mostly(0, RAISES, REFUSES, DROPS_A_ROW),
    leaves=mostly("", "at once", "later"),
)


class Caller:
    def __init__(self):
        self.heard = []
        self.on_response = self.on_error = self.heard.append


async def started(model, **overrides):
    source = ModelSource("m", "1", model, settings={"isolation": "thread", **overrides})
    return await start_scheduler(
        source, Stats(), Service(Options()), None, lambda: asyncio.sleep(0, 0)
    )


async def drain(scheduler):
    while not scheduler.is_idle:
        await asyncio.sleep(0.001)


async def play(model, asked, **overrides):
    scheduler, callers = await started(model, **overrides), [Caller() for _ in asked]
    jobs = [scheduler.submit(ask.request(i), callers[i]) for i, ask in enumerate(asked)]
    for moment in ("at once", "later"):
        for ask, job in zip(asked, jobs, strict=True):
            if ask.leaves == moment:
                job.cancel()
        await asyncio.sleep(0)
    await drain(scheduler)
    assert scheduler.waiting == 0
    await scheduler.stop()
    return [caller.heard for caller in callers]


@settings(max_examples=150)
@given(
    st.lists(asks, min_size=1, max_size=24),
    st.sampled_from([Subject, AsyncSubject]),
    st.integers(1, 12),
    st.integers(1, 3),
    st.sampled_from([0, 2]),
)
def test_each_caller_gets_what_it_would_get_alone(asked, kind, limit, concurrency, delay):
    model = kind()
    heard = uvloop.run(
        play(model, asked, max_batch_size=limit, max_concurrency=concurrency, max_delay_ms=delay)
    )
    assert all(len(call) <= limit for call in model.calls)
    ran = {int(caller) for call in model.calls for caller in call[:, 0]}
    for caller, (ask, events) in enumerate(zip(asked, heard, strict=True)):
        if ask.leaves == "at once":
            assert caller not in ran
            assert events == []
        if ask.leaves and not events:
            continue
        (event,) = events
        if ask.fault == DROPS_A_ROW:
            assert event.status == 500
            assert "a row for each row" in str(event)
        elif ask.fault:
            assert event.status == (400 if ask.fault == REFUSES else 500)
            assert str(event).endswith(f"caller {caller}")
        else:
            seen = repr((ask.dtype, ask.parameters, ask.input_parameters, ask.tenant)).encode()
            alone = {"y": (ask.array(caller) + 1).tolist(), "seen": [seen] * ask.rows}
            got = [(name, array.tolist()) for name, array in event.outputs.items()]
            assert got == [(name, alone[name]) for name in ask.outputs]
            assert event.parameters == {"caller": caller}


def plain(rows=1, fault=0):
    return Ask(rows, 3, "int64", {}, {}, "a", ("y",), fault, "")


def test_requests_that_agree_really_merge():
    model = Subject()
    uvloop.run(play(model, [plain(2)] * 6, max_batch_size=8))
    assert [len(call) for call in model.calls] == [8, 4]


def test_without_retries_nobody_reads_another_callers_error():
    model, asked = Subject(), [plain(), plain(fault=RAISES)]
    heard = uvloop.run(play(model, asked, max_batch_size=8, retry_failed_batches=False))
    assert len(model.calls) == 1
    assert [(error.status, "caller" in str(error)) for (error,) in heard] == [(500, False)] * 2


def test_a_request_past_its_deadline_never_runs():
    async def scenario():
        scheduler, request = await started(model, max_batch_size=8), plain().request(0)
        request.deadline = monotonic()
        scheduler.submit(request, caller)
        await drain(scheduler)
        await scheduler.stop()

    model, caller = Subject(), Caller()
    uvloop.run(scenario())
    assert (model.calls, caller.heard[0].status) == ([], 504)
