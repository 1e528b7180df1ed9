"""Workers are forks of a template, and are as separate as fresh interpreters were."""

import asyncio
import os
import signal
import subprocess
import sys
from functools import partial

import joblib
import numpy as np
import psutil
import pytest
from sklearn.linear_model import LogisticRegression

from harness import Client, serve, tensor, wait_for, write_model
from kserve_v2 import Server
from kserve_v2.engine.options import Options
from kserve_v2.engine.repository.first_scan import find_models
from kserve_v2.engine.service import Service
from kserve_v2.engine.supervision import templates

TELLS = """
import os, sys, threading, psutil
import helper_{name}

os.environ["SET_BY_{name}"] = "1"

class Tells(Model):
    def predict(self, inputs, context):
        me = psutil.Process()
        return {{
            "pid": [me.pid],
            "template": [me.ppid()],
            "helpers": [name for name in sys.modules if name.startswith("helper_")],
            "variables": [name for name in os.environ if name.startswith("SET_BY_")],
            "threads": [each.name for each in threading.enumerate()],
            "descriptors": [me.num_fds()],
        }}
"""
DRAWS = """
import random
import numpy as np

class Draws:
    n_features_in_ = 1

    def predict(self, rows):
        return np.array([[random.random(), np.random.random()]] * len(rows))
"""
X = np.random.default_rng(0).normal(size=(40, 3))


def tells(folder, toml=None):
    write_model(folder, TELLS.format(name=folder.name), toml)
    (folder / f"helper_{folder.name}.py").touch()
    return folder


def fitted(number):
    return LogisticRegression().fit(X, X[:, number % 3] > number / 20)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name in "abc":
        tells(root / name)
    for number in range(6):
        (root / f"lr{number}").mkdir()
        joblib.dump(fitted(number), root / f"lr{number}/model.joblib")
    for name in ("draws1", "draws2"):
        (root / name).mkdir()
        (root / name / "draws.py").write_text(DRAWS)
        (root / name / "model.pkl").write_bytes(b"cdraws\nDraws\n)R.")
    with serve(root) as running:
        yield running


def test_a_worker_sees_nothing_of_its_siblings(server):
    told = {name: server.post(name).data for name in "abc"}
    assert len({each["template"][0] for each in told.values()}) == 1
    assert len({each["descriptors"][0] for each in told.values()}) == 1
    for name, each in told.items():
        assert (each["helpers"], each["variables"]) == ([f"helper_{name}"], [f"SET_BY_{name}"])


def test_workers_draw_their_own_random_numbers(server):
    row = tensor("x", "FP64", [[1]])
    first, second = (server.post(name, row).data["predict"] for name in ("draws1", "draws2"))
    assert len({*first, *second}) == 4


def test_scikit_learn_is_shared_and_each_model_gives_its_own_answers(server):
    for number in range(6):
        answer = server.infer(f"lr{number}", {"x": X}, ["predict_proba"])["predict_proba"]
        assert np.array_equal(answer, fitted(number).predict_proba(X))
    template = max(psutil.Process(server.process.pid).children(), key=lambda p: len(p.children()))
    assert len(template.children()) == 8
    assert template.num_threads() == 1
    assert np.median([each.memory_full_info().uss for each in template.children()]) < 20e6


def test_workers_outlive_their_template_and_are_still_replaced(server):
    before = server.post("a").data
    os.kill(before["template"][0], signal.SIGKILL)
    wait_for(lambda: server.post("a").data["template"] != before["template"])
    assert server.post("a").data["pid"] == before["pid"]
    os.kill(before["pid"][0], signal.SIGKILL)
    wait_for(lambda: 'a worker of model "a" ended' in server.log)
    assert server.post("a").data["pid"] != before["pid"]


def test_a_template_that_dies_in_an_import_fails_the_load(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import os; os._exit(7)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    failure = pytest.raises(Exception, match="exited with status 7 while loading")
    with failure, Server(tells(tmp_path / "m"), http_port=0, grpc_port=None):
        pass


def test_a_template_that_hangs_is_not_used_again(tmp_path):
    (hang := tmp_path / "sitecustomize.py").touch()
    tells(tmp_path / "models/m", "load_timeout_ms = 100")
    flags, variables = ["--model-control-mode=explicit"], {"PYTHONPATH": str(tmp_path)}
    with serve(tmp_path / "models", *flags, env=variables) as running:
        load = partial(running.request, "POST", "/v2/repository/models/m/load", {})
        hang.write_text("import time; time.sleep(170)")
        assert "load_timeout_ms" in load().error
        hang.unlink()
        (tmp_path / "models/m/model.toml").unlink()
        assert load().status == 200


def test_openblas_still_works_after_a_fork():
    """Some versions deadlock with more threads than a small machine would give them."""
    script = """if True:
        import os, signal, numpy, scipy.linalg, threadpoolctl
        from kserve_v2.worker.template import _openblas_repairs

        threadpoolctl.threadpool_limits(4)
        repairs = list(_openblas_repairs())
        if not os.fork():
            signal.alarm(60)
            for repair in repairs:
                repair()
            print(scipy.linalg.lu_factor(numpy.eye(200))[0][0, 0])
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1.0\n"


def test_a_thread_in_the_template_means_fresh_workers_and_none_is_left(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import threading as t; t.Thread(target=t.Event().wait, name='own', daemon=True).start()"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Server(tells(tmp_path / "m"), http_port=0, grpc_port=None) as running:
        told = Client(running.http_port, 0).post("m").data
    assert "own" in told["threads"]
    assert not any(map(psutil.pid_exists, told["pid"] + told["template"]))


def test_a_template_is_for_one_thread_count_and_ends_when_idle(tmp_path, monkeypatch):
    monkeypatch.setattr(templates, "_IDLE_SECONDS", 0)
    monkeypatch.setattr("kserve_v2.system.cpus.usable_cpus", lambda: 2)
    tells(tmp_path / "one")
    tells(tmp_path / "two", "instances = 2")

    async def main():
        finder, found = find_models(tmp_path, Options())
        service = Service(Options(), finder)
        try:
            await service.control.start(list(found), found)
            one, two = (service.catalog.find(name, "").pool.pids for name in ("one", "two"))
            parents = [psutil.Process(pid).ppid() for pid in one + two]
            assert parents[0] != parents[1] == parents[2]
            assert set(service.templates.pids) == set(parents)
            await service.loader.unload("two")
            await asyncio.to_thread(wait_for, lambda: not psutil.pid_exists(parents[1]))
            assert service.templates.pids == parents[:1]
        finally:
            await service.loader.stop()
            service.templates.stop()

    asyncio.run(main())
