"""Installs the wheel alone, outside the checkout and with no pins, and serves with it."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from harness import FREE_PORTS, serve, tensor  # noqa: E402

MOST_MEGABYTES = 200


def megabytes(folder):
    return sum(file.lstat().st_size for file in folder.rglob("*")) / 1e6


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    venv = scratch / "venv"
    # By way of the source distribution, which shows that it is whole too.
    subprocess.run([sys.executable, "-m", "build", "-qq", "-o", scratch, ROOT], check=True)
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    empty = megabytes(venv)
    subprocess.run([venv / "bin/pip", "install", "-q", *scratch.glob("*.whl")], check=True)
    size = megabytes(venv) - empty
    print(f"The base install takes {size:.0f} MB.")
    assert size < MOST_MEGABYTES

    command = [venv / "bin/kserve-v2"]
    model = ROOT / "benchmarks/models/kserve-v2/small"
    with serve(model, command=command, cwd=scratch) as server:
        assert server.post("small", tensor("x", "FP32", [[1, 2, 3, 4]])).data == {"y": [1, 2, 3, 4]}
        assert server.get("/openapi.json").status == 200
        assert server.get("/ui").status == server.get("/ui/static/main.js").status == 200

    for file, extra in {"a.onnx": "onnx", "b.joblib": "sklearn"}.items():
        (scratch / file).touch()
        arguments = [*command, "serve", scratch / file, *FREE_PORTS]
        result = subprocess.run(arguments, capture_output=True, text=True, timeout=120)
        assert result.returncode == 1 and f"{extra} extra" in result.stderr, result.stderr
        assert "Traceback" not in result.stderr
