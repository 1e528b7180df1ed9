"""The class that a model's author writes."""

from collections.abc import AsyncGenerator, Awaitable, Generator, Mapping, Sequence
from contextlib import aclosing, closing
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from kserve_v2.api.context import Context, Request, send_merged
from kserve_v2.api.handle import ServerHandle
from kserve_v2.protocol.messages import Tensors
from kserve_v2.protocol.specs import TensorSpec


class Model:
    """Subclass this and write `predict`.

    Any key of `model.toml` but `adapter`, `isolation` and `environment` may also be an attribute.
    """

    inputs: Sequence[TensorSpec] = ()
    outputs: Sequence[TensorSpec] = ()
    # For each name, its default; or bool, int, float or str, if it has none.
    request_parameters: Mapping[str, Any] = MappingProxyType({})
    max_batch_size: int = 0  # rows; 0 is never merged and never split
    check_inputs: bool = True
    check_outputs: bool = True
    takes_table: bool = False  # its inputs are a table's columns, which may have missing values
    streaming: bool = False  # needs setting only if `execute` is overridden
    streams_on_request: bool = False  # `execute` streams only where `request.streaming` is true
    mix_parameters: bool = False  # `execute` takes requests whose parameters differ
    platform: str = "python"
    example: Mapping[str, Any] | None = None  # valid inputs, for the start-up message
    # Calls to make before the model is ready: each is a list of requests' inputs.
    warm_up_calls: Sequence[Sequence[Mapping[str, Any]]] = ()
    output_labels: Mapping[str, Sequence[str]] = MappingProxyType({})  # for classification
    http_routes: Sequence[tuple[str, str]] = ()  # methods and paths that `execute` answers
    reads_predictions: bool = False  # calls to /predictions come to `execute` in the same way
    # Plain JSON bodies hold its arguments, and its output `as_json` is their reply.
    is_function: bool = False
    # For adapters: what to report in place of the specs and settings, and what they ignored.
    reported_config: Mapping[str, Any] | None = None
    reported_metadata: Mapping[str, Any] = MappingProxyType({})
    load_notes: Sequence[str] = ()
    load_warnings: Sequence[str] = ()  # ignored too, but these change answers, and so fail `check`
    # For a worker that holds several models: each one's metadata, by the name that callers use.
    # A request for one of them has that name in the header ":model".
    held_models: Mapping[str, Mapping[str, Any]] | None = None

    # The server sets these before `load`.
    path: Path  # the folder that holds the model's files
    file: Path  # the model file; the folder, if the adapter claims no file
    options: Mapping[str, Any] = MappingProxyType({})
    server: ServerHandle
    instance_index: int = 0  # which of the model's instances this is

    def load(self) -> Any:
        """Get ready to serve, once in each worker. May be `async`, and may set the specs."""

    def unload(self) -> Any:
        """Release what `load` took. May be `async`."""

    def report_ready(self) -> Any:
        """Whether the model can serve, for readiness probes. May be `async`."""
        return True

    def report_held_ready(self, name: str) -> Any:
        """The same, for one of the `held_models`."""
        return True

    def predict(self, inputs: Tensors, context: Context) -> Any:
        """Return arrays by output name. May be `async`, or a generator that streams them."""
        raise NotImplementedError(f"{type(self).__name__} must define predict(inputs, context)")

    def execute(self, requests: Sequence[Request]) -> Awaitable[None] | None:
        """Answer unmerged requests. By default: merge them, call `predict`, cut the result."""
        return deliver(self.predict(_merge(requests), Context(requests)), requests)


def deliver(result: Any, requests: Sequence[Request]) -> Awaitable[None] | None:
    """Answer with what `predict` returned."""
    if type(result) is not dict:
        if isinstance(result, Generator):
            _stream(result, requests[0])
            return None
        if isinstance(result, AsyncGenerator):
            return _stream_async(result, requests[0])
        if isinstance(result, Awaitable):
            return _send_when_done(result, requests)
    send_merged(requests, result)
    return None


def _merge(requests: Sequence[Request]) -> Tensors:
    first = requests[0].inputs
    if len(requests) == 1:
        return first
    return {name: np.concatenate([each.inputs[name] for each in requests]) for name in first}


async def _send_when_done(result: Awaitable[Any], requests: Sequence[Request]) -> None:
    send_merged(requests, await result)


def _stream(replies: Generator[Any, Any, Any], request: Request) -> None:
    with closing(replies):
        for outputs in replies:
            request.send(outputs, final=False)
            if request.cancelled:
                break
    request.finish()


async def _stream_async(replies: AsyncGenerator[Any, Any], request: Request) -> None:
    async with aclosing(replies):
        async for outputs in replies:
            request.send(outputs, final=False)
            await request.drain()
            if request.cancelled:
                break
    request.finish()
