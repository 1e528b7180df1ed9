"""gRPC, with raw or typed tensors."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import DecodeError

from kserve_v2_conformance.options import CannotTest, Options, read_bytes
from kserve_v2_conformance.tensors import DATATYPES, Tensor, pack, unpack
from kserve_v2_conformance.verdicts import Failure, NoReply, Skip, require, shown
from kserve_v2_conformance.wires.base import GRPC, RAW, Inference, Reply, Unsigned, Wire
from kserve_v2_conformance.wires.shell import LONGEST_BODY, connection_flags

SERVICE = "inference.GRPCInferenceService"
_DESCRIPTORS = Path(__file__).with_name("descriptors.binpb")
# A private pool, so that the runner can share a process with any client or server library.
_POOL: Any = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_DESCRIPTORS.read_bytes()).file:
    _POOL.Add(_file)
_MOST_STREAMED = 1000
_CALLERS_FAULT = (
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "FAILED_PRECONDITION",
    "OUT_OF_RANGE",
    "RESOURCE_EXHAUSTED",
)
_PARAMETER_FIELD = {
    bool: "bool_param",
    int: "int64_param",
    Unsigned: "uint64_param",
    float: "double_param",
    str: "string_param",
}


def message_classes(method: str) -> tuple[Any, Any]:
    described = _POOL.FindMethodByName(f"{SERVICE}.{method}")
    request, reply = map(
        message_factory.GetMessageClass, (described.input_type, described.output_type)
    )
    return request, reply


def grpc_address(options: Options) -> tuple[str, bool]:
    """The host and port, and whether to use TLS."""
    scheme, _, address = (options.grpc or "").rstrip("/").rpartition("://")
    port = address.rpartition(":")[2]
    if (
        scheme not in ("", "grpc", "grpcs", "http", "https")
        or not port.isdecimal()
        or port == address
    ):
        raise CannotTest(f"--grpc {options.grpc} is not an address like localhost:8001")
    return address, options.uses_tls or scheme.endswith("s")


def open_channel(options: Options) -> grpc.Channel:
    address, tls = grpc_address(options)
    settings = [
        ("grpc.max_receive_message_length", 256 << 20),
        ("grpc.enable_http_proxy", 0),  # REST goes direct too
        ("grpc.use_local_subchannel_pool", 1),  # or a failed connection's back-off is inherited
    ]
    if not tls:
        return grpc.insecure_channel(address, settings)
    files = (options.ca_cert, options.client_key or options.client_cert, options.client_cert)
    credentials = grpc.ssl_channel_credentials(*(read_bytes(f) if f else None for f in files))
    return grpc.secure_channel(address, credentials, settings)


class GrpcWire(Wire):
    transport = GRPC

    def __init__(self, encoding: str, options: Options, channel: grpc.Channel) -> None:
        super().__init__(encoding, options)
        self._channel = channel
        self._metadata = tuple((name.lower(), value) for name, value in options.headers.items())

    def call(self, path: str, body: Any, method: str, /, **fields: Any) -> Reply:
        return self.send(method, message_classes(method)[0](**fields))

    def says_yes(self, reply: Reply) -> bool:
        return reply.ok and any(reply.document.values())

    def infer(self, request: Inference) -> Reply:
        return self.send("ModelInfer", self.encode(request))

    def encode(self, request: Inference) -> Any:
        message = message_classes("ModelInfer")[0](
            model_name=request.model, model_version=request.version, id=request.id
        )
        _fill(message.parameters, request.parameters)
        for tensor in request.inputs:
            datatype = tensor.declared_as or tensor.datatype
            entry = message.inputs.add(name=tensor.name, datatype=datatype, shape=tensor.shape)
            _fill(entry.parameters, tensor.parameters)
            if tensor.is_in_shared_memory:
                continue
            if self.encoding == RAW:
                raw = pack(tensor.datatype, tensor.values) if tensor.raw is None else tensor.raw
                message.raw_input_contents.append(raw)
            elif field := DATATYPES[tensor.datatype][1]:
                getattr(entry.contents, field).extend(tensor.values)
            else:
                raise Skip(f"{tensor.datatype} has no typed form")
        for name in request.outputs:
            _fill(
                message.outputs.add(name=name).parameters, request.output_parameters.get(name, {})
            )
        return message

    def send(self, method: str, request: Any, compression: grpc.Compression | None = None) -> Reply:
        command = self.last_command = lambda: self._grpcurl(method, [request])
        stub: Any = self._channel.unary_unary(f"/{SERVICE}/{method}")
        try:
            payload = stub(
                request.SerializeToString(),
                timeout=self.options.timeout,
                metadata=self._metadata,
                compression=compression,
            )
        except grpc.RpcError as error:
            return self._failed(error, command)
        return _reply(_parse(method, payload), command)

    def stream(self, requests: Sequence[Inference], **metadata: str) -> tuple[list[Reply], Reply]:
        """Sends all on one ModelStreamInfer and closes it: the replies, and how it ended."""
        method, messages = "ModelStreamInfer", [self.encode(request) for request in requests]
        command = self.last_command = lambda: self._grpcurl(method, messages, **metadata)
        stub: Any = self._channel.stream_stream(f"/{SERVICE}/{method}")
        call = stub(
            (message.SerializeToString() for message in messages),
            timeout=self.options.timeout,
            metadata=(*self._metadata, *metadata.items()),
        )
        replies: list[Reply] = []
        try:
            for payload in call:
                require(len(replies) < _MOST_STREAMED, "a stream that ends", "ever more replies")
                replies.append(_streamed(payload, requests[0].model, command))
        except grpc.RpcError as error:
            return replies, self._failed(error, command)
        finally:
            call.cancel()
        return replies, _status("OK", None, command)

    def _failed(self, error: Any, command: Any) -> Reply:
        code, details = error.code().name, error.details() or ""
        if code == "DEADLINE_EXCEEDED":
            raise NoReply(f"none within {self.options.timeout:g} s", timed_out=True) from None
        # A server may itself answer UNAVAILABLE, for a model that is not ready or is busy.
        if code == "UNAVAILABLE" and not self._is_connected():
            raise NoReply(f"UNAVAILABLE: {shown(details, 200)}") from None
        return _status(code, details, command)

    def _is_connected(self) -> bool:
        stub: Any = self._channel.unary_unary(f"/{SERVICE}/ServerLive")
        try:
            stub(b"", timeout=self.options.timeout, metadata=self._metadata)
        except grpc.RpcError as error:
            return error.code().name not in ("UNAVAILABLE", "DEADLINE_EXCEEDED")
        return True

    def _grpcurl(self, method: str, requests: Sequence[Any], **metadata: str) -> str:
        if sum(request.ByteSize() for request in requests) > LONGEST_BODY:
            return ""
        address, tls = grpc_address(self.options)
        data = " ".join(json_format.MessageToJson(request, indent=None) for request in requests)
        words = shlex.join(
            ["-protoset", str(_DESCRIPTORS), "-d", data, address, f"{SERVICE}/{method}"]
        )
        flags = connection_flags(self.options, "-H", "-cacert", "-cert", "-key")
        flags += "".join(f" -H {shlex.quote(': '.join(each))}" for each in metadata.items())
        return f"grpcurl{'' if tls else ' -plaintext'}{flags} {words}"


def _fill(target: Any, parameters: dict[str, Any]) -> None:
    for key, value in parameters.items():
        setattr(target[key], _PARAMETER_FIELD[type(value)], value)


def _parse(method: str, payload: bytes) -> Any:
    kind = message_classes(method)[1]
    try:
        return kind.FromString(payload)
    except DecodeError:
        raise Failure(f"a {kind.DESCRIPTOR.name}", shown(payload)) from None


def _status(code: str, error: str | None, command: Any) -> Reply:
    ok, text = code == "OK", (error or "")[:400]
    return Reply(ok, code, code in _CALLERS_FAULT, None, error, text, command, _read_outputs)


def _reply(message: Any, command: Any) -> Reply:
    document, reply = _plain(message), _status("OK", None, command)
    return replace(reply, document=document, text=shown(document), message=message)


def _streamed(payload: bytes, model: str, command: Any) -> Reply:
    # In MLServer's dialect, field 1 is the model's name rather than an error.
    if payload.startswith(message_classes("ModelInfer")[1](model_name=model).SerializeToString()):
        raise Skip("its ModelStreamInfer is MLServer's, not Triton's")
    message = _parse("ModelStreamInfer", payload)
    reply = _reply(message.infer_response, command)
    if error := message.error_message:
        return replace(reply, ok=False, status="error_message", error=error, text=error[:400])
    return reply


def _plain(value: Any) -> Any:
    """A message as REST would spell it, less the tensors' contents."""
    if hasattr(value, "DESCRIPTOR"):
        if value.DESCRIPTOR.oneofs_by_name.get("parameter_choice"):
            choice = value.WhichOneof("parameter_choice")
            return choice and getattr(value, choice)
        return {
            field.name: _named(field, _plain(getattr(value, field.name)))
            for field in value.DESCRIPTOR.fields
            if not field.name.endswith("contents")
            and (not field.has_presence or value.HasField(field.name))
        }
    if hasattr(value, "items"):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if hasattr(value, "extend") else value


def _named(field: Any, value: Any) -> Any:
    known = field.enum_type and type(value) is int and field.enum_type.values_by_number.get(value)
    return known.name if known else value


def _read_outputs(reply: Reply) -> list[Tensor]:
    entries = reply.entries()
    raws = reply.message.raw_output_contents
    require(len(raws) in (0, len(entries)), f"raw contents for {len(entries)} outputs", len(raws))
    tensors = []
    for index, entry in enumerate(entries):
        name, datatype = entry["name"], entry["datatype"]
        if raws:
            values = unpack(name, datatype, raws[index])
        else:
            field = DATATYPES[datatype][1]
            values = list(getattr(reply.message.outputs[index].contents, field)) if field else []
        tensors.append(Tensor(name, datatype, entry["shape"], values))
    return tensors
