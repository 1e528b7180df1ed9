import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest

from engine.repository.control import (
    BROKEN,
    LoadGate,
    factor,
    has_ended,
    index,
    is_ready,
    load,
    pid_of,
    states,
    traffic,
    unload,
    write_copy,
    write_ensemble,
)
from gates import held, rows
from harness import ROOT, serve, tensor, wait_for


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def running(models):
    with serve(models, "--model-control-mode=explicit") as server:
        yield server


@pytest.fixture
def server(running, models):
    yield running
    for folder in models.iterdir():
        unload(running, folder.name)
        shutil.rmtree(folder)


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as pool:
        yield pool


def test_a_model_is_served_between_its_load_and_its_unload(server, models):
    write_copy(models / "m", 3)
    assert (factor(server, "m"), states(server, "m")) == ("404", {None: "UNAVAILABLE"})
    assert load(server, "m").status == 200
    assert (factor(server, "m"), states(server, "m")) == (3, {"1": "READY"})
    pid = pid_of(server, "m")
    assert unload(server, "m").status == unload(server, "m").status == 200
    assert has_ended(pid) and factor(server, "m") == "404" and is_ready(server)
    gone = {"name": "m", "version": "1", "state": "UNAVAILABLE", "reason": "unloaded"}
    assert index(server, "m") == [gone]
    assert server.request("POST", "/v2/repository/index", {"ready": True}).json == []


def test_reloads_under_traffic_fail_no_request_and_never_go_back(server, models):
    write_copy(models / "m", 1)
    load(server, "m")
    with traffic(server, "m") as answers:
        for times in (2, 3):
            write_copy(models / "m", times)
            assert load(server, "m").status == 200
            assert factor(server, "m") == times
        wait_for(lambda: all(mine[-1] == 3 for mine in answers))
    for mine in answers:
        assert set(mine) <= {1, 2, 3} and mine == sorted(mine)


def test_the_old_copy_serves_until_the_new_is_warm_and_then_drains(
    server, models, tmp_path, threads
):
    write_copy(models / "m", 1)
    load(server, "m")
    gate = LoadGate(tmp_path)
    write_copy(models / "m", 2, gate.code)
    loading = threads.submit(load, server, "m")
    gate.reached()
    assert (factor(server, "m"), states(server, "m"), is_ready(server)) == (1, {"1": "READY"}, True)
    with held(server, "m", tmp_path) as old:
        queued = old.queue(rows(7))
        gate.open()
        assert loading.result().status == 200
        assert factor(server, "m") == 2 and not has_ended(old.pid)
    assert old.call.result().status == 200 and queued.result().data["y"] == [7]
    wait_for(lambda: has_ended(old.pid), "the old worker to end")


def test_an_unload_answers_what_was_accepted(server, models, tmp_path):
    write_copy(models / "m", 3)
    load(server, "m")
    with held(server, "m", tmp_path) as busy:
        queued = busy.queue(rows(7))
        assert unload(server, "m").status == 200
        assert factor(server, "m") == "404"
    assert queued.result().data["y"] == [21]
    wait_for(lambda: has_ended(busy.pid), "the worker to end")


def test_a_broken_copy_leaves_the_old_one_serving_and_says_why(server, models):
    write_copy(models / "m", 1)
    load(server, "m")
    write_copy(models / "m", 2, BROKEN)
    reply = load(server, "m")
    (entry,) = index(server, "m")
    assert (reply.status, entry["state"], factor(server, "m")) == (400, "READY", 1)
    for text in (reply.error, entry["reason"], server.log):
        assert "the weights are missing" in text
    write_copy(models / "m", 3)
    assert load(server, "m").status == 200
    assert factor(server, "m") == 3 and "reason" not in index(server, "m")[0]


def test_a_failed_load_call_leaves_the_server_ready(server, models):
    write_copy(models / "m", 1, "os._exit(7)")
    assert load(server, "m").status == 400
    assert (factor(server, "m"), states(server, "m")) == ("503", {"1": "UNAVAILABLE"})
    assert is_ready(server) and server.get("/v2/models/m/ready").status != 200


