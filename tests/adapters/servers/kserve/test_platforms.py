"""The entry point, started as Vertex AI and SageMaker start it."""

import json
import re
import shutil

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from adapters.servers.kserve.controller import Container
from engine.storage.test_clouds import running_cloud
from harness import MODEL_IMPORTS, ROOT, Client, run, tensor, wait_for, write_model

FRAME = pd.DataFrame({"size": [1.5, 20, 3, 4], "city": ["Oslo", "Lima, PE", "007", "Oslo"]})
ENCODE = make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough")
PIPELINE = make_pipeline(ENCODE, Ridge()).fit(FRAME, [1, 2, 3, 5])
EXPECTED = PIPELINE.predict(FRAME).tolist()
CSV = FRAME.to_csv(header=False, index=False)
ROUTE = "/v1/endpoints/7/deployedModels/8"
VERTEX = {"AIP_MODE": "PREDICTION", "AIP_HTTP_PORT": "0", "AIP_HEALTH_ROUTE": ROUTE}
VERTEX |= {"AIP_PREDICT_ROUTE": f"{ROUTE}:predict"}
SCALE = """
import os, time

class Scale(Model):
    inputs = outputs = [TensorSpec("x", "FP32", [-1, 2])]
    request_parameters = {"by": 2.0}

    def load(self):
        while not os.path.exists(os.environ["GATE"]):
            time.sleep(0.01)

    def predict(self, inputs, context):
        return {"x": inputs["x"] * context.parameters["by"]}
"""


def sagemaker(folder, **variables):
    variables |= {"SAGEMAKER_BASE_DIR": str(folder.parent), "SAGEMAKER_BIND_TO_PORT": "0"}
    return Container(["serve"], variables)


def model_folder(image):
    folder = image.folder()
    return folder.rename(folder.with_name("model"))


@pytest.fixture(scope="module")
def endpoint(image):
    joblib.dump(PIPELINE, (folder := model_folder(image)) / "model.joblib")
    with image.start(sagemaker(folder), folder) as server:
        yield server


def invoke(server, body, kind, accept=None, path="/invocations"):
    headers = {"Content-Type": kind} | ({"Accept": accept} if accept else {})
    return server.request("POST", path, body, headers)


@pytest.mark.parametrize(
    "kind, body",
    [
        ("application/json", {"instances": FRAME.to_dict("records")}),
        ("application/json", FRAME.to_numpy().tolist()),
        ("text/csv", CSV),
        ("Text/CSV; charset=utf-8", b"\xef\xbb\xbf\r\n" + CSV.replace("\n", "\r\n\r\n").encode()),
        ("text/csv", FRAME.to_csv(header=False, index=False, sep=";", decimal=",")),
        ("text/csv", FRAME[["city", "size"]].to_csv(index=False)),
        ("application/jsonlines", FRAME.to_json(orient="records", lines=True)),
        (
            "application/jsonlines",
            "\n".join(json.dumps({"features": list(r)}) for r in FRAME.values),
        ),
    ],
)
def test_every_body_is_answered_as_accept_asks(endpoint, kind, body):
    assert endpoint.get("/ping").status == 200
    assert invoke(endpoint, body, kind).json == {"predictions": pytest.approx(EXPECTED)}
    for accept in ("text/csv", "application/jsonlines"):
        reply = invoke(endpoint, body, kind, accept)
        assert reply.headers["content-type"] == accept and b"\r" not in reply.body
        assert list(map(float, reply.body.splitlines())) == pytest.approx(EXPECTED)


def test_a_v2_body_gets_a_v2_reply(endpoint):
    inputs = [tensor("size", "FP64", [1.5]), tensor("city", "BYTES", ["Oslo"])]
    reply = invoke(endpoint, {"inputs": inputs}, "application/json")
    assert reply.data == {"predict": pytest.approx(EXPECTED[:1])}


@pytest.mark.parametrize(
    "body, kind, accept, status, said",
    [
        ("1,Oslo\n2\n", "text/csv", None, 400, 'line 2 has 1 values, but needs 2: "size", "city"'),
        ("Oslo,1\n", "text/csv", None, 400, "size"),
        ('1,Oslo\n"1,234",Oslo\n', "text/csv", None, 400, "line 2"),
        ('1,"Oslo\n', "text/csv", None, 400, "quotes"),
        ("\n", "text/csv", None, 400, "no rows"),
        ('[1, "Oslo"]\n[2,\n', "application/jsonlines", None, 400, "line 2"),
        (b"\x93NUMPY\x01\x00", "application/x-npy", None, 400, "JSON or CSV"),
        (CSV, "text/csv", "application/x-npy", 406, "text/csv"),
    ],
)
def test_a_bad_call_names_its_fault(endpoint, body, kind, accept, status, said):
    reply = invoke(endpoint, body, kind, accept)
    assert reply.status == status and said in reply.error


