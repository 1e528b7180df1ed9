"""Models that load on their first call, on a server with room for all."""

import gzip
import json
import queue
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc
from tritonclient.utils import InferenceServerException

from engine.repository.control import (
    BROKEN,
    LoadGate,
    factor,
    index,
    is_ready,
    load,
    pid_of,
    put,
    states,
    unload,
    write_copy,
    write_ensemble,
)
from gates import rows
from harness import ROOT, Client, run, serve, tensor, triton_inputs, wait_for, write_model
from kserve_v2 import Server
from kserve_v2.engine.repository.finder import Finder

X = {"x": np.array([[1]])}
EMBED = {"model": "cold", "input": "a"}
V1 = {"instances": [[1]]}
RELAY = """
class Relay(Model):
    def predict(self, inputs, context):
        return self.server.infer("callee", inputs, outputs=["y"]).outputs
"""
TOTAL = """
class Total(Model):
    sequences = True

    def predict(self, inputs, context):
        state = context.request.sequence.state
        state["digits"] = state.get("digits", 0) * 10 + inputs["x"]
        return {"y": state["digits"]}
"""
COUNT = """
class Count(Model):
    inputs = [TensorSpec("x", "INT64", [1, 1])]

    def predict(self, inputs, context):
        for n in range(40):
            yield {"y": inputs["x"] + n}
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("on-demand")


@pytest.fixture(scope="module")
def server(models):
    """It starts on an empty folder."""
    with serve(models, "--model-control-mode=on-demand", "--repository-poll-secs=0.2") as running:
        yield running


def waiting(server):
    return server.metric("kserve_v2_load_queue_depth")


def over_grpc(server, method, *arguments):
    with tritonclient.grpc.InferenceServerClient(server.grpc) as client:
        return getattr(client, method)(*arguments)


def posted(server, path, body):
    return server.request("POST", path, body, {"content-type": "application/json"}).json


def zipped(server, path):
    body = gzip.compress(json.dumps({"inputs": [rows(1)]}).encode())
    return server.request("POST", path, body, {"content-encoding": "gzip"})


CALLS = {
    "json": lambda s: s.post("cold", rows(1)).data["y"] == [7],
    "binary": lambda s: s.infer("cold", X, over="http")["y"] == 7,
    "grpc": lambda s: s.infer("cold", X)["y"] == 7,
    "version": lambda s: factor(s, "cold/versions/1") == 7,
    "gzip": lambda s: zipped(s, "/v2/models/cold/infer").data["y"] == [7],
    "v1": lambda s: posted(s, "/v1/models/cold:predict", V1)["predictions"][0]["y"] == [7],
    "predictions": lambda s: posted(s, "/predictions/cold", {"x": [[1]]})["y"] == [[7]],
    "metadata": lambda s: s.get("/v2/models/cold").json["inputs"][0]["name"] == "x",
    "config": lambda s: s.get("/v2/models/cold/config").json["max_batch_size"] == 8,
    "grpc metadata": lambda s: over_grpc(s, "get_model_metadata", "cold").versions == ["1"],
    "grpc config": lambda s: over_grpc(s, "get_model_config", "cold").config.max_batch_size == 8,
    "no version": lambda s: "no version" in s.get("/v2/models/cold/versions/2").error,
    "openai": lambda s: "embed" in posted(s, "/v1/embeddings", EMBED)["error"]["message"],
    "bad input": lambda s: s.post("cold", tensor("z", "INT64", [[1]])).status == 400,
}


def test_callers_on_every_route_wait_for_one_load(server, models, tmp_path):
    gate = LoadGate(tmp_path)
    write_copy(models / "cold", 7, gate.code)
    write_copy(models / "warm", 2)
    assert factor(server, "warm") == 2
    with ThreadPoolExecutor(len(CALLS)) as threads:
        calls = {name: threads.submit(call, server) for name, call in CALLS.items()}
        try:
            wait_for(lambda: waiting(server) == len(CALLS), "every call to wait")
            gate.reached()
            assert (factor(server, "warm"), is_ready(server)) == (2, True)
            assert states(server, "cold") == {"1": "LOADING"}
        finally:
            gate.open()
        assert [name for name, call in calls.items() if not call.result()] == []
    (entry,) = index(server, "cold")
    assert (entry["state"], entry["loads"], entry["evictions"]) == ("READY", 1, 0)
    assert entry["memory_bytes"] > 100_000 < server.metric("kserve_v2_model_memory_bytes")
    assert server.metric("kserve_v2_model_loads_total", model="cold") == 1
    guide = (ROOT / "docs/guides/many-models.md").read_text()
    assert len([server.metric(name) for name in re.findall(r"`(kserve_v2_\w+)`", guide)]) == 6
    assert "cold" in [each.name for each in over_grpc(server, "get_model_repository_index").models]


def test_a_wait_ends_with_its_deadline_or_its_queue_and_the_load_goes_on(server, models, tmp_path):
    gate = LoadGate(tmp_path)
    put(models / "slow/model.toml", "max_queue_size = 1")
    write_copy(models / "slow", 3, gate.code)
    with ThreadPoolExecutor(1) as threads:
        try:
            late = server.post("slow", rows(1), parameters={"timeout": 1000})
            assert (late.status, "still loading" in late.error) == (503, True)
            with pytest.raises(InferenceServerException, match="still loading"):
                server.infer("slow", X, timeout=1000)
            with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
                server.infer("slow", X, client_timeout=0.05)
            wait_for(lambda: waiting(server) == 0, "the caller to leave")
            patient = threads.submit(factor, server, "slow")
            wait_for(lambda: waiting(server) == 1)
            full = server.post("slow", rows(1))
            assert (full.status, "is full" in full.error) == (503, True)
        finally:
            gate.open()
        assert patient.result() == 3
    assert server.metric("kserve_v2_requests_total", model="slow") == 1


def test_ensembles_and_models_load_what_they_call(server, models):
    write_copy(models / "step", 2)
    write_copy(models / "callee", 5)
    write_ensemble(models / "twice", "step", "step")
    write_model(models / "relay", RELAY)
    assert (factor(server, "twice"), factor(server, "relay")) == (4, 5)
    assert unload(server, "step").status == 200
    assert factor(server, "twice") == 4


def test_a_stream_keeps_its_order_through_a_load(server, models):
    write_model(models / "total", TOTAL)
    write_model(models / "count", COUNT)
    write_copy(models / "first", 1)
    replies = queue.Queue()
    with tritonclient.grpc.InferenceServerClient(server.grpc) as client:
        client.start_stream(lambda result, error: replies.put(error or result.as_numpy("y").item()))

        def send(model, x, **options):
            inputs = triton_inputs(tritonclient.grpc, {"x": np.array([[x]])})
            client.async_stream_infer(model, inputs, outputs=[y], **options)

        y = tritonclient.grpc.InferRequestedOutput("y")
        send("first", 9)
        assert replies.get(timeout=60) == 9
        for digit in range(1, 6):
            send("total", digit, sequence_id=1, sequence_start=digit == 1, sequence_end=digit == 5)
        assert [replies.get(timeout=60) for _ in range(5)] == [1, 12, 123, 1234, 12345]
        send("count", 0)
        assert [replies.get(timeout=60) for _ in range(40)] == list(range(40))
    assert unload(server, "count").status == 200
    events = server.request("POST", "/v2/models/count/generate_stream", {"x": 0}).body
    assert events.count(b"data: ") == 40
    assert "unknown model" in posted(server, "/v2/models/nothing/generate_stream", {})["error"]


def test_probes_and_the_console_load_nothing(server, models):
    write_copy(models / "asleep", 2)
    write_copy(models / "also-asleep", 2)  # /invocations would call a model that is alone.
    for path in ("/v2/models/asleep/ready", "/v1/models/asleep", "/ui/api/server", "/openapi.json"):
        assert server.get(path).status == 200
    assert over_grpc(server, "is_model_ready", "asleep")
    for path in ("asleep/stats", "asleep/versions/2/ready", "nothing/ready"):
        assert server.get(f"/v2/models/{path}").status == 404
    server.get("/ui/api/model?name=asleep")
    assert server.request("POST", "/invocations", {"inputs": [[1]]}).status == 404
    assert index(server, "asleep") == [
        {"name": "asleep", "state": "UNAVAILABLE", "reason": "unloaded"}
    ]
    assert "asleep" in server.get("/v2/models").json["models"]


def test_a_failed_load_is_tried_again_later(server, models, tmp_path):
    tries = tmp_path / "tries"
    write_copy(models / "broken", 2, f"open({str(tries)!r}, 'a').write('x'); {BROKEN}")
    replies = [server.post("broken", rows(1)) for _ in range(20)]
    assert {(r.status, r.headers["retry-after"]) for r in replies} == {(503, "1")}
    assert all("the weights are missing" in each.error for each in replies)
    assert len(tries.read_text()) < 10
    assert is_ready(server)
    assert unload(server, "broken").status == 200
    assert "the weights are missing" in server.post("broken", rows(1)).error
    write_copy(models / "broken", 6)
    wait_for(lambda: factor(server, "broken") == 6, "the next try")


def test_a_loaded_model_follows_its_files(server, models):
    write_copy(models / "changing", 2)
    assert load(server, "changing").status == 200
    pid = pid_of(server, "changing")
    write_copy(models / "changing", 3)
    wait_for(lambda: factor(server, "changing") == 3, "the new copy")
    assert pid_of(server, "changing") != pid
    assert "would be lost" in load(server, "changing", config={}).error
    shutil.move(models / "changing", models / ".gone")
    wait_for(lambda: factor(server, "changing") == "404", "the model to go")
    assert index(server, "changing") == []


def test_the_start_and_unknown_names_read_no_model(tmp_path, monkeypatch):
    for number in range(50):
        write_copy(tmp_path / f"m{number}", 2)
    write_copy(tmp_path / "folder", 1)
    put(tmp_path / "folder/model-settings.json", '{"name": "iris", "implementation": "model.M"}')
    read, real = [], Finder._read
    monkeypatch.setattr(Finder, "_read", lambda *a: read.append(a[1].name) or real(*a))
    with Server(tmp_path, model_control_mode="on-demand", http_port=0, grpc_port=None) as running:
        client = Client(running.http_port, 0)
        assert {"iris", "m49"} < set(client.get("/v2/models").json["models"])
        assert {factor(client, name) for name in ("m50", "..", "m1%00", "M1")} == {"404"}
        assert read == ["folder"]
        assert b"model=" not in client.get("/metrics").body
        assert factor(client, "m7") == 2
        assert read == ["folder", "m7"]


def test_a_call_that_waits_is_answered_and_logged_before_the_server_stops(tmp_path):
    gate = LoadGate(tmp_path)
    write_copy(tmp_path / "last", 3, gate.code)
    flags = ("--model-control-mode=on-demand", "--access-log", "--grpc-engine=aio")
    with serve(tmp_path, *flags) as server, ThreadPoolExecutor(1) as threads:
        call = threads.submit(server.infer, "last", X)
        try:
            gate.reached()
            server.process.terminate()
            wait_for(lambda: not is_ready(server), "the server to begin stopping")
        finally:
            gate.open()
        assert (call.result()["y"], server.process.wait(60)) == (3, 0)
        assert server.log.count("call answered with") == 1


def test_the_flags_need_the_mode(tmp_path):
    result = run("serve", tmp_path, "--idle-unload-secs=5")
    assert "--idle-unload-secs needs --model-control-mode on-demand" in result.stdout
