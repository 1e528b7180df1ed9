import http.client
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest
from tritonclient.http import InferenceServerClient, InferInput

from gates import GATED, held, rows
from harness import serve, wait_for, write_model

NEEDS_A_FILE = """
    def load(self):
        (self.path / "needed").read_text()
"""
SLEEPS = """
import asyncio, os

class Sleeps(Model):
    async def predict(self, inputs, context):
        await asyncio.sleep(int(inputs["x"][0, 0]))
        return {"pid": [os.getpid()]}
"""
LOOKS_LATE = """
    def report_ready(self):
        return True

    def predict(self, inputs, context):
        pass_gate(context)
        (self.path / "seen").write_text(str([each.cancelled for each in context.requests]))
        return {"y": inputs["x"]}
"""
COLLECTS = """
import gc, weakref

class Knot:
    def __init__(self):
        self.itself = self

class Collects(Model):
    def load(self):
        self.kept, self.dropped = Knot(), weakref.ref(Knot())

    def predict(self, inputs, context):
        later = weakref.ref(Knot())
        gc.collect()
        walked = any(each is self.kept for each in gc.get_objects())
        return {"walked": [walked], "freed": [self.dropped() is None, later() is None]}
"""
HOLDS_THE_GIL = """
import ctypes, subprocess, sys

class HoldsTheGil(Model):
    def load(self):
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(170)"])
        print("holding the GIL")
        ctypes.PyDLL(None).sleep(170)

    def predict(self, inputs, context):
        return inputs
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def server(root):
    write_model(root / "victim", GATED)
    write_model(root / "bystander", GATED)
    write_model(root / "hangs", GATED, "timeout_ms = 1500")
    write_model(root / "thread", GATED, 'timeout_ms = 1500\nisolation = "thread"')
    write_model(root / "sleeps", SLEEPS, "timeout_ms = 1500")
    (write_model(root / "fragile", GATED + NEEDS_A_FILE) / "needed").touch()
    write_model(root / "looks-late", GATED + LOOKS_LATE)
    write_model(root / "collects", COLLECTS)
    with serve(root) as running:
        yield running


def pid_of(server, model):
    return server.post(model, rows(0)).data["pid"][0]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(("value", "how"), [(-2, "exited with status 3"), (-3, "signal 11")])
def test_a_worker_that_dies_is_replaced(server, value, how):
    victim, bystander = pid_of(server, "victim"), pid_of(server, "bystander")
    reply = server.post("victim", rows(value))
    assert reply.status == 500
    assert how in reply.error
    assert pid_of(server, "victim") != victim
    assert pid_of(server, "bystander") == bystander


def test_collections_skip_what_a_model_loaded_and_still_free_its_garbage(server):
    assert server.post("collects", rows(0)).data == {"walked": [False], "freed": [True, True]}


def test_an_idle_worker_does_not_hold_its_last_inputs(server):
    worker, size = psutil.Process(pid_of(server, "sleeps")), 48 << 20
    before = worker.memory_info().rss
    with InferenceServerClient(f"127.0.0.1:{server.http_port}") as client:
        x = InferInput("x", [1, size // 4], "FP32")
        client.infer("sleeps", [x.set_data_from_numpy(np.zeros(x.shape(), "f4"))])
    wait_for(lambda: worker.memory_info().rss < before + size // 2)


def test_queued_requests_wait_for_the_replacement(server, tmp_path):
    with held(server, "victim", tmp_path) as model:
        queued = model.queue(rows(4))
        os.kill(model.pid, signal.SIGKILL)
        assert model.call.result().status == 500
        assert queued.result().data["y"] == [8]


def test_a_call_that_the_worker_never_read_runs_on_its_replacement(server):
    pid = pid_of(server, "victim")
    before = server.metric("kserve_v2_executions_total", model="victim")
    os.kill(pid, signal.SIGSTOP)
    wait_for(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    with ThreadPoolExecutor() as threads:
        call = threads.submit(server.post, "victim", rows(4))
        wait_for(lambda: server.metric("kserve_v2_executions_total", model="victim") > before)
        os.kill(pid, signal.SIGKILL)
    assert call.result().data["y"] == [8]


def test_a_model_is_not_ready_until_a_replacement_loads(server, root):
    (root / "fragile" / "needed").unlink()
    server.post("fragile", rows(-2))
    wait_for(lambda: "failed to load again" in server.log)
    refused = server.post("fragile", rows(1))
    assert refused.status == 503
    assert "FileNotFoundError" in refused.error
    assert server.get("/v2/models/fragile/ready").status == 503
    assert server.get("/v2/health/ready").json["ready"] is False
    (root / "fragile" / "needed").touch()
    wait_for(lambda: server.get("/v2/health/ready").status == 200)
    assert server.post("fragile", rows(1)).data["y"] == [2]


def test_a_hung_worker_is_replaced(server, tmp_path):
    with held(server, "hangs", tmp_path) as model:
        assert model.call.result().status == 504
        assert "timeout_ms" in model.call.result().error
        assert pid_of(server, "hangs") != model.pid


def test_a_batched_model_sees_a_cancellation_that_came_before_it_looked(server, root, tmp_path):
    gate, seen = tmp_path / "gate", root / "looks-late/seen"
    caller = http.client.HTTPConnection(server.http)
    body = {"inputs": [rows(1)], "parameters": {"gate": str(gate)}}
    caller.request("POST", "/v2/models/looks-late/infer", json.dumps(body))
    wait_for(gate.with_suffix(".reached").exists)
    caller.close()
    labels = {"model": "looks-late", "outcome": "cancelled"}
    wait_for(lambda: server.metric("kserve_v2_requests_total", **labels))
    # The probe follows the cancellation on one socket, so the worker has heard by its answer.
    assert server.get("/v2/models/looks-late/ready").status == 200
    gate.touch()
    assert wait_for(lambda: seen.exists() and seen.read_text()) == "[True]"
    assert server.post("looks-late", rows(7), outputs=[{"name": "y"}]).data == {"y": [7]}


def test_an_async_call_is_cancelled_instead(server):
    pid = pid_of(server, "sleeps")
    assert server.post("sleeps", rows(170)).status == 504
    assert pid_of(server, "sleeps") == pid


def test_a_hung_thread_is_not_ready_until_it_returns(server, tmp_path):
    with held(server, "thread", tmp_path) as model:
        assert model.pid == server.process.pid
        assert model.call.result().status == 504
        assert server.get("/v2/models/thread/ready").status == 503
    assert server.post("thread", rows(1)).data["y"] == [2]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_worker_outlives_the_server(tmp_path, number):
    with serve(write_model(tmp_path / "m", HOLDS_THE_GIL), ready=False) as server:
        wait_for(lambda: "holding the GIL" in server.log)
        assert server.get("/v2/health/live").status == 200
        assert server.get("/v2/health/ready").status == 503
        assert server.post("m", rows(1)).status == 503
        family = psutil.Process(server.process.pid).children(recursive=True)
        assert len(family) >= 2
        server.process.send_signal(number)
        wait_for(lambda: not any(map(is_alive, family)), "the workers to end")


def test_sigterm_answers_accepted_requests_and_then_unloads(tmp_path):
    unloads = "\n    def unload(self):\n        print('unloaded')\n"
    with serve(write_model(tmp_path / "m", GATED + unloads)) as server:
        with held(server, "m", tmp_path) as model:
            queued = model.queue(rows(3))
            server.process.terminate()
        assert (model.call.result().status, queued.result().data["y"]) == (200, [6])
        assert server.process.wait(60) == 0
        assert server.log.endswith("unloaded\n")
