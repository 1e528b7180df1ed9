"""Installs the wheel outside the checkout and serves with it, twice.

First alone and with no pins, then with the lowest versions that pyproject.toml allows.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from uv import find_uv_bin

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from harness import FREE_PORTS, serve, tensor  # noqa: E402

MOST_MEGABYTES = 200
SMALL = ROOT / "benchmarks/models/kserve-v2/small"
SHOP = ROOT / "tests/adapters/servers/bentoml/shop/service.py"


def uv(*arguments):
    subprocess.run([find_uv_bin(), "-q", *arguments], check=True, cwd=ROOT)


def megabytes(folder):
    return sum(file.lstat().st_size for file in folder.rglob("*")) / 1e6


def check_small_model(server):
    row = tensor("x", "FP32", [[1, 2, 3, 4]])
    assert server.post("small", row).data == {"y": [1, 2, 3, 4]}
    inputs = {"x": np.array([[1, 2, 3, 4]], np.float32)}
    assert server.infer("small", inputs, over="grpc")["y"].tolist() == [[1, 2, 3, 4]]
    assert "/v2/models/{name}/infer" in server.get("/openapi.json").json["paths"]
    assert server.get("/ui").status == server.get("/ui/static/main.js").status == 200
    assert server.get("/metrics").status == 200


def check_alone(wheel, venv):
    uv("venv", "-p", sys.executable, venv)
    # With its bytecode, as pip installs it.
    uv("pip", "install", "-p", venv, "--compile-bytecode", wheel)
    size = megabytes(venv)
    print(f"The base install takes {size:.0f} MB.")
    assert size < MOST_MEGABYTES

    command = [venv / "bin/kserve-v2"]
    with serve(SMALL, command=command, cwd=venv) as server:
        check_small_model(server)

    for file, extra in {"a.onnx": "onnx", "b.joblib": "sklearn"}.items():
        (venv.parent / file).touch()
        arguments = [*command, "serve", venv.parent / file, *FREE_PORTS]
        result = subprocess.run(arguments, capture_output=True, text=True, timeout=120)
        assert result.returncode == 1 and f"{extra} extra" in result.stderr, result.stderr
        assert "Traceback" not in result.stderr


def check_lowest(wheel, venv):
    uv("venv", "-p", sys.executable, venv)
    # To uv, only pyproject.toml's dependencies are direct ones, and not a wheel's.
    lowest = ["--resolution=lowest-direct", "-r", "pyproject.toml", "--extra=bentoml"]
    uv("pip", "install", "-p", venv, *lowest)
    uv("pip", "install", "-p", venv, "--no-deps", wheel)
    options = {"command": [venv / "bin/kserve-v2"], "cwd": venv, "env": {"HOME": str(venv)}}
    with serve(SMALL, **options) as server:
        check_small_model(server)
        assert "Warning" not in server.log, server.log
    with serve(SHOP, **options) as server:
        order = tensor("order", "BYTES", ['{"item": "tea", "count": 2}'])
        assert server.post("shop.bill", order).data["total"] == [15.0]
    print("The lowest versions serve.")


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    # uv goes by way of the source distribution, which shows that it is whole too.
    uv("build", "-p", sys.executable, "-o", scratch)
    (built,) = scratch.glob("*.whl")
    check_alone(built, scratch / "alone")
    check_lowest(built, scratch / "lowest")
