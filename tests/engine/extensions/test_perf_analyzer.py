"""Run on request: KSERVE_V2_PEERS names the folder that benchmarks/install-peers filled."""

import os
import re
import shutil
import subprocess

import pytest

from harness import ROOT, serve, write_model

PEERS = os.environ.get("KSERVE_V2_PEERS")
pytestmark = pytest.mark.skipif(not PEERS, reason="KSERVE_V2_PEERS is not set")

ENSEMBLE = """
platform: "ensemble"
max_batch_size: 8
input { name: "A" data_type: TYPE_INT32 dims: 4 }
input { name: "B" data_type: TYPE_INT32 dims: 4 }
output { name: "SUM" data_type: TYPE_INT32 dims: 4 }
ensemble_scheduling { step {
  model_name: "add_sub" model_version: -1
  input_map { key: "INPUT0" value: "A" }
  input_map { key: "INPUT1" value: "B" }
  output_map { key: "OUTPUT0" value: "SUM" }
} }
"""
OWN = """
class Double(Model):
    inputs = [TensorSpec("x", "FP32", [-1, 4])]
    outputs = [TensorSpec("y", "FP32", [-1, 4])]
    max_batch_size = 64

    def predict(self, inputs, context):
        return {"y": inputs["x"] * 2}
"""
WAYS = {
    "http": "-i http",
    "grpc": "-i grpc",
    "streaming": "-i grpc --streaming",
    "http-shm": "-i http --shared-memory system",
    "grpc-shm": "-i grpc --shared-memory system",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = tmp_path_factory.mktemp("perf")
    for name in ("add_sub", "sequence"):
        shutil.copytree(ROOT / "tests/cases/models/add_sub", models / name)
    config = models / "sequence/config.pbtxt"
    text = config.read_text().replace('"add_sub"', '"sequence"')
    config.write_text(re.sub("dynamic_batching.*", "sequence_batching {}", text))
    (models / "ensemble/1").mkdir(parents=True)
    (models / "ensemble/config.pbtxt").write_text(ENSEMBLE)
    write_model(models / "own", OWN)
    with serve(models, "--allow-client-shm") as running:
        yield running


@pytest.mark.parametrize("model", ["add_sub", "ensemble", "sequence", "own"])
@pytest.mark.parametrize("way", WAYS)
def test_it_measures_us_with_server_side_statistics(server, model, way, tmp_path):
    url = server.http if way.startswith("http") else server.grpc
    flags = f"-m {model} -u {url} {WAYS[way]} --concurrency-range 4 -p 200 -s 999".split()
    command = [f"{PEERS}/bin/perf_analyzer", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path)
    report = done.stdout + done.stderr
    print(report)
    assert done.returncode == 0
    assert int(re.search(r"Server: \s+Inference count: (\d+)", report)[1]) > 0
    assert re.search(r"queue \d+ usec .* compute infer [1-9]\d* usec", report)
    assert ("Composing models" in report) == (model == "ensemble")
    assert server.metric("kserve_v2_requests_total", outcome="failure") == 0
