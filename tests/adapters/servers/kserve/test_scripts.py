"""What a KServe script gains here, and what the comparison with KServe does not reach."""

import re
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from adapters.servers.kserve.scripts import place
from harness import run, serve, tensor, wait_for, write_model

CALLER = """
    class Caller(Model):
        def predict(self, inputs, context):
            return self.server.infer("scale", inputs).outputs
"""


def predict(server, model, rows, headers=None, **more):
    body = {"instances": rows, **more}
    return server.request("POST", f"/v1/models/{model}:predict", body, headers)


def arguments(*words):
    return f"[options]\narguments = {list(map(str, words))}"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("scripts")


@pytest.fixture(scope="module")
def server(root):
    words = arguments("--model_name=scale", "--factor=3", f"--state={root}")
    place("shop.py", root / "shop", "max_batch_size = 4\n" + words, "model.py")
    place("repository.py", root / "files", name="model.py")
    write_model(root / "caller", CALLER)
    with serve(root) as running:
        yield running
    assert (root / "stopped").exists()


def test_instances_are_joined_and_each_caller_gets_its_own(server):
    def ask(number):
        rows = [[number, 0]] * (1 + number % 2)
        reply = predict(server, "scale", rows, **({"more": 1} if number % 7 == 0 else {}))
        if number == 13:
            assert (reply.status, reply.error) == (400, "13 is unlucky")
            return len(rows)
        assert reply.json == {"predictions": [[3 * number, 0]] * len(rows)}
        assert number % 7 or int(reply.headers["x-rows"]) == len(rows)
        return int(reply.headers["x-rows"])

    with ThreadPoolExecutor(12) as threads:
        wait_for(lambda: max(sizes := list(threads.map(ask, range(36)))) > 2 and sizes, "a batch")
        assert max(threads.map(ask, range(36))) <= 4


def test_an_engine_runs_beside_the_calls(server, root):
    assert predict(server, "warming", []).status == 503
    (root / "warm").touch()
    wait_for(lambda: server.get("/v2/models/warming/ready").status == 200, "the engine")
    assert predict(server, "warming", []).json == {"predictions": ["warm"]}


def test_another_model_calls_it_with_tensors(server):
    assert server.post("caller", tensor("x", "FP32", [[1, 2]])).data == {"output-0": [3, 6]}
    assert '"scale", "echo"' in predict(server, "shop", [[1, 2]]).error
    assert "inputs: Field required" in server.request("POST", "/v2/models/scale/infer", {}).error


def test_a_crash_costs_one_request(server):
    assert predict(server, "scale", [[1, 2]], {"x-fault": "crash"}).status >= 500
    wait_for(lambda: predict(server, "scale", [[1, 2]]).status == 200, "a new worker")


def test_its_repository_loads_models_and_a_new_worker_has_them_too(server, root):
    def control(name, action):
        return server.request("POST", f"/v2/repository/models/{name}/{action}", {}).status

    assert (control("tea", "load"), control("tea", "unload")) == (503, 404)
    for answer in ("green", "black"):
        (root / "files/tea.txt").write_text(answer)
        assert control("tea", "load") == 200
        pid = predict(server, "tea", []).json["pid"]
        assert predict(server, "tea", []).json["predictions"] == [answer]
    assert "tea" in server.get("/v2/models").json["models"]
    assert pid in [each.pid for each in psutil.Process(server.process.pid).children(True)]
    psutil.Process(pid).kill()
    wait_for(lambda: predict(server, "tea", []).json.get("predictions") == ["black"], "a worker")
    assert (control("tea", "unload"), predict(server, "tea", []).status) == (200, 404)


def test_a_transformer_takes_its_arguments_after_two_dashes(server, tmp_path):
    flags = [
        "--model_name=scale",
        "--predictor_host",
        server.http,
        "--enable_predictor_health_check",
    ]
    with serve(place("transformer.py", tmp_path), "--", *flags) as front:
        assert predict(front, "scale", [[10, 20]]).json == {"predictions": [[3, 6]]}
        assert front.get("/v1/models/scale").status == front.get("/v2/health/ready").status == 200


def test_check_says_why_a_script_cannot_run(tmp_path):
    start = "kserve.ModelServer().start([])"
    scripts = {
        "ended without calling": "kserve.ModelServer()",
        "would not see calls": f"kserve.model_server.app.add_middleware(object)\n{start}",
        "line 2: this block ends": f"with open(__file__):\n    {start}",
    }
    for number, source in enumerate(scripts.values()):
        file = place("shop.py", tmp_path / f"m{number}", name="model.py")
        file.write_text(f"import kserve\n{source}")
    result = run("check", tmp_path)
    assert result.returncode == 1 and all(re.search(said, result.stdout) for said in scripts)
