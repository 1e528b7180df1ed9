"""What waits to be decoded or to run is bounded, and small work never waits behind large."""

import gzip
import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from faults.callers import depth
from faults.memory import MIB
from front.http.raw_http import Wire, post
from front.test_one_path import IN_A_THREAD, write_ensemble
from gates import GATED
from harness import Client, tensor, wait_for, write_model
from kserve_v2 import Server
from kserve_v2.engine import uploads
from kserve_v2.engine.scheduling import ensemble, scheduler
from kserve_v2.front.http import decode_pool

LENGTHS = (
    GATED.partition("class Gated")[0]
    + """
class Lengths(Model):
    inputs = [TensorSpec("x", "BYTES", [-1])]
    outputs = [TensorSpec("y", "INT64", [-1])]

    def predict(self, inputs, context):
        pass_gate(context)
        return {"y": list(map(len, inputs["x"]))}
"""
)
LONG = "a" * MIB


def v2(text, **parameters):
    return {"inputs": [tensor("x", "BYTES", [text], [1])], "parameters": parameters}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """In this process, so that the tests can lower its limits and hold its threads."""
    root = tmp_path_factory.mktemp("models")
    write_model(root / "m", LENGTHS, IN_A_THREAD)
    write_model(root / "rows", GATED, IN_A_THREAD)
    write_ensemble(root / "chain", "STRING", "-1")
    limits = {"max_request_bytes": 8 * MIB, "max_upload_bytes": 8 * MIB}
    with Server(root, http_port=0, grpc_port=None, metrics_port=0, **limits) as running:
        yield Client(running.http_port, 0, running.metrics_port)


@contextmanager
def busy(server, path, gate, **parameters):
    """Gives a function that sends a request from another thread."""
    with ThreadPoolExecutor(8) as threads:
        try:
            threads.submit(server.request, "POST", path, v2("", gate=str(gate), **parameters))
            wait_for(gate.with_suffix(".reached").exists)
            yield lambda path, body: threads.submit(server.request, "POST", path, body)
        finally:
            gate.touch()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v2/models/m/infer", v2(LONG)),
        ("/v2/models/chain/infer", v2(LONG)),
        ("/predictions/m", LONG),
        ("/v1/models/m:predict", {"instances": [LONG]}),
        ("/v2/models/m/generate", {"x": LONG}),
    ],
    ids=lambda each: each if str(each).startswith("/") else "",
)
def test_the_queue_counts_the_contents_of_bytes(server, monkeypatch, tmp_path, path, body):
    monkeypatch.setattr(scheduler, "MAX_QUEUE_BYTES", 2.5 * MIB)
    with busy(server, "/v2/models/m/infer", tmp_path / "gate") as send:
        queued = [send(path, body) for _ in range(2)]
        wait_for(lambda: depth(server, "m") == 2)
        assert server.request("POST", path, body).status == 503
    assert [each.result().status for each in queued] == [200, 200]


def test_an_ensembles_sequence_has_a_bounded_queue(server, monkeypatch, tmp_path):
    monkeypatch.setattr(ensemble, "MAX_QUEUE_BYTES", 2.5 * MIB)
    path, body = "/v2/models/chain/infer", v2(LONG, sequence_id=7)
    with busy(server, path, tmp_path / "gate", sequence_id=7) as send:
        queued = [send(path, body) for _ in range(2)]
        wait_for(lambda: depth(server, "chain") == 2)
        assert server.request("POST", path, body).status == 503
    assert [each.result().data for each in queued] == [{"y": [MIB]}] * 2
    assert depth(server, "chain") == 0


def test_millions_of_empty_rows_are_refused(server):
    reply = server.post("rows", tensor("x", "INT64", [], [1 << 24, 0]))
    assert (reply.status, "no values" in reply.error) == (400, True)
    assert len(server.post("rows", tensor("x", "INT64", [], [20, 0])).data["batch"]) == 20


def test_small_work_passes_large_and_abandoned_work_is_dropped(server, monkeypatch):
    sizes, inflate = [], decode_pool.inflate
    monkeypatch.setattr(
        decode_pool, "inflate", lambda b, *a: sizes.append(len(b)) or inflate(b, *a)
    )
    *_, thread = decode_pool._THREADS.values()
    thread.submit((free := threading.Event()).wait, 60)
    small = gzip.compress(json.dumps(v2("abc")).encode())
    try:
        with Wire(server) as wire:
            wire.send(
                post(b"x\n" + b"a\n" * 2 * MIB, "Content-Type: text/csv", path="/predictions/m")
            )
            wait_for(lambda: not thread._work_queue.empty())
            reply = server.request(
                "POST", "/v2/models/m/infer", small, {"Content-Encoding": "gzip"}
            )
            assert reply.data == {"y": [3]}
        # There is room for this only once the other has gone.
        padded = json.dumps({"name": "nobody"}).ljust(7 * MIB)
        wait_for(lambda: server.request("POST", "/nowhere", padded).status == 404)
    finally:
        free.set()
    thread.submit(int).result()
    assert sizes == [len(small)]


def test_a_body_that_runs_out_of_memory_gives_its_room_back(server, monkeypatch):
    class Full(io.BytesIO):
        def write(self, piece):
            if self.tell() > 6 * MIB:
                raise MemoryError
            return super().write(piece)

    body = json.dumps(v2("abc")).ljust(7 * MIB)
    with monkeypatch.context() as patch:
        patch.setattr(uploads, "io", SimpleNamespace(BytesIO=Full))
        assert server.request("POST", "/v2/models/m/infer", body).status == 500
    assert server.request("POST", "/v2/models/m/infer", body).data == {"y": [3]}


def test_pipelined_bodies_wait_in_the_socket_and_not_in_the_room_for_uploads(server, tmp_path):
    path, gate = "/v2/models/m/infer", tmp_path / "gate"
    large = post(json.dumps(v2("abc")).ljust(3 * MIB).encode(), path=path)
    with Wire(server) as wire, ThreadPoolExecutor(1) as thread:
        thread.submit(
            wire.send, post(json.dumps(v2("", gate=str(gate))).encode(), path=path) + large * 6
        )
        wait_for(gate.with_suffix(".reached").exists)
        assert server.request("POST", "/nowhere", " " * 7 * MIB).status == 404
        gate.touch()
        assert [wire.reply().data["y"] for _ in range(7)] == [[0]] + [[3]] * 6
