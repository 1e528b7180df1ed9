"""The response cache. All models share its room, and the least recently used answers go."""

import asyncio
import hashlib
import marshal
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import replace

from kserve_v2.protocol.errors import ServingError, as_serving_error
from kserve_v2.protocol.messages import InferRequest, InferResponse, Listener
from kserve_v2.protocol.tensors import to_raw

_ENTRY_BYTES = 1024  # what an answer costs to hold, apart from its tensors


def cache_key(batch_key: Hashable, request: InferRequest) -> bytes:
    shapes = [array.shape for array in request.inputs.values()]
    digest = hashlib.sha256(repr((batch_key, shapes, request.form.outputs, request.query)).encode())
    for array in request.inputs.values():
        # The raw form does not tell a missing text from an empty one.
        digest.update(marshal.dumps(array.tolist(), 2) if array.dtype.hasobject else to_raw(array))
    return digest.digest()


class ResponseCache:
    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self._bytes = 0
        self._entries: OrderedDict[Hashable, tuple[InferResponse, int]] = OrderedDict()

    def get(self, key: Hashable) -> InferResponse | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return _copy(self._entries[key][0])

    def put(self, key: Hashable, response: InferResponse) -> None:
        size = _ENTRY_BYTES + sum(len(to_raw(each)) for each in (response.outputs or {}).values())
        # Headers are often about the one caller.
        if size > self.most_bytes or response.headers or key in self._entries:
            return
        self._entries[key] = (kept := _copy(response)), size
        # An output may be a view, which would keep its whole batch alive.
        kept.outputs = {name: array.copy() for name, array in (kept.outputs or {}).items()}
        self._bytes += size
        while self._bytes > self.most_bytes:
            self._bytes -= self._entries.popitem(last=False)[1][1]


def _copy(response: InferResponse) -> InferResponse:
    """The arrays are shared: nothing in the front process writes to one."""
    outputs, parameters = dict(response.outputs or {}), dict(response.parameters)
    return replace(
        response, outputs=outputs, parameters=parameters, queue_seconds=0.0, compute_seconds=0.0
    )


class Storing:
    """Listens in on a request that missed."""

    def __init__(self, cache: ResponseCache, key: Hashable, listener: Listener) -> None:
        self._cache = cache
        self._key = key
        self._listener = listener

    def on_response(self, response: InferResponse) -> None:
        self._cache.put(self._key, response)
        self._listener.on_response(response)

    def on_error(self, error: ServingError) -> None:
        self._listener.on_error(error)


class Hit:
    """The handle of a request whose answer is known."""

    def __init__(self, response: InferResponse, listener: Listener) -> None:
        self.cancel = asyncio.get_running_loop().call_soon(_deliver, response, listener).cancel

    def acknowledge(self) -> None:
        pass


def _deliver(response: InferResponse, listener: Listener) -> None:
    try:
        listener.on_response(response)
    except Exception as error:
        listener.on_error(as_serving_error(error))
