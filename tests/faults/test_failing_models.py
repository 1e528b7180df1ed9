"""Workers that die, hang or hold the GIL, and reloads under traffic."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from faults.callers import depth, traffic, wait_for_more
from gates import GATED
from harness import wait_for, write_model

NEEDS_A_FILE = """
    def load(self):
        (self.path / "needed").read_text()
"""
LOADS_AT_A_GATE = """
    def load(self):
        while not (self.path / "open").exists():
            time.sleep(0.01)
"""


def control(server, model, action="load"):
    return server.request("POST", f"/v2/repository/models/{model}/{action}")


def probes_answer(server):
    paths = ["/v2/health/live", "/v2/health/ready", "/metrics"]
    return [server.get(path).status for path in paths] == [200] * 3


@pytest.mark.parametrize(("value", "how"), [(-2, "status 3"), (-3, "signal 11")])
def test_a_worker_that_dies_hurts_no_other_model(caller, value, how):
    bystander = caller.ask("bystander", [[0]])["pid"]
    answer = caller.ask("gated", [[value]])
    assert answer.status == 500
    assert how in answer.error
    assert caller.ask("gated", [[4]])["y"] == [8]
    assert caller.ask("bystander", [[0]])["pid"] == bystander


def test_a_kill_fails_the_running_request_and_not_the_queued(server, caller, tmp_path):
    with ThreadPoolExecutor() as threads:
        running = threads.submit(caller.ask, "gated", [[1]], gate=str(tmp_path / "gate"))
        wait_for((tmp_path / "gate.reached").exists)
        queued = threads.submit(caller.ask, "gated", [[2]])
        wait_for(lambda: depth(server, "gated") == 1)
        os.kill(int((tmp_path / "gate.reached").read_text()), signal.SIGKILL)
    assert (running.result().status, queued.result()["y"]) == (500, [4])


def test_a_crash_loop_is_unready_until_it_ends(server, caller, root):
    needed = write_model(root / "fragile", GATED + NEEDS_A_FILE) / "needed"
    needed.touch()
    assert control(server, "fragile").status == 200
    needed.unlink()
    caller.ask("fragile", [[-2]])
    queued = caller.ask("fragile", [[1]])
    assert (queued.status, "not ready" in queued.error) == (503, True)
    assert server.get("/v2/health/ready").status == 503
    assert caller.ask("bystander", [[1]])["y"] == [2]
    needed.touch()
    wait_for(lambda: server.get("/v2/health/ready").status == 200)
    assert caller.ask("fragile", [[1]])["y"] == [2]
    control(server, "fragile", "unload")
    (root / "fragile" / "model.py").unlink()


@pytest.mark.parametrize("over", ["rest", "fast", "aio"])
def test_a_hung_call_times_out_and_its_worker_is_replaced(caller, tmp_path):
    before = caller.ask("hangs", [[1]])["pid"]
    answer = caller.ask("hangs", [[1]], gate=str(tmp_path / "never"))
    assert answer.status == 504
    assert "timeout_ms" in answer.error
    assert caller.ask("hangs", [[1]])["pid"] != before


def test_probes_answer_while_a_model_holds_the_gil(server, caller, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as threads:
        call = threads.submit(caller.ask, "gil", [[7]], pipe=str(pipe))
        with pipe.open("wb"):  # This returns once the model has opened its end.
            assert probes_answer(server)
            assert caller.ask("bystander", [[1]])["y"] == [2]
            assert not call.done()
    assert call.result()["y"] == [7]


def test_a_long_load_leaves_the_server_ready_and_an_unload_ends_its_worker(server, caller, root):
    front = psutil.Process(server.process.pid)
    before = set(front.children(recursive=True))
    gate = write_model(root / "slow", GATED + LOADS_AT_A_GATE) / "open"
    gate.unlink(missing_ok=True)
    with ThreadPoolExecutor() as threads:
        loading = threads.submit(control, server, "slow")
        try:
            wait_for(lambda: set(front.children(recursive=True)) - before, "the worker to start")
            assert probes_answer(server)
            assert caller.ask("bystander", [[1]])["y"] == [2]
        finally:
            gate.touch()
    assert loading.result().status == 200
    (pid,) = caller.ask("slow", [[1]])["pid"]
    control(server, "slow", "unload")
    wait_for(lambda: not psutil.pid_exists(pid), "the worker to end")


def test_reloads_good_and_broken_fail_no_request(server, caller, root):
    with traffic(caller, "gated") as answers:
        assert control(server, "gated").status == 200
        wait_for_more(answers)
        try:
            write_model(root / "gated", "def broken(")
            assert "SyntaxError" in control(server, "gated").error
            wait_for_more(answers)
        finally:
            write_model(root / "gated", GATED)
    assert len({answer["pid"][0] for answer in answers}) == 2
