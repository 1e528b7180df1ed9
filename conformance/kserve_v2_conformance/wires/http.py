"""REST, in JSON or with binary tensors."""

import base64
import http.client
import json
import math
import shlex
import ssl
import time
import zlib
from collections.abc import Mapping
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from kserve_v2_conformance.options import CannotTest, Options
from kserve_v2_conformance.tensors import FLOATS, Tensor, flattened, pack, rounded, unpack
from kserve_v2_conformance.verdicts import Failure, NoReply, Skip, require, shown
from kserve_v2_conformance.wires.base import BINARY, HTTP, Inference, Reply, Wire, model_path
from kserve_v2_conformance.wires.shell import LONGEST_BODY, connection_flags

JSON_LENGTH = "Inference-Header-Content-Length"
_LARGEST_REPLY = 256 << 20
_FLOAT_WORDS = {None: math.nan, "NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


class HttpWire(Wire):
    transport = HTTP

    def __init__(self, encoding: str, options: Options) -> None:
        super().__init__(encoding, options)
        given = options.http or ""
        scheme = "https" if options.uses_tls else "http"
        try:
            url = urlsplit(given if "://" in given else f"{scheme}://{given}")
            if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
                raise ValueError
        except ValueError:
            raise CannotTest(f"--http {given} is not a URL like http://localhost:8000") from None
        if url.username:
            raise CannotTest("--http must not hold credentials; pass them with --header")
        self.host = url.netloc
        self.prefix = url.path.rstrip("/").removesuffix("/v2")
        self.url = f"{url.scheme}://{self.host}{self.prefix}"
        self.tls = _tls_context(options) if url.scheme == "https" else None

    def call(self, path: str, body: Any, method: str, /, **fields: Any) -> Reply:
        return self.send("GET", path) if body is None else self.post(path, body)

    def says_yes(self, reply: Reply) -> bool:
        return reply.ok

    def infer(self, request: Inference) -> Reply:
        path = model_path(request.model, request.version) + "/infer"
        return self.post(path, *self.encode(request))

    def encode(self, request: Inference) -> tuple[dict[str, Any], bytes | None]:
        """The JSON, and the bytes that follow it if this wire is binary."""
        binary = self.encoding == BINARY
        raws = [
            pack(t.datatype, t.values) if t.raw is None else t.raw for t in request.inputs if binary
        ]
        inputs = []
        for index, tensor in enumerate(request.inputs):
            datatype = tensor.declared_as or tensor.datatype
            entry = {"name": tensor.name, "datatype": datatype, "shape": tensor.shape}
            if tensor.is_in_shared_memory:
                inputs.append(_with_parameters(entry, tensor.parameters))
            elif binary:
                size = {"binary_data_size": len(raws[index])}
                inputs.append(_with_parameters(entry, tensor.parameters | size))
            else:
                inputs.append(_with_parameters(entry | {"data": _data(tensor)}, tensor.parameters))
        document: dict[str, Any] = {"inputs": inputs}
        if request.id is not None:
            document["id"] = request.id
        asked = {"binary_data": True} if binary else {}
        if request.outputs:
            document["outputs"] = [
                _with_parameters({"name": name}, asked | request.output_parameters.get(name, {}))
                for name in request.outputs
            ]
        asked = {"binary_data_output": True} if binary and not request.outputs else {}
        document = _with_parameters(document, asked | request.parameters)
        return document, b"".join(raws) if binary else None

    def post(
        self,
        path: str,
        document: Any,
        binary: bytes | None = None,
        headers: Mapping[str, str | None] | None = None,
    ) -> Reply:
        body = json.dumps(document, ensure_ascii=False).encode()
        usual = {}
        if binary is not None:
            usual = {"Content-Type": "application/octet-stream", JSON_LENGTH: str(len(body))}
        return self.send("POST", path, body + (binary or b""), {**usual, **(headers or {})})

    def connect(self) -> http.client.HTTPConnection:
        if self.tls:
            return http.client.HTTPSConnection(
                self.host, timeout=self.options.timeout, context=self.tls
            )
        return http.client.HTTPConnection(self.host, timeout=self.options.timeout)

    def send(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str | None] | None = None,
        connection: http.client.HTTPConnection | None = None,
    ) -> Reply:
        """A header set to None is left out. With no `connection`, the call gets its own."""
        if connection is None:
            with closing(self.connect()) as own:
                return self.send(method, path, body, headers, own)
        wanted = {
            **({} if body is None else {"Content-Type": "application/json"}),
            **(headers or {}),
        }
        sent = {name: value for name, value in wanted.items() if value is not None}
        command = self.last_command = lambda: self._curl(method, path, body, wanted)
        chunked = "Transfer-Encoding" in sent
        payload = iter([body[:7], body[7:]]) if chunked and body else body
        deadline = time.monotonic() + self.options.timeout
        try:
            everything = {**self.options.headers, **sent}
            try:
                connection.request(
                    method, self.prefix + path, payload, everything, encode_chunked=chunked
                )
            except (BrokenPipeError, ConnectionResetError):
                if connection.sock is None:  # Otherwise it may have refused the body, and said why.
                    raise
            response = connection.getresponse()
            content = _read(response, deadline)
        except TimeoutError:
            raise NoReply(f"none within {self.options.timeout:g} s", timed_out=True) from None
        except (OSError, http.client.HTTPException) as error:
            raise NoReply(f"{type(error).__name__}: {shown(str(error), 160)}") from None
        return _reply(response, content, command)

    def _curl(self, method: str, path: str, body: bytes | None, headers: Mapping[str, Any]) -> str:
        if body and len(body) > LONGEST_BODY:
            return ""
        words = ["-si", "-X", method, self.url + path]
        for name, value in headers.items():
            words += ["-H", f"{name}:" if value is None else f"{name}: {value}"]
        flags = connection_flags(self.options, "-H", "--cacert", "--cert", "--key")
        curl = f"curl {shlex.join(words)}{flags}"
        if body is None:
            return curl
        if body.isascii() and body.decode().isprintable():
            return f"{curl} --data-binary {shlex.quote(body.decode())}"
        return f"echo {base64.b64encode(body).decode()} | base64 -d | {curl} --data-binary @-"


