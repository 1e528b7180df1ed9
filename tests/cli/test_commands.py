import json
import socket
import subprocess
import sys

import psutil
import pytest

from harness import FREE_PORTS, launch, run, serve, tensor, write_model

X = tensor("x", "FP32", [1.0])
USES_A_HELPER = """
import helper

class Uses(Model):
    options = {"a": "class", "b": "class"}

    def predict(self, inputs, context):
        return {"y": [helper.WORD, self.path.name, self.options["a"], self.options["b"]]}
"""
ECHO = """
class Echo(Model):
    inputs = [TensorSpec("it's", "{}", {})]

    def predict(self, inputs, context):
        return inputs
"""


@pytest.mark.parametrize("isolation", ["process", "thread"])
def test_each_version_has_its_own_modules_and_nothing_is_written(tmp_path, isolation):
    for version in ("2", "10"):
        folder = write_model(tmp_path / "m" / version, USES_A_HELPER)
        (folder / "helper.py").write_text(f"WORD = 'v{version}'")
    (tmp_path / "m/model.toml").write_text(f'isolation = "{isolation}"\n[options]\nb = "file"')
    before = set(tmp_path.rglob("*"))
    with serve(tmp_path, env={"PYTHONDONTWRITEBYTECODE": ""}) as server:
        assert server.post("m", X).data["y"] == ["v10", "10", "class", "file"]
        assert server.post("m/versions/2", X).data["y"] == ["v2", "2", "class", "file"]
        templates = psutil.Process(server.process.pid).children()
        workers = [worker for each in templates for worker in each.children()]
        assert len(workers) == (2 if isolation == "process" else 0)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(("datatype", "shape"), [("BYTES", [-1]), ("FP32", [-1, 3, 32, 32])])
def test_the_printed_command_works(tmp_path, datatype, shape):
    with serve(write_model(tmp_path / "my model", ECHO.format(datatype, shape))) as server:
        assert f"in   it's  {datatype} {shape}" in server.log
        command = server.log.splitlines()[-1]
        assert len(command) < 500
        reply = subprocess.run(command, shell=True, capture_output=True, check=True, timeout=60)
        assert json.loads(reply.stdout)["outputs"][0]["shape"] == [1, *shape[1:]]


def test_a_plain_worker_has_its_settings_checked_without_importing_pydantic(tmp_path):
    source = """
        import sys

        import kserve_v2.plugins

        class Modules(Model):
            timeout_ms = np.int64(5000)

            def predict(self, inputs, context):
                return {"names": list(sys.modules)}
    """
    with serve(write_model(tmp_path / "modules", source, "max_queue_size = 8")) as server:
        names = server.post("modules").data["names"]
    assert "kserve_v2.worker.describe" in names
    assert not [name for name in names if name.startswith("pydantic")]


def test_flags_are_also_variables_and_the_flag_wins(tmp_path):
    file = write_model(tmp_path, ECHO.format("FP32", [1])) / "model.py"
    variables = {"KSERVE_V2_NAME": "named", "KSERVE_V2_HTTP_PORT": "no port"}
    with launch("serve", file, *FREE_PORTS, env=variables) as server:
        assert server.get("/v2/models").json == {"models": ["named"]}
    assert "KSERVE_V2_HTTP_PORT" in run("serve", file, env=variables).stdout


def test_a_third_partys_adapter_is_found_by_entry_point(tmp_path):
    package, site, models = tmp_path / "package", tmp_path / "site", tmp_path / "models"
    (write_model(package, THIRD_PARTY) / "model.py").rename(package / "acme.py")
    (package / "pyproject.toml").write_text(THIRD_PARTY_PROJECT)
    install = ["install", "-q", "--no-index", "--no-build-isolation", "--target", site, package]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, timeout=150)
    for file, text in {"a/model.acme": "", "b/model.toml": 'adapter = "acme"'}.items():
        (models / file).parent.mkdir(parents=True)
        (models / file).write_text(text)
    with serve(models, env={"PYTHONPATH": str(site)}) as server:
        assert [server.post(name, X).data["y"] for name in "ab"] == [["model.acme"], ["b"]]


THIRD_PARTY = """
import os
assert os.getpid() == os.getsid(0), "only a worker may import an adapter"

class Acme(Model):
    def predict(self, inputs, context):
        return {"y": [self.file.name]}
"""
THIRD_PARTY_PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "acme"
version = "1"
[project.entry-points."kserve_v2.adapters"]
acme = "acme:Acme"
".acme" = "acme:Acme"
"""


def the_one_message(result):
    assert result.returncode == 1
    assert "Traceback" not in result.stdout
    (message,) = [line for line in result.stdout.splitlines() if line.startswith("kserve-v2: ")]
    return message


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("def broken(:", "model.py, line 3: SyntaxError"),
        ("import no_such_package", "pip install"),
        ("x = 1 / 0", "model.py, line 3: ZeroDivisionError"),
        ("x = 1", "define a subclass of kserve_v2.Model"),
        ("class A(Model): ...\nclass B(Model): ...", "several models (A, B)"),
        ("class A(Model):\n def predict(self, text: str): ...", "write class A with no base"),
        ("class A(Model):\n    def __init__(self, size): ...", "must take no arguments"),
        ("import os; os._exit(7)", "exited with status 7 while loading"),
    ],
)
def test_a_model_that_fails_to_load_gives_one_message(tmp_path, source, text):
    message = the_one_message(run("serve", write_model(tmp_path / "m", source), *FREE_PORTS))
    assert 'model "m" failed to load' in message
    assert text in message


@pytest.mark.parametrize("flag", ["--http-port", "--grpc-port", "--metrics-port"])
def test_a_taken_port_gives_one_message(tmp_path, flag):
    folder = write_model(tmp_path, ECHO.format("FP32", [1]))
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        result = run("serve", folder, *FREE_PORTS, flag, port)
    assert f"{port}: the port is in use" in the_one_message(result)
    assert flag in result.stdout


def test_a_callers_text_cannot_forge_a_log_line(tmp_path):
    source = """
    class Raises(Model):
        def predict(self, inputs, context):
            raise ValueError(context.parameters["text"])
    """
    with serve(write_model(tmp_path / "m", source)) as server:
        server.post("m", X, parameters={"text": "a\nFORGED \x1b[2J"})
        assert "Traceback" in server.log
        assert "\n    FORGED \\x1b[2J" in server.log
        assert "\nFORGED" not in server.log
