import re
import subprocess
import sys
import traceback
import venv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from harness import ROOT
from kserve_v2 import InvalidRequest, LoadError, Model, TensorSpec
from kserve_v2.testing import Client


@dataclass
class Point:
    x: float


def describe(point: Point, rows: pd.DataFrame, photo: Image.Image, data: bytes, x: np.ndarray):
    return [point.x, rows["a"].isna().tolist(), photo.size, data.hex(), x.sum()]


def shares(parts: int) -> Iterator[float]:
    for left in range(parts, -1, -1):
        yield 1 / left


class Halve(Model):
    inputs = [TensorSpec("x", "FP32", [-1]), TensorSpec("tag", "BYTES", [1], optional=True)]
    outputs = [TensorSpec("y", "FP32", [-1]), TensorSpec("tag", "BYTES", [1], default=False)]

    def predict(self, inputs, context):
        return {"y": inputs["x"] / context.parameters.get("by", 2), "tag": inputs["tag"]}


def last_frame(raised):
    return traceback.extract_tb(raised.__traceback__)[-1].name


def test_python_values_reach_a_function():
    with Client(describe) as client:
        assert client.predict(
            point=Point(1.5),
            rows=pd.DataFrame({"a": [1, None]}),
            photo=Image.new("L", (3, 2)),
            data=b"\xff",
            x=np.ones((2, 2)),
        ) == [1.5, [False, True], [3, 2], "ff", 4]


def test_tensors_go_through_the_real_checks_and_exceptions_keep_their_tracebacks():
    with Client(Halve) as client:
        inputs = {"x": [1, np.inf], "tag": [b"\xff"]}
        reply = client.infer(inputs, outputs=["y", "tag"], parameters={"by": 4})
        assert (reply["y"].dtype, reply["y"].tolist()) == (np.float32, [0.25, np.inf])
        assert reply["tag"].tolist() == [b"\xff"]
        with pytest.raises(InvalidRequest, match=r"takes shape \[-1\]"):
            client.infer({"x": [[1]]})
        with pytest.raises(KeyError, match="tag") as raised:
            client.predict(x=[1])
        assert last_frame(raised.value) == "predict"


def test_a_stream_yields_until_its_generator_raises():
    with Client(shares) as client:
        events = client.stream(parts=2)
        assert [next(events)["output"], next(events)["output"]] == [0.5, 1]
        for failing in (events, client.stream(parts=0)):
            with pytest.raises(ZeroDivisionError) as raised:
                next(failing)
            assert last_frame(raised.value) == "shares"


def test_a_chain_raises_the_exception_of_the_step_that_failed(tmp_path):
    sources = {
        "inner": "def predict(x: int) -> float:\n    return 1 / x",
        "outer": "from kserve_v2 import ServerHandle\n"
        "def predict(x: int, server: ServerHandle) -> float:\n"
        "    return server.infer('inner', {'x': [x]}).outputs['output'][0]",
    }
    for name, source in sources.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.py").write_text(source)
    with pytest.raises(LoadError, match='"inner", "outer"; pass one'):
        Client(tmp_path)
    with Client(tmp_path, "outer") as client:
        assert client.predict(4) == 0.25
        with pytest.raises(ZeroDivisionError):
            client.predict(0)


def test_a_failed_load_has_its_cause(tmp_path):
    (tmp_path / "model.py").write_text("def weights():\n    return {}['w']\nweights()")
    with pytest.raises(LoadError) as raised:
        Client(tmp_path)
    assert last_frame(raised.value.__cause__) == "weights"


def test_the_guides_tests_pass(tmp_path):
    for page in ("functions", "testing"):
        text = (ROOT / f"docs/guides/{page}.md").read_text()
        source, name = re.search(r"```python\n(# (\S+).*?)```", text, re.S).groups()
        (tmp_path / name).write_text(source)
    command = [sys.executable, "-m", "pytest", "-q"]
    only_pytest = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert b"3 passed" in subprocess.check_output(command, cwd=tmp_path, env=only_pytest)


def test_a_function_in_its_own_environment_opens_a_model_file(tmp_path):
    venv.create(tmp_path / ".venv", symlinks=True)
    (packages,) = tmp_path.glob(".venv/lib/*/site-packages")
    needed = "numpy*", "pydantic*", "annotated_types", "typing_extensions.py", "typing_inspection"
    for each in (found for name in needed for found in Path(np.__file__).parents[1].glob(name)):
        (packages / each.name).symlink_to(each)
    (tmp_path / "model.toml").write_text('environment = ".venv"')
    (tmp_path / "model.py").write_text(
        "import sys\nfrom kserve_v2 import open_model\n"
        f"greeter = open_model({str(ROOT / 'examples/greeter')!r})\n"
        "def predict(name: str) -> dict:\n"
        "    return greeter([name]) | {'prefix': sys.prefix}"
    )
    with Client(tmp_path) as client:
        assert client.predict("Ada") == {"greeting": ["Hello, Ada!"], "prefix": f"{tmp_path}/.venv"}
