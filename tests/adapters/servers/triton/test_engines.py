import lightgbm
import numpy as np
import onnx
import pytest
import torch
import treelite
import xgboost
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier

from kserve_v2 import InvalidRequest, LoadError
from kserve_v2_adapters.servers.triton import defaults
from kserve_v2_adapters.servers.triton.engines import FilEngine, OnnxEngine, TorchScriptEngine

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")

X, Y = load_iris(return_X_y=True)
X = X.astype(np.float32)
ROWS = ["N", 4]


def entry(name, *dims, data_type="TYPE_FP32", **fields):
    return {"name": name, "data_type": data_type, "dims": list(dims), **fields}


def config(inputs=(), outputs=(), rows=0, parameters=None, **fields):
    values = {key: {"string_value": value} for key, value in (parameters or {}).items()}
    listed = {"input": list(inputs), "output": list(outputs)}
    return {"max_batch_size": rows, **listed, "parameters": values, **fields}


def node(operator, inputs="x", outputs="y", **attributes):
    return helper.make_node(operator, inputs.split(), outputs.split(), **attributes)


def save_graph(folder, nodes, inputs=None, outputs=None, **constants):
    def values(shapes):
        return [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]

    body = helper.make_graph(
        nodes,
        "test",
        values(inputs or {"x": ROWS}),
        values(outputs or {"y": ROWS}),
        [numpy_helper.from_array(np.asarray(each), name) for name, each in constants.items()],
    )
    model = helper.make_model(body, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


@pytest.fixture
def negate(tmp_path):
    return save_graph(tmp_path, [node("Neg")])


def test_onnx_needs_no_config(tmp_path):
    nodes = [node("Neg"), node("ReduceMax", outputs="top", axes=[1], keepdims=0)]
    save_graph(tmp_path, nodes, outputs={"y": ROWS, "top": ["N"]})
    given = config()
    engine = OnnxEngine(tmp_path, given, True)
    outputs = [entry("y", 4), entry("top", 1, reshape={"shape": []})]
    assert engine.config == config([entry("x", 4)], outputs, 4, dynamic_batching={})
    assert (engine.notes, given) == ([], config())
    assert engine.run({"x": X}, ["top"])["top"].tolist() == X.max(axis=1).tolist()


def test_onnx_rows_that_interact_are_not_merged(tmp_path):
    engine = OnnxEngine(save_graph(tmp_path, [node("Softmax", axis=0)]), config(), True)
    assert engine.config["max_batch_size"] == 4 and "dynamic_batching" not in engine.config
    assert "add dynamic_batching" in engine.notes[0]


@pytest.mark.parametrize(
    ("given", "default", "rows", "dims", "merges"),
    [
        (config(rows=16), 4, 16, [4], True),
        (config(), 0, 0, [-1, 4], False),
        (config(), 1, 1, [4], False),
        (config([entry("x", 4)]), 4, 4, [4], True),
        (config([entry("x", -1, 4)]), 4, 0, [-1, 4], False),
        (config([entry("x", data_type="TYPE_INVALID")]), 4, 4, [4], True),
        (config([entry("x", 4)], [entry("y", 4)], 8), 4, 8, [4], False),
        (config(sequence_batching={}), 4, 4, [4], False),
    ],
)
def test_onnx_completes_a_partial_config(negate, given, default, rows, dims, merges):
    completed = OnnxEngine(negate, given, True, default).config
    assert completed["max_batch_size"] == rows
    assert (completed["input"], completed["output"]) == ([entry("x", *dims)], [entry("y", *dims)])
    assert ("dynamic_batching" in completed) == merges


def test_onnx_scalars_are_served_as_one_element(tmp_path):
    file = save_graph(tmp_path, [node("Neg")], {"x": []}, {"y": []})
    engine = OnnxEngine(file, config(), True)
    assert engine.config == config([entry("x", 1)], [entry("y", 1)])
    assert engine.run({"x": np.float32([2])}, ["y"])["y"].tolist() == [-2]
    with pytest.raises(LoadError, match="set max_batch_size to 0"):
        OnnxEngine(file, config(rows=8), True)


def test_onnx_initializers_are_not_required(tmp_path):
    inputs = {"x": ROWS, "bias": [4]}
    file = save_graph(tmp_path, [node("Add", "x bias")], inputs, bias=np.ones(4, np.float32))
    completed = OnnxEngine(file, config(), True).config
    assert completed["input"] == [entry("x", 4)] and "dynamic_batching" in completed


def test_onnx_leaves_controls_and_state_to_the_server(tmp_path):
    nodes = [node("Mul", "old keep", "kept"), node("Add", "x kept", "new"), node("Neg", "new")]
    inputs = {"x": ROWS, "old": ROWS, "keep": ["N", 1]}
    file = save_graph(tmp_path, nodes, inputs, {"y": ROWS, "new": ROWS})
    sequences = {
        "control_input": [{"name": "keep", "control": [{"fp32_false_true": [1, 0]}]}],
        "state": [{"input_name": "old", "output_name": "new", **entry("", 4)}],
    }
    engine = OnnxEngine(file, config(sequence_batching=sequences), True)
    assert (engine.config["input"], engine.config["output"]) == ([entry("x", 4)], [entry("y", 4)])
    feed = {"x": X[:1], "old": X[:1], "keep": np.float32([[1]])}
    assert engine.run(feed, ["y", "new"])["new"].tolist() == (X[:1] * 2).tolist()


def test_onnx_takes_ragged_inputs_flat(tmp_path):
    nodes = [node("Neg", "sizes")]
    file = save_graph(tmp_path, nodes, {"x": ["M"], "sizes": ["N"]}, {"y": ["N"]})
    given = config(
        [entry("x", -1, allow_ragged_batch=True)],
        [entry("y", 1, reshape={"shape": []})],
        8,
        batch_input=[{"target_name": ["sizes"], "data_type": "TYPE_FP32"}],
    )
    feed = {"x": X[0], "sizes": np.float32([1, 3])}
    assert OnnxEngine(file, given, True).run(feed, ["y"])["y"].tolist() == [-1, -3]


def test_onnx_parameters_reach_the_session(negate):
    parameters = {
        "intra_op_thread_count": "3",
        "inter_op_thread_count": "2",
        "execution_mode": "1",
        "enable_mem_arena": "0",
        "gpu_mem_limit": "1",
    }
    given = config(parameters=parameters, optimization={"graph": {"level": -1}})
    engine = OnnxEngine(negate, given, True)
    options = engine.model.session.get_session_options()
    assert (options.intra_op_num_threads, options.inter_op_num_threads) == (3, 2)
    assert options.execution_mode.name == "ORT_PARALLEL" and not options.enable_cpu_mem_arena
    assert options.graph_optimization_level.name == "ORT_ENABLE_BASIC"
    assert engine.notes == ['parameter "gpu_mem_limit" is ignored']


@pytest.mark.parametrize(
    ("given", "text"),
    [
        (config(), 'needs the input "x"'),
        (config([entry("x", -1, 4)]), "lists no output"),
        (config([entry("z", 4)], [entry("y", 4)], 8), 'names the input "z".*"x"'),
        (config([entry("x", 4)], [entry("z", 4)], 8), 'names the output "z"'),
        (config([entry("x", 5)], [entry("y", 4)], 8), r"\[-1, 5\].*\[-1, 4\]"),
        (config([entry("x", 4)], [entry("y", 4)]), "correct its dims"),
        (config([entry("x", 4, data_type="TYPE_INT8")], rows=8), "data_type to TYPE_FP32"),
        (config([entry("x", 4, optional=True)], rows=8), "remove optional"),
        (config(parameters={"execution_mode": "2"}), "execution_mode.*from 0 to 1"),
    ],
)
def test_onnx_refuses_a_config_that_contradicts_the_graph(negate, given, text):
    with pytest.raises(LoadError, match=text):
        OnnxEngine(negate, given, False)


class SumAndDifference(torch.nn.Module):
    def forward(self, left, right):
        return left + right, left - right


class FromDict(torch.nn.Module):
    def forward(self, batch: dict[str, torch.Tensor]):
        return {"sum": batch["a"] + batch["b"], "difference": batch["a"] - batch["b"]}


class Shout(torch.nn.Module):
    def forward(self, texts: list[str]):
        return [text + "!" for text in texts]


def scripted(folder, module):
    torch.jit.script(module).save(folder / "model.pt")
    return folder / "model.pt"


def exported(folder):
    rows = {0: torch.export.Dim("rows", max=16)}
    example = (torch.ones(2, 4), torch.ones(2, 4))
    program = torch.export.export(SumAndDifference(), example, dynamic_shapes=(rows, rows))
    torch.export.save(program, folder / "model.pt2")
    return folder / "model.pt2"


@pytest.fixture(scope="module", params=["script", "export"])
def pair(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    return exported(folder) if request.param == "export" else scripted(folder, SumAndDifference())


def pair_config(inputs, outputs, **fields):
    tensors = [[entry(name, 4) for name in names.split()] for names in (inputs, outputs)]
    return config(*tensors, 8, **fields)


@pytest.mark.parametrize(
    ("inputs", "outputs", "left", "right", "difference"),
    [
        ("right left", "sum diff", "left", "right", "diff"),
        ("IN__1 IN__0", "OUT__1 OUT__0", "IN__0", "IN__1", "OUT__1"),
        ("b a", "OUT__1", "b", "a", "OUT__1"),
    ],
)
def test_torch_follows_the_naming_conventions(pair, inputs, outputs, left, right, difference):
    engine = TorchScriptEngine(pair, pair_config(inputs, outputs), True)
    answer = engine.run({right: X[:3], left: X[3:6]}, [difference])
    assert list(answer) == [difference]
    np.testing.assert_array_equal(answer[difference], X[3:6] - X[:3])


def test_torch_places_state_by_its_index(pair):
    state = [{"input_name": "OLD__0", "output_name": "NEW__0", **entry("", 4)}]
    given = pair_config("IN__1", "OUT__1", sequence_batching={"state": state})
    feed = {"IN__1": X[:1], "OLD__0": X[1:2]}
    answer = TorchScriptEngine(pair, given, True).run(feed, ["OUT__1", "NEW__0"])
    np.testing.assert_array_equal(answer["OUT__1"], X[1:2] - X[:1])
    np.testing.assert_array_equal(answer["NEW__0"], X[1:2] + X[:1])


def test_torch_fills_a_tuple_from_inputs_in_order(tmp_path):
    class FromTuple(torch.nn.Module):
        def forward(self, x, both):
            return x + both[0] - both[1]

    ones = torch.ones(2, 4)
    torch.jit.trace(FromTuple(), (ones, (ones, ones))).save(tmp_path / "model.pt")
    engine = TorchScriptEngine(tmp_path / "model.pt", pair_config("C__2 A__0 B__1", "y"), True)
    answer = engine.run({"A__0": X[:1], "B__1": X[1:2], "C__2": X[2:3]}, ["y"])
    np.testing.assert_array_equal(answer["y"], X[:1] + X[1:2] - X[2:3])


def test_torch_takes_and_returns_dicts(tmp_path):
    given = pair_config("b a", "difference sum")
    engine = TorchScriptEngine(scripted(tmp_path, FromDict()), given, True)
    answer = engine.run({"a": X[:2], "b": X[2:4]}, ["difference"])
    np.testing.assert_array_equal(answer["difference"], X[:2] - X[2:4])


@pytest.mark.parametrize(("rows", "dims", "shape"), [(0, -1, (2,)), (8, 1, (2, 1))])
def test_torch_strings_are_lists(tmp_path, rows, dims, shape):
    tensors = ([entry(name, dims, data_type="TYPE_STRING")] for name in ("IN__0", "OUT__0"))
    engine = TorchScriptEngine(scripted(tmp_path, Shout()), config(*tensors, rows), True)
    texts = np.array(["é".encode(), b"b"], object).reshape(shape)
    assert engine.run({"IN__0": texts}, ["OUT__0"])["OUT__0"].tolist() == (texts + b"!").tolist()
    with pytest.raises(InvalidRequest, match="UTF-8"):
        engine.run({"IN__0": texts + b"\xff"}, ["OUT__0"])


def test_torch_parameters_are_applied_or_noted(pair):
    parameters = {"INFERENCE_MODE": "false", "INTRA_OP_THREAD_COUNT": "1", "DISABLE_CUDNN": "true"}
    engine = TorchScriptEngine(pair, pair_config("a b", "c", parameters=parameters), True)
    assert not engine.program.inference_mode and torch.get_num_threads() == 1
    assert engine.notes == ['parameter "DISABLE_CUDNN" is ignored']


@pytest.mark.parametrize(
    ("given", "text"),
    [
        (config(), "listed in config.pbtxt"),
        (pair_config("left", "c"), '"right" has no default'),
        (pair_config("A__0 B__2", "c"), "would be argument 2"),
        (pair_config("A__0 B__0", "c"), "its own index"),
        (pair_config("a b", "OUT__2"), "not among the model's 2 results"),
        (pair_config("a b", "c", parameters={"INFERENCE_MODE": "maybe"}), '"true" or "false"'),
        (
            config([entry("a", 4, data_type="TYPE_STRING"), entry("b", 4)], [entry("c", 4)], 8),
            "TYPE_STRING",
        ),
    ],
)
def test_torch_refuses_a_config_that_contradicts_forward(pair, given, text):
    with pytest.raises(LoadError, match=text):
        TorchScriptEngine(pair, given, True)


def test_torch_never_casts_an_output(pair):
    given = config([entry("a", 4), entry("b", 4)], [entry("c", 4, data_type="TYPE_INT32")], 8)
    with pytest.raises((LoadError, RuntimeError), match=r"TYPE_INT32 in config\.pbtxt"):
        TorchScriptEngine(pair, given, True).run({"a": X[:1], "b": X[:1]}, ["c"])


def fil(folder, model_type, labels, dims, shap=None, objective=None, **parameters):
    """An engine, and the estimator that it serves."""
    outputs = [entry("output__0", *dims), *([entry("treeshap_output", *shap)] if shap else [])]
    given = config([entry("input__0", 4)], outputs, 256, {"model_type": model_type, **parameters})
    file = folder / FilEngine.default_file(given)
    if model_type == "lightgbm":
        estimator = lightgbm.LGBMClassifier(n_estimators=8, n_jobs=1, verbose=-1).fit(X, labels)
        estimator.booster_.save_model(file)
    else:
        estimator = xgboost.XGBClassifier(n_estimators=8, n_jobs=1, objective=objective)
        estimator.set_params(objective=objective or "binary:logistic").fit(X, labels)
        form = "json" if model_type == "xgboost_json" else "ubj"
        file.write_bytes(estimator.get_booster().save_raw(form))
    if model_type == "treelite_checkpoint":
        treelite.frontend.from_xgboost(estimator.get_booster()).serialize(file)
    return FilEngine(file, given, True), estimator


def answer(engine, name="output__0"):
    array = engine.run({"input__0": X}, [name])[name]
    assert array.dtype == np.float32
    return array


@pytest.mark.parametrize(
    "model_type", ["xgboost", "xgboost_json", "xgboost_ubj", "lightgbm", "treelite_checkpoint"]
)
def test_fil_gives_classes_or_probabilities(tmp_path, model_type):
    engine, estimator = fil(tmp_path, model_type, Y, [1], output_class="true", algo="NAIVE")
    np.testing.assert_array_equal(answer(engine), estimator.predict(X)[:, None])
    assert engine.notes == ['parameter "algo" is ignored']
    engine, _ = fil(tmp_path, model_type, Y, [3], is_classifier="true", predict_proba="true")
    np.testing.assert_allclose(answer(engine), estimator.predict_proba(X), 1e-6)


@pytest.mark.parametrize("model_type", ["xgboost_json", "lightgbm", "treelite_checkpoint"])
def test_fil_binary_results_follow_dims_and_threshold(tmp_path, model_type):
    for dims, parameters, expected in (
        ([1], {"predict_proba": "true"}, lambda both: both[:, 1:]),
        ([2], {"predict_proba": "true"}, lambda both: both),
        ([1], {"is_classifier": "false"}, lambda both: both[:, 1:]),
        ([1], {"is_classifier": "true", "threshold": "0.2"}, lambda both: both[:, 1:] > 0.2),
    ):
        engine, estimator = fil(tmp_path, model_type, Y == 1, dims, **parameters)
        np.testing.assert_allclose(answer(engine), expected(estimator.predict_proba(X)), 1e-5)
    assert (answer(engine)[:, 0] != estimator.predict(X)).any()


def test_fil_softmax_models_have_probabilities(tmp_path):
    engine, estimator = fil(tmp_path, "xgboost", Y, [3], None, "multi:softmax", predict_proba="1")
    np.testing.assert_allclose(answer(engine), estimator.predict_proba(X), 1e-6)


def test_fil_serves_a_scikit_learn_forest_from_its_checkpoint(tmp_path):
    forest = RandomForestClassifier(5, max_depth=2, random_state=0).fit(X, Y == 1)
    treelite.sklearn.import_model(forest).serialize(file := tmp_path / "checkpoint.tl")
    for key, expected in (
        ("predict_proba", forest.predict_proba(X)),
        ("is_classifier", forest.predict(X)[:, None]),
    ):
        parameters = {"model_type": "treelite_checkpoint", key: "true"}
        given = config([entry("input__0", 4)], [entry("output__0", -1)], 256, parameters)
        np.testing.assert_allclose(answer(FilEngine(file, given, True)), expected, 1e-6)


def test_fil_gives_shap_values(tmp_path):
    engine, estimator = fil(tmp_path, "xgboost", Y, [1], [3, 5], is_classifier="true")
    expected = estimator.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True)
    np.testing.assert_array_equal(answer(engine, "treeshap_output"), expected)
    engine, estimator = fil(tmp_path, "lightgbm", Y == 1, [1], [5], is_classifier="true")
    expected = estimator.predict(X, pred_contrib=True)
    np.testing.assert_allclose(answer(engine, "treeshap_output"), expected, 1e-6)


@pytest.mark.parametrize(
    ("model_type", "dims", "parameters", "text"),
    [
        ("treelite_checkpoint", [1], {}, 'set the parameter "is_classifier"'),
        ("catboost", [1], {}, "model_type.*must be one of"),
        ("xgboost", [1], {}, 'set the parameter "is_classifier"'),
        ("xgboost", [2], {"predict_proba": "true"}, r"dims to \[3\]"),
        ("xgboost", [1], {"is_classifier": "true", "output_class": "false"}, "disagree"),
        ("xgboost", [1], {"is_classifier": "true", "threshold": "high"}, "must be a number"),
    ],
)
def test_fil_refuses_a_config_that_contradicts_the_model(
    tmp_path, model_type, dims, parameters, text
):
    with pytest.raises(LoadError, match=text):
        fil(tmp_path, model_type, Y, dims, **parameters)


def test_fil_counts_the_features(tmp_path):
    engine, _ = fil(tmp_path, "lightgbm", Y, [1], is_classifier="true")
    with pytest.raises(LoadError, match="has 4 features"):
        FilEngine(engine.model.file, {**engine.config, "input": [entry("input__0", 5)]}, True)


def test_an_onnx_instance_needs_cuda_only_where_its_group_asks_for_a_gpu(negate, monkeypatch):
    monkeypatch.setattr(defaults, "_visible_gpus", lambda: [0, 1])
    groups = [{"kind": "KIND_AUTO", "count": 1}, {"kind": "KIND_GPU", "gpus": [1]}]
    given = defaults.fill_in({"name": "m", "backend": "onnxruntime", "instance_group": groups})
    assert OnnxEngine(negate, given, True).model.session.get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(LoadError, match="install onnxruntime-gpu"):
        OnnxEngine(negate, given, True, instance=1)
