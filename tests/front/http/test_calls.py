"""Health, metadata, discovery and metrics."""

import json
import re

import pytest
import tritonclient.http

import kserve_v2
from front.http.raw_http import ask, head, infer_body, post
from harness import serve, tensor, wait_for, write_model
from protocol.wire_models import IN_A_THREAD


def test_tritonclient_makes_the_required_calls(server):
    with tritonclient.http.InferenceServerClient(server.http) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("versioned") and client.is_model_ready("versioned", "2")
        assert not client.is_model_ready("versioned", "3") and not client.is_model_ready("absent")
        about = client.get_server_metadata()
        assert (about["name"], about["version"]) == ("kserve-v2", kserve_v2.__version__)
        assert "binary_tensor_data" in about["extensions"]
        for asked, answered in [("", 10), ("1", 1), ("2", 2)]:
            result = client.infer("versioned", [], model_version=asked)
            assert result.get_response()["model_version"] == str(answered)
            assert result.as_numpy("version") == answered
        index = client.get_model_repository_index()
    assert [entry for entry in index if entry["name"] == "versioned"] == [
        {"name": "versioned", "version": version, "state": "READY"} for version in ("1", "2", "10")
    ]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/v2/health/live", {"live": True}),
        ("/v2/health/ready", {"ready": True}),
        ("/v2/models/add/ready", {"name": "add", "ready": True}),
        ("/v2/models/versioned/versions/1/ready", {"name": "versioned", "ready": True}),
    ],
)
def test_probes_answer_in_the_body_too(server, path, expected):
    reply = server.get(path)
    assert (reply.status, reply.json) == (200, expected)


@pytest.mark.parametrize(("suffix", "versions"), [("", ["1", "2", "10"]), ("/versions/2", ["2"])])
def test_model_metadata(server, suffix, versions):
    assert server.get(f"/v2/models/versioned{suffix}").json == {
        "name": "versioned",
        "versions": versions,
        "platform": "python",
        "inputs": [],
        "outputs": [{"name": "version", "datatype": "INT32", "shape": []}],
    }


@pytest.mark.parametrize(("method", "call"), [("GET", ""), ("GET", "/ready"), ("POST", "/infer")])
@pytest.mark.parametrize(
    ("model", "mention"),
    [
        ("absent", '"absent"'),
        ("versioned/versions/7", '"7"'),
        ("versioned/versions/abc", '"abc"'),
        ("versioned%2Fversions%2F1", "versioned/versions/1"),
        ("..%2Fecho", "../echo"),
        ("a%0Ab%FF", "a\\nb"),
    ],
)
def test_an_unknown_model_or_version_is_404(server, method, call, model, mention):
    reply = server.request(method, f"/v2/models/{model}{call}", {"inputs": []})
    assert (reply.status, reply.headers["content-type"]) == (404, "application/json")
    assert mention in reply.error


def test_a_name_is_decoded(server):
    path = "/v2/models/caf%C3%A9%20cr%C3%A8me"
    assert ask(server, head(path=path, method="GET")).json["name"] == "café crème"
    for pipelined in (False, True):
        reply = ask(server, post(infer_body(), path=f"{path}/infer"), pipelined)
        assert reply.json["model_name"] == "café crème"


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/v2/models/echo/infer", 405),
        ("POST", "/v2/health/live", 405),
        ("GET", "/v3/models", 404),
        ("GET", "/v2/health/live/", 404),
        ("POST", "/v2/models/echo/infer/", 404),
    ],
)
def test_a_wrong_route_gets_an_error_body_and_no_redirect(server, method, path, status):
    reply = server.request(method, path)
    assert reply.status == status
    assert path in reply.error


def test_the_list_and_the_index_agree(server):
    names = server.get("/v2/models").json["models"]
    assert {"add", "echo", "versioned"} <= set(names)
    for body in (None, {}, {"ready": True}, {"ready": None}):
        index = server.request("POST", "/v2/repository/index", body).json
        assert list(dict.fromkeys(entry["name"] for entry in index)) == names
    for body in ("{", "[]", {"ready": "yes"}):
        assert server.request("POST", "/v2/repository/index", body).status == 400


def test_a_loading_model_is_not_ready(tmp_path):
    source = """
        import time

        class Slow(Model):
            def load(self):
                while not (self.path / "go").exists():
                    time.sleep(0.005)

            def predict(self, inputs, context):
                return inputs
    """
    folder = write_model(tmp_path / "slow", source, IN_A_THREAD)
    with serve(folder, ready=False) as server:
        try:
            assert server.get("/v2/health/live").status == 200
            for path in ("/v2/health/ready", "/v2/models/slow/ready"):
                reply = server.get(path)
                assert (reply.status, reply.json["ready"]) == (503, False)
            for reply in (server.get("/v2/models/slow"), server.post("slow")):
                assert (reply.status, reply.headers["retry-after"]) == (503, "1")
                assert '"slow" is not ready' in reply.error
            assert server.request("POST", "/v2/repository/index", {"ready": True}).json == []
        finally:
            (folder / "go").touch()
        wait_for(lambda: server.get("/v2/health/ready").status == 200)


def test_the_openapi_document_describes_routes_that_answer(server):
    document = server.get("/openapi.json").json
    assert server.get("/openapi.json").json == document
    schemas = document["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/(\w+)"', json.dumps(document))) <= set(schemas)
    assert "/v2/models/{name}/versions/{version}/infer" in document["paths"]
    names = []
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            names.append(operation["operationId"])
            declared = [each["name"] for each in operation["parameters"] if each["in"] == "path"]
            assert declared == re.findall(r"{(\w+)}", path)
            # These need more than an empty body.
            if re.search("load$|_stream$|predict|explain|scorer|/region/", path):
                continue
            if "OpenAIReply" in str(operation):
                continue
            url = path.format(name="versioned", version="1")
            reply = server.request(method.upper(), url, {"inputs": []} if "infer" in path else {})
            assert reply.status == 200, url
            schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
            described = schemas[schema.get("items", schema)["$ref"].rpartition("/")[2]]
            for keys in map(set, reply.json if "items" in schema else [reply.json]):
                assert set(described.get("required", ())) <= keys
                assert described.get("additionalProperties") or keys <= set(described["properties"])
    assert len(set(names)) == len(names)


def test_counters_follow_requests_and_callers_cannot_add_labels(server):
    def counts():
        return [
            server.metric("kserve_v2_requests_total", model="row", outcome="success"),
            server.metric("kserve_v2_requests_total", model="row", outcome="failure"),
            server.metric("kserve_v2_rows_total", model="row"),
            server.metric("kserve_v2_executions_total", model="row"),
        ]

    before = counts()
    assert server.post("row", tensor("x", "FP32", [[1], [2], [3]])).status == 200
    assert server.post("row", tensor("x", "INT8", [[1]])).status == 400
    assert server.post("made_up").status == 404
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1, 1, 3, 1]
    assert b"made_up" not in server.request("GET", "/metrics", port=server.metrics_port).body
