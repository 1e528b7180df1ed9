"""The load that `kserve-v2 tune` puts on a model, and what it measures."""

import asyncio
import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from time import monotonic
from typing import Literal, NamedTuple

import numpy as np

from kserve_v2.engine.service import Service
from kserve_v2.front.codecs.codec import Decode
from kserve_v2.front.codecs.predictions import decode_prediction
from kserve_v2.front.codecs.v2_requests import decode_request
from kserve_v2.protocol.errors import LoadError, ServingError
from kserve_v2.protocol.messages import Handle, InferRequest, InferResponse, Tensors
from kserve_v2.protocol.target import Target
from kserve_v2.system.text_files import read_text

Sample = Tensors | tuple[Decode, bytes]
_HEADERS = {b"content-type": b"application/json"}
_NOT_BLANK = re.compile(r"\S")
_LEAST_CALLS = 20


class Figures(NamedTuple):
    callers: int
    per_second: float
    p99_ms: float


def read_requests(file: Path) -> list[Sample]:
    """JSON bodies, one after another, for the route `infer` or else for `/predictions`."""
    text, reader = read_text(file), json.JSONDecoder()
    samples: list[Sample] = []
    end = 0
    while following := _NOT_BLANK.search(text, end):
        start = following.start()
        try:
            body, end = reader.raw_decode(text, start)
        except ValueError as error:
            raise LoadError(f"{file} must hold one JSON request on each line: {error}") from None
        inputs = body.get("inputs") if isinstance(body, dict) else None
        is_v2 = isinstance(inputs, list) and any(
            type(i) is dict and "datatype" in i for i in inputs
        )
        samples.append((decode_request if is_v2 else decode_prediction, text[start:end].encode()))
    if not samples:
        raise LoadError(f"{file} is empty; put one JSON request on each line")
    return samples


class _Call:
    can_stream = True
    transport: Literal["http", "grpc", "model"] = "model"
    handle: Handle

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self.ended: asyncio.Future[ServingError | None] = asyncio.Future()

    def decode(self, target: Target) -> InferRequest:
        if isinstance(self._sample, dict):
            return target.request(dict(self._sample))
        decode, body = self._sample
        return decode(body, _HEADERS, target)[0]

    def peek(self) -> tuple[int, object]:
        return 0, None

    def on_response(self, response: InferResponse) -> None:
        if response.final:
            self.on_error(None)
        else:
            self.handle.acknowledge()

    def on_error(self, error: ServingError | None) -> None:
        if not self.ended.done():
            self.ended.set_result(error)


async def call_once(service: Service, name: str, sample: Sample) -> None:
    """Raises the ServingError that it is answered with."""
    call = _Call(sample)
    call.handle = service.infer(name, "", call)
    if error := await call.ended:
        raise error.copy()


async def measure(
    service: Service, name: str, samples: Sequence[Sample], callers: int, seconds: float
) -> Figures:
    """Each caller sends its next request as soon as it has an answer. Raises ServingError."""
    began, times = monotonic(), list[float]()

    async def keep_calling(turns: Iterator[Sample]) -> None:
        while (sent := monotonic()) - began < seconds or len(times) < max(_LEAST_CALLS, callers):
            await call_once(service, name, next(turns))
            times.append(monotonic() - sent)

    start = partial(keep_calling, cycle(samples))
    for outcome in await asyncio.gather(*(start() for _ in range(callers)), return_exceptions=True):
        if outcome:
            raise outcome
    return Figures(
        callers, len(times) / (monotonic() - began), float(np.percentile(times, 99)) * 1000
    )
