"""The same inference over either transport, with gRPC's codes read as HTTP statuses."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import grpc
import numpy as np
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from front.grpc.calls import open_channel, raw_request
from front.http.raw_http import Wire, post
from harness import tensor, wait_for

STATUS = {
    "INVALID_ARGUMENT": 400,
    "RESOURCE_EXHAUSTED": 413,
    "INTERNAL": 500,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}


@dataclass
class Answer:
    status: int | str
    error: str = ""
    outputs: dict | None = None

    def __getitem__(self, name):
        assert self.status == 200, self
        return self.outputs[name]


def infer_path(model):
    return f"/v2/models/{model}/infer"


def grpc_answer(call, *arguments, **options):
    try:
        reply = call(*arguments, **options)
    except grpc.RpcError as error:
        return Answer(STATUS.get(error.code().name, error.code().name), error.details())
    pairs = zip(reply.outputs, reply.raw_output_contents, strict=True)
    return Answer(200, "", {out.name: np.frombuffer(raw, np.int64).tolist() for out, raw in pairs})


class RestCaller:
    def __init__(self, server):
        self.server = server

    def ask(self, model, x, shape=None, **parameters):
        reply = self.server.post(model, tensor("x", "INT64", x, shape), parameters=parameters)
        if reply.status == 200:
            return Answer(200, "", reply.data)
        assert ("retry-after" in reply.headers) == (reply.status == 503)
        return Answer(reply.status, reply.error)

    @contextmanager
    def leaving(self, model, x):
        """Sends a request, and gives it up at the end of the block."""
        body = json.dumps({"inputs": [tensor("x", "INT64", x)]}).encode()
        with Wire(self.server) as wire:
            wire.send(post(body, path=infer_path(model)))
            yield


class GrpcCaller:
    def __init__(self, server, channel):
        self.server, self.channel = server, channel
        self.stub = GRPCInferenceServiceStub(channel)

    def ask(self, model, x, shape=None, **parameters):
        request = raw_request(model, {"x": np.asarray(x, np.int64)}, **parameters)
        if shape:
            request.inputs[0].shape[:] = shape
        return grpc_answer(self.stub.ModelInfer, request, timeout=60)

    @contextmanager
    def leaving(self, model, x):
        call = self.stub.ModelInfer.future(raw_request(model, {"x": np.array(x, np.int64)}))
        yield
        call.cancel()


@contextmanager
def caller_of(server, over="grpc"):
    with open_channel(server) as channel:
        yield RestCaller(server) if over == "rest" else GrpcCaller(server, channel)


def depth(server, model):
    return server.metric("kserve_v2_queue_depth", model=model)


@contextmanager
def traffic(caller, model, callers=4):
    """Callers who ask without a pause. Yields their answers so far; a wrong one fails the test."""
    answers, stop = [], threading.Event()

    def keep_asking(first):
        for value in range(first, 10**6, callers):
            if stop.is_set():
                return
            answer = caller.ask(model, [[value]])
            assert answer.status != 200 or answer["y"] == [2 * value]
            answers.append(answer)

    with ThreadPoolExecutor(callers) as threads:
        runs = [threads.submit(keep_asking, first) for first in range(callers)]
        try:
            wait_for_more(answers)
            yield answers
        finally:
            stop.set()
    for run in runs:
        run.result()


def wait_for_more(answers):
    wanted = len(answers) + 20
    wait_for(lambda: len(answers) >= wanted, "more answers")
