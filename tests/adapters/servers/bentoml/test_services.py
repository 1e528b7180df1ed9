import http.client
import json
import os
import pickle
import queue
import re
import shutil
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc

from adapters.servers.torchserve.archives import form
from harness import Client, serve, tensor, triton_inputs, wait_for

SHOP = Path(__file__).parent / "shop"
JSON = {"Content-Type": "application/json"}
ORDER = {"item": "tea", "count": 2}
BENTOML = (sys.executable, "-m", "bentoml")


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bento")
    shutil.copytree(SHOP, folder / "shop", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "home").mkdir()
    return folder


@pytest.fixture(scope="module")
def shop(place):
    env = {"HOME": str(place / "home"), "GATE": str(place / "gate")}
    with serve(place / "shop" / "service.py", env=env) as server:
        yield server


def predict(server, model, body, **headers):
    return server.request("POST", f"/predictions/{model}", body, JSON | headers)


def events(server, model, body):
    reply = server.request("POST", f"/v2/models/{model}/generate_stream", body)
    lines = reply.body.decode().splitlines()
    return [json.loads(line[5:])["output"] for line in lines if line.startswith("data:")]


def texts(*values):
    return np.array([value.encode() for value in values], dtype=object)


def test_each_api_is_a_model_with_specs_from_its_hints(shop):
    names = ["bill", "bump", "mix", "shout", "sums", "words"]
    assert sorted(shop.get("/v1/models").json["models"]) == [f"shop.{name}" for name in names]
    assert shop.get("/v2/health/ready").status == 200
    metadata = shop.get("/v2/models/shop.bill").json
    described = [(t["name"], t["datatype"], t["shape"]) for t in metadata["outputs"]]
    assert described == [("total", "FP64", [1]), ("lines", "BYTES", [-1]), ("extras", "BYTES", [1])]
    pairs = shop.get("/v2/models/shop.mix").json["inputs"][0]
    assert (pairs["name"], pairs["datatype"], pairs["shape"]) == ("pairs", "FP32", [-1, 2])


@pytest.mark.parametrize("over", ["grpc", "http"])
def test_tensors_json_text_and_files_reach_the_parameters(shop, over):
    bill = shop.infer("shop.bill", {"order": texts(json.dumps(ORDER))}, ["total"], over)
    assert {name: array.tolist() for name, array in bill.items()} == {"total": [15.0]}
    inputs = {"pairs": np.array([[1, 2], [3, 4]], np.float32), "note": texts("/etc/hosts")}
    output = shop.infer("shop.mix", inputs, over=over)["output"]
    assert (output.dtype, output.tolist()) == (np.float32, [13, 17])


def test_the_apis_share_one_instance(shop):
    before = shop.post("shop.bump").data["output"][0]
    assert predict(shop, "shop.bump", {"by": 5}).json == {"output": [before + 5]}
    assert predict(shop, "shop.bump", {"by": None}).json == {"output": [before + 6]}
    extras = predict(shop, "shop.bill", {"order": ORDER}).json["extras"]
    assert json.loads(extras[0]) == {"bumps": before + 6}


def test_the_context_carries_headers_both_ways(shop):
    reply = predict(shop, "shop.bill", {"order": ORDER}, **{"x-name": "Ada"})
    assert reply.headers["x-served"] == "Ada"


@pytest.mark.parametrize(
    ("api", "body", "status", "words"),
    [
        ("bill", {"order": {"item": "unicorn", "count": 1}}, 404, "no unicorns"),
        ("bill", {"order": {"item": "tea", "count": 0}}, 400, '"order.count"'),
        ("bill", {"order": "{"}, 400, "JSON text"),
        ("bill", {"rush": True}, 400, '"order": it is missing'),
        ("bump", {"bye": 1}, 400, "no such input"),
        ("bump", {"by": 1.5}, 400, '"by"'),
        ("bump", {"by": [1, 2]}, 400, "one value"),
        ("mix", {"pairs": [[1, 2, 3], [4, 5, 6]]}, 400, "shape [-1, 2]"),
        ("mix", {"pairs": [["a", "b"]]}, 400, "takes numbers"),
        ("shout", {"texts": ["bad"]}, 500, "a bad word"),
    ],
)
def test_errors_keep_their_status_and_name_the_cause(shop, api, body, status, words):
    reply = predict(shop, f"shop.{api}", body)
    assert (reply.status, words in reply.error) == (status, True), reply.body


def test_generators_stream_over_rest_and_grpc(shop):
    assert events(shop, "shop.words", {"text": "to be or"}) == ["to", "be", "or"]
    assert events(shop, "shop.sums", {"grid": [[1, 2], [3, 4]]}) == [3, 7]
    replies = queue.Queue()
    with tritonclient.grpc.InferenceServerClient(shop.grpc) as client:
        client.start_stream(lambda result, error: replies.put(error or result.as_numpy("output")))
        inputs = triton_inputs(tritonclient.grpc, {"text": texts("a b")})
        client.async_stream_infer("shop.words", inputs)
        assert [replies.get(timeout=60).tolist() for _ in range(2)] == [[b"a"], [b"b"]]


