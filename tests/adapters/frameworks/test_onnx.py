import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from harness import serve, tensor
from kserve_v2 import Datatype, LoadError
from kserve_v2_adapters.frameworks.onnx.model import OnnxModel

FLOAT, INT64, STRING = TensorProto.FLOAT, TensorProto.INT64, TensorProto.STRING
ROWS = ["N", 4]
IRIS = load_iris()
FLOWERS, SPECIES = IRIS.data.astype(np.float32), IRIS.target_names[IRIS.target]


def node(operator, inputs="x", outputs="y", **attributes):
    return helper.make_node(operator, inputs.split(), outputs.split(), **attributes)


def graph(*nodes, inputs=None, outputs=None, **constants):
    """By default from FP32 rows "x" to FP32 rows "y". A value is (type, shape), or a TypeProto."""

    def values(described):
        return [
            helper.make_tensor_value_info(name, *each)
            if isinstance(each, tuple)
            else helper.make_value_info(name, each)
            for name, each in described.items()
        ]

    body = helper.make_graph(
        nodes,
        "test",
        values(inputs or {"x": (FLOAT, ROWS)}),
        values(outputs or {"y": (FLOAT, None)}),
        [numpy_helper.from_array(np.asarray(each), name) for name, each in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(body, ir_version=8, opset_imports=opsets)


def weights(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def identity(kind, shape):
    return graph(node("Identity"), inputs={"x": (kind, shape)}, outputs={"y": (kind, shape)})


def mlp(labels_only=False):
    layers = [node("MatMul", "x a", "h"), node("Relu", "h", "r"), node("MatMul", "r b", "s")]
    last = node("ArgMax", "s", axis=1, keepdims=0) if labels_only else node("Softmax", "s")
    outputs = {"y": (INT64, ["N"]) if labels_only else (FLOAT, ["N", 3])}
    return graph(*layers, last, outputs=outputs, a=weights(4, 32), b=weights(32, 3))


def zip_map(**labels):
    key = STRING if "classlabels_strings" in labels else INT64
    maps = helper.make_map_type_proto(key, helper.make_tensor_type_proto(FLOAT, None))
    return graph(
        node("ZipMap", domain="ai.onnx.ml", **labels),
        inputs={"x": (FLOAT, ["N", 3])},
        outputs={"y": helper.make_sequence_type_proto(maps)},
    )


def with_sequence(**others):
    sequence = helper.make_sequence_type_proto(helper.make_tensor_type_proto(FLOAT, None))
    nodes = node("SequenceConstruct", "x x", "both"), node("Neg")
    return graph(*nodes, outputs={"both": sequence, **others})


def with_default():
    inputs = {"x": (FLOAT, ROWS), "scale": (FLOAT, [4])}
    return graph(node("Mul", "x scale"), inputs=inputs, scale=np.full(4, 2, np.float32))


def lookup():
    return graph(
        node("Gather", "table ids", "found"),
        node("Add", "found offsets"),
        inputs={"ids": (INT64, ["N", "T"]), "offsets": (FLOAT, ["N", "T"])},
        table=weights(50),
    )


def iris_classifier():
    return to_onnx(LogisticRegression(max_iter=300).fit(FLOWERS, SPECIES), FLOWERS[:1])


def cancer_forest():
    features, labels = load_breast_cancer(return_X_y=True)
    forest = RandomForestClassifier(10, random_state=0).fit(features, labels)
    return to_onnx(forest, features[:1].astype(np.float32))


def timestamp_tree():
    times = np.linspace(1.6e9, 1.7e9, 50, dtype=np.float32)[:, None]
    return to_onnx(DecisionTreeRegressor().fit(times, np.arange(50)), times[:1])


def strict_categories():
    frame = pd.DataFrame({"size": FLOWERS[:, 0], "kind": SPECIES, "shop": ["a", "b"] * 75})
    columns = make_column_transformer(
        (StandardScaler(), ["size"]), (OneHotEncoder(), ["shop", "kind"])
    )
    pipeline = make_pipeline(columns, LogisticRegression()).fit(frame, IRIS.target)
    return to_onnx(pipeline, frame[:1].astype({"kind": object, "shop": object}))


def after_mean(*nodes, **options):
    return graph(node("ReduceMean", "x", "mean", axes=[0]), *nodes, **options)


def save(model, folder, **options):
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def load(file, **attributes):
    model = OnnxModel()
    vars(model).update(file=file, path=file.parent, **attributes)
    model.load()
    return model


INDEPENDENT = {
    "mlp": mlp,
    "mlp with labels only": lambda: mlp(labels_only=True),
    "sklearn-onnx classifier": iris_classifier,
    "sklearn-onnx forest": cancer_forest,
    "features far from 1": timestamp_tree,
    "unknown categories refused": strict_categories,
    "indices into a small table": lookup,
    "text": lambda: identity(STRING, ["N"]),
    "bool": lambda: identity(TensorProto.BOOL, ROWS),
    "bf16": lambda: identity(TensorProto.BFLOAT16, ROWS),
    "integer division": lambda: graph(
        node("Div", "k x"), inputs={"x": (INT64, ["N"])}, outputs={"y": (INT64, ["N"])}, k=[9000]
    ),
    "images of any size": lambda: graph(
        node("Conv", "x w"), inputs={"x": (FLOAT, ["N", 3, "H", "W"])}, w=weights(2, 3, 11, 11)
    ),
}
COUPLED = {
    "softmax": lambda: graph(node("Softmax", axis=0)),
    "cumsum": lambda: graph(node("CumSum", "x axis"), axis=0),
    "mean": lambda: graph(node("ReduceMean", axes=[0])),
    "centring": lambda: after_mean(node("Sub", "x mean")),
    "a faint trace of the mean": lambda: after_mean(
        node("Mul", "mean k", "trace"), node("Add", "x trace"), k=np.float32(1e-4)
    ),
    "labels after centring": lambda: after_mean(
        node("Add", "x mean", "s"), node("ArgMax", "s", axis=1), outputs={"y": (INT64, ["N", 1])}
    ),
    "one output of two": lambda: graph(
        node("Relu"), node("Softmax", "x", "z", axis=0), outputs=dict.fromkeys("yz", (FLOAT, ROWS))
    ),
    "lstm over time": lambda: graph(
        node("LSTM", "x w r", hidden_size=5),
        inputs={"x": (FLOAT, ["T", 1, 4])},
        w=weights(1, 20, 4),
        r=weights(1, 20, 5),
    ),
    "convolution over time": lambda: graph(
        node("Transpose", "x", "t", perm=[1, 2, 0]),
        node("Conv", "t w", "c", pads=[1, 1]),
        node("Transpose", "c", perm=[2, 0, 1]),
        inputs={"x": (FLOAT, ["T", 1, 4])},
        w=weights(4, 4, 3),
    ),
    "a delay of 100 steps": lambda: graph(
        node("Pad", "x pads", "late"), node("Add", "x late"), pads=[100, 0, -100, 0]
    ),
    "rows filtered out": lambda: graph(
        node("Greater", "x zero", "keep"),
        node("Compress", "x keep"),
        inputs={"x": (FLOAT, ["N"])},
        zero=np.float32(0),
    ),
    "constant, so it cannot tell": lambda: graph(node("Mul", "x zero"), zero=np.float32(0)),
    "samples refused, so it cannot tell": lambda: graph(
        node("Reshape", "x shape"), inputs={"x": (FLOAT, ["N", "M"])}, shape=[-1, 997]
    ),
    "a fixed first dimension": lambda: identity(FLOAT, [1, 4]),
    "a scalar": lambda: identity(FLOAT, []),
    "an input with a default": with_default,
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_batched(name, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "kserve_v2.adapters"):
        model = load(save(INDEPENDENT[name](), tmp_path))
    assert model.max_batch_size > 1, caplog.text
    assert all(spec.shape[0] == -1 for spec in [*model.inputs, *model.outputs])


@pytest.mark.parametrize("name", COUPLED)
def test_other_graphs_are_not_batched_and_the_log_says_how(name, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "kserve_v2.adapters"):
        assert load(save(COUPLED[name](), tmp_path)).max_batch_size == 0
    assert "max_batch_size" in caplog.text
    assert ("cannot tell" in caplog.text) == ("cannot tell" in name)


@pytest.mark.parametrize("labels_only", [False, True])
def test_dynamic_quantisation_is_not_batched(labels_only, tmp_path):
    quantize_dynamic(save(mlp(labels_only), tmp_path), tmp_path / "small.onnx")
    assert load(tmp_path / "small.onnx").max_batch_size == 0


@pytest.mark.parametrize(("file", "batched"), [("model", True), ("model_quantized", False)])
def test_a_real_transformer(file, batched, tmp_path):
    link = tmp_path / "model.onnx"
    link.symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"))
    assert (load(link).max_batch_size > 0) == batched


@pytest.mark.parametrize("limit", [0, 7])
def test_a_set_limit_is_kept(limit, tmp_path):
    for model in mlp(), COUPLED["softmax"]():
        assert load(save(model, tmp_path), max_batch_size=limit).max_batch_size == limit


def test_the_example_holds_known_categories(tmp_path):
    model = load(save(strict_categories(), tmp_path))
    assert model.run(model.example)["output_label"].shape == (1,)


def test_a_batched_model_keeps_its_defaults_to_itself(tmp_path):
    model = load(save(with_default(), tmp_path), max_batch_size=8)
    assert [spec.name for spec in model.inputs] == ["x"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thread": 1}, 'did you mean "threads"'),
        ({"threads": "2"}, "must be a whole number"),
        ({"threads": -1}, "must be from 0"),
        ({"providers": ["Abacus"]}, "no 'Abacus', only .*CPUExecutionProvider"),
        ({"device_ids": [0]}, "no 'CUDAExecutionProvider', only .*install onnxruntime-gpu"),
        ({"device_ids": ["0"]}, "must list GPUs by number"),
        ({"device_ids": []}, "must list GPUs by number"),
        ({"device_ids": [0], "providers": ["CPUExecutionProvider"]}, "needs a GPU among"),
    ],
)
def test_bad_options_are_refused(options, message, tmp_path):
    with pytest.raises(LoadError, match=message):
        load(save(mlp(), tmp_path), options=options)


def test_options_reach_the_session(tmp_path):
    options = {"threads": 3, "providers": ["CPUExecutionProvider"]}
    session = load(save(mlp(), tmp_path), options=options).session
    assert session.get_session_options().intra_op_num_threads == 3
    assert session.get_providers() == ["CPUExecutionProvider"]


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize(("instance", "device"), [(0, "2"), (1, "5"), (2, "2")])
def test_instances_take_turns_at_the_gpus_and_never_fall_back(
    instance, device, tmp_path, monkeypatch
):
    """The runtime is told that it has CUDA, and then falls back as it does with no driver."""
    providers, asked = ["CUDAExecutionProvider", "CPUExecutionProvider"], []
    real = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *a: asked.append(a[2:]) or real(*a))
    file = save(mlp(), tmp_path)
    with pytest.raises(LoadError, match="CUDAExecutionProvider did not start"):
        load(file, options={"device_ids": [2, 5]}, instance_index=instance)
    assert asked == [(providers, [{"device_id": device}, {}])]
    with pytest.raises(LoadError, match="CUDAExecutionProvider did not start"):
        load(file, options={"providers": providers[::-1]})


def test_telemetry_is_off_before_the_runtime_is_imported(tmp_path, monkeypatch):
    seen = []

    def require(*arguments, **options):
        seen.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
        return onnxruntime

    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")  # This process's runtime has read it already.
    monkeypatch.setattr("kserve_v2_adapters.frameworks.onnx.model.require", require)
    load(save(mlp(), tmp_path))
    assert seen == ["1"]


@pytest.mark.parametrize("content", [b"", b"not a model", mlp().SerializeToString()[:300]], ids=len)
def test_a_corrupt_file_is_refused(content, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(LoadError, match=r"cannot load model\.onnx.*file is whole"):
        load(tmp_path / "model.onnx")


def test_missing_external_data_is_named(tmp_path):
    file = save(mlp(), tmp_path, save_as_external_data=True, location="w.bin", size_threshold=0)
    (tmp_path / "w.bin").unlink()
    with pytest.raises(LoadError, match=r"w\.bin"):
        load(file)


def test_a_missing_extra_names_the_package(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(LoadError, match="onnx extra, or: pip install onnxruntime"):
        load(save(mlp(), tmp_path))


def test_a_graph_with_no_output_to_serve_is_refused(tmp_path):
    with pytest.raises(LoadError, match=r'output "both" \(seq'):
        load(save(with_sequence(), tmp_path))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    kinds = {each: helper.np_dtype_to_tensor_dtype(each.dtype) for each in Datatype}
    models = {
        "iris": iris_classifier(),
        "every_type": graph(
            *(node("Identity", each, f"{each}_out") for each in kinds if each != "BF16"),
            inputs={each: (kind, ["N"]) for each, kind in kinds.items() if each != "BF16"},
            outputs={
                f"{each}_out": (kind, ["N"]) for each, kind in kinds.items() if each != "BF16"
            },
        ),
        "bf16": identity(TensorProto.BFLOAT16, ["N"]),
        "scalar": identity(FLOAT, []),
        "any_rank": identity(FLOAT, None),
        "default": with_default(),
        "lookup": lookup(),
        "int_labels": zip_map(classlabels_int64s=[10, 2, 5]),
        "text_labels": zip_map(classlabels_strings=["z", "a", "m"]),
        "sequence": with_sequence(y=(FLOAT, ROWS)),
        "wrong_rows": graph(node("Neg"), outputs={"y": (FLOAT, [1, 4])}),
    }
    for name, model in models.items():
        save(model, folder / name)
    save(mlp(), folder / "external", save_as_external_data=True, size_threshold=0)
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with serve(repository) as running:
        yield running


def test_metadata_comes_from_the_graph(server):
    metadata = server.get("/v2/models/iris").json
    assert metadata["platform"] == "onnx_onnxv1"
    assert metadata["inputs"] == [{"name": "X", "datatype": "FP32", "shape": [-1, 4]}]
    assert metadata["outputs"][1].pop("parameters") == {
        "columns": ["setosa", "versicolor", "virginica"]
    }
    [scores] = server.get("/v2/models/int_labels").json["outputs"]
    assert scores["parameters"] == {"columns": ["10", "2", "5"]}
    assert metadata["outputs"] == [
        {"name": "output_label", "datatype": "BYTES", "shape": [-1]},
        {"name": "output_probability", "datatype": "FP32", "shape": [-1, 3]},
    ]


@pytest.mark.parametrize("over", ["http", "grpc"])
def test_concurrent_answers_equal_onnxruntimes(server, repository, over):
    session = onnxruntime.InferenceSession(repository / "iris/model.onnx")
    parts = np.array_split(FLOWERS, 40)
    with ThreadPoolExecutor(8) as callers:
        answers = list(callers.map(lambda x: server.infer("iris", {"X": x}, over=over), parts))
    for part, answer in zip(parts, answers, strict=True):
        labels, maps = session.run(None, {"X": part})
        assert [each.decode() for each in answer["output_label"]] == list(labels)
        expected = [[each[name] for name in IRIS.target_names] for each in maps]
        np.testing.assert_allclose(answer["output_probability"], expected, atol=1e-6)


def test_every_datatype_survives(server):
    inputs = {each.value: np.array([0, 1, 100]).astype(each.dtype) for each in Datatype}
    del inputs["BF16"]
    inputs["BYTES"] = np.array([b"a\0b\0", "é".encode(), b""], object)
    inputs["UINT64"][2] = 2**64 - 1
    answer = server.infer("every_type", inputs)
    for name, array in inputs.items():
        np.testing.assert_array_equal(answer[f"{name}_out"], array, strict=True)
    inputs["BYTES"][0] = b"\xff"
    with pytest.raises(Exception, match=r'INVALID_ARGUMENT.*"BYTES".*UTF-8'):
        server.infer("every_type", inputs)


def test_bf16_survives(server):
    values = np.array([1.5, -2e30, 0], ml_dtypes.bfloat16).astype(float).tolist()
    assert server.post("bf16", tensor("x", "BF16", values)).data["y"] == pytest.approx(values)


def test_a_scalar_stays_a_scalar(server):
    assert server.get("/v2/models/scalar").json["inputs"][0]["shape"] == []
    [output] = server.post("scalar", tensor("x", "FP32", [3], shape=[])).json["outputs"]
    assert (output["shape"], output["data"]) == ([], [3])
    assert server.post("scalar", tensor("x", "FP32", [3, 4])).status == 400


@pytest.mark.parametrize("shape", [(), (3,), (2, 1, 3)])
def test_an_unknown_rank_takes_any(server, shape):
    x = np.ones(shape, np.float32)
    np.testing.assert_array_equal(server.infer("any_rank", {"x": x})["y"], x, strict=True)


def test_an_initializer_is_an_optional_input(server):
    x = tensor("x", "FP32", [[1, 2, 3, 4]])
    assert server.post("default", x).data["y"] == [2, 4, 6, 8]
    assert server.post("default", x, tensor("scale", "FP32", [0, 1, 0, 1])).data["y"] == [
        0,
        2,
        0,
        4,
    ]


@pytest.mark.parametrize("model", ["int_labels", "text_labels"])
def test_map_columns_keep_the_order_of_the_labels(server, model):
    assert server.post(model, tensor("x", "FP32", [[1, 2, 3]])).data == {"y": [1, 2, 3]}


def test_an_output_that_cannot_be_carried_is_left_out(server):
    assert server.post("sequence", tensor("x", "FP32", [[1, 2, 3, 4]])).data.keys() == {"y"}
    assert 'cannot serve output "both"' in server.log


def test_an_exporters_wrong_output_shape_does_no_harm(server):
    np.testing.assert_array_equal(server.infer("wrong_rows", {"x": FLOWERS})["y"], -FLOWERS)


def test_external_data_is_found(server):
    session = onnxruntime.InferenceSession(mlp().SerializeToString())
    [expected] = session.run(None, {"x": FLOWERS})
    np.testing.assert_allclose(server.infer("external", {"x": FLOWERS})["y"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "inputs", "words"),
    [
        ("any_rank", [tensor("x", "INT32", [1])], ['"x"', "takes FP32"]),
        ("any_rank", [tensor("z", "FP32", [1])], ['"z"', "no such input"]),
        (
            "lookup",
            [tensor("ids", "INT64", [[50]]), tensor("offsets", "FP32", [[0]])],
            ['"ids"', "50", "range"],
        ),
        (
            "lookup",
            [tensor("ids", "INT64", [[1, 2]]), tensor("offsets", "FP32", [[0, 0, 0]])],
            ['input "offsets"', '"T" is 3', '"ids" it is 2'],
        ),
    ],
)
def test_a_callers_fault_is_a_400_that_names_the_input(server, model, inputs, words):
    reply = server.post(model, *inputs)
    assert reply.status == 400
    assert all(word in reply.error for word in words), reply.error
