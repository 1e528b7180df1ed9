"""Models that name an environment. It has another Python, numpy 1.26, and nothing else."""

import json
import os
import subprocess
import sys
import tarfile
from importlib.metadata import entry_points

import ml_dtypes
import numpy as np
import pytest

from harness import ROOT, serve, tensor, write_model

OTHER = ROOT / ".venv/other-python"  # .ci/run makes it
TELLS = """
import os, sys
from importlib.util import find_spec

class Tells(Model):
    environment = "a value of the model's own"
    reported_metadata = {"sizes": np.arange(2)}

    def predict(self, inputs, context):
        if "crash" in inputs:
            os._exit(3)
        seen = [each for each in ("orjson", "ml_dtypes", "pydantic", "stray") if find_spec(each)]
        versions = {"python": [sys.version[:4]], "numpy": [np.__version__[:4]]}
        return {**versions, "seen": [" ".join(seen)]}
"""
ECHOES = """
class Echoes(Model):
    def predict(self, inputs, context):
        return inputs
"""
RELAYS = """
class Relays(Model):
    max_batch_size = 8

    def predict(self, inputs, context):
        told = [f"{each.id} {each.parameters['word']}" for each in context.requests]
        return {**self.server.infer("echoes", inputs).outputs, "told": told}
"""
TRITON = """
import sys
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "x", "data_type": "TYPE_FP32", "dims": [1]})
        config.add_output({"name": "python", "data_type": "TYPE_STRING", "dims": [1]})
        return config

    def execute(self, requests):
        answer = pb_utils.Tensor("python", np.array([sys.version[:4]], object))
        return [pb_utils.InferenceResponse([answer]) for _ in requests]
"""
BF16 = '    inputs = [TensorSpec("x", "BF16", [1])]\n'
FAULTS = {
    "missing": ('environment = "nowhere"', "missing/nowhere does not exist"),
    "empty": ('environment = "."', "has no bin/python"),
    "broken": ('environment = "model.py"', "model.py cannot be used: tar:"),
    "thread": (f'environment = "{OTHER}"\nisolation = "thread"', "remove isolation"),
    "number": ("environment = 3", "must be a path in quotes"),
    "bare": ('environment = "../.bare"', "install numpy in it"),
}


def triton_config(path):
    parameter = f'parameters {{key: "EXECUTION_ENV_PATH" value {{string_value: "{path}"}}}}'
    return f'backend: "python" {parameter}'


def virtual_environment(folder, with_numpy):
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/python").symlink_to(OTHER / "bin/python")
    shares = f"include-system-site-packages = {str(with_numpy).lower()}"
    (folder / "pyvenv.cfg").write_text(f"home = {OTHER / 'bin'}\n{shares}\n")
    return folder


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    if not OTHER.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{OTHER} is missing")
    root = tmp_path_factory.mktemp("models")
    for name, source in {"tells": TELLS, "echoes": ECHOES, "relays": RELAYS}.items():
        write_model(root / name, source, f'environment = "{OTHER}"')
    write_model(root / "bf16", ECHOES + BF16, f'environment = "{OTHER}"')
    write_model(root / "imports", "import orjson", f'environment = "{OTHER}"')
    write_model(root / "home", TELLS)
    virtual_environment(root / ".bare", with_numpy=False)
    for name, (toml, _) in FAULTS.items():
        write_model(root / name, ECHOES, toml)

    packed = virtual_environment(root / ".packed", with_numpy=True)
    (packed / "bin/conda-unpack").write_text("import sys; open(sys.prefix + '/mended', 'x')")
    (root / "triton/1").mkdir(parents=True)
    with tarfile.open(root / "triton/env.tar.gz", "w:gz") as archive:
        archive.add(packed, ".")
    (root / "triton/1/model.py").write_text(TRITON)
    (root / "triton/config.pbtxt").write_text(triton_config("$$TRITON_MODEL_DIRECTORY/env.tar.gz"))
    write_model(root / "packed", TELLS, 'environment = "../triton/env.tar.gz"')
    (root / ".path").mkdir()
    (root / ".path/stray.py").touch()
    return root


