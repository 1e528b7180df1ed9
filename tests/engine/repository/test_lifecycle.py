"""What a model's workers run when they are replaced, and loads that wait or hang."""

import os
import signal

import pytest

from engine.repository.control import (
    BROKEN,
    factor,
    has_ended,
    load,
    pid_of,
    put,
    unload,
    write_copy,
)
from gates import held, rows
from harness import serve, wait_for, write_model

THREAD = 'isolation = "thread"\n'
FROM_HELPER = """
class Times(Model):
    def load(self):
        import helper
        {more}
        import helper as again
        assert again is helper
        self.times = helper.TIMES

    def predict(self, inputs, context):
        return {{"y": inputs["x"] * self.times}}
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def server(models):
    with serve(models, "--model-control-mode=explicit") as running:
        yield running


def write_with_helper(folder, times, more="", toml=THREAD):
    put(folder / "helper.py", f"TIMES = {times}")
    return write_model(folder, FROM_HELPER.format(more=more), toml)


def test_after_an_edit_a_death_replaces_all_workers_and_loses_no_call(server, models, tmp_path):
    write_copy(models / "edited", 2)
    put(models / "edited/model.toml", "instances = 2\nresponse_cache = true")
    assert load(server, "edited").status == 200 and factor(server, "edited") == 2
    write_copy(models / "edited", 3)
    with held(server, "edited", tmp_path) as sibling:
        os.kill(server.post("edited", rows(5)).data["pid"][0], signal.SIGKILL)
        wait_for(lambda: factor(server, "edited") == 3, "the cached answer to go")
    assert sibling.call.result().status == 200
    wait_for(lambda: has_ended(sibling.pid), "the old worker to end")
    with held(server, "edited", tmp_path) as other:
        answer = server.post("edited", rows(6)).data
    assert answer["y"] == [18] and other.pid not in (sibling.pid, *answer["pid"])
    unload(server, "edited")


def test_an_unload_lets_a_call_finish_while_a_sibling_cannot_restart(server, models, tmp_path):
    write_copy(models / "halved", 2)
    put(models / "halved/model.toml", "instances = 2")
    assert load(server, "halved").status == 200
    with held(server, "halved", tmp_path) as running:
        write_copy(models / "halved", 2, BROKEN)
        os.kill(pid_of(server, "halved"), signal.SIGKILL)
        wait_for(lambda: '"halved" failed to load again' in server.log, "the restart to fail")
        assert unload(server, "halved").status == 200
        failures = server.log.count('"halved" failed to load again')
        wait_for(lambda: server.log.count('"halved" failed to load again') > failures)
    assert running.call.result().status == 200
    wait_for(lambda: has_ended(running.pid), "the unload")


def test_the_first_worker_chooses_the_batch_size_for_all(server, models, tmp_path):
    choosing = f"""
        Gated.max_batch_size = -1
        def choose(self):
            if self.max_batch_size == -1:
                self.max_batch_size = 8 + len(os.listdir({str(tmp_path)!r}))
                pathlib.Path({str(tmp_path)!r}, str(os.getpid())).touch()
        Gated.load = choose
    """
    write_copy(models / "chosen", 2, choosing)
    put(models / "chosen/model.toml", "instances = 2")
    assert load(server, "chosen").status == 200
    assert len(list(tmp_path.iterdir())) == 1
    unload(server, "chosen")


def test_a_thread_model_loads_another_and_each_keeps_its_modules(server, models):
    write_with_helper(models / "inner", 5)
    write_with_helper(models / "outer", 7, "self.server.load_model('inner')")
    assert load(server, "outer").status == 200
    assert (factor(server, "inner"), factor(server, "outer")) == (5, 7)


def test_a_model_cannot_wait_for_its_own_load(server, models):
    write_with_helper(models / "selfish", 1, "self.server.load_model('selfish')")
    assert "cannot load or unload itself" in load(server, "selfish").error


def test_a_thread_that_hangs_in_load_times_out_and_holds_up_no_other(server, models):
    hang = "__import__('time').sleep(600)"
    write_with_helper(models / "stuck", 1, hang, THREAD + "load_timeout_ms = 300")
    assert "load_timeout_ms (300)" in load(server, "stuck").error
    write_with_helper(models / "after", 4)
    assert load(server, "after").status == 200 and factor(server, "after") == 4


def test_a_class_sets_its_own_timeout_and_the_worker_is_killed(server, models, tmp_path):
    hanging = f"""
        pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(os.getpid()))
        Gated.load_timeout_ms = 1
        Gated.load = lambda self: time.sleep(600)
    """
    write_copy(models / "hung", 2, hanging)
    assert "load_timeout_ms (1)" in load(server, "hung").error
    assert has_ended(int((tmp_path / "pid").read_text()))


def test_a_poll_follows_the_modules_beside_one_file(tmp_path):
    write_with_helper(tmp_path, 2)
    put(tmp_path / "helper.py", "from lib.numbers import TIMES")
    put(tmp_path / "lib/numbers.py", "TIMES = 2")
    flags = "--name=m", "--model-control-mode=poll", "--repository-poll-secs=0.05"
    with serve(tmp_path / "model.py", *flags) as server:
        assert factor(server, "m") == 2
        put(tmp_path / "lib/numbers.py", "TIMES = 3")
        wait_for(lambda: factor(server, "m") == 3, "the package's edit")
        put(tmp_path / "helper.py", "TIMES = 4")
        wait_for(lambda: factor(server, "m") == 4, "the module's edit")
