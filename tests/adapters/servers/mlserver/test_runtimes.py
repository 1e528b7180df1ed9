import asyncio
import base64
import io
import json
from concurrent.futures import ThreadPoolExecutor

import mlflow
import numpy as np
import pytest
from PIL import Image

from adapters.servers.mlserver.peer import WIRES, answer, start_ours
from adapters.servers.mlserver.runtime_models import (
    CITY,
    COLUMNS,
    FRAME,
    KINDS,
    MIXED,
    ROWS,
    SKLEARN,
    TENSORS,
    X,
    body,
    matrix,
    run_in_threads,
    save_mlflow,
    save_tabular,
    typed,
    write_settings,
)
from harness import run, tensor
from kserve_v2 import LoadError
from kserve_v2_adapters.servers.mlserver.interface import ModelSettings
from kserve_v2_adapters.servers.mlserver.interface.types import InferenceRequest
from kserve_v2_adapters.servers.mlserver.runtimes import huggingface
from kserve_v2_adapters.servers.mlserver.runtimes.mlflow import MLflowRuntime

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
HUGGINGFACE = "mlserver_huggingface.HuggingFaceRuntime"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("runtimes")


@pytest.fixture(scope="module")
def models(root):
    return save_tabular(root)


@pytest.fixture(scope="module")
def server(root, models):
    for name in ("ml-kinds", "ml-tensors", "ml-unsigned"):
        save_mlflow(root, name)
    for name, task in {"hf": "text-classification", "hf-zero": "zero-shot-classification"}.items():
        batching = {"max_batch_size": 8, "max_batch_time": 0.1}
        write_settings(root / name, HUGGINGFACE, parameters={"extra": {"task": task}}, **batching)
    run_in_threads(root)
    variables = {"MLSERVER_MODEL_HUGGINGFACE_PRETRAINED_MODEL": SST2, "OMP_NUM_THREADS": "1"}
    with start_ours(root, variables) as server:
        yield server


def outputs(server, model, request_body, wire="rest"):
    reply = answer(server, model, request_body, wire)
    assert reply["status"] == 200, reply
    return {each["name"]: each for each in reply["body"]["outputs"]}


def documents(server, model, *inputs, wire="rest"):
    [output] = outputs(server, model, body(*inputs), wire).values()
    assert (output["name"], output["parameters"]) == ("output", {"content_type": "hg_jsonlist"})
    assert output["shape"] == [len(output["data"]), 1]
    return [json.loads(each) for each in output["data"]]


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize(
    ("model", "method", "datatype", "width"),
    [
        ("sk", "predict", "INT64", 1),
        ("sk", "predict_proba", "FP64", 3),
        ("sk-line", "predict", "FP64", 1),
        ("xgb", "predict", "INT64", 1),
        ("xgb", "predict_proba", "FP32", 3),
        ("lgb", "predict", "FP64", 3),
    ],
)
def test_answers_are_the_librarys_own(server, models, model, method, datatype, width, wire):
    named = [] if method == "predict" else [method]
    output = outputs(server, model, body(matrix(), outputs=named), wire)[method]
    assert (output["datatype"], output["shape"]) == (datatype, [3, width])
    assert output["parameters"] == {"content_type": "np"}
    expected = getattr(models[model], method)(X[ROWS])
    np.testing.assert_allclose(output["data"], expected.ravel(), rtol=1e-6)


def test_data_frames_in_and_out(server, models):
    labels = outputs(server, "sk-frame", body(*COLUMNS, CITY, content_type="pd"))["predict"]
    assert labels["data"] == models["sk-frame"].predict(MIXED.loc[ROWS]).tolist()
    scaled = outputs(server, "sk-scale", body(*COLUMNS))
    expected = models["sk-scale"].transform(FRAME.loc[ROWS]).to_dict("list")
    assert {name: each["data"] for name, each in scaled.items()} == expected


def test_a_subclass_has_the_model(server):
    assert answer(server, "sk-own", body(matrix()))["body"]["parameters"] == {"classes": 3}


@pytest.mark.parametrize(
    ("model", "request_body", "words"),
    [
        ("sk", body(matrix(columns=3)), "3 features"),
        ("sk", body(tensor("x", "BYTES", [list("abcd")])), "refused"),
        ("sk-line", body(matrix(), outputs=["predict_proba"]), "LinearRegression gives"),
        ("sk-frame", body(*COLUMNS, content_type="pd"), "city"),
        ("xgb", body(matrix(columns=3)), "expected: 4"),
        ("lgb", body(matrix(columns=3)), "number of features"),
        ("ml-kinds", body(*KINDS[1:]), "count"),
        ("ml-unsigned", body(matrix(columns=3)), "3 features"),
        ("hf", body(tensor("args", "BYTES", ["long " * 600])), "512 tokens"),
        ("hf", body(tensor("wrong", "BYTES", ["fine"])), "refused"),
        ("hf", body(typed("args", "BYTES", ["{"], "hg_jsonlist")), "JSON"),
        ("hf", body(typed("args", "BYTES", ["{}"], "hg_conversation")), "hg_jsonlist"),
        ("hf", body(typed("num_workers", "INT32", [2], "raw")), "not for callers"),
    ],
)
def test_bad_data_is_the_callers_fault(server, model, request_body, words):
    reply = answer(server, model, request_body)
    assert reply["status"] == 400, reply
    assert words in reply["error"] and "Stack trace" not in reply["error"]


