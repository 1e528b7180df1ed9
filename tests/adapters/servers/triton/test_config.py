"""What `config.pbtxt` may say, and what is said back when it cannot be served."""

import codecs

import pytest

from harness import run
from kserve_v2 import LoadError
from kserve_v2_adapters.servers.triton import translation
from kserve_v2_adapters.servers.triton.layout import TritonLayout

TENSORS = """
input [{name: "x" data_type: TYPE_FP32 dims: [4]}]
output [{name: "y" data_type: TYPE_FP32 dims: [4]}]
"""
PYTHON = 'backend: "python"' + TENSORS
MODEL = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        copies = [pb_utils.Tensor("y", each.inputs()[0].as_numpy()) for each in requests]
        return [pb_utils.InferenceResponse([each]) for each in copies]
"""


def folder_with(root, config, versions=("1",), file="model.py", name="m"):
    for version in versions:
        (root / name / version).mkdir(parents=True)
        (root / name / version / file).write_text(MODEL)
    if config is not None:
        raw = config if isinstance(config, bytes) else config.encode()
        (root / name / "config.pbtxt").write_bytes(raw)
    return root / name


def read(root, config, **more):
    return TritonLayout().read(folder_with(root, config, **more), "m", None)


@pytest.mark.parametrize(
    ("policy", "served"),
    [
        ("", ["10"]),
        ("version_policy {latest {num_versions: 2}}", ["2", "10"]),
        ("version_policy {all {}}", ["1", "2", "10"]),
        ("version_policy {specific {versions: [1, 7]}}", ["1"]),
    ],
)
def test_the_version_policy_chooses(tmp_path, policy, served):
    sources = read(tmp_path, PYTHON + policy, versions=("1", "2", "10", "011", "old"))
    assert [source.version for source in sources] == served


@pytest.mark.parametrize(
    ("config", "file", "backend"),
    [
        ('platform: "onnxruntime_onnx"', "weights", "onnxruntime"),
        ('default_model_filename: "model.pt"', "weights", "pytorch"),
        ("", "model.onnx", "onnxruntime"),
        (None, "model.py", "python"),
    ],
)
def test_the_backend_is_found_as_triton_finds_it(tmp_path, config, file, backend):
    assert read(tmp_path, config, file=file)[0].options["config"]["backend"] == backend


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: ("# café\n" + text.replace(" ", "\t").replace('"', "'")).encode(),
    ],
)
def test_a_config_saved_another_way_reads_the_same(tmp_path, saved):
    (plain,), (other,) = read(tmp_path / "a", PYTHON), read(tmp_path / "b", saved(PYTHON))
    assert other.options == plain.options


def test_scheduling_becomes_our_own_settings(tmp_path):
    (source,) = read(
        tmp_path,
        PYTHON
        + """max_batch_size: 8
        dynamic_batching {
          max_queue_delay_microseconds: 1500 priority_levels: 2 default_priority_level: 2
          default_queue_policy {max_queue_size: 3 allow_timeout_override: true}
          priority_queue_policy {key: 1
            value {default_timeout_microseconds: 2000 timeout_action: DELAY}}
        }""",
    )
    settings = translation.settings(source.options["config"])
    expected = {
        "max_delay_ms": 1.5,
        "preferred_batch_sizes": [8],
        "max_queue_size": 3,
        "queue_timeout_ms": 0,
        "timeout_ms": 0,
        "allow_timeout_override": False,
    }
    assert {key: settings[key] for key in expected} == expected
    assert settings["priority_queues"]["1"]["on_queue_timeout"] == "delay"


@pytest.mark.parametrize(
    ("config", "text"),
    [
        (PYTHON + "max_batch_size: eight", "config.pbtxt, line 4"),
        (PYTHON + "\n\nmax_batchsize: 8", 'line 6: .* no field named "max_batchsize"'),
        (PYTHON + "dynamic_batching {", "config.pbtxt, line"),
        (PYTHON + 'name: "other"', "the folder is 'm'"),
        ('platform: "tensorrt_plan"', "tensorrt.*ONNX"),
        ('backend: "vllm"', "vllm.*Python model"),
        (PYTHON + "instance_group [{kind: KIND_GPU gpus: [63]}]", "KIND_CPU"),
        (PYTHON + 'model_repository_agents {agents [{name: "checksum"}]}', "agents"),
        (PYTHON + 'runtime: "libtriton_mine.so"', "runtime"),
        (PYTHON + 'default_model_filename: "../../x.py"', "leads out"),
        (PYTHON + "version_policy {specific {versions: [5]}}", "chooses none"),
        ('platform: "ensemble"' + TENSORS, "at least one step"),
    ],
)
def test_what_cannot_be_served_is_named(tmp_path, config, text):
    with pytest.raises(LoadError, match=text):
        read(tmp_path, config)


def test_check_gives_each_model_its_verdict(tmp_path):
    packed = 'parameters {key: "EXECUTION_ENV_PATH" value {string_value: "env.tar.gz"}}'
    faults = {
        "dims": (PYTHON.replace("[4]", "[0]"), "needs dims"),
        "reshape": (PYTHON.replace("[4]", "[4] reshape {shape: [3]}"), "as many elements"),
        "preferred": (PYTHON + "dynamic_batching {preferred_batch_size: [9]}", "from 1 to"),
        "labels": (PYTHON.replace('"y"', '"y" label_filename: "no.txt"'), "no.txt"),
        "warm": (PYTHON + 'model_warmup [{name: "w"}]', "lacks the input 'x'"),
        "packed": (PYTHON + packed, "env.tar.gz does not exist"),
    }
    for name, (config, _) in faults.items():
        folder_with(tmp_path, config, name=name)
    folder_with(tmp_path, PYTHON + "optimization {cuda {graphs: true}}", name="tuned")
    unpacked = folder_with(tmp_path, PYTHON + packed, name="unpacked")
    (unpacked / "model.toml").write_text("[options]\nignore_execution_env = true")
    result = run("check", tmp_path)
    for name, (_, text) in faults.items():
        assert text in result.stdout.split(f"cannot run  {name}\n")[1].splitlines()[0]
    assert "ignored   optimization.cuda" in result.stdout
    assert (result.returncode, result.stdout.splitlines()[-1]) == (1, "2 served, 6 cannot run")
