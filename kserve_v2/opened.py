"""Opens a model file inside the process that asks, with the adapter that would serve it."""

import inspect
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn

from kserve_v2.api.context import Request
from kserve_v2.api.handle import ServerHandle
from kserve_v2.api.source import ModelSource
from kserve_v2.engine.repository.model_toml import read_model_toml
from kserve_v2.engine.repository.own_layout import OwnLayout
from kserve_v2.protocol.checks import check_form
from kserve_v2.protocol.errors import LoadError, listed
from kserve_v2.protocol.messages import Form, Tensors, types_of
from kserve_v2.protocol.outputs import conform_inputs, conform_outputs
from kserve_v2.protocol.parameters import take_declared
from kserve_v2.worker.call import decode_text
from kserve_v2.worker.describe import signature_of
from kserve_v2.worker.loading import build


def open_model(path: str | os.PathLike[str], **options: Any) -> "OpenedModel":
    """A relative path starts beside the file that calls this. `options` are the adapter's."""
    caller = sys._getframe(1).f_globals.get("__file__")
    place = (Path(caller).parent if caller else Path()).joinpath(path).absolute()
    if not place.exists():
        raise LoadError(f"{place} does not exist; give a model file, or a model's folder")
    layout = OwnLayout()
    # A model.toml beside a file is that of the model which opens it.
    sources = [] if place.is_dir() else [layout.read_alone(place)]
    sources = sources or layout.read(place, "opened", read_model_toml(place))
    if not sources:
        raise LoadError(f"{place} has no {layout.expected}")
    source = sources[-1]
    # It has one caller at a time, so no test of whether it can be batched is needed.
    settings = {**source.settings, "max_batch_size": 0}
    return OpenedModel(replace(source, settings=settings, options={**source.options, **options}))


class OpenedModel:
    """Call it with its inputs, in order or by name. It returns arrays by output name."""

    def __init__(self, source: ModelSource) -> None:
        self._model = build(source, ServerHandle(_NoServer()))
        _finish(self._model.load())
        self._signature = signature = signature_of(self._model)
        self.inputs, self.outputs = signature.inputs, signature.outputs
        if signature.streaming:
            raise LoadError(f"{source.file} streams; serve it, and call it with server.stream")

    def __call__(self, *arrays: Any, outputs: Sequence[str] = (), **named: Any) -> Tensors:
        """A keyword may also set one of the model's request parameters."""
        signature = self._signature
        in_order = dict(zip(signature.inputs_by_name, arrays, strict=False))
        if len(in_order) < len(arrays) or in_order.keys() & named.keys():
            raise TypeError(f"the model takes {listed(signature.inputs_by_name)}, each once")
        parameters = take_declared(signature.parameters, named)
        inputs = conform_inputs(self.inputs if signature.check_inputs else (), in_order | named)
        wanted = check_form(signature, Form(types_of(inputs), outputs=tuple(outputs))).outputs
        decode_text(inputs, [spec.name for spec in self.inputs if spec.text])
        answer = _Answer()
        request = Request(answer, "", parameters, inputs, wanted, {}, {}, [], b"", slice(None))
        _finish(self._model.execute([request]))
        if isinstance(returned := answer.get(), BaseException):
            raise returned
        return conform_outputs(signature, returned, wanted)


class _Answer(SimpleQueue[Any]):
    """The way back from one request."""

    def send(self, requests: Sequence[Request], outputs: Any, final: bool) -> None:
        self.put(outputs)

    def end(self, request: Request, error: BaseException | None) -> None:
        self.put(error)

    async def drain(self, request: Request) -> None:
        pass

    def follow_ups(self, request: Request) -> AsyncIterator[Request]:
        raise LoadError("a call of an opened model is not a stream")


class _NoServer:
    def ask(self, *question: Any) -> NoReturn:
        raise LoadError("an opened model has no server to call; serve it as a model of its own")

    acknowledge = cancel = update_metric = ask

    def waiting_on(self, question: Any) -> nullcontext[None]:
        return nullcontext()


def _finish(result: Any) -> None:
    if inspect.iscoroutine(result):
        import asyncio  # Only async models pay for this import.

        asyncio.run(result)
