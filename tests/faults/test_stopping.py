"""SIGTERM and SIGKILL under load."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from tritonclient.grpc.service_pb2 import ServerReadyRequest

from faults.callers import RestCaller, caller_of, depth, traffic, wait_for_more
from front.http.raw_http import Wire
from gates import GATED, held
from harness import serve, wait_for, write_model

both_engines = pytest.mark.parametrize("engine", ["fast", "aio"])


@pytest.fixture
def models(tmp_path):
    write_model(tmp_path / "models/held", GATED)
    write_model(tmp_path / "models/busy", GATED)
    return tmp_path / "models"


@both_engines
def test_sigterm_answers_all_that_was_accepted(models, tmp_path, engine):
    flags = f"--grpc-engine={engine}", "--exit-timeout-secs=150"
    with serve(models, *flags) as server, caller_of(server) as over_grpc, Wire(server) as idle:
        over_rest = RestCaller(server)
        with ThreadPoolExecutor(8) as threads, held(server, "held", tmp_path) as model:
            callers = [over_rest, over_grpc] * 4
            queued = [threads.submit(each.ask, "held", [[n]]) for n, each in enumerate(callers)]
            wait_for(lambda: depth(server, "held") == 8)
            with traffic(over_rest, "busy") as by_rest, traffic(over_grpc, "busy", 16) as by_grpc:
                server.process.terminate()
                wait_for(lambda: by_rest[-1].status == by_grpc[-1].status == 503, "refusals")
                assert server.get("/v2/health/ready").status == 503
                assert server.get("/v2/health/live").status == 200
        assert {answer.status for answer in by_rest} == {200, 503}
        # grpcio's server cancels the calls that it had yet to hand over.
        lost = {"CANCELLED"} if engine == "aio" else set()
        assert {answer.status for answer in by_grpc} - lost == {200, 503}
        assert [call.result()["y"] for call in queued] == [[2 * n] for n in range(8)]
        assert model.call.result().status == 200
        assert server.process.wait(60) == 0
        assert idle.is_closed()


@both_engines
def test_a_shutdown_delay_serves_on_while_unready(models, engine):
    flags = f"--grpc-engine={engine}", "--shutdown-delay-secs=150"
    with serve(models / "busy", *flags) as server, caller_of(server) as over_grpc:
        with traffic(RestCaller(server), "busy") as by_rest, traffic(over_grpc, "busy") as by_grpc:
            server.process.terminate()
            wait_for(lambda: server.get("/v2/health/ready").status == 503)
            assert not over_grpc.stub.ServerReady(ServerReadyRequest()).ready
            wait_for_more(by_rest)
            wait_for_more(by_grpc)
        assert {answer.status for answer in by_rest + by_grpc} == {200}
        server.process.terminate()  # A second signal does not wait.
        assert server.process.wait(40) == 0


@both_engines
def test_the_exit_timeout_ends_a_call_that_runs_on(models, tmp_path, engine):
    flags = f"--grpc-engine={engine}", "--exit-timeout-secs=0.3"
    with serve(models / "held", *flags) as server, caller_of(server) as over_grpc:
        with ThreadPoolExecutor() as threads:
            call = threads.submit(over_grpc.ask, "held", [[1]], gate=str(tmp_path / "gate"))
            wait_for((tmp_path / "gate.reached").exists)
            server.process.terminate()
            assert call.result().status == 503
        assert server.process.wait(40) == 0


def test_sigkill_leaves_no_worker_and_no_shared_memory(models, tmp_path):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    with serve(models) as server, caller_of(server) as caller, held(server, "held", tmp_path):
        assert len(caller.ask("busy", np.ones((1, 1 << 18), np.int64))["y"]) == 1 << 18
        workers = psutil.Process(server.process.pid).children(recursive=True)
        mapped = "".join(Path(f"/proc/{each.pid}/maps").read_text() for each in workers)
        assert "/memfd:" in mapped  # It has no name, so it ends with its last process.
        assert "/dev/shm/" not in mapped
        server.process.kill()
        wait_for(lambda: not any(map(is_alive, workers)), "the workers to end")