def _tls_context(options: Options) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=options.ca_cert)
        if options.client_cert:
            context.load_cert_chain(options.client_cert, options.client_key)
    except OSError as error:
        raise CannotTest(f"cannot use --ca-cert, --client-cert or --client-key: {error}") from None
    return context


def _with_parameters(entry: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
    return entry | {"parameters": parameters} if parameters else entry


def _data(tensor: Tensor) -> list[Any]:
    try:
        return [value.decode() if isinstance(value, bytes) else value for value in tensor.values]
    except UnicodeDecodeError:
        raise Skip("JSON cannot carry bytes that are not UTF-8") from None


def _read(response: http.client.HTTPResponse, deadline: float) -> bytes:
    content = bytearray()
    while chunk := response.read1(1 << 20):
        content += chunk
        if time.monotonic() > deadline:
            raise TimeoutError
        require(len(content) <= _LARGEST_REPLY, "a reply of at most 256 MiB", "a larger one")
    if response.length:
        raise http.client.IncompleteRead(b"", response.length)
    response.close()
    return bytes(content)


def _reply(response: http.client.HTTPResponse, content: bytes, command: Any) -> Reply:
    headers = {name.lower(): value for name, value in response.getheaders()}
    if (coding := headers.get("content-encoding")) in ("gzip", "deflate"):
        try:
            stream = zlib.decompressobj(31 if coding == "gzip" else 15)
            content = stream.decompress(content, _LARGEST_REPLY)
        except zlib.error as fault:
            raise Failure(f"a body in {coding}, as Content-Encoding says", str(fault)) from None
    length = headers.get(JSON_LENGTH.lower(), "")
    cut = int(length) if length.isdecimal() and len(length) < 20 else len(content)
    try:
        document = json.loads(content[:cut].decode())
    except (ValueError, RecursionError):
        document = None
    error = document.get("error") if isinstance(document, dict) else None
    return Reply(
        ok=response.status == 200,
        status=f"HTTP {response.status}",
        blames_caller=400 <= response.status < 500,
        document=document,
        error=error if isinstance(error, str) else None,
        text=content[: min(cut or 400, 400)].decode(errors="replace"),
        command=command,
        read_outputs=_read_outputs,
        headers=headers,
        binary=content[cut:],
        body=content,
    )


def binary_size(entry: dict[str, Any]) -> Any:
    parameters = entry.get("parameters")
    return parameters.get("binary_data_size") if isinstance(parameters, dict) else None


def _read_outputs(reply: Reply) -> list[Tensor]:
    tensors, position = [], 0
    for entry in reply.entries():
        name, datatype, size = entry["name"], entry["datatype"], binary_size(entry)
        if size is None:
            require(entry.get("data") is not None, f'"data" in output {name!r}', entry)
            values = rounded(
                datatype, [_value(name, datatype, v) for v in flattened(entry["data"])]
            )
        else:
            left = len(reply.binary) - position
            fits = type(size) is int and 0 <= size <= left
            require(fits, f"a binary_data_size for {name!r} within the {left} bytes left", size)
            values = unpack(name, datatype, reply.binary[position : position + size])
            position += size
        tensors.append(Tensor(name, datatype, entry["shape"], values))
    return tensors


def _value(name: str, datatype: str, value: Any) -> Any:
    if datatype in FLOATS:
        if isinstance(value, str | None) and value in _FLOAT_WORDS:
            return _FLOAT_WORDS[value]
        if type(value) in (int, float):
            return value
    elif datatype == "BYTES":
        if isinstance(value, str):
            return value.encode(errors="surrogatepass")
    elif type(value) is (bool if datatype == "BOOL" else int):
        return value
    elif datatype != "BOOL" and type(value) is float and value.is_integer():
        return int(value)
    raise Failure(f"{datatype} values in output {name!r}", shown(value))
