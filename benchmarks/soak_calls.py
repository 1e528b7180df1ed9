"""The kinds of request in the soak. Each sends values of its own, and checks its answer."""

import asyncio
import re
import struct
from typing import Any

import grpc
import orjson
from tritonclient.grpc.service_pb2 import ModelInferRequest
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


def _message(model: str, values: list[int]) -> Any:
    message = ModelInferRequest(model_name=model, raw_input_contents=[packed(values)])
    message.inputs.add(name="x", datatype="INT64", shape=[len(values)])
    return message
