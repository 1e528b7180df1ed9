"""`kserve-v2 tune`, on models whose best settings do not depend on the machine."""

import json
import tomllib

import pytest

from harness import run, tensor, write_model
from kserve_v2 import LoadError
from kserve_v2.cli.tune_load import read_requests
from kserve_v2.engine.repository.model_toml import read_model_toml

# It records the threads that it was given.
MODEL = """
import os

class Double(Model):
    inputs = [TensorSpec("x", "FP32", [-1, 2])]
    outputs = [TensorSpec("y", "FP32", [-1, 2])]
    max_batch_size = 8

    def load(self):
        with open(self.path / "threads", "a") as file:
            print(os.environ["OMP_NUM_THREADS"], file=file)

    def predict(self, inputs, context):
        return {"y": inputs["x"] * 2}
"""
V2 = json.dumps({"inputs": [tensor("x", "FP32", [[1, 2]])]}, indent=1)


def test_it_prints_every_trial_and_settings_that_load(tmp_path):
    folder = write_model(tmp_path / "double", MODEL)
    (file := tmp_path / "calls.jsonl").write_text(f'{V2}\n\n{{"x": [[3, 4]]}}\n', "utf-8-sig")
    flags = ("--p99-ms=60000", "--step-secs=0.01", f"--requests={file}")
    result = run("tune", folder, *flags, env={"OMP_NUM_THREADS": "77"})
    assert result.returncode == 0, result.stdout
    table, toml = result.stdout.split("p99 ms\n")[1].split("\n\n")
    rows = [line.split() for line in table.splitlines()]
    assert {row[2] for row in rows} == {"8", "32", "128"}
    started = [row[1] for row in rows for _ in range(int(row[0]))]
    assert (folder / "threads").read_text().split() == ["77", *started]
    (best,) = [row[:3] for row in rows if row[-1] == "best"]
    assert list(map(str, tomllib.loads(toml).values())) == best
    (folder / "model.toml").write_text(toml)
    assert read_model_toml(folder).settings.keys() == {"instances", "threads", "max_batch_size"}


def test_a_target_that_nothing_meets_fails_and_batching_stays_off(tmp_path):
    write_model(tmp_path, MODEL, "max_batch_size = 0\nexample.x = [[1, 2]]")
    result = run("tune", tmp_path, "--p99-ms=0.00001", "--step-secs=0.01")
    assert (result.returncode, "No settings keep" in result.stdout) == (1, True)
    assert "max_batch_size" not in result.stdout


def test_it_needs_requests_that_the_model_answers(tmp_path):
    folder = write_model(tmp_path / "double", MODEL)
    assert "has no example; give real requests" in run("tune", folder).stdout
    (file := tmp_path / "calls").write_text(f'{V2}\n{{"x": [[1, 2, 3]]}}')
    assert "request 2 fails" in run("tune", folder, "--requests", file).stdout
    for text, fault in ((" \n", "is empty"), ("{}\nx,y", "line 2")):
        file.write_text(text)
        with pytest.raises(LoadError, match=fault):
            read_requests(file)
