"""The kinds of request in the soak. Each sends values of its own, and checks its answer."""

import asyncio
import re
import struct
from typing import Any
from urllib.parse import unquote

import grpc
import ngh2
import orjson
from tritonclient.grpc.service_pb2 import ModelInferRequest, ModelInferResponse
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

INFER = b"/v2/models/double/infer"
_LENGTH = re.compile(rb"\r\ncontent-length: (\d+)")


class Wrong(Exception):
    """An answer that is not the expected one."""


def expect(actual: object, expected: object, context: object = "") -> None:
    if actual != expected:
        raise Wrong(f"expected {expected!r:.200}, got {actual!r:.200}: {context!r:.400}")


def packed(values: list[int], times: int = 1) -> bytes:
    return struct.pack(f"<{len(values)}q", *[value * times for value in values])


def json_body(values: list[int], rows: int = 0, **fields: Any) -> bytes:
    entry = {"name": "x", "datatype": "INT64", "shape": [rows or len(values)], "data": values}
    return orjson.dumps({"inputs": [entry], **fields})


class Rest:
    def __init__(self, port: int) -> None:
        self._port = port
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def send(self, path: bytes, body: bytes, lines: bytes = b"") -> asyncio.StreamReader:
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
        form = b"POST %b HTTP/1.1\r\nhost: soak\r\n%bcontent-length: %d\r\n\r\n%b"
        self._streams[1].write(form % (path, lines, len(body), body))
        return self._streams[0]

    async def post(self, path: bytes, body: bytes, lines: bytes = b"", status: int = 200) -> bytes:
        reader = await self.send(path, body, lines)
        head = await reader.readuntil(b"\r\n\r\n")
        length = _LENGTH.search(head)
        reply = await reader.readexactly(int(length[1]) if length else 0)
        expect(int(head[9:12]), status, reply)
        return reply

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
            self._streams = None

    async def json(self, values: list[int]) -> None:
        reply = await self.post(INFER, json_body(values))
        expect(orjson.loads(reply)["outputs"][0]["data"], [value * 2 for value in values])

    async def binary(self, values: list[int]) -> None:
        entry = {"name": "x", "datatype": "INT64", "shape": [len(values)]}
        entry["parameters"] = {"binary_data_size": 8 * len(values)}
        text = orjson.dumps({"inputs": [entry], "parameters": {"binary_data_output": True}})
        line = b"inference-header-content-length: %d\r\n" % len(text)
        reply = await self.post(INFER, text + packed(values), line)
        expect(reply[-8 * len(values) :], packed(values, 2))

    async def malformed(self, values: list[int]) -> None:
        body = json_body(values, 2**40) if values[0] % 3 else json_body(values)[:-3]
        await self.post(INFER, body, status=400)

    async def raising(self, values: list[int]) -> None:
        reply = await self.post(INFER, json_body([-1, *values]), status=500)
        expect(b"a negative value" in reply, True, reply)

    async def cancelled(self, values: list[int]) -> None:
        await self.send(INFER, json_body(values))
        self.close()


class Grpc:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._stub = GRPCInferenceServiceStub(channel)

    async def unary(self, values: list[int]) -> None:
        reply = await self._stub.ModelInfer(_message("double", values))
        expect(reply.raw_output_contents[0], packed(values, 2))

    async def malformed(self, values: list[int]) -> None:
        message = _message("double", values)
        message.inputs[0].shape[0] = 2**40
        call = self._stub.ModelInfer(message)
        expect(await call.code(), grpc.StatusCode.INVALID_ARGUMENT, await call.details())

    async def cancelled(self, values: list[int]) -> None:
        call = self._stub.ModelInfer(_message("double", values))
        await asyncio.sleep(0.002)
        call.cancel()

    async def stream(self, values: list[int]) -> None:
        answers = []
        async for reply in self._stub.ModelStreamInfer(iter([_message("count", values)])):
            expect(reply.error_message, "")
            answers += reply.infer_response.raw_output_contents
        expect(b"".join(answers), packed(values, 2))

    async def cancelled_stream(self, values: list[int]) -> None:
        call = self._stub.ModelStreamInfer(iter([_message("count", values * 50)]))
        reply = await call.read()
        call.cancel()
        expect(reply.infer_response.raw_output_contents[:], [packed(values[:1], 2)], reply)


class Http2(asyncio.Protocol):
    """Unary gRPC calls that share a connection, for a fraction of the CPU that grpcio takes."""

    HEADERS = [
        (b":method", b"POST"),
        (b":scheme", b"http"),
        (b":authority", b"soak"),
        (b":path", b"/inference.GRPCInferenceService/ModelInfer"),
        (b"content-type", b"application/grpc"),
        (b"te", b"trailers"),
    ]

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport, self._connection = transport, ngh2.Connection(ngh2.Role.CLIENT)
        self._calls: dict[int, tuple[asyncio.Future[None], bytearray, dict[bytes, bytes]]] = {}
        self._connection.initiate_connection()

    def data_received(self, data: bytes) -> None:
        self._connection.receive_data(data)
        for event in self._connection.events():
            if isinstance(event, ngh2.DataReceived):
                self._calls[event.stream_id][1].extend(event.data)
            elif isinstance(event, ngh2.ResponseReceived | ngh2.TrailersReceived):
                self._calls[event.stream_id][2].update(event.headers)
            elif isinstance(event, ngh2.StreamClosed):
                self._calls.pop(event.stream_id)[0].set_result(None)
        self._flush()

    def connection_lost(self, error: Exception | None) -> None:
        for done, _, _ in self._calls.values():
            done.set_exception(Wrong(f"the connection was lost: {error}"))

    def _flush(self) -> None:
        if data := self._connection.data_to_send():
            self._transport.write(data)

    async def unary(self, values: list[int]) -> None:
        if self._transport.is_closing():
            raise Wrong("the connection was lost")
        loop, message = asyncio.get_running_loop(), _message("double", values).SerializeToString()
        stream = self._connection.send_request(self.HEADERS)
        framed = struct.pack(">BI", 0, len(message)) + message
        self._connection.send_data(stream, framed, end_stream=True)
        done, body, headers = self._calls[stream] = loop.create_future(), bytearray(), {}
        loop.call_soon(self._flush)  # Later, so that the calls of one turn share a write.
        await done
        expect(headers.get(b"grpc-status"), b"0", unquote(headers.get(b"grpc-message", b"")))
        expect(body[:5], struct.pack(">BI", 0, len(body) - 5))
        expect(
            ModelInferResponse.FromString(bytes(body[5:])).raw_output_contents[0], packed(values, 2)
        )


def _message(model: str, values: list[int]) -> Any:
    message = ModelInferRequest(model_name=model, raw_input_contents=[packed(values)])
    message.inputs.add(name="x", datatype="INT64", shape=[len(values)])
    return message