def shout(server, *words):
    return server.post("shop.shout", tensor("texts", "BYTES", list(words)))


@pytest.mark.parametrize("last", ["c", "bad"])
def test_waiting_callers_share_a_batch_and_fail_alone(shop, place, last):
    for name in ("gate", "gate.reached"):
        (place / name).unlink(missing_ok=True)
    with ThreadPoolExecutor(3) as pool:
        pool.submit(shout, shop, "wait")
        wait_for((place / "gate.reached").exists)
        pair, single = pool.submit(shout, shop, "a", "b"), pool.submit(shout, shop, last)
        wait_for(lambda: shop.metric("nv_inference_pending_request_count", model="shop.shout") == 2)
        (place / "gate").touch()
    if last == "bad":
        assert (pair.result().data["output"], single.result().status) == (["A of 2", "B of 2"], 500)
    else:
        assert pair.result().data["output"] == ["A of 3", "B of 3"]
        assert single.result().data["output"] == ["C of 3"]


def test_a_request_above_the_limit_is_split(shop):
    assert shout(shop, *"abcde").data["output"] == [*(f"{c} of 4" for c in "ABCD"), "E of 1"]


def test_nothing_is_written_to_the_folder_or_the_home(shop, place):
    assert sorted(file.name for file in (place / "shop").iterdir()) == ["parts.py", "service.py"]
    assert not list((place / "home").iterdir())


def bentoml_env(folder):
    return {**os.environ, "BENTOML_HOME": str(folder / "store"), "BENTOML_DO_NOT_TRACK": "true"}


@contextmanager
def bentoml_serve(folder, env):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        client = Client(probe.getsockname()[1], 0)
    flags = ("--host=127.0.0.1", f"--port={client.http_port}")
    process = subprocess.Popen([*BENTOML, "serve", *flags], cwd=folder, env=env)

    def ready():
        assert process.poll() is None
        with suppress(OSError):
            return client.get("/readyz").status == 200

    try:
        wait_for(ready, "bentoml serve", 150)
        yield client
    finally:
        process.terminate()
        process.wait(45)


def test_the_answers_match_bentoml_serve(shop, tmp_path):
    random = np.random.default_rng(0)
    folder = shutil.copytree(SHOP, tmp_path / "shop")
    with bentoml_serve(folder, bentoml_env(tmp_path)) as real:

        def both(api, body):
            theirs = real.request("POST", f"/{api}", body, JSON)
            ours = predict(shop, f"shop.{api}", body)
            assert ours.status == theirs.status
            return ours.json, theirs.json

        for size in range(1, 11):
            ours, theirs = both("mix", {"pairs": random.normal(size=(size, 2)).tolist()})
            assert np.array_equal(np.float32(ours["output"]), np.float32(theirs))
            ours, theirs = both("bill", {"order": {"item": "té", "count": size}, "rush": size > 5})
            assert (ours["total"], ours["lines"]) == ([theirs["total"]], theirs["lines"])
            ours, theirs = both("shout", {"texts": [f"straße {n}" for n in range(size % 4 + 1)]})
            assert ours["output"] == theirs
            body = {"text": " ".join(map(str, random.integers(99, size=size)))}
            streamed = real.request("POST", "/words", body, JSON).body.decode()
            assert "".join(events(shop, "shop.words", body)) == streamed
        for order in ({"item": "unicorn", "count": 1}, {"item": "tea", "count": 0}, {}):
            assert "error" in both("bill", {"order": order})[0]
        assert "error" in both("shout", {"texts": ["bad"]})[0]
        for method, path, body, headers in OWN_CALLS:
            ours, theirs = (each.request(method, path, body, headers) for each in (shop, real))
            assert seen(ours) == seen(theirs), (path, body)


OWN_CALLS = [
    *(("GET", path, None, {}) for path in ("/livez", "/healthz", "/readyz", "/schema.json")),
    ("POST", "/bill", {"order": ORDER, "rush": True}, JSON | {"x-name": "Ada"}),
    ("POST", "/bill", {"order": ORDER}, JSON | {"authorization": "secret"}),
    ("POST", "/bill", {"order": {"item": "unicorn", "count": 1}}, JSON),
    ("POST", "/bill", {"order": {"item": "tea", "count": 0}}, JSON),
    ("POST", "/bill", "{", JSON),
    ("POST", "/mix", {"pairs": [[0.1, 2], [3, 4e-9]], "note": None}, JSON),
    ("POST", "/mix", *form(("pairs", b"[[1, 2]]"), ("note", b"\xff\x00", "text/plain"))),
    ("POST", "/shout", {"texts": ["é", "b"]}, JSON),
    ("POST", "/shout", {"texts": [None]}, JSON),
    ("POST", "/words", {"text": "to be or"}, JSON),
    ("POST", "/words", {"text": ""}, JSON),
    ("POST", "/words", {}, JSON),
    ("POST", "/sums", {"grid": [[1, 2], [3, 4]]}, JSON),
]


