"""ONNX, TorchScript and FIL models behind a real server."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest

from harness import serve, tensor

HEAD = '<ir_version: 8, opset_import: ["" : 17]> g '
FULL_BATCHES = "dynamic_batching {max_queue_delay_microseconds: 60000000}\n"
ONNX = {
    "automatic": ("(float[N,2] x) => (float[N,2] y) { y = Neg(x) }", ""),
    "reshaped": (
        "(float[N] x) => (float[N] y) { y = Neg(x) }",
        f"""max_batch_size: 4 {FULL_BATCHES}
        input [{{name: "x" data_type: TYPE_FP32 dims: [1] reshape {{shape: []}}}}]
        output [{{name: "y" data_type: TYPE_FP32 dims: [1] reshape {{shape: []}}}}]
        model_warmup [{{batch_size: 2 inputs {{key: "x" value {{
            data_type: TYPE_FP32 dims: [1] random_data: true}}}}}}]""",
    ),
    "ragged": (
        "(float[N] x, int32[M] ends) => (float[N] y, int32[M,1] end) "
        "{ y = Neg(x) one = Constant<value_ints=[1]>() end = Unsqueeze(ends, one) }",
        f"""max_batch_size: 2 {FULL_BATCHES}
        input [{{name: "x" data_type: TYPE_FP32 dims: [-1] allow_ragged_batch: true}}]
        output [{{name: "y" data_type: TYPE_FP32 dims: [-1]}},
                {{name: "end" data_type: TYPE_INT32 dims: [1]}}]
        batch_input [{{kind: BATCH_ACCUMULATED_ELEMENT_COUNT target_name: "ends"
                       data_type: TYPE_INT32 source_input: "x"}}]
        batch_output [{{kind: BATCH_SCATTER_WITH_INPUT_SHAPE
                        target_name: "y" source_input: "x"}}]""",
    ),
    "lookup": (
        "(int64[N,1] i) => (float[N,1] y) "
        "{ table = Constant<value_floats=[1.0, 2.0]>() y = Gather(table, i) }",
        """max_batch_size: 2
        dynamic_batching {max_queue_delay_microseconds: 60000000}""",
    ),
}
ROWS = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)


def version_of(root, name, config):
    (root / name / "1").mkdir(parents=True)
    (root / name / "config.pbtxt").write_text(config)
    return root / name / "1"


@pytest.fixture(scope="module")
def trees():
    import xgboost

    return xgboost.XGBClassifier(n_estimators=4).fit(ROWS, ROWS[:, 0] > 0)


@pytest.fixture(scope="module")
def server(tmp_path_factory, trees):
    import torch

    root = tmp_path_factory.mktemp("tensor_backends")
    for name, (graph, config) in ONNX.items():
        folder = version_of(root, name, config + "\ninstance_group [{count: 1}]")
        onnx.save(onnx.parser.parse_model(HEAD + graph), folder / "model.onnx")
    config = """max_batch_size: 8
        input [{name: "%s" data_type: TYPE_FP32 dims: [3]}]
        output [{name: "%s" data_type: TYPE_FP32 dims: [%d]}]"""
    script = version_of(root, "script", config % ("INPUT__0", "OUTPUT__0", 3))
    torch.jit.trace(torch.nn.ReLU(), torch.zeros(2, 3)).save(script / "model.pt")
    fil = """ backend: "fil" parameters [{key: "model_type" value {string_value: "xgboost_json"}},
        {key: "predict_proba" value {string_value: "true"}},
        {key: "output_class" value {string_value: "true"}}]"""
    forest = version_of(root, "forest", config % ("input__0", "output__0", 2) + fil)
    trees.save_model(forest / "xgboost.json")
    with serve(root) as running:
        yield running


def together(server, model, *inputs):
    with ThreadPoolExecutor(len(inputs)) as threads:
        return list(threads.map(lambda each: server.post(model, each), inputs))


def test_auto_complete_gives_onnx_tritons_batch_size(server):
    config = server.get("/v2/models/automatic/config").json
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (4, [2])
    assert config["dynamic_batching"]["preferred_batch_size"] == [4]
    assert server.post("automatic", tensor("x", "FP32", [[1, 2]])).data == {"y": [-1, -2]}
    assert server.post("automatic", tensor("x", "FP32", [[1, 2]] * 5)).status == 400


def test_merged_rows_are_reshaped_both_ways(server):
    inputs = [tensor("x", "FP32", [[1]]), tensor("x", "FP32", [[2], [3], [4]])]
    outputs = [reply.json["outputs"][0] for reply in together(server, "reshaped", *inputs)]
    assert [(each["shape"], each["data"]) for each in outputs] == [
        ([1, 1], [-1]),
        ([3, 1], [-2, -3, -4]),
    ]
    assert server.metric("kserve_v2_executions_total", model="reshaped") == 1


def test_a_ragged_batch_is_joined_and_scattered(server):
    inputs = [tensor("x", "FP32", [[1, 2]]), tensor("x", "FP32", [[3, 4, 5]])]
    short, long = (reply.data for reply in together(server, "ragged", *inputs))
    assert (short["y"], long["y"]) == ([-1, -2], [-3, -4, -5])
    assert short["end"] + long["end"] in ([2, 5], [5, 3])


def test_one_bad_request_does_not_fail_its_batch(server):
    good, bad = together(server, "lookup", *(tensor("i", "INT64", [[i]]) for i in (1, 7)))
    assert (good.data, bad.status) == ({"y": [2]}, 400)


def test_torchscript_and_fil_answer_as_their_libraries_do(server, trees):
    rows = ROWS[:8]
    assert (server.infer("script", {"INPUT__0": rows})["OUTPUT__0"] == np.maximum(rows, 0)).all()
    for path in ("", "/config"):
        assert server.get(f"/v2/models/script{path}").json["platform"] == "pytorch_libtorch"
    scores = server.infer("forest", {"input__0": rows})["output__0"]
    np.testing.assert_allclose(scores, trees.predict_proba(rows), rtol=1e-6)
