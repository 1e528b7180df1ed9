import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from adapters.servers.kserve.image import DEPLOY
from harness import serve, tensor, write_model
from kserve_v2.engine.repository.finder import Finder
from kserve_v2_adapters.servers.tfserving.layout import TensorFlowServingLayout

FROZEN = """
    platform: "tensorflow_graphdef" max_batch_size: 8
    input [{name: "x" data_type: TYPE_FP32 dims: 3}]
    output [{name: "total" data_type: TYPE_FP32 dims: 1}]
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("tensorflow")
    subprocess.run([sys.executable, Path(__file__).parent / "save_tensorflow.py", root], check=True)
    (root / "frozen/config.pbtxt").write_text(FROZEN)
    return root


@pytest.fixture(scope="module")
def expected(root):
    return json.loads((root / "expected.json").read_text())


@pytest.fixture(scope="module")
def server(root):
    for folder in filter(Path.is_dir, root.iterdir()):  # One import serves them all.
        (folder / "model.toml").write_text('isolation = "thread"')
    with serve(root) as running:
        yield running


def predict(server, model, **body):
    return server.request("POST", f"/v1/models/{model}:predict", body)


@pytest.mark.parametrize("model", ["dense", "sequential", "triton"])
def test_merged_rows_get_the_librarys_answers(server, expected, model):
    def ask(row):
        return server.infer(model, {"x": np.array([row], np.float32)})["output_0"][0]

    with ThreadPoolExecutor(6) as threads:
        np.testing.assert_allclose(list(threads.map(ask, expected["x"])), expected["dense"], 1e-5)
    config = server.get(f"/v2/models/{model}/config").json
    assert config["max_batch_size"] > 1 and "dynamic_batching" in config
    inputs = server.get(f"/v2/models/{model}").json["inputs"]
    assert inputs == [{"name": "x", "datatype": "FP32", "shape": [-1, 3]}]


def test_rows_that_interact_are_not_merged(server):
    assert server.get("/v2/models/centred/config").json["max_batch_size"] == 0


def test_a_keras_model_keeps_its_keys_and_the_names_of_its_heads(server, expected):
    inputs = {"size": np.array(expected["x"], np.float32), "code": np.arange(6, dtype=np.int32)}
    answers = server.infer("heads", inputs)
    for name, values in expected["heads"].items():
        np.testing.assert_allclose(answers[name], values, 1e-5)
    refused = predict(server, "heads", instances=[{"size": [1, 2, 3], "code": 50}])
    assert refused.status == 400 and "50 is not in [0, 9)" in refused.error


def test_rows_give_predictions_and_columns_give_outputs(server, expected):
    for key, answer in {"instances": "predictions", "inputs": "outputs"}.items():
        reply = predict(server, "dense", signature_name="serve", **{key: expected["x"]}).json
        np.testing.assert_allclose(reply.pop(answer), expected["dense"], 1e-5)
        assert not reply
    rows = [{"image": {"b64": "/wA="}, "key": 10}, {"image": "abc", "key": 20}]
    assert predict(server, "several", instances=rows).json == {
        "predictions": [
            {"echo_bytes": {"b64": "/wA="}, "size": 12},
            {"echo_bytes": {"b64": "YWJj"}, "size": 23},
        ]
    }
    reply = predict(server, "several", inputs={"image": ["abc"], "key": [1]})
    assert reply.json == {"outputs": {"echo_bytes": [{"b64": "YWJj"}], "size": [4]}}


def test_another_signature_has_its_own_inputs(server):
    for given in (0.1, {"key": 0.1}):
        reply = predict(server, "several", signature_name="invert", inputs=given)
        assert reply.json == {"outputs": 1 / 0.1}
    reply = predict(server, "several", signature_name="invert", inputs=0)
    assert reply.body == b'{"outputs":Infinity}'
    key = tensor("key", "FP64", [4], [])
    reply = server.post("several", key, parameters={"signature_name": "invert"})
    assert reply.data == {"inverse": [0.25]}


@pytest.mark.parametrize(
    "model, body, said",
    [
        ("dense", {"instances": [[1, 2, 3]], "inputs": [[1, 2, 3]]}, "send one of them"),
        ("dense", {"instances": [[1, 2, 3]], "signature_name": "other"}, '"serving_default"'),
        ("dense", {"inputs": [[1, 2]]}, "[-1, 3]"),
        ("several", {"inputs": ["abc"]}, '"image", "key"'),
        ("several", {"inputs": {"image": ["a"], "key": [1.5]}}, "takes INT32"),
        ("several", {"inputs": {"image": ["a"], "key": [1 << 40]}}, "INT32"),
        ("several", {"inputs": {"image": ["a"]}}, '"key": it is missing'),
    ],
)
def test_a_bad_request_names_its_fault(server, model, body, said):
    reply = predict(server, model, **body)
    assert reply.status == 400 and said in reply.error


def test_a_frozen_graph_runs_under_tritons_config(server, expected):
    total = server.post("frozen", tensor("x", "FP32", expected["x"])).data["total"]
    np.testing.assert_allclose(total, np.sum(expected["x"], 1), 1e-5)
    assert server.get("/v2/models/frozen").json["platform"] == "tensorflow_graphdef"


def test_code_beside_a_saved_model_is_the_model(root, tmp_path):
    write_model(shutil.copytree(root / "centred", tmp_path / "own"), "")
    [source] = Finder([tmp_path / "own"], None, None).scan()["own"].sources
    assert source.file.name == "model.py"


def test_the_status_lists_the_versions(server):
    fine = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    for path, versions in {"dense": "21", "dense/versions/1": "1"}.items():
        status = server.get(f"/v1/models/{path}").json["model_version_status"]
        assert status == [{"version": each, **fine} for each in versions]


def test_the_container_takes_tensorflow_servings_flags(root, tmp_path):
    """The load is made to fail before it imports TensorFlow, which is slow."""
    for version in "23":
        (tmp_path / version).mkdir()
    shutil.copytree(root / "dense/1", tmp_path / "1")
    (tmp_path / "2/saved_model.pb").touch()
    (tmp_path / "model.toml").write_text("[options]\nunknown = 1")
    flags = ["--model_name=flowers", "--port=0", "--rest_api_port=0"]
    flags += [f"--model_base_path={tmp_path}", "--rest_api_timeout_in_ms=60000"]
    env = os.environ | {"KSERVE_V2_HOST": "127.0.0.1", "PATH": str(Path(sys.executable).parent)}
    command = [DEPLOY / "bin/tensorflow_model_server", *flags]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert 'model "flowers" failed to load: unknown option' in result.stderr
    [source] = TensorFlowServingLayout().alone().read(tmp_path, "flowers", None)
    assert source.file == tmp_path / "2"
