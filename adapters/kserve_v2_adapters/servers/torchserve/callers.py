"""The forms of request: what each puts in a handler's `data`, and how it is answered."""

import uuid
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from kserve_v2 import Datatype, InvalidRequest, Request, ServingError
from kserve_v2_adapters.servers.torchserve.envelopes import KSERVES
from kserve_v2_adapters.servers.torchserve.fields import (
    Field,
    Fields,
    from_body,
    from_query,
    media_type,
)
from kserve_v2_adapters.servers.torchserve.results import as_body, as_rows, as_tensor

_MOST_ROWS = 4096
_SERVERS_HEADERS = ("content-type", "content-length", "transfer-encoding", "connection")


class Headers(dict[str, Any]):
    """The server has names in lower case, but handlers ask for them as their clients spell them."""

    def __missing__(self, name: str) -> Any:
        if name == name.lower():
            raise KeyError(name)
        return self[name.lower()]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or super().__contains__(str(name).lower())

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


class Caller(ABC):
    """A request, made of `items` that the handler may take in separate calls."""

    items = 1
    runs_alone = False
    is_enveloped = False

    def __init__(self, request: Request) -> None:
        self.request = request
        self.id = request.id or request.headers.get("x-request-id") or str(uuid.uuid4())
        self.failed = False

    @abstractmethod
    def entries(self, item: int) -> list[dict[str, Any]]:
        """What an item adds to `data`."""

    @abstractmethod
    def answer(self, item: int, results: list[Any], processor: Any) -> None:
        """Take an item's results, and the RequestProcessor that holds its status and headers."""

    def headers(self, item: int) -> Headers:
        return Headers(self.request.headers)

    def fail(self, error: BaseException) -> None:
        if not self.failed:
            self.failed = True
            self.request.fail(error)

    def _send_wanted(self, outputs: dict[str, Any]) -> None:
        for name in self.request.outputs:
            if name not in outputs:
                raise InvalidRequest(f"no output {name[:120]!r}; the handler gave {list(outputs)}")
        self.request.send({name: outputs[name] for name in self.request.outputs or outputs})

    def _take_headers(self, processor: Any) -> str:
        """Returns the content type, which is not a header like the others."""
        given = {str(k).lower(): value for k, value in processor.get_response_headers().items()}
        self.request.response_headers |= {
            name: value for name, value in given.items() if name not in _SERVERS_HEADERS
        }
        return str(given.get("content-type") or "")

    def _check_status(self, result: Any, processor: Any) -> None:
        """A v2 reply has tensors or an error, never both."""
        if (status := _status(processor)) >= 400:
            phrase = processor.get_response_status_phrase()
            raise ServingError(phrase or as_body(result)[0][:1024].decode(errors="replace"), status)


class _FieldsCaller(Caller):
    rows: list[Fields]

    def entries(self, item: int) -> list[dict[str, Any]]:
        return [{name: field.value() for name, field in self.rows[item].items()}]

    def headers(self, item: int) -> Headers:
        kinds = {name: {"content-type": f.content_type} for name, f in self.rows[item].items()}
        return Headers(kinds | self.request.headers)


class HttpCaller(_FieldsCaller):
    """A call to /predictions, or with an envelope, to the v1 route."""

    def __init__(self, request: Request, envelope: str, decodes: bool) -> None:
        super().__init__(request)
        self.is_enveloped, self.runs_alone = bool(envelope), envelope in KSERVES
        self._decodes = decodes
        fields = from_body(request.inputs["body"][0], request.headers.get("content-type", ""))
        self.rows = [from_query(request.query_string) | fields]

    def entries(self, item: int) -> list[dict[str, Any]]:
        if self._decodes:
            return super().entries(item)
        return [{name: bytearray(field.content) for name, field in self.rows[item].items()}]

    def answer(self, item: int, results: list[Any], processor: Any) -> None:
        (body, kind), status = as_body(results[0]), _status(processor)
        kind = self._take_headers(processor) or kind
        self.request.response_parameters |= {"status": status, "content_type": kind}
        self.request.send({"body": np.array([b"" if status in (204, 304) else body], object)})


