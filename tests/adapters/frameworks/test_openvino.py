import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import serve, tensor, write_model
from kserve_v2 import LoadError
from kserve_v2_adapters.frameworks.openvino.model import OpenVinoModel

sys.modules["openvino_telemetry"] = None
import openvino  # noqa: E402
from openvino import opset13 as ops  # noqa: E402

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.normal(size=(8, 3)).astype("f4"), RNG.normal(size=3).astype("f4")
CONFIG = """
    backend: "openvino" max_batch_size: 8 dynamic_batching {}
    input [{name: "x" data_type: TYPE_FP32 dims: 3}]
    output [{name: "scores" data_type: TYPE_FP32 dims: 3}]
    parameters {key: "%s" value {string_value: "YES"}}
    parameters {key: "NUM_STREAMS" value {string_value: "1"}}
    parameters {key: "PERFORMANCE_HINT" value {string_value: "LATENCY"}}
"""
# In a thread, it sees what the other models' loads have imported.
SPY = """
    import sys

    class Spy(Model):
        def predict(self, inputs, context):
            return {"modules": [name for name in sys.modules.copy() if sys.modules[name]]}
"""


def save(file, rows=-1, axis=1):
    x = ops.parameter([rows, 3], np.float32, name="x")
    y = ops.softmax(ops.multiply(x, WEIGHTS), axis)
    y.output(0).set_names({"probabilities", "scores"})
    file.parent.mkdir(parents=True)
    openvino.save_model(openvino.Model([y], [x]), file, compress_to_fp16=False)
    return file


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("openvino")


@pytest.fixture(scope="module")
def server(root):
    save(root / "plain/model.xml")
    save(root / "across/openvino_model.xml", axis=0)
    for name, rows in {"ENABLE_BATCH_PADDING": 8, "RESHAPE_IO_LAYERS": 1}.items():
        save(root / name / "1/model.xml", rows)
        (root / name / "config.pbtxt").write_text(CONFIG % name)
    write_model(root / "spy", SPY)
    for folder in root.iterdir():
        (folder / "model.toml").write_text('isolation = "thread"\nmax_concurrency = 2')
    with serve(root) as running:
        yield running


@pytest.mark.parametrize("model", ["plain", "ENABLE_BATCH_PADDING", "RESHAPE_IO_LAYERS"])
def test_merged_rows_get_the_librarys_answers(server, root, model):
    def ask(rows):
        [answer] = server.infer(model, {"x": rows}).values()
        return answer

    with ThreadPoolExecutor(4) as threads:
        answers = np.concatenate(list(threads.map(ask, np.split(X, [1, 4, 6]))))
    np.testing.assert_allclose(
        answers, openvino.compile_model(root / "plain/model.xml")(X)[0], 1e-5
    )
    assert server.get(f"/v2/models/{model}/config").json["max_batch_size"] > 1
    assert server.post(model, tensor("x", "FP32", [[1, 2]])).status == 400


def test_rows_that_interact_are_not_merged(server):
    assert server.get("/v2/models/across/config").json["max_batch_size"] == 0


def test_its_telemetry_is_never_imported(server):
    modules = server.post("spy", tensor("x", "FP32", [1])).data["modules"]
    assert "openvino" in modules and "openvino_telemetry" not in modules


def test_missing_weights_are_named(tmp_path):
    model = OpenVinoModel()
    model.file = save(tmp_path / "m/model.xml")
    model.file.with_suffix(".bin").unlink()
    with pytest.raises(LoadError, match=r"model\.bin is beside it"):
        model.load()
