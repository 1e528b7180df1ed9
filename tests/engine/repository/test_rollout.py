"""Which version answers a call that names none."""

import gzip
import shutil
from collections import Counter

import pytest

from engine.repository.control import factor, load, pid_of, put, states, unload, write_copy
from gates import rows
from harness import serve, write_model

NAMED = """
class Named(Model):
    inputs = [TensorSpec("{0}", "INT64", [-1])]

    def predict(self, inputs, context):
        return {{"y": inputs["{0}"]}}
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("rollout")


@pytest.fixture(scope="module")
def server(models):
    with serve(models, "--model-control-mode=explicit") as running:
        yield running


@pytest.fixture
def configure(server, models):
    def apply(name, toml, versions=()):
        for version in versions:
            write_copy(models / name / str(version), version)
        put(models / name / "model.toml", toml)
        return load(server, name)

    return apply


def answers(server, name, count=40):
    return Counter(factor(server, name) for _ in range(count))


def test_a_canary_from_start_to_finish_reloads_nothing(server, configure):
    assert configure("iris", "default_version = 1", [1]).status == 200
    first = pid_of(server, "iris")
    assert configure("iris", "default_version = 1", [2]).status == 200
    assert (factor(server, "iris"), factor(server, "iris/versions/2")) == (1, 2)
    second = pid_of(server, "iris/versions/2")

    assert configure("iris", "version_weights = { 1 = 75, 2 = 25.0 }").status == 200
    split = answers(server, "iris", 400)
    assert split.keys() == {1, 2}
    assert 50 < split[2] < 150  # Chance leaves this range once in a hundred million runs.
    assert server.metric("kserve_v2_requests_total", model="iris", version="2") == split[2] + 2
    assert answers(server, "iris/versions/2") == {2: 40}

    assert configure("iris", "version_weights = { 1 = 1, 2 = 0 }").status == 200
    assert answers(server, "iris") == {1: 40}
    assert configure("iris", "").status == 200
    assert answers(server, "iris") == {2: 40}
    assert [pid_of(server, f"iris/versions/{each}") for each in (1, 2)] == [first, second]


@pytest.mark.parametrize(
    ("toml", "fault"),
    [
        ("default_version = 3", 'names version "3", but it has "1", "2"'),
        ("version_weights = { 1 = 1, 02 = 1 }", 'names version "02"'),
        ("version_weights = { 1 = 0 }", "are all 0"),
        ("version_weights = { 1 = -1, 2 = 2 }", "must be a table of versions"),
        ("version_weights = { 1 = nan }", "must be a table of versions"),
        ("default_version = true", "must be a version"),
    ],
)
def test_a_bad_change_is_refused_and_the_old_values_stay(server, configure, models, toml, fault):
    if not (models / "kept").exists():
        assert configure("kept", 'default_version = "1"', [1, 2]).status == 200
    assert fault in configure("kept", toml).error
    assert factor(server, "kept") == 1


def test_a_sequence_stays_on_its_version(server, configure, models):
    def step(id, **flags):
        return server.post("chat", rows(1), parameters={"sequence_id": id, **flags}).data["y"][0]

    assert configure("chat", "sequences = true", [1]).status == 200
    began = {"early": step("early", sequence_start=True)}
    weighted = "sequences = true\nversion_weights = { 1 = 1, 2 = 1 }"
    assert configure("chat", weighted, [2]).status == 200
    began |= {id: step(id, sequence_start=True) for id in range(1, 41)}
    assert set(began.values()) == {1, 2}
    assert {id: step(id) for id in began} == began
    assert configure("chat", "sequences = true").status == 200
    assert {id: step(id) for id in began} == began
    shutil.rmtree(models / "chat/1")
    assert load(server, "chat").status == 200
    assert {id: step(id, sequence_end=True) for id in began} == began


def test_a_body_is_decoded_for_the_version_that_answers(server, configure, models):
    write_model(models / "renamed/1", NAMED.format("old"))
    write_model(models / "renamed/2", NAMED.format("new"))
    assert configure("renamed", "version_weights = { 1 = 1, 2 = 1 }").status == 200
    headers = {"content-encoding": "gzip", "content-type": "application/json"}
    body = gzip.compress(b"[5]")
    replies = [server.request("POST", "/predictions/renamed", body, headers) for _ in range(40)]
    assert all(each.json == {"y": [5]} for each in replies)
    assert {each.headers["x-model-version"] for each in replies} == {"1", "2"}


def test_one_version_is_unloaded_alone(server, configure):
    toml = "default_version = 1\nversion_weights = { 1 = 1, 2 = 9 }"
    assert configure("pair", toml, [1, 2]).status == 200
    pid = pid_of(server, "pair/versions/1")
    assert "default_version" in unload(server, "pair", version="1").error
    assert unload(server, "pair", version="7").status == 404
    assert [unload(server, "pair", version=each).status for each in ("2", 2)] == [200, 200]
    assert states(server, "pair") == {"1": "READY", "2": "UNAVAILABLE"}
    assert (answers(server, "pair"), factor(server, "pair/versions/2")) == ({1: 40}, "404")
    assert load(server, "pair").status == 200
    assert (factor(server, "pair/versions/2"), pid_of(server, "pair/versions/1")) == (2, pid)
