"""One request's way through an ensemble.

A step runs as soon as its tensors exist. One that follows a stream runs once for each of its
replies, with the same value of every other tensor, and its own replies keep that order.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import Literal, Protocol

from kserve_v2.api.source import Ensemble, ModelSource, Step
from kserve_v2.engine.scheduling.ensemble_graph import steps_for
from kserve_v2.engine.supervision.handle_calls import ServiceCalls
from kserve_v2.ipc.description import Description
from kserve_v2.ipc.messages import (
    STREAM_WINDOW,
)
from kserve_v2.observability.stats import BACKEND, Stats
from kserve_v2.protocol.datatypes import Array
from kserve_v2.protocol.errors import ServingError, as_serving_error, quoted
from kserve_v2.protocol.messages import Handle, InferRequest, InferResponse, Listener, Tensors
from kserve_v2.protocol.specs import Signature, TensorSpec
from kserve_v2.protocol.target import Target
from kserve_v2.protocol.tensors import bytes_held

# Without a bound, one fast stream would fill the queue of the next step's model.
MAX_STEP_REQUESTS = 64


class RunOwner(Protocol):
    source: ModelSource
    ensemble: Ensemble
    description: Description
    stats: Stats
    service: ServiceCalls
    member: Callable[[Step], Description]

    def forget(self, run: "EnsembleRun") -> None: ...


@dataclass(eq=False)
class _Node:
    """A step, or with none, the ensemble's outputs."""

    step: Step | None
    signature: Signature
    feeds: "dict[_Node, deque[Tensors]]"  # what each step before it has made, and it has not used
    repeats: bool
    has_run: bool = False
    calls: "deque[_StepCall]" = field(default_factory=deque)

    @property
    def is_finished(self) -> bool:
        if self.calls:
            return False
        streams = [(node, made) for node, made in self.feeds.items() if node.repeats]
        if not streams:
            return self.has_run
        return any(not made and node.is_finished for node, made in streams)


class _StepCall:
    handle: Handle
    can_stream = True
    transport: Literal["http", "grpc", "model"] = "model"

    def __init__(self, run: "EnsembleRun", step: Step, inputs: Tensors, streams: bool) -> None:
        self._inputs = inputs
        self.made: deque[Tensors] = deque()
        self.done = False
        self.unacknowledged = 0
        self._run = run
        self._step = step
        self._streams = streams

    def decode(self, target: Target) -> InferRequest:
        given, inputs, self._inputs = self._run.request, self._inputs, {}
        form = target.request(inputs, given.form.parameters, tuple(self._step.outputs)).form
        return replace(given, form=form, inputs=inputs, wire_size=0)

    def peek(self) -> tuple[int, object]:
        return bytes_held(self._inputs), self._run.request.schedule.timeout

    def on_response(self, response: InferResponse) -> None:
        outputs, self.done = response.outputs or {}, response.final
        self.unacknowledged += not response.final
        if outputs or not self._streams:
            mapped = self._step.outputs.items()
            self.made.append({to: outputs[name] for name, to in mapped if name in outputs})
        self._run.advance()

    def on_error(self, error: ServingError) -> None:
        self._run.fail(error, self._step)


