"""MLServer's settings files and variables."""

import codecs
import json

import numpy as np
import pytest

from harness import launch, run, tensor
from kserve_v2.engine.repository.finder import Finder
from kserve_v2_adapters.servers.mlserver.layout import MLServerLayout
from kserve_v2_adapters.servers.mlserver.settings_files import environment

RUNTIME = """
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse

class Double(MLModel):
    async def predict(self, payload):
        y = NumpyCodec.encode_output("y", NumpyCodec.decode_input(payload.inputs[0]) * 2)
        return InferenceResponse(model_name=self.name, outputs=[y])
"""
LOOPBACK = {"MLSERVER_HOST": "127.0.0.1"} | {
    f"MLSERVER_{transport}_PORT": "0" for transport in ("HTTP", "GRPC", "METRICS")
}
X = tensor("x", "INT32", [[1, 2]])


def write(folder, settings=None, **more):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "models.py").write_text(RUNTIME)
    settings = settings or json.dumps({"implementation": "models.Double", **more}).encode()
    (folder / "model-settings.json").write_bytes(settings)


def scan(root, **variables):
    return Finder([root], None, MLServerLayout(variables) if variables else None).scan()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_dot_env_file_stands_behind_the_variables(tmp_path, monkeypatch, caplog, encoding):
    lines = [
        "export mlserver_model_name = Köln  # a note",
        """MLSERVER_MODEL_EXTRA='{"a": "#1"}'""",
        'MLSERVER_MODEL_URI="${HOME}/a b"',
        "MLSERVER_HTTP_PORT=1",
        "MLSERVER_DEBUG",
        "not a setting",
    ]
    (tmp_path / ".env").write_bytes("\r\n".join(lines).encode(encoding))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLSERVER_HTTP_PORT", "2")
    assert {name: value for name, value in environment().items() if "MLSERVER_" in name} == {
        "MLSERVER_MODEL_NAME": "Köln",
        "MLSERVER_MODEL_EXTRA": '{"a": "#1"}',
        "MLSERVER_MODEL_URI": "${HOME}/a b",
        "MLSERVER_HTTP_PORT": "2",
    }
    assert "line 6" in caplog.text


def test_files_at_any_depth_are_versions_of_the_models_that_they_name(tmp_path):
    for place, version in (("a/deep/x", "10"), ("b", "9"), ("c", None)):
        write(tmp_path / place, name="m", parameters={"version": version})
    write(tmp_path / "unnamed")
    versions = {name: [s.version for s in found.sources] for name, found in scan(tmp_path).items()}
    assert versions == {"m": ["9", "10", ""], "unnamed": [""]}


def test_a_file_beats_a_variable(tmp_path):
    write(tmp_path, parameters={"version": "file"}, max_batch_size="8")
    variables = {"NAME": "named", "VERSION": "variable", "MAX_BATCH_TIME": "0.5"}
    (source,) = scan(tmp_path, **{f"MLSERVER_MODEL_{k}": v for k, v in variables.items()})[
        "named"
    ].sources
    batching = source.settings["max_batch_size"], source.settings["max_delay_ms"]
    assert (source.version, batching) == ("file", (8, 500))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_saved_on_windows_load(tmp_path, encoding):
    write(tmp_path / "m", '{\r\n"name": "é",\r\n"implementation": "a.B"\r\n}'.encode(encoding))
    assert list(scan(tmp_path)) == ["é"]


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        (codecs.BOM_UTF8 + b'{\n"name": "m"\n"implementation": "a.B"}', "json, line 3"),
        (b'{"implementation": "a.B",\n"max_batch_size": "many"}', 'line 2: "max_batch_size"'),
        (b'{"implementation": "a.B",\n\n"inputs": [{"name": "x"}]}', 'line 3: "inputs"'),
        (b"[]", "JSON object"),
        (b'{"name": "m"}', "implementation"),
        (b'{"implementation": "a.B", "parameters": {"environment_tarball": "e"}}', "m/e does"),
    ],
)
def test_a_malformed_file_is_named_and_stops_the_start(tmp_path, settings, text):
    write(tmp_path / "m", settings)
    result = run("mlserver", "start", tmp_path, env=LOOPBACK)
    assert (result.returncode, text in result.stdout) == (1, True), result.stdout


