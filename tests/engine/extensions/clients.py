"""tritonclient's four clients behind one blocking face, whose replies are plain data."""

import asyncio
import inspect
from contextlib import contextmanager

import tritonclient.grpc.aio
import tritonclient.http.aio
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

MODULES = {
    "http": tritonclient.http,
    "grpc": tritonclient.grpc,
    "http.aio": tritonclient.http.aio,
    "grpc.aio": tritonclient.grpc.aio,
}


class AnyClient:
    def __init__(self, kind, client, run):
        self.module, self.is_grpc = MODULES[kind], kind.startswith("grpc")
        self.called, self.run, self._client = set(), run, client

    def __getattr__(self, name):
        def call(*arguments, **options):
            self.called.add(name)
            reply = getattr(self._client, name)(*arguments, **options)
            reply = self.run(reply) if inspect.iscoroutine(reply) else reply
            if isinstance(reply, Message):
                return MessageToDict(reply, preserving_proto_field_name=True)
            return reply

        return call


@contextmanager
def connect(server, kind):
    async def create():
        return MODULES[kind].InferenceServerClient(getattr(server, kind[:4]))

    with asyncio.Runner() as runner:
        client = AnyClient(kind, runner.run(create()), runner.run)
        try:
            yield client
        finally:
            client.close()