class EnsembleRun:
    def __init__(
        self, owner: RunOwner, request: InferRequest, listener: Listener, rows: int
    ) -> None:
        self.request = request
        self._owner = owner
        self._listener = listener
        self._rows = rows
        self._arrived = monotonic()
        self._over = self._started = self._advancing = self._has_news = False
        self._unread = 0
        self._most_calls = owner.ensemble.max_step_requests or MAX_STEP_REQUESTS
        self._nodes: list[_Node] = []
        maker: dict[str, _Node] = {}
        for step in [*steps_for(owner.ensemble, request.form.outputs), None]:
            signature = (owner.member(step) if step else owner.description).signature
            needs = step.inputs.values() if step else request.form.outputs
            feeds = {maker[tensor]: deque[Tensors]() for tensor in needs if tensor in maker}
            repeats = signature.streaming or any(node.repeats for node in feeds)
            self._nodes.append(_Node(step, signature, feeds, repeats))
            maker |= dict.fromkeys(step.outputs.values() if step else (), self._nodes[-1])

    def start(self) -> None:
        if not self._started:
            self._started = True
            self._owner.stats.executions += 1
            self.advance()

    def cancel(self) -> None:
        if self._end():
            self._owner.stats.cancelled += 1

    def acknowledge(self) -> None:
        self._unread -= 1
        self.advance()

    def fail(self, error: ServingError, step: Step | None = None) -> None:
        if step:
            where = f"in ensemble {quoted(self._owner.source.name)}, step {quoted(step.model)}"
            error = ServingError(f"{where}: {error}", *error.codes)
        if self._end():
            self._owner.stats.count_failure(BACKEND, monotonic() - self._arrived)
            self._listener.on_error(error)

    def advance(self) -> None:
        """An ensemble that is a step may call back at once. That waits for this pass to end."""
        self._has_news = True
        if self._advancing or not self._started:
            return
        self._advancing = True
        try:
            while self._has_news:
                self._has_news = False
                self._one_pass()
        finally:
            self._advancing = False

    def _one_pass(self) -> None:
        """Each node comes after those that feed it, so one pass does all that can be done."""
        node = None
        try:
            for node in self._nodes:
                self._pass_on(node)
                while not self._over and (tensors := self._take_inputs(node)) is not None:
                    self._call(node, node.step, tensors) if node.step else self._answer(tensors)
            if node and not self._over and all(each.is_finished for each in self._nodes):
                self._respond(None, final=True)
            self._let_streams_on()
        except Exception as error:
            self.fail(as_serving_error(error), node.step if node else None)

    def _pass_on(self, node: _Node) -> None:
        while node.calls:
            call = node.calls[0]
            for follower in self._nodes:
                if node in follower.feeds:
                    follower.feeds[node] += call.made
            call.made.clear()
            if not call.done:
                return
            node.calls.popleft()

    def _take_inputs(self, node: _Node) -> Tensors | None:
        follows_a_stream = any(each.repeats for each in node.feeds)
        if (node.has_run and not follows_a_stream) or not all(node.feeds.values()):
            return None
        if len(node.calls) >= self._most_calls:
            return None
        node.has_run, tensors = True, dict(self.request.inputs)
        for feeder, made in node.feeds.items():
            tensors |= made.popleft() if feeder.repeats else made[0]
        return tensors

    def _call(self, node: _Node, step: Step, tensors: Tensors) -> None:
        specs = node.signature.inputs_by_name
        inputs = {
            name: _fitted(tensors[tensor], specs.get(name))
            for name, tensor in step.inputs.items()
            if tensor in tensors
        }
        call = _StepCall(self, step, inputs, node.signature.streaming)
        call.handle = self._owner.service.infer(step.model, step.version, call)
        node.calls.append(call)

    def _answer(self, tensors: Tensors) -> None:
        signature = self._owner.description.signature
        outputs = {
            name: _fitted(tensors[name], signature.outputs_by_name[name])
            for name in self.request.form.outputs
            if name in tensors  # A step may leave an output out.
        }
        self._unread += 1
        self._respond(outputs, final=not signature.streaming)

    def _respond(self, outputs: Tensors | None, final: bool) -> None:
        source, stats = self._owner.source, self._owner.stats
        _, _, id, start, end = self.request.schedule
        parameters = {"sequence_id": id, "sequence_start": start, "sequence_end": end}
        response = InferResponse(outputs, parameters, {}, final, monotonic() - self._arrived)
        response.model_name, response.model_version = source.name, source.version
        response.id = self.request.id
        self._listener.on_response(response)
        if final and self._end():
            stats.count_answers([(self._rows, 0.0, response.compute_seconds)])
            stats.count_batch(self._rows, response.compute_seconds)

    def _let_streams_on(self) -> None:
        """A stream goes no faster than the steps after it, and than the caller."""
        behind = self._unread
        for node in reversed(self._nodes):
            if behind >= STREAM_WINDOW:
                return
            if node.calls:  # Only the first call's replies are being passed on.
                call = node.calls[0]
                owed, call.unacknowledged = call.unacknowledged, 0
                for _ in range(owed):
                    call.handle.acknowledge()
            behind += len(node.calls)
            if len(node.calls) >= self._most_calls:
                behind += sum(map(len, node.feeds.values()))

    def _end(self) -> bool:
        if self._over:
            return False
        self._over = True
        nodes, self._nodes = self._nodes, []
        for call in [call for node in nodes for call in node.calls if not call.done]:
            call.handle.cancel()
        self._owner.forget(self)
        return True


def _fitted(array: Array, spec: TensorSpec | None) -> Array:
    """One row may pass between a model that has a batch dimension and one that has none."""
    if spec is None or spec.fits(array.shape):
        return array
    if spec.fits((1, *array.shape)):
        return array.reshape(1, *array.shape)
    if array.shape[:1] == (1,) and spec.fits(array.shape[1:]):
        return array.reshape(array.shape[1:])
    return array
