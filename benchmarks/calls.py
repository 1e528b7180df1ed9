"""One inference request in each encoding, and the check of its answer."""

import json
import struct
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException

import grpc
import numpy as np
from servers import Started
from tritonclient.grpc import service_pb2
from tritonclient.utils import np_to_triton_dtype

GRPC_METHOD = "/inference.GRPCInferenceService/ModelInfer"
JSON = {"Content-Type": "application/json"}
JSON_LENGTH = "Inference-Header-Content-Length"


class Failed(Exception):
    """The server refused a request, or answered it wrongly."""


@dataclass(frozen=True)
class Call:
    model: str
    body: bytes
    headers: dict[str, str]
    is_grpc: bool = False
    route: str = "/v2/models/{}/infer"
    varies: bool = False  # under load, each request has its own values, id and header

    @property
    def path(self) -> str:
        return GRPC_METHOD if self.is_grpc else self.route.format(self.model)

    def url(self, server: Started) -> str:
        port = server.grpc_port if self.is_grpc else server.http_port
        return f"http://127.0.0.1:{port}{self.path}"


@dataclass(frozen=True)
class Reply:
    values: np.ndarray  # of the first output, flat
    body_bytes: int
    seconds: float


def encode(model: str, inputs: dict[str, np.ndarray], wire: str, output: str = "") -> Call:
    """`wire` is json, json-varied, v1, binary, grpc (raw contents) or grpc-typed (FP32 only).

    JSON can ask for one `output` by name.
    """
    if wire == "v1":
        (x,) = inputs.values()
        body = json.dumps({"instances": x.tolist()}).encode()
        return Call(model, body, JSON, route="/v1/models/{}:predict")
    tensors = [
        {"name": name, "datatype": np_to_triton_dtype(x.dtype), "shape": list(x.shape)}
        for name, x in inputs.items()
    ]
    arrays = list(inputs.values())
    if wire in ("json", "json-varied"):
        for tensor, x in zip(tensors, arrays, strict=True):
            tensor["data"] = x.ravel().tolist()
        wanted = {"outputs": [{"name": output}]} if output else {}
        body = json.dumps({"inputs": tensors} | wanted).encode()
        return Call(model, body, JSON, varies=wire == "json-varied")
    if wire == "binary":
        parts = [_raw(x) for x in arrays]
        for tensor, part in zip(tensors, parts, strict=True):
            tensor["parameters"] = {"binary_data_size": len(part)}
        head = json.dumps({"inputs": tensors, "parameters": {"binary_data_output": True}}).encode()
        headers = {"Content-Type": "application/octet-stream", JSON_LENGTH: str(len(head))}
        return Call(model, b"".join([head, *parts]), headers)
    request = service_pb2.ModelInferRequest(model_name=model, inputs=tensors)
    for tensor, x in zip(request.inputs, arrays, strict=True):
        if wire == "grpc-typed":
            tensor.contents.fp32_contents.extend(x.ravel().tolist())
        else:
            request.raw_input_contents.append(_raw(x))
    headers = {"content-type": "application/grpc", "te": "trailers"}
    return Call(model, request.SerializeToString(), headers, is_grpc=True)


def send(server: Started, call: Call) -> Reply:
    return _send_grpc(server, call) if call.is_grpc else _send_http(server, call)


def check(server: Started, call: Call, expected: np.ndarray) -> Reply:
    reply, wanted = send(server, call), expected.ravel()
    if reply.values.shape != wanted.shape or not np.allclose(reply.values, wanted, 1e-4, 1e-4):
        raise Failed(f"wrong answer: {reply.values[:4]} in place of {wanted[:4]}")
    return reply


def _raw(x: np.ndarray) -> bytes:
    if x.dtype != object:
        return x.tobytes()
    return b"".join(struct.pack("<I", len(each)) + each for each in map(str.encode, x.ravel()))


def _send_http(server: Started, call: Call) -> Reply:
    request = urllib.request.Request(call.url(server), call.body, call.headers)
    began = time.perf_counter()
    try:
        with urllib.request.urlopen(request, timeout=120) as reply:
            body = reply.read()
    except urllib.error.HTTPError as error:
        raise Failed(f"status {error.code}: {error.read(120)!r}") from error
    except (OSError, HTTPException) as error:
        raise Failed(repr(error)) from error
    seconds = time.perf_counter() - began
    split = int(reply.headers.get(JSON_LENGTH, len(body)))
    if split < len(body):
        return Reply(np.frombuffer(body[split:], "<f4"), len(body), seconds)
    answer = json.loads(body)
    if call.route.startswith("/v1/"):
        answer = answer["predictions"]
    elif call.route.startswith("/v2/"):
        answer = answer["outputs"][0]["data"]
    elif isinstance(answer, dict):
        (answer,) = answer.values()
    return Reply(np.ravel(answer), len(body), seconds)


def _send_grpc(server: Started, call: Call) -> Reply:
    settings = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", settings) as channel:
        began = time.perf_counter()
        try:
            body = channel.unary_unary(GRPC_METHOD)(call.body, timeout=120)
        except grpc.RpcError as error:
            raise Failed(f"{error.code().name}: {error.details()[:120]}") from error
        seconds = time.perf_counter() - began
    reply = service_pb2.ModelInferResponse.FromString(body)
    if reply.raw_output_contents:
        return Reply(np.frombuffer(reply.raw_output_contents[0], "<f4"), len(body), seconds)
    return Reply(np.array(reply.outputs[0].contents.fp32_contents), len(body), seconds)
