"""The Model API, through the library Server."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import Client, tensor
from kserve_v2 import InvalidRequest, LoadError, Model, Server, TensorSpec

X = tensor("x", "FP32", [1.0])


class Returns(Model):
    """Returns `value`, as set by the test."""

    outputs = [
        TensorSpec(name, datatype, [-1], default=False)
        for name, datatype in zip("fiubs", ["FP32", "INT8", "UINT64", "BOOL", "BYTES"], strict=True)
    ]

    def predict(self, inputs, context):
        if isinstance(self.value, BaseException):
            raise self.value
        return self.value


class Reports(Model):
    inputs = [
        TensorSpec("raw", "BYTES", [-1]),
        TensorSpec("text", "BYTES", [-1], text=True, optional=True),
    ]
    outputs = [TensorSpec("a", "BYTES", [1]), TensorSpec("b", "BYTES", [1], default=False)]

    def predict(self, inputs, context):
        seen = repr(({name: array[0] for name, array in inputs.items()}, context.outputs))
        return {name: [seen] for name in context.outputs}


class Keeps(Model):
    """Keeps each input, and reuses one output buffer."""

    def load(self):
        self.kept, self.buffer = [], np.zeros(50_000)

    def predict(self, inputs, context):
        inputs["x"] += 1
        self.kept.append(inputs["x"])
        self.buffer[:] = inputs["x"]
        return {"y": self.buffer}


class Late(Model):
    def execute(self, requests):
        for request in requests:
            if request.inputs["x"][0] < 0:
                request.fail(InvalidRequest("negative"))
            else:
                threading.Timer(0.01, request.send, [{"y": request.inputs["x"]}]).start()


class Meets(Model):
    """Answers only once three calls are inside it at the same time."""

    max_concurrency = 3
    meeting = threading.Barrier(3, timeout=60)

    def predict(self, inputs, context):
        return {"place": [self.meeting.wait()]}


class MeetsAsync(Model):
    async def load(self):
        self.meeting, self.loop = asyncio.Barrier(3), asyncio.get_running_loop()

    async def predict(self, inputs, context):
        assert asyncio.get_running_loop() is self.loop
        return {"place": [await self.meeting.wait()]}


MODELS = {kind.__name__: kind() for kind in (Returns, Reports, Keeps, Late, Meets, MeetsAsync)}


@pytest.fixture(scope="module")
def client():
    with Server(MODELS, http_port=0, grpc_port=0) as server:
        yield Client(server.http_port, server.grpc_port)


def returning(client, value, output):
    MODELS["Returns"].value = value
    return client.post("Returns", X, outputs=[{"name": output}])


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("f", np.array([0.5], np.float64), [0.5]),
        ("f", np.array([0.5, 9, 2], ">f4")[::2], [0.5, 2]),
        ("i", [-128, 127], [-128, 127]),
        ("i", [], []),
        ("u", [1, 2**64 - 1], [1, 2**64 - 1]),
        ("s", ["é", b"a\0"], ["é", "a\0"]),
        ("s", np.array(["ab"]), ["ab"]),
    ],
)
def test_outputs_are_cast_within_a_kind(client, name, value, expected):
    assert returning(client, {name: value}, name).data == {name: expected}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("i", [128]),
        ("u", [-1]),
        ("i", [1.0]),
        ("f", [1]),
        ("f", [1e39]),
        ("b", [1]),
        ("s", [1]),
        ("f", [[1.0]]),
        ("f", [[1.0], [1.0, 2.0]]),
        ("f", None),
    ],
)
def test_any_other_mismatch_is_a_500_that_names_the_output(client, name, value):
    reply = returning(client, {name: value}, name)
    assert reply.status == 500
    assert reply.error.startswith(f'output "{name}"')


@pytest.mark.parametrize(
    ("value", "status", "text"),
    [
        ({}, 500, 'output "f": the model did not return it'),
        ({"f": [1.0], "typo": [1.0]}, 500, 'output "typo"'),
        (np.zeros(1), 500, "must return a dict"),
        (InvalidRequest("too cold"), 400, "too cold"),
        (InvalidRequest("slow down", 429), 429, "slow down"),
        (KeyError("k"), 500, "KeyError: 'k'"),
        (SystemExit(1), 500, "SystemExit"),
    ],
)
def test_failures_reach_the_caller_without_a_traceback(client, value, status, text):
    reply = returning(client, value, "f")
    assert reply.status == status
    assert text in reply.error
    assert "Traceback" not in reply.error


def test_text_optional_and_default(client):
    raw, text = tensor("raw", "BYTES", ["é"]), tensor("text", "BYTES", ["é"])
    assert client.post("Reports", raw).data == {"a": [repr(({"raw": "é".encode()}, ("a",)))]}
    named = client.post("Reports", text, raw, outputs=[{"name": "b"}]).data
    assert named == {"b": [repr(({"raw": "é".encode(), "text": "é"}, ("b",)))]}


def test_text_must_be_utf8(client):
    bad = np.array([b"\xff"], object)
    with pytest.raises(Exception, match=r'INVALID_ARGUMENT.*input "text".*UTF-8'):
        client.infer("Reports", {"raw": bad, "text": bad})


def test_inputs_are_writable_and_stay_valid(client):
    answers = [client.infer("Keeps", {"x": np.full(50_000, n, float)})["y"] for n in range(3)]
    for arrays in (answers, MODELS["Keeps"].kept):
        assert [set(array) for array in arrays] == [{1}, {2}, {3}]


def test_execute_may_answer_each_request_after_it_returns(client):
    assert client.post("Late", X).data == {"y": [1.0]}
    assert client.post("Late", tensor("x", "FP32", [-1.0])).error == "negative"


@pytest.mark.parametrize("name", ["Meets", "MeetsAsync"])
def test_calls_overlap_up_to_max_concurrency(client, name):
    with ThreadPoolExecutor(3) as threads:
        places = threads.map(lambda _: client.post(name, X).data["place"], range(3))
    assert sorted(places) == [[0], [1], [2]]


def test_the_server_loads_and_unloads_and_frees_its_ports():
    class Counts(Late):
        events = []

        def load(self):
            self.events.append("load")

        def unload(self):
            self.events.append("unload")

    with Server({"m": Counts()}, http_port=0, grpc_port=0) as first:
        assert Counts.events == ["load"]
    assert Counts.events == ["load", "unload"]
    with Server({"m": Late()}, http_port=first.http_port, grpc_port=first.grpc_port):
        assert Client(first.http_port, first.grpc_port).post("m", X).status == 200


@pytest.mark.parametrize(
    ("attributes", "text"),
    [
        ({"load": lambda self: 1 / 0}, "ZeroDivisionError"),
        ({"execute": Model.execute}, "must define predict"),
        ({"inputs": {"x": "FP32"}}, "inputs must be a list"),
        ({"max_batch_size": "8"}, "max_batch_size must be a whole number"),
        ({"instances": object()}, 'instances must be a whole number from 1, got "<object'),
        ({"vary_headers": ["x-a", object()]}, "vary_headers must be a list of names"),
        ({"priority_queues": {1: {"max_queue_size": 0}}}, "max_queue_size must be a whole"),
        ({"max_batch_size": 8, "inputs": [TensorSpec("x", "FP32", [4])]}, "first dimension"),
    ],
)
def test_a_model_that_cannot_load_fails_the_start(attributes, text):
    server = Server({"m": type("Broken", (Late,), attributes)()}, http_port=0, grpc_port=0)
    with pytest.raises(LoadError, match=text), server:
        pass


def test_a_spec_suggests_the_nearest_datatype():
    with pytest.raises(ValueError, match='did you mean "FP32"'):
        TensorSpec("x", "fp32", [1])