def test_mlflow_follows_the_signature(server):
    kinds = outputs(server, "ml-kinds", body(*KINDS, rate=3), "grpc-typed")
    assert kinds["total"]["data"] == [2 * 3 + 3 + 28, 4 * 3 + 1 + 1]
    assert kinds["line"]["data"] == ["Zoë x".encode(), b"Al y z"]
    for wire in WIRES:
        as_frame = outputs(server, "ml-kinds", body(*KINDS, rate=3, content_type="pd"), wire)
        assert as_frame["total"]["data"] == kinds["total"]["data"]
    tensors = outputs(server, "ml-tensors", body(*TENSORS))
    assert (tensors["y"]["data"], tensors["z"]["shape"]) == ([2, 4, 6, 9], [2, 1])
    assert outputs(server, "ml-unsigned", body(matrix()))["output-1"]["data"] == [0, 1, 2]
    described = server.get("/v2/models/ml-kinds").json["inputs"]
    content_types = [each["parameters"]["content_type"] for each in described]
    assert content_types == ["np", "str", "base64", "datetime", "pd_json"]


@pytest.mark.parametrize("wire", WIRES)
def test_huggingface_inputs_are_the_pipelines_arguments(server, wire):
    texts = tensor("args", "BYTES", ["A joy to watch.", "A dull mess."])
    labels = [each["label"] for each in documents(server, "hf", texts, wire=wire)]
    assert labels == ["POSITIVE", "NEGATIVE"]
    texts = tensor("array_inputs", "BYTES", ["lovely " * 600])
    keywords = typed("top_k", "INT32", [2], "raw"), typed("truncation", "BOOL", [True], "raw")
    [ranked] = documents(server, "hf", texts, *keywords, wire=wire)
    assert [each["label"] for each in ranked] == ["POSITIVE", "NEGATIVE"]
    pair = typed("inputs", "BYTES", ['{"text": "A mess.", "text_pair": "Dull."}'], "hg_json")
    assert documents(server, "hf", pair, wire=wire)[0]["label"] == "NEGATIVE"


def test_huggingface_batches_texts_but_never_mixes_callers_labels(server):
    texts = [f"Film {n}: " + ("a joy. " if n % 2 else "dull. ") * n for n in range(12)]

    def classify(text):
        return documents(server, "hf", tensor("args", "BYTES", [text]))[0]["score"]

    def rank(text):
        inputs = [tensor(name, "BYTES", [text]) for name in ("array_inputs", "candidate_labels")]
        return documents(server, "hf-zero", *inputs)[0]["labels"]

    alone = list(map(classify, texts))
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(classify, texts)) == pytest.approx(alone, abs=1e-4)
        assert list(pool.map(rank, texts)) == [[text] for text in texts]


def test_huggingface_decodes_images_and_arrays():
    Image.new("RGB", (3, 2), "red").save(file := io.BytesIO(), "PNG")
    encoded = base64.b64encode(file.getvalue()).decode()
    nested = json.dumps({"image": f"data:image/png;base64,{encoded}"})
    request = body(
        typed("images", "BYTES", [encoded], "pillow_image"),
        typed("nested", "BYTES", [nested], "hg_jsonlist"),
        typed("sounds", "FP32", [1, 2, 3, 4], "nplist") | {"shape": [2, 2]},
    )
    values = huggingface.HuggingfaceRequestCodec.decode_request(InferenceRequest(**request))
    assert values["images"][0].size == values["nested"][0]["image"].size == (3, 2)
    assert [each.tolist() for each in values["sounds"]] == [[1, 2], [3, 4]]


def test_huggingface_settings_come_from_three_places(monkeypatch):
    for name, value in {"TASK": "a", "DEVICE": "-1", "MODEL_KWARGS": '{"k": 1}'}.items():
        monkeypatch.setenv(f"MLSERVER_MODEL_HUGGINGFACE_{name}", value)
    seldon = [{"name": "pretrained_model", "value": "seldon", "type": "STRING"}]
    monkeypatch.setenv("PREDICTIVE_UNIT_PARAMETERS", json.dumps(seldon))
    extra = {"task": "b", "pretrained_model": "file"}
    settings = ModelSettings(implementation=HUGGINGFACE, parameters={"extra": extra})
    found = huggingface.get_huggingface_settings(settings)
    assert (found.task, found.pretrained_model) == ("b", "seldon")
    assert (found.device, found.model_kwargs) == (-1, {"k": 1})
    monkeypatch.setenv("PREDICTIVE_UNIT_PARAMETERS", "[1]")
    with pytest.raises(LoadError, match="JSON list"):
        huggingface.get_huggingface_settings(settings)


def test_what_cannot_run_is_refused_with_a_way_forward(tmp_path):
    write_settings(tmp_path / "spark", "mlserver_mllib.MLlibModel")
    write_settings(tmp_path / "empty", SKLEARN)
    for name, extra in {"tf": {"framework": "tf"}, "optimum": {"optimum_model": True}}.items():
        write_settings(tmp_path / name, HUGGINGFACE, parameters={"extra": extra})
    result = run("check", tmp_path)
    assert result.returncode == 1
    for words in ("MLModel subclass of your own", "parameters.uri", "with PyTorch", "to ONNX"):
        assert words in result.stdout


def test_mlflow_fetches_a_model_from_its_registry(tmp_path, monkeypatch):
    save_mlflow(tmp_path, "ml-array")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "registry").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    client = mlflow.MlflowClient()
    client.create_registered_model("Iris")
    client.create_model_version("Iris", (tmp_path / "ml-array").as_uri())

    async def labels(uri):
        settings = ModelSettings(implementation=MLflowRuntime, name="m", parameters={"uri": uri})
        await (runtime := MLflowRuntime(settings)).load()
        return list((await runtime.predict(InferenceRequest(**body(matrix())))).outputs[0].data)

    assert asyncio.run(labels("models:/Iris/1")) == [0, 1, 2]
    with pytest.raises(LoadError, match="cannot fetch models:/Iris/2"):
        asyncio.run(labels("models:/Iris/2"))