def test_batch_transform_gets_a_line_for_each_line(image):
    folder = write_model(model_folder(image), SCALE)
    with image.start(sagemaker(folder, SAGEMAKER_BATCH="true", GATE="/"), folder) as server:
        for kind, body, lines in (
            ("text/csv", "a,b\n1,2\n\n3,4", b"\n2.0,4.0\n\n6.0,8.0\n"),
            ("application/jsonl", "\n[1,2]\n\n[3,4]\n", b"\n[2.0,4.0]\n\n[6.0,8.0]\n"),
        ):
            reply = invoke(server, body, kind)
            assert (reply.headers["content-type"], reply.body) == (kind, lines)


def test_vertex_ai_finds_the_port_open_while_the_model_is_fetched(image):
    gate = image.folder() / "open"
    with running_cloud() as cloud:
        cloud.objects = {"artifacts/model.py": MODEL_IMPORTS + SCALE}
        storage = {"GOOGLE_BASE_URL": cloud.url, "GOOGLE_SKIP_SIGNATURE": "true"}
        storage |= {"AIP_STORAGE_URI": "gs://bucket/artifacts", "GATE": str(gate)}
        with image.start(Container([], VERTEX | storage), image.folder(), ready=False) as server:

            def predict(body, kind="application/json"):
                return invoke(server, body, kind, path=f"{ROUTE}:predict")

            assert server.get(ROUTE).status == predict({"instances": [[1, 2]]}).status == 503
            gate.touch()
            wait_for(lambda: server.get(ROUTE).status == 200, "the model")
            reply = predict({"instances": [[1, 2]], "parameters": {"by": 3}})
            assert reply.json == {"predictions": [[3, 6]]}
            assert predict({"inputs": [tensor("x", "FP32", [[1, 2]])]}).data == {"x": [2, 4]}
            assert predict({"x": [[1, 2]]}).json == {"x": [[2, 4]]}
            for csv in ("0,1\n2,3", "a,b\n0,1\n2,3"):
                assert predict(csv, "text/csv").json == {"predictions": [[0, 2], [4, 6]]}


@pytest.mark.parametrize("platform", ["sagemaker", "vertex-ai"])
def test_tritons_mode_serves_its_default_model_and_nothing_else(image, platform):
    folder = model_folder(image)
    for name in ("add_sub", "spare"):
        shutil.copytree(ROOT / "tests/cases/models" / name, folder / name)
    container = sagemaker(folder, SAGEMAKER_TRITON_DEFAULT_MODEL_NAME="add_sub")
    health, path = "/ping", "/invocations"
    if platform == "vertex-ai":
        flags = ["tritonserver", "--vertex-ai-default-model=add_sub"]
        container = Container(flags, VERTEX | {"AIP_STORAGE_URI": str(folder)})
        health, path = ROUTE, f"{ROUTE}:predict"
    values, size = np.arange(4, dtype="i4"), {"binary_data_size": 16}
    inputs = [
        {"name": n, "datatype": "INT32", "shape": [1, 4], "parameters": size}
        for n in ("INPUT0", "INPUT1")
    ]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    kind = f"application/vnd.{platform}-triton.binary+json;json-header-size="
    with image.start(container, folder) as server:
        assert server.http_port == server.grpc_port == 0
        client = Client(int(re.search(r"Endpoint \S*:(\d+)", server.log)[1]), 0)
        assert (client.get(health).status, client.get("/v2").status) == (200, 404)
        reply = invoke(client, head + values.tobytes() * 2, f"{kind}{len(head)}", path=path)
        length = int(reply.headers["content-type"].removeprefix(kind))
        assert json.loads(reply.body[:length])["model_name"] == "add_sub"
        assert np.frombuffer(reply.body[length:], "i4").tolist() == [0, 2, 4, 6, 0, 0, 0, 0]
        others = {"X-Vertex-Ai-Triton-Redirect": "metrics", "X-Amzn-SageMaker-Target-Model": "b"}
        assert "one model answers" in client.request("POST", path, "{}", others).error


@pytest.mark.parametrize(
    "variables, said",
    [
        ({}, 'needs one model, but those served are "a", "b"'),
        ({"SAGEMAKER_MULTI_MODEL": "true"}, "multi-model endpoint is not supported"),
        ({"SAGEMAKER_PROGRAM": "hooks.py"}, "hooks.py holds SageMaker's hooks"),
    ],
)
def test_a_start_that_could_serve_no_caller_ends_with_its_reason(image, variables, said):
    folder = model_folder(image)
    for name in "ab":
        write_model(folder / name, SCALE)
    (folder / "hooks.py").write_text("def model_fn(model_dir): ...")
    with image.spawn(sagemaker(folder, GATE="/", **variables), folder) as process:
        try:
            output, _ = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode and said in output and "Traceback" not in output


def test_check_names_the_hooks(tmp_path):
    write_model(tmp_path / "ours", SCALE)
    for name in ("ours", "theirs"):
        (tmp_path / name / "code").mkdir(parents=True)
        (tmp_path / name / "code/inference.py").write_text("def model_fn(model_dir): ...")
    report = run("check", tmp_path, env={"GATE": "/"}).stdout
    assert re.search("ignored .*ours/code/inference.py holds SageMaker's hooks", report)
    assert re.search("ignored .*theirs/code/inference.py holds SageMaker's hooks", report)
