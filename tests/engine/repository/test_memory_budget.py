"""Models that load on demand, on a server with room for two."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from engine.repository.control import (
    factor,
    has_ended,
    index,
    pid_of,
    put,
    unload,
    write_copy,
    write_ensemble,
)
from gates import held, rows
from harness import serve, wait_for

MB = 1 << 20
LIMIT = 280 * MB
FACTORS = {"a": 2, "b": 3, "c": 5, "d": 7, "pinned": 11, "chat": 13}
GROWS = f"""
def predict(self, inputs, context, plain=Gated.predict):
    self.ballast = np.ones({190 * MB}, "u1")
    return plain(self, inputs, context)

Gated.predict = predict
"""


def ballast(megabytes):
    return f"ballast = np.ones({megabytes * MB}, 'u1')"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    models = tmp_path_factory.mktemp("tight")
    for name, times in FACTORS.items():
        write_copy(models / name, times, ballast(90))
    put(models / "pinned/model.toml", "pinned = true")
    put(models / "chat/model.toml", "sequences = true")
    write_copy(models / "huge", 2, ballast(300))
    write_copy(models / "grows", 2, GROWS)
    write_ensemble(models / "both", "a", "b")
    flags = ("--model-control-mode=on-demand", f"--max-model-memory-bytes={LIMIT}")
    with serve(models, *flags) as server:
        yield server


@pytest.fixture
def server(running):
    for name in loaded(running):
        assert unload(running, name).status == 200
    return running


def loaded(server):
    entries = server.request("POST", "/v2/repository/index", {"ready": True}).json
    return {each["name"] for each in entries}


def workers_memory(server):
    family = psutil.Process(server.process.pid).children(recursive=True)
    return sum(each.memory_full_info().pss for each in family)


def test_the_least_recently_used_model_makes_room(server):
    _, second, _ = (pid_of(server, name) for name in "aba")
    assert factor(server, "c") == 5
    assert loaded(server) == {"a", "c"}
    assert has_ended(second)
    assert (
        180 * MB < workers_memory(server) <= server.metric("kserve_v2_memory_used_bytes") + 9 * MB
    )
    assert server.metric("kserve_v2_memory_used_bytes") <= LIMIT
    assert index(server, "b")[0]["evictions"] == 1
    assert server.metric("kserve_v2_model_evictions_total", model="b") == 1
    assert factor(server, "b") == 3


def test_a_busy_or_pinned_model_stays(server, tmp_path):
    assert factor(server, "pinned") == 11
    with held(server, "a", tmp_path) as busy:
        refused = server.post("b", rows(1))
        assert (refused.status, refused.headers["retry-after"]) == (503, "1")
        assert "no room" in refused.error
    assert busy.call.result().status == 200
    assert factor(server, "b") == 3
    assert loaded(server) == {"pinned", "b"}


def test_an_open_sequence_keeps_its_model(server):
    def chat(**flags):
        return server.post("chat", rows(1), parameters={"sequence_id": 1, **flags}).data["y"]

    assert chat(sequence_start=True) == [13]
    assert [factor(server, name) for name in "ab"] == [2, 3]
    assert chat(sequence_end=True) == [13]
    assert loaded(server) == {"chat", "b"}


def test_an_ensemble_goes_with_its_step_and_comes_back(server):
    assert (factor(server, "both"), factor(server, "c")) == (6, 5)
    assert loaded(server) == {"b", "c"}
    assert factor(server, "both") == 6


def test_a_model_that_can_never_fit_is_refused_and_evicts_none(server):
    assert factor(server, "a") == 2
    for _ in range(2):
        assert "raise --max-model-memory-bytes" in server.post("huge", rows(1)).error
    assert loaded(server) == {"a"}
    assert workers_memory(server) < LIMIT


def test_a_model_that_grows_pushes_others_out(server):
    assert (factor(server, "a"), factor(server, "grows")) == (2, 2)
    wait_for(lambda: loaded(server) == {"grows"}, "the other to be evicted")


def test_callers_who_compete_for_the_room_get_only_right_answers(server):
    names = "abcdbadc" * 3
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda name: factor(server, name), names))
    assert all(got in (FACTORS[name], "503") for name, got in zip(names, answers, strict=True))
    assert answers.count("503") < len(names) / 2
    assert len(loaded(server)) <= 2


def test_an_idle_model_is_unloaded_unless_it_is_busy_or_pinned(tmp_path):
    for name in ("idle", "busy", "pinned"):
        write_copy(tmp_path / name, 2)
    put(tmp_path / "pinned/model.toml", "pinned = true")
    flags = ("--model-control-mode=on-demand", "--idle-unload-secs=0.2", "--load-model=pinned")
    with serve(tmp_path, *flags) as server:
        with held(server, "busy", tmp_path):
            pid = pid_of(server, "idle")
            wait_for(lambda: has_ended(pid), "the idle model to go")
            assert loaded(server) == {"busy", "pinned"}
        wait_for(lambda: loaded(server) == {"pinned"})
        assert factor(server, "idle") == 2