@pytest.fixture(scope="module")
def server(root):
    flags = "--exit-on-error=false", "--model-control-mode=explicit", "--load-model=*"
    variables = {"PYTHONPATH": str(root / ".path")}
    with serve(root, *flags, "--environments-dir", root / ".cache", env=variables) as running:
        yield running


def reason(server, name):
    index = server.request("POST", "/v2/repository/index", {}).json
    return next(each["reason"] for each in index if each["name"] == name)


def test_a_model_has_its_own_python_and_none_of_the_servers_packages(server):
    own = {"python": ["3.12"], "numpy": ["1.26"], "seen": [""]}
    assert server.post("tells").data == own
    assert server.post("tells", tensor("crash", "BOOL", [True])).status == 500
    assert server.post("tells").data == own
    assert server.get("/v2/models/tells").json["sizes"] == [0, 1]
    home = server.post("home").data
    assert (home["python"], home["seen"]) == (
        [sys.version[:4]],
        ["orjson ml_dtypes pydantic stray"],
    )


@pytest.mark.parametrize("size", [3, 50_000])
def test_every_datatype_crosses_unchanged(server, size):
    values = np.random.default_rng(0).integers(0, 100, size)
    sent = {kind: values.astype(kind) for kind in "?BHILbhilefd"}
    sent["text"] = np.array([b"\0\xff" * (each % 3) for each in values], object)
    received = server.infer("echoes", sent)
    for name, array in sent.items():
        assert received[name].dtype == array.dtype and np.array_equal(received[name], array)
    halves = values.astype(ml_dtypes.bfloat16).tolist()
    assert server.post("echoes", tensor("x", "BF16", halves)).data == {"x": halves}


def test_the_adapters_import_with_numpy_alone(root):
    """BentoML's and MLServer's are left out: those libraries bring what their adapters import."""
    servers = "kserve.tabular", "torchserve.model", "triton.python_backend", "triton.tensor_backend"
    modules = {entry.module for entry in entry_points(group="kserve_v2.adapters")}
    modules |= {f"kserve_v2_adapters.servers.{each}" for each in servers}
    command = [OTHER / "bin/python", "-c", f"import {', '.join(modules)}"]
    variables = {"PYTHONPATH": f"{ROOT}:{ROOT / 'adapters'}"}
    assert subprocess.run(command, env=variables, capture_output=True, text=True).stderr == ""


def test_ids_parameters_and_calls_to_other_models_cross_too(server):
    reply = server.post("relays", tensor("x", "INT64", [[7]]), id="é", parameters={"word": 0.5})
    assert reply.data == {"x": [7], "told": ["é 0.5"]}


def test_an_archive_is_unpacked_once_for_all_who_name_it(server, root):
    assert server.post("triton", tensor("x", "FP32", [1])).data == {"python": ["3.12"]}
    assert server.post("packed").data["numpy"] == ["1.26"]
    (folder,) = (each for each in (root / ".cache").iterdir() if each.is_dir())
    assert (folder / "mended").exists()


def test_a_load_call_cannot_name_an_environment_outside_the_model(server):
    def load(path):
        named = {"EXECUTION_ENV_PATH": {"string_value": path}}
        body = {"parameters": {"config": json.dumps({"backend": "python", "parameters": named})}}
        return server.request("POST", "/v2/repository/models/triton/load", body)

    assert "must lie in" in load(str(OTHER)).error
    assert "must lie in" in load("$$TRITON_MODEL_DIRECTORY/../.packed").error
    assert load("$$TRITON_MODEL_DIRECTORY/./env.tar.gz").status == 200


@pytest.mark.parametrize(
    ("name", "words"),
    [
        *((name, words) for name, (_, words) in FAULTS.items()),
        ("bf16", "install ml-dtypes"),
        ("imports", "'orjson'; add the package that provides it to the model's environment"),
    ],
)
def test_a_fault_is_named(server, name, words):
    assert words in reason(server, name)