@pytest.mark.parametrize(
    ("file", "content", "text"),
    [
        ("settings.json", '{"kafka_enabled": true}', "Kafka"),
        ("environment.tar.gz", "", "environment.tar.gz cannot be used"),
    ],
)
def test_what_is_not_done_is_refused_by_both_commands(tmp_path, file, content, text):
    write(tmp_path / "m")
    (tmp_path / file).write_text(content)
    for command in (["check"], ["mlserver", "start"]):
        result = run(*command, tmp_path, env=LOOPBACK)
        assert (result.returncode, text in result.stdout) == (1, True), result.stdout


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("variables")
    (root / "models.py").write_text(RUNTIME)
    cors = {"allow_origins": ["https://app.test"], "allow_methods": ["POST"]}
    settings = {"server_name": "mine", "root_path": "/ml", "cors_settings": cors}
    settings["gzip_enabled"] = False
    (root / "settings.json").write_text(json.dumps(settings))
    variables = {
        "MLSERVER_MODEL_IMPLEMENTATION": "models.Double",
        "MLSERVER_MODEL_NAME": "double",
        "MLSERVER_SERVER_NAME": "not mine",
    }
    with launch("mlserver", "start", root, env=LOOPBACK | variables) as running:
        yield running


def test_variables_alone_describe_a_model(server):
    reply = server.post("double", X)
    assert (reply.data, "model_version" in reply.json) == ({"y": [2, 4]}, False)
    assert len(reply.json["id"]) == 36
    assert server.get("/v2").json["name"] == "mine"


def test_gzip_can_be_turned_off(server):
    reply = server.post("double", X, headers={"accept-encoding": "gzip"})
    assert "content-encoding" not in reply.headers and reply.data == {"y": [2, 4]}


def test_a_free_dimension_and_nested_parameters_are_taken(server):
    parameters = {"timeout": "soon", "more": {"a": [1]}}
    reply = server.post("double", X | {"shape": [-1, 1]}, parameters=parameters)
    assert reply.json["outputs"][0]["shape"] == [2, 1]


def test_the_root_path_and_cors_apply_to_inference(server):
    origin = {"Origin": "https://app.test"}
    for prefix in ("", "/ml"):
        reply = server.request("POST", f"{prefix}/v2/models/double/infer", {"inputs": [X]}, origin)
        assert (reply.status, reply.headers["access-control-allow-origin"]) == (
            200,
            origin["Origin"],
        )


def test_mlservers_metrics_count_calls(server):
    def counts():
        model, path = {"model": "double", "version": "None"}, "/v2/models/{model_name}/infer"
        return [
            server.metric("model_infer_request_success_total", **model),
            server.metric("model_infer_request_failure_total", **model),
            server.metric("model_infer_request_duration_count", **model),
            server.metric("rest_server_requests_total", path=path, status_code="200"),
        ]

    server.post("double", X)
    before = counts()
    assert [server.post("double", x).status for x in (X, X | {"datatype": "?"})] == [200, 400]
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1, 1, 2, 1]
    server.infer("double", {"x": np.ones((1, 1), "int32")})
    assert server.metric("grpc_server_handled_total", grpc_method="ModelInfer", grpc_code="OK") == 1


@pytest.mark.parametrize(("at_startup", "loads"), [("true", [2, 3, 4]), ("false", [1, 1, 2])])
def test_under_an_agent_a_load_of_unchanged_files_does_nothing(tmp_path, at_startup, loads):
    write(tmp_path / "models/m")
    tally, code = tmp_path / "tally", tmp_path / "models/m/models.py"
    code.write_text(f"{RUNTIME}\nwith open({str(tally)!r}, 'a') as file: file.write('.')\n")
    variables = LOOPBACK | {"MLSERVER_LOAD_MODELS_AT_STARTUP": at_startup}
    with launch("mlserver", "start", tmp_path / "models", env=variables) as server:
        for turn, expected in enumerate(loads):
            if turn == 2:
                code.touch()
            assert server.request("POST", "/v2/repository/models/m/load").status == 200
            assert len(tally.read_text()) == expected
