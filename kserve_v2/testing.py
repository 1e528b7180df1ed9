"""Calls a model from a unit test, through the server's own checks and codecs."""

import base64
import dataclasses
import io
import json
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from typing import Any, NoReturn, Self
from urllib.parse import quote

from pydantic_core import to_jsonable_python

from kserve_v2.cli.server import Server
from kserve_v2.protocol.datatypes import BY_NAME, NAME_OF
from kserve_v2.protocol.errors import InvalidRequest, LoadError, ServingError, listed
from kserve_v2.protocol.messages import Tensors
from kserve_v2.protocol.outputs import conform_inputs
from kserve_v2.protocol.specs import TensorSpec
from kserve_v2.protocol.tensors import from_raw, to_raw
from kserve_v2.worker.call import failure_listeners

__all__ = ["Client"]

_HEADER_LENGTH = "inference-header-content-length"
_PYTHON_ADAPTER = "kserve_v2_adapters.frameworks.python."


class Client:
    """Serves a path, a typed function, a class or a model object until it is closed.

    Python models run in this process, so a call raises the model's own exception. `name` chooses
    the model to call, if the path holds several.
    """

    def __init__(self, model: object, name: str | None = None) -> None:
        self._raised: deque[tuple[str, BaseException]] = deque(maxlen=64)
        is_path = isinstance(model, str | os.PathLike)
        with ExitStack() as stack:
            failure_listeners.append(self._raised.append)
            stack.callback(failure_listeners.remove, self._raised.append)
            server = _Server(model if is_path else {name or "model": model})
            try:
                self._port = stack.enter_context(server).http_port
            except LoadError as error:
                raise error from self._raised[0][1] if self._raised else None
            names = json.loads(self._whole("/v2/models"))["models"]
            if name not in names and (name or len(names) > 1):
                raise LoadError(f"the models are {listed(names)}; pass one of them as name")
            self._name = quote(name or names[0], safe="")
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    def predict(self, body: Any = None, /, **arguments: Any) -> Any:
        """The reply of `/predictions`. `body` is a file's bytes, or any value to send as JSON."""
        if body is not None and arguments:
            raise TypeError("pass one whole body, or else every argument by name")
        kind = "application/octet-stream" if type(body) is bytes else "application/json"
        body = body if type(body) is bytes else _as_json(arguments if body is None else body)
        return json.loads(self._whole(f"/predictions/{self._name}", body, {"content-type": kind}))

    def stream(self, **arguments: Any) -> Iterator[Any]:
        """Each event of `generate_stream`."""
        with self._reply(f"/v2/models/{self._name}/generate_stream", _as_json(arguments)) as reply:
            for line in reply:
                if line.startswith(b"data:"):
                    if (event := json.loads(line[5:])).keys() == {"error"}:
                        self._raise(500, event["error"])
                    yield event

    def infer(
        self,
        inputs: Mapping[str, Any],
        *,
        outputs: Sequence[str] = (),
        parameters: Mapping[str, Any] | None = None,
    ) -> Tensors:
        """A v2 call. Values are converted to an input's datatype if they are of its kind."""
        path = f"/v2/models/{self._name}"
        specs = json.loads(self._whole(path))["inputs"]
        arrays = conform_inputs([TensorSpec(s["name"], s["datatype"], ()) for s in specs], inputs)
        raw = {name: to_raw(array) for name, array in arrays.items()}
        entries = [
            {"name": name, "datatype": NAME_OF[array.dtype], "shape": array.shape}
            | {"parameters": {"binary_data_size": len(raw[name])}}
            for name, array in arrays.items()
        ]
        head = {"inputs": entries, "parameters": {"binary_data_output": True, **(parameters or {})}}
        text = _as_json(head | ({"outputs": [{"name": n} for n in outputs]} if outputs else {}))
        body, headers = b"".join([text, *raw.values()]), {_HEADER_LENGTH: str(len(text))}
        with self._reply(f"{path}/infer", body, headers) as reply:
            length = reply.getheader(_HEADER_LENGTH)
            return {
                each["name"]: from_raw(
                    each["name"],
                    BY_NAME[each["datatype"]],
                    tuple(each["shape"]),
                    reply.read(each["parameters"]["binary_data_size"]),
                ).copy()
                for each in json.loads(reply.read(int(length) if length else None))["outputs"]
            }

    def _whole(self, *request: Any) -> bytes:
        with self._reply(*request) as reply:
            return reply.read()

    @contextmanager
    def _reply(
        self, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> Iterator[HTTPResponse]:
        with closing(HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            with connection.getresponse() as reply:
                if reply.status != 200:
                    self._raise(
                        reply.status, json.loads(reply.read().removeprefix(b"data:"))["error"]
                    )
                yield reply

    def _raise(self, status: int, message: str) -> NoReturn:
        """In a chain of models, the first exception with this message caused the others."""
        causes = [each for each in self._raised.copy() if each[0] == message]
        for each in causes:
            self._raised.remove(each)
        raise (
            causes[0][1]
            if causes
            else (InvalidRequest if status < 500 else ServingError)(message, status)
        )


class _Server(Server):
    def __init__(self, models: Any) -> None:
        super().__init__(models, http_port=0, grpc_port=None, ui=False)
        for found in (self._found or {}).values():
            found.sources = [
                dataclasses.replace(each, settings={**each.settings, "isolation": "thread"})
                if str(each.adapter).startswith(_PYTHON_ADAPTER)
                and not each.settings.get("environment")
                else each
                for each in found.sources
            ]


def _as_json(value: Any) -> bytes:
    return json.dumps(value, default=_plain).encode()


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return value.read_bytes()
    if isinstance(value, bytes):
        return {"b64": base64.b64encode(value).decode()}
    if hasattr(value, "getbands"):  # an image
        value.save(file := io.BytesIO(), "PNG")
        return file.getvalue()
    if hasattr(value, "columns"):
        return value.astype(object).where(value.notna(), None).to_dict("records")
    return value.tolist() if hasattr(value, "tolist") else to_jsonable_python(value)
