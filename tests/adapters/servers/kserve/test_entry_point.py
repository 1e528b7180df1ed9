"""The entry point serves whatever the folder holds, whenever it appears."""

import json
import re
import shutil
from itertools import takewhile

import psutil
import pytest

from adapters.servers.kserve.controller import Container, render, service
from adapters.servers.kserve.image import set_writable
from adapters.servers.kserve.models import INPUT, LABELS, ROWS, only_output, save, save_onnx
from harness import Client, tensor, wait_for, write_model
from kserve_v2 import LoadError
from kserve_v2_adapters.servers.kserve import model_server

X = tensor("x", "FP32", [[1, 2]])
LATE = [{"name": "MODEL_INIT_MODE", "value": "async"}]
DOUBLE = """
    class Double(Model):
        def predict(self, inputs, context):
            return {"y": inputs["x"] * 2}
"""


def onnx_beside_a_pickle(folder):
    save(save_onnx(folder), name="scaler.pkl")


def python_beside_a_pickle(folder):
    (save(write_model(folder, DOUBLE)) / "notes").mkdir()


def triton_repository(folder):
    (folder / "README.md").write_text("Two models.")
    for name in ("one", "two"):
        save_onnx(folder / name / "1")
        (folder / name / "config.pbtxt").write_text('backend: "onnxruntime"')


@pytest.mark.parametrize(
    "format, fill, names",
    [
        ("onnx", onnx_beside_a_pickle, ["iris"]),
        ("python", python_beside_a_pickle, ["iris"]),
        ("onnx", triton_repository, ["one", "two"]),
    ],
)
def test_one_model_takes_the_services_name_and_a_repository_keeps_its_own(
    image, format, fill, names
):
    fill(models := image.folder())
    with image.start(render(service("kserve-v2", format)), models) as server:
        assert server.get("/v1/models").json["models"] == names
        assert only_output(server.post(names[0], X))[3] == [2, 4]


def test_kserves_agent_adds_and_removes_trained_models(image):
    def agent(name, verb):
        return server.request("POST", f"/v2/repository/models/{name}/{verb}", {}).status

    def download(fill, name):
        set_writable(models, True)
        (fill(models / name) / "SUCCESS.0a1b").write_text("{}")

    container, models = render(service("kserve-v2", "sklearn")), image.folder()
    with image.start(container, models) as server:
        assert server.get("/v2/health/ready").status == 200
        download(save, "flowers")
        download(save_onnx, "double")
        assert (agent("flowers", "load"), agent("double", "load")) == (200, 200)
        assert only_output(server.post("flowers", INPUT)) == ("output-0", "INT64", [3], LABELS)
        assert only_output(server.post("double", X))[3] == [2, 4]
        shutil.rmtree(models / "double")
        assert agent("double", "unload") == 200
        assert (server.post("double", X).status, agent("double", "load")) == (404, 404)
    download(lambda folder: write_model(folder, "raise ValueError"), "broken")
    with image.start(container, models) as server:
        assert server.get("/v2/health/ready").status == 200
        assert only_output(server.post("flowers", INPUT))[3] == LABELS


@pytest.mark.parametrize("named, name", [({}, "iris"), ({"name": "own"}, "own")])
def test_an_mlserver_folder_answers_as_mlserver(image, named, name):
    settings = {"implementation": "mlserver_sklearn.SKLearnModel", **named}
    ((models := save(image.folder())) / "model-settings.json").write_text(json.dumps(settings))
    with image.start(render(service("kserve-v2", "sklearn")), models) as server:
        assert only_output(server.post(name, INPUT)) == ("predict", "INT64", [3, 1], LABELS)


@pytest.mark.parametrize("runtime", ["kserve-v2", "kserve-v2-tritonserver"])
def test_an_oci_model_may_appear_after_the_start(image, runtime):
    real = image.folder()
    save_onnx(real if runtime == "kserve-v2" else real / "iris/1")
    link = real.with_name("link")
    container = render(service(runtime, "onnx", env=LATE))
    with image.spawn(container, link) as process:
        try:
            assert "Waiting for a model" in process.stdout.readline()
            link.symlink_to(real)
            said = "".join(takewhile(lambda line: not line.startswith("Ready"), process.stdout))
            port = re.search(r"REST +\S*:(\d+)", said)
            assert port, said
            assert Client(int(port[1]), 0).post("iris", X).data == {"y": [2, 4]}
        finally:
            process.terminate()
            process.communicate()


def test_a_pod_that_waits_for_its_model_stops_on_request(image):
    with image.spawn(render(service("kserve-v2", "onnx", env=LATE)), image.folder()) as process:
        try:
            assert "Waiting for a model" in process.stdout.readline()
        finally:
            process.terminate()
        assert process.wait(30) == 0


GATED = """
    import time

    class Gated(Model):
        def load(self):
            print("began to load", flush=True)
            while not (self.path.parent / "open").exists():
                time.sleep(0.01)

        def predict(self, inputs, context):
            return {"y": inputs["x"] * 2}
"""


def test_no_port_is_open_until_the_model_serves(image):
    models = write_model(image.folder(), GATED)
    with image.spawn(render(service("kserve-v2", "python")), models) as process:
        try:
            assert any("began to load" in line for line in process.stdout)
            assert not listening(process)
            (models.parent / "open").touch()
            ports = wait_for(lambda: listening(process), "a port")
            said = "".join(takewhile(lambda line: not line.startswith("Ready"), process.stdout))
            assert int(re.search(r"REST +\S*:(\d+)", said)[1]) in ports + listening(process)
        finally:
            process.terminate()
            process.communicate()


def listening(process):
    sockets = psutil.Process(process.pid).net_connections()
    return [each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN]


def test_predict_proba_is_refused_where_it_would_be_ignored(tmp_path, monkeypatch):
    for name in ("model.pkl", "MLmodel"):
        (tmp_path / name).touch()
    monkeypatch.setenv("PREDICT_PROBA", "true")
    with pytest.raises(LoadError, match="PREDICT_PROBA would have no effect"):
        model_server._serve_folder(tmp_path, model_server.parse([]))


def test_our_own_commands_run(image):
    container = Container(["serve", "/mnt/models", "--http-port=1", "--grpc-port=2"])
    container.args += ["--metrics-port=0", "--name=own"]
    with image.start(container, save_onnx(image.folder())) as server:
        assert server.infer("own", {"x": ROWS.astype("f4")})["y"].shape == (3, 4)


@pytest.mark.parametrize(
    "args, files, said",
    [
        (["--model_dir=/mnt/models"], ["notes.md"], "no model in"),
        (["--model_dir=/mnt/models/gone"], [], "gone: No such file"),
        (["--model_dir=/mnt/models"], ["a.pkl", "b.bst"], '"a.pkl", "b.bst"; keep one'),
        (["--ssl_certfile", "a.pem"], [], "--ssl_certfile is not supported"),
        (["--return_offsets_mapping"], [], "--return_offsets_mapping is not supported"),
        (["--http_port", "many"], [], "--http_port: invalid port"),
        (["sevre"], [], '"sevre" is not a command'),
    ],
)
def test_a_bad_start_ends_with_its_reason(image, args, files, said):
    models = image.folder()
    for name in files:
        (models / name).touch()
    with image.spawn(Container(args), models) as process:
        try:
            output, _ = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode and said in output and "Traceback" not in output