def test_versions_come_and_go_and_the_others_are_untouched(server, models):
    write_copy(models / "m/1", 1)
    load(server, "m")
    first = pid_of(server, "m")
    write_copy(models / "m/2", 2)
    load(server, "m")
    assert (factor(server, "m"), pid_of(server, "m/versions/1")) == (2, first)
    second = pid_of(server, "m")
    shutil.rmtree(models / "m/2")
    load(server, "m")
    assert (pid_of(server, "m"), factor(server, "m/versions/2")) == (first, "404")
    wait_for(lambda: has_ended(second), "the removed version to end")


def test_a_waiting_load_reads_the_files_when_its_turn_comes(server, models, tmp_path, threads):
    gate = LoadGate(tmp_path)
    write_copy(models / "m/1", 1, gate.code)
    calls = [threads.submit(load, server, "m")]
    gate.reached()
    for version in (2, 3):
        write_copy(models / f"m/{version}", version)
        calls.append(threads.submit(load, server, "m"))
        for _ in range(5):  # Each of these scans as a load does, so the load has arrived.
            index(server, "m")
    gate.open()
    assert [call.result().status for call in calls] == [200] * 3
    assert factor(server, "m") == 3


def test_a_worker_that_was_loading_follows_the_log_settings(server, models, tmp_path, threads):
    gate = LoadGate(tmp_path)
    speaks = """
        import logging
        def pass_gate(context):
            logging.getLogger("kserve_v2").debug("a detail")
    """
    write_copy(models / "m", 1, gate.code + speaks.replace("\n        ", "\n"))
    loading = threads.submit(load, server, "m")
    gate.reached()
    server.request("POST", "/v2/logging", {"log_verbose_level": 1})
    gate.open()
    assert loading.result().status == 200
    wait_for(lambda: factor(server, "m") and "a detail" in server.log, "the worker to follow", 10)
    server.request("POST", "/v2/logging", {"log_verbose_level": 0})


def test_a_name_never_leads_outside_the_repository(server, models):
    outside = models.parent / "outside"
    write_copy(outside, 1, f"pathlib.Path({str(outside / 'ran')!r}).touch()")
    absolute = str(outside).replace("/", "%2F")
    for name in ("../outside", "..%2Foutside", "..%252Foutside", absolute, "..", ".", "%00"):
        assert load(server, name).status == 404
    assert not (outside / "ran").exists()


@pytest.mark.parametrize("where", ["default_model_filename", "label", "warmup", "state"])
@pytest.mark.parametrize("relative", [True, False])
def test_nor_does_a_file_name_in_a_config(server, models, tmp_path, where, relative):
    shutil.copytree(ROOT / "tests/cases/models/classify", models / "classify")
    for folder in ("warmup", "initial_state"):
        (models / "classify" / folder).mkdir()
    outside = tmp_path / "outside.py"
    shutil.copy(models / "classify/1/model.py", outside)
    name = "../" * 30 * relative + str(outside)
    spec = {"data_type": "TYPE_FP32", "dims": [4]}
    whole = {"data_type": "TYPE_UINT8", "dims": [outside.stat().st_size]}
    state = whole | {"input_name": "a", "output_name": "b"}
    state["initial_state"] = [whole | {"name": "first", "data_file": name}]
    sample = {"features": spec | {"input_data_file": name}}
    config = {"backend": "python", "max_batch_size": 4, "input": [spec | {"name": "features"}]}
    config["output"] = [spec | {"name": "scores"}]
    config |= {
        "default_model_filename": {where: name},
        "label": {"output": [spec | {"name": "scores", "label_filename": name}]},
        "warmup": {"model_warmup": [{"name": "w", "batch_size": 1, "inputs": sample}]},
        "state": {"sequence_batching": {"state": [state]}},
    }[where]
    reply = load(server, "classify", config=config)
    assert reply.status == 400 and "leads out of" in reply.error


