from concurrent.futures import ThreadPoolExecutor

import pytest

from engine.repository.control import (
    BROKEN,
    LoadGate,
    factor,
    has_ended,
    is_ready,
    load,
    states,
    unload,
    write_copy,
    write_ensemble,
)
from harness import FREE_PORTS, run, serve, wait_for

EXPLICIT = "--model-control-mode=explicit"


@pytest.fixture
def models(tmp_path):
    write_copy(tmp_path / "models/good", 2)
    write_copy(tmp_path / "models/bad", 3, BROKEN)
    return tmp_path / "models"


def test_a_failure_at_the_start_keeps_the_server_unready_until_it_is_put_right(models):
    with serve(models, EXPLICIT, "--load-model=*", "--exit-on-error=false") as server:
        assert (factor(server, "good"), is_ready(server)) == (2, False)
        write_copy(models / "bad", 3)
        assert load(server, "bad").status == 200
        assert is_ready(server)


def test_lax_readiness_overlooks_it_and_mode_none_takes_no_calls(models):
    with serve(models, "--exit-on-error=false", "--strict-readiness=false") as server:
        assert is_ready(server) and states(server, "bad") == {"1": "UNAVAILABLE"}
        assert load(server, "good").status == unload(server, "good").status == 503
        assert factor(server, "good") == 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([EXPLICIT, "--load-model=bad"], "the weights are missing"),
        ([EXPLICIT, "--load-model=goood"], "good"),
        (["--load-model=good"], "needs --model-control-mode explicit"),
    ],
)
def test_a_bad_start_ends_the_process(models, flags, words):
    done = run("serve", models, *FREE_PORTS, *flags)
    assert done.returncode == 1 and words in done.stdout and "Traceback" not in done.stdout


@pytest.mark.parametrize("at_start", [True, False])
def test_a_signal_does_not_wait_for_a_load(models, tmp_path, at_start):
    gate = LoadGate(tmp_path)
    write_copy(models / "slow", 1, gate.code)
    flags = [EXPLICIT, "--exit-timeout-secs=600", *["--load-model=slow"] * at_start]
    with ThreadPoolExecutor() as threads, serve(models, *flags, ready=not at_start) as server:
        call = threads.submit(load, server, "slow")
        pid = gate.reached()
        assert (states(server, "slow"), is_ready(server)) == ({"1": "LOADING"}, not at_start)
        server.process.terminate()
        assert server.process.wait(15) == 0
        assert call.result().status == 503 and "stopping" in call.result().error
        wait_for(lambda: has_ended(pid), "the worker to end")
        assert "Traceback" not in server.log


def test_check_gives_a_verdict_on_each_model(models):
    write_ensemble(models / "chain", "good", "good")
    (models / "notes").mkdir()
    (models / "typo/1").mkdir(parents=True)
    (models / "typo/config.pbtxt").write_text('backend: "python"\nmax_batch_sise: 1\n')
    done = run("check", models)
    assert done.returncode == 1 and done.stdout.endswith("2 served, 2 cannot run\n")
    for words in ("served      chain", "cannot run  bad", "weights are missing", "pbtxt, line 2"):
        assert words in done.stdout
    assert f"skipped     {models / 'notes'}" in done.stdout
    done = run("check", models / "good")
    assert done.returncode == 0 and done.stdout.endswith("1 served, 0 cannot run\n")
