import shutil

import pytest

from engine.repository.control import (
    BROKEN,
    factor,
    has_ended,
    index,
    is_ready,
    load,
    pid_of,
    traffic,
    write_copy,
    write_ensemble,
)
from harness import serve, wait_for


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def server(models):
    write_copy(models / "steady", 7)
    with serve(models, "--model-control-mode=poll", "--repository-poll-secs=0.05") as running:
        pid = pid_of(running, "steady")
        yield running
        assert pid_of(running, "steady") == pid, "an unchanged model was loaded again"


def becomes(server, name, expected):
    wait_for(lambda: factor(server, name) == expected, f"{name} to give {expected}", 30)


def test_calls_do_not_load(server):
    reply = load(server, "steady")
    assert reply.status == 503 and "--model-control-mode explicit" in reply.error


def test_a_model_follows_its_files_with_no_failed_request(server, models):
    write_copy(models / "m/1", 1)
    becomes(server, "m", 1)
    with traffic(server, "m", callers=1) as (answers,):
        write_copy(models / "m/2", 2, BROKEN)
        wait_for(lambda: "weights are missing" in str(index(server, "m")), "the reason")
        assert is_ready(server) and "weights are missing" in server.log
        write_copy(models / "m/2", 2)
        becomes(server, "m", 2)
        shutil.rmtree(models / "m/2")
        becomes(server, "m", 1)
    assert set(answers) <= {1, 2}
    pid = pid_of(server, "m")
    shutil.rmtree(models / "m")
    becomes(server, "m", "404")
    wait_for(lambda: has_ended(pid) and not index(server, "m"), "the model to be forgotten")


def test_an_ensemble_waits_for_its_member_and_follows_its_config(server, models):
    write_ensemble(models / "e", "late")
    wait_for(lambda: "late" in str(index(server, "e")), "the reason")
    write_copy(models / "late", 2)
    becomes(server, "e", 2)
    write_ensemble(models / "e", "late", "steady")
    becomes(server, "e", 14)


def test_a_repository_that_is_away_keeps_its_models(server, models):
    away = models.rename(models.with_name("away"))
    try:
        wait_for(lambda: "the models stay as they are" in server.log, "a poll to fail")
        assert factor(server, "steady") == 7
    finally:
        away.rename(models)


def test_reload_shows_each_fault_and_keeps_the_last_good_copy(tmp_path):
    write_copy(tmp_path, 2, "1 / 0")
    with serve(tmp_path / "model.py", "--reload") as server:
        assert factor(server, "model") == "503"
        write_copy(tmp_path, 3)
        wait_for(lambda: factor(server, "model") == 3 and is_ready(server), "the mended model")
        write_copy(tmp_path, 4, f"def deep(): {BROKEN}\ndeep()")
        wait_for(lambda: ", in deep" in server.log, "the traceback")
        assert factor(server, "model") == 3
        write_copy(tmp_path, 5)
        wait_for(lambda: factor(server, "model") == 5, "the next edit")