def test_a_config_lasts_until_a_load_without_one(server, models):
    shutil.copytree(ROOT / "tests/cases/models/classify", models / "classify")
    load(server, "classify")
    config = server.get("/v2/models/classify/config").json
    five = tensor("features", "FP32", [[1, 2, 3, 4]] * 5)
    assert load(server, "classify", config=config | {"max_batch_size": 5}).status == 200
    assert server.post("classify", five).status == 200
    assert load(server, "classify").status == 200
    assert server.post("classify", five).status == 400


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"config": "{}", "file:1/model.py": "cGFzcw=="}, "cannot be uploaded"),
        ({"config": "[]"}, "JSON object"),
        ({"config": 3}, "JSON object"),
        ({"url": "somewhere"}, "url"),
        ({"config": '{"nosuch": 1}'}, "config"),
    ],
)
def test_bad_parameters_load_nothing(server, models, parameters, words):
    write_copy(models / "m", 1)
    reply = load(server, "m", **parameters)
    assert reply.status == 400 and words in reply.error
    assert states(server, "m") == {None: "UNAVAILABLE"} and not (models / "m/1").exists()


def test_an_ensemble_brings_its_members_and_takes_those_nobody_else_needs(server, models):
    for name, times in {"a": 2, "asked": 3, "shared": 5}.items():
        write_copy(models / name, times)
    write_ensemble(models / "e", "a", "asked", "shared")
    write_ensemble(models / "other", "shared")
    assert [load(server, name).status for name in ("e", "asked", "other")] == [200] * 3
    assert factor(server, "e") == 30
    unload(server, "e", unload_dependents=True)
    assert [factor(server, name) for name in ("e", "a", "asked", "shared")] == ["404", "404", 3, 5]
    unload(server, "other")
    assert factor(server, "shared") == 5


def test_members_stay_until_their_ensemble_has_answered(server, models, tmp_path):
    write_copy(models / "a", 2)
    write_copy(models / "b", 3)
    write_ensemble(models / "e", "a", "b")
    load(server, "e")
    with held(server, "e", tmp_path) as busy:
        assert unload(server, "e", unload_dependents=True).status == 200
    assert busy.call.result().status == 200
    wait_for(lambda: factor(server, "a") == factor(server, "b") == "404", "the members to go")


def test_an_ensemble_forgets_its_cached_answers_when_a_member_changes(server, models):
    write_copy(models / "a", 2)
    write_ensemble(models / "inner", "a")
    write_ensemble(models / "e", "inner", more="response_cache { enable: true }")
    load(server, "e")
    assert factor(server, "e") == factor(server, "e") == 2
    assert server.metric("nv_cache_num_hits_per_model_total", model="e") == 1
    write_copy(models / "a", 3)
    load(server, "a")
    assert factor(server, "e") == 3


def test_an_ensemble_says_which_member_is_at_fault(server, models):
    write_copy(models / "a", 2, BROKEN)
    write_ensemble(models / "e", "a")
    write_ensemble(models / "lost", "nosuch")
    write_ensemble(models / "circle", "circle")
    assert "the weights are missing" in load(server, "e").error
    assert '"nosuch"' in load(server, "lost").error
    assert "hold one another" in load(server, "circle").error


def test_a_storm_of_calls_leaves_nothing_behind(server, models, threads):
    write_copy(models / "a", 2)
    write_ensemble(models / "e", "a")

    def workers():
        templates = psutil.Process(server.process.pid).children()
        return [worker for each in templates for worker in each.children()]

    def storm(seed):
        choose = random.Random(seed).choice
        for _ in range(5):
            name = choose("ae")
            assert (
                choose([load, partial(unload, unload_dependents=True)])(server, name).status < 500
            )
            assert factor(server, name) in (2, "404", "503")

    list(threads.map(storm, range(6)))
    assert load(server, "e").status == 200 and factor(server, "e") == 2
    wait_for(lambda: len(workers()) == 1, "the old copies to end")
    assert unload(server, "e").status == unload(server, "a").status == 200
    wait_for(lambda: not workers(), "the last copy to end")
    assert "Traceback" not in server.log
