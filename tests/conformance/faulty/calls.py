"""Calls and replies as a fault sees them. `body` is REST's JSON, or gRPC's message."""

import json
import re
from functools import cached_property

import grpc

from kserve_v2_conformance.wires.base import BINARY, GRPC, HTTP, JSON, RAW, TYPED
from kserve_v2_conformance.wires.grpc import message_classes

JSON_LENGTH = "inference-header-content-length"
_MODEL_PATH = re.compile(r"/v2/(?:repository/)?models/([^/]+)(?:/versions/([^/]+))?")
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    404: grpc.StatusCode.NOT_FOUND,
    500: grpc.StatusCode.INTERNAL,
    503: grpc.StatusCode.UNAVAILABLE,
}

# A route is an encoding of inference, a gRPC method, or a pattern for "METHOD /path".
_MODEL = "/v2/models/[^/]+(/versions/[^/]+)?"
REST_LIVE, REST_READY = "GET /v2/health/live", "GET /v2/health/ready"
REST_MODEL_READY, REST_MODEL_METADATA = f"GET {_MODEL}/ready", f"GET {_MODEL}"
LIVE, READY = (REST_LIVE, "ServerLive"), (REST_READY, "ServerReady")
MODEL_READY = (REST_MODEL_READY, "ModelReady")
SERVER_METADATA = ("GET /v2", "ServerMetadata")
MODEL_METADATA = (REST_MODEL_METADATA, "ModelMetadata")
INFER = (JSON, BINARY, RAW, TYPED)
INDEX = ("POST /v2/repository/index", "RepositoryIndex")
LOAD = ("POST /v2/repository/models/[^/]+/load", "RepositoryModelLoad")
UNLOAD = ("POST /v2/repository/models/[^/]+/unload", "RepositoryModelUnload")
CONFIG = (f"GET {_MODEL}/config", "ModelConfig")
STATISTICS = (f"GET ({_MODEL}|/v2/models)/stats", "ModelStatistics")
LOGGING = ("(GET|POST) /v2/logging", "LogSettings")
GENERATE, GENERATE_STREAM = f"POST {_MODEL}/generate", f"POST {_MODEL}/generate_stream"
STREAM_INFER = "ModelStreamInfer"
_REGION = "/v2/systemsharedmemory(/region/[^/]+)?"
REGION_STATUS = (f"GET {_REGION}/status", "SystemSharedMemoryStatus")
REGISTER = (f"POST {_REGION}/register", "SystemSharedMemoryRegister")
UNREGISTER = (f"POST {_REGION}/unregister", "SystemSharedMemoryUnregister")


class RestMessage:
    """It goes on byte for byte, unless `body` was read. `binary` is what follows the JSON."""

    transport = HTTP

    def __init__(self, headers, payload):
        self.headers, self.payload = headers, payload
        length = headers.get(JSON_LENGTH, "")
        self._cut = int(length) if length.isdecimal() else len(payload)
        self.binary = payload[self._cut :]

    @cached_property
    def body(self):
        try:
            return json.loads(self.payload[: self._cut])
        except (ValueError, RecursionError):
            return None

    def __getitem__(self, name):
        return self.body.get(name)

    def __setitem__(self, name, value):
        self.body[name] = value

    def replace_payload(self, payload):
        self.payload, self.body = payload, None

    def serialized(self):
        if vars(self).get("body") is None:
            return self.headers, self.payload
        text = json.dumps(self.body).encode()
        length = {JSON_LENGTH: str(len(text))} if JSON_LENGTH in self.headers else {}
        return self.headers | length, text + self.binary


class RestReply(RestMessage):
    def __init__(self, status, headers, payload):
        super().__init__(headers, payload)
        self.status = status

    @property
    def ok(self):
        return self.status == 200

    @property
    def error(self):
        return self["error"]


class RestCall(RestMessage):
    def __init__(self, method, target, headers, payload):
        super().__init__(headers, payload)
        self.method = method
        self.path, _, self.query = target.partition("?")
        named = _MODEL_PATH.match(self.path)
        self.model, self.version = named.groups("") if named else ("", "")

    @property
    def encoding(self):
        if self.method == "POST" and self.path.endswith("/infer"):
            return BINARY if JSON_LENGTH in self.headers else JSON
        return None

    def is_for(self, route):
        return route == self.encoding or re.fullmatch(route, f"{self.method} {self.path}")

    def redirect(self, model, version=""):
        place = f"/v2/models/{model}" + (f"/versions/{version}" if version else "")
        self.path = _MODEL_PATH.sub(place, self.path)

    def answer(self, body, status=200):
        return RestReply(status, {"content-type": "application/json"}, json.dumps(body).encode())

    def refuse(self, status, text):
        return self.answer({"error": text}, status)

    def say(self, yes):
        """The answer to a health call."""
        key = "live" if self.is_for(REST_LIVE) else "ready"
        name = {"name": self.model} if self.model else {}
        return self.answer(name | {key: yes}, 200 if yes else 503)


class GrpcMessage:
    transport = GRPC

    def __getitem__(self, name):
        return getattr(self.body, name)

    def __setitem__(self, name, value):
        self.body.ClearField(name)
        self.body.MergeFrom(type(self.body)(**{name: value}))


class GrpcReply(GrpcMessage):
    def __init__(self, body, status=grpc.StatusCode.OK, error=""):
        self.body, self.status, self.error = body, status, error

    @property
    def ok(self):
        return self.status == grpc.StatusCode.OK


class GrpcCall(GrpcMessage):
    """On a stream, the `body` of the call and of its reply are iterators of messages."""

    def __init__(self, method, headers, body):
        self.method, self.headers, self.body = method, headers, body
        self._prefix = "model_" if hasattr(body, "model_name") else ""
        self.model = getattr(body, f"{self._prefix}name", "")
        self.version = getattr(body, f"{self._prefix}version", "")

    @property
    def encoding(self):
        if self.method == "ModelInfer":
            shared = any("shared_memory_region" in each.parameters for each in self.body.inputs)
            return RAW if self.body.raw_input_contents or shared else TYPED
        return None

    @property
    def payload(self):
        return self.body.SerializeToString(deterministic=True)

    def is_for(self, route):
        return route in (self.encoding, self.method)

    def redirect(self, model, version=""):
        self[f"{self._prefix}name"], self[f"{self._prefix}version"] = model, version

    def answer(self, body):
        return GrpcReply(message_classes(self.method)[1](**body))

    def refuse(self, status, text):
        return GrpcReply(None, _CODES[status], text)

    def say(self, yes):
        """The answer to a health call."""
        return self.answer({"live" if self.method == "ServerLive" else "ready": yes})