class BytesCaller(_FieldsCaller):
    """A v2 request of BYTES inputs. Each is a field, and each element a request of its own."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        sizes = {array.size for array in request.inputs.values()}
        if len(sizes) != 1 or not 0 < max(sizes) <= _MOST_ROWS:
            raise InvalidRequest(
                "each BYTES input is a field for the handler, so all need the same number of "
                f"elements, from 1 to {_MOST_ROWS}"
            )
        self.items = sizes.pop()
        query = from_query(request.query_string)
        self.rows = [dict(query) for _ in range(self.items)]
        for name, array in request.inputs.items():
            kind = media_type(str(request.input_parameters.get(name, {}).get("content_type", "")))
            for row, content in zip(self.rows, array.flat, strict=True):
                row[name] = Field(content, kind)
        self._results: list[Any] = []

    def answer(self, item: int, results: list[Any], processor: Any) -> None:
        self._check_status(results[0], processor)
        self._take_headers(processor)
        self._results += results  # Items are answered in order.
        if len(self._results) == self.items:
            self._send_wanted({"output": as_rows(self._results)})


class TensorCaller(Caller):
    """A v2 request with numbers, as TorchServe's KServe v2 envelope has it: an entry an input."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        # A handler may give one result for several inputs, so their call cannot be shared.
        self.runs_alone = len(request.inputs) > 1

    def entries(self, item: int) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "shape": list(array.shape),
                "datatype": Datatype.of(array.dtype).name,
                "data": self._only_element(name) if array.dtype.hasobject else array.tolist(),
            }
            for name, array in self.request.inputs.items()
        ]

    def answer(self, item: int, results: list[Any], processor: Any) -> None:
        self._check_status(results[0], processor)
        self._take_headers(processor)
        self._send_wanted(dict(zip(self.request.inputs, map(as_tensor, results), strict=False)))

    def _only_element(self, name: str) -> Any:
        array = self.request.inputs[name]
        if array.size != 1:
            raise InvalidRequest(f"input {name[:120]!r}: beside numbers, BYTES takes one element")
        return Field(array.flat[0], "text" if self.request.bytes_were_text else "").value()


class EnvelopeCaller(Caller):
    """A v2 request on any wire, as the JSON document that the kservev2 envelope reads."""

    is_enveloped = runs_alone = True

    def entries(self, item: int) -> list[dict[str, Any]]:
        inputs = [self._input(name, array) for name, array in self.request.inputs.items()]
        return [{"body": {"id": self.id, "inputs": inputs}}]

    def answer(self, item: int, results: list[Any], processor: Any) -> None:
        self._check_status(results[0], processor)
        self._take_headers(processor)
        self._send_wanted({each["name"]: _flat(each) for each in results[0]["outputs"]})

    def _input(self, name: str, array: Any) -> dict[str, Any]:
        parameters = dict(self.request.input_parameters.get(name, ()))
        shape = list(parameters.pop("declared_shape", array.shape))
        data = array.ravel().tolist()
        if array.dtype.hasobject:  # KServe turns gRPC into JSON, so a handler expects text.
            data = [Field(each, "text").value() for each in data]
        entry = {"name": name, "shape": shape, "datatype": Datatype.of(array.dtype).name}
        return entry | {"data": data} | ({"parameters": parameters} if parameters else {})


def _flat(output: dict[str, Any]) -> Any:
    if output["datatype"] == "BYTES":
        return np.array([as_body(each)[0] for each in output["data"]], object)
    return np.array(output["data"], Datatype[output["datatype"]].dtype)


def caller_of(request: Request, envelope: str, decodes: bool) -> Caller:
    if request.http:
        return HttpCaller(request, envelope, decodes)
    if envelope == "kservev2":
        return EnvelopeCaller(request)
    is_bytes = all(array.dtype.hasobject for array in request.inputs.values())
    caller = BytesCaller(request) if is_bytes else TensorCaller(request)
    # The other envelopes unpack instances, which a v2 request's rows are already.
    caller.is_enveloped = envelope == "body"
    return caller


def _status(processor: Any) -> int:
    status = processor.get_response_status_code() or 200
    if not isinstance(status, int) or not 200 <= status <= 599:
        raise ServingError(f"the handler set the status {status!r}; use one from 200 to 599")
    return int(status)