def seen(reply):
    headers = [reply.headers.get(name) for name in ("content-type", "x-served", "set-cookie")]
    return reply.status, headers, re.sub(rb'"bumps":\d+', b"", reply.body)


def test_bentomls_own_client_works_unchanged(shop, tmp_path, monkeypatch):
    for name in ("BENTOML_HOME", "BENTOML_DO_NOT_TRACK"):
        monkeypatch.setenv(name, bentoml_env(tmp_path)[name])
    import bentoml

    with bentoml.SyncHTTPClient(f"http://{shop.http}") as client:
        assert client.is_ready()
        assert client.bill(order=ORDER)["total"] == 15.0
        assert client.bump(by=0) + 2 == client.bump(2)
        assert client.shout(list("abcde")) == [*(f"{c} of 4" for c in "ABCD"), "E of 1"]
        assert list(client.words("to be or")) == ["to", "be", "or"]
        assert list(client.sums(np.array([[1, 2], [3, 4]]))) == [3, 7]
        assert client.mix(np.float32([[1, 2], [3, 4]])).tolist() == [3, 7]
        with pytest.raises(bentoml.exceptions.NotFound, match="no unicorns"):
            client.bill(order={"item": "unicorn", "count": 1})
    assert "/bill" in shop.get("/docs.json").json["paths"]


def test_callers_of_an_own_route_share_a_batch_and_are_refused_alone(shop, place):
    for name in ("gate", "gate.reached"):
        (place / name).unlink(missing_ok=True)
    with ThreadPoolExecutor(4) as pool:
        pool.submit(shout, shop, "wait")
        wait_for((place / "gate.reached").exists)
        bodies = [{"texts": ["a", "b"]}, {"texts": [7]}, {"texts": ["c"]}]
        calls = [pool.submit(shop.request, "POST", "/shout", body, JSON) for body in bodies]
        wait_for(lambda: shop.metric("nv_inference_pending_request_count", model="shop.shout") == 3)
        (place / "gate").touch()
    pair, wrong, single = (call.result() for call in calls)
    assert (pair.json, wrong.status, single.json) == (["A of 3", "B of 3"], 400, ["C of 3"])


def test_a_stream_that_fails_is_not_taken_for_a_whole_one(shop):
    assert shop.request("POST", "/words", {"text": "snap"}, JSON).status == 500
    with pytest.raises((http.client.HTTPException, ConnectionError)):
        shop.request("POST", "/words", {"text": "to snap"}, JSON)


def test_an_own_route_runs_no_pickle_fetches_no_url_and_reads_curls_json(shop):
    pickled = {"Content-Type": "application/vnd.bentoml+pickle"}
    assert shop.request("POST", "/bump", pickle.dumps({}), pickled).status == 415
    link = f"http://{shop.http}/livez".encode()
    reply = shop.request("POST", "/mix", *form(("pairs", b"[[1, 2]]"), ("note", link)))
    assert (reply.status, "fetches no URL" in reply.error) == (400, True)
    curls = {"Content-Type": "application/x-www-form-urlencoded"}
    before = shop.request("POST", "/bump", "by=0", curls).json
    assert shop.request("POST", "/bump", {"by": 5}, curls).json == before + 5


def test_a_built_bento_is_served_and_shut_down(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "bentofile.yaml").write_text('service: "app:Greeter"\ninclude: ["*.py", "*.txt"]\n')
    (project / "greeting.txt").write_text("Hello")
    source = """
        import bentoml

        @bentoml.service
        class Greeter:
            @bentoml.api
            def greet(self, name: str, /) -> str:
                return f"{open('greeting.txt').read()}, {name}"

            @bentoml.on_shutdown
            def close(self):
                open(%r, "w").close()
    """
    (project / "app.py").write_text(textwrap.dedent(source % str(tmp_path / "closed")))
    build = (*BENTOML, "build", "--version=v1")
    subprocess.run(build, cwd=project, env=bentoml_env(tmp_path), check=True, timeout=150)
    bento = tmp_path / "store" / "bentos" / "greeter" / "v1"
    with serve(bento, "--name=greeter") as server:
        assert server.infer("greeter", {"name": texts("Ada")})["output"] == [b"Hello, Ada"]
        assert server.request("POST", "/predictions/greeter", "Bo").json["output"] == ["Hello, Bo"]
        assert not (tmp_path / "closed").exists()
    assert (tmp_path / "closed").exists()
