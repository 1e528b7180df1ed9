"""Which backend a model is for, and whether it can run here."""

from pathlib import Path
from typing import NamedTuple

from kserve_v2 import LoadError
from kserve_v2_adapters.servers.triton.config_file import Config


class Backend(NamedTuple):
    platforms: tuple[str, ...]
    files: tuple[str, ...]
    adapter: str = ""  # empty if it cannot run
    alternative: str = ""


_PYTHON = "kserve_v2_adapters.servers.triton.python_backend:PythonModel"
_TENSORS = "kserve_v2_adapters.servers.triton.tensor_backend:TensorModel"
# In the order in which Triton looks for their files.
BACKENDS = {
    "tensorflow": Backend(
        ("tensorflow_savedmodel", "tensorflow_graphdef"),
        ("model.savedmodel", "model.graphdef"),
        _TENSORS,
    ),
    "tensorrt": Backend(
        ("tensorrt_plan",),
        ("model.plan",),
        alternative='serve the ONNX file that the plan was built from, with backend: "onnxruntime"',
    ),
    "onnxruntime": Backend(("onnxruntime_onnx",), ("model.onnx",), _TENSORS),
    "openvino": Backend((), ("model.xml",), _TENSORS),
    "pytorch": Backend(("pytorch_libtorch",), ("model.pt", "model.pt2"), _TENSORS),
    "python": Backend((), ("model.py",), _PYTHON),
    "fil": Backend((), (), _TENSORS),
}


def choose_backend(config: Config, version: Path) -> str:
    """Also fills in the config's backend and platform. Raises LoadError if it cannot run."""
    name, platform = config["backend"], config["platform"]
    if platform and not name:
        name = next((n for n, each in BACKENDS.items() if platform in each.platforms), platform)
    files = [config["default_model_filename"]] if config["default_model_filename"] else []
    name = name or _by_file(files) or _by_file([file.name for file in version.iterdir()])
    name = name or (config["name"].rpartition(".")[2] if "." in config["name"] else "")
    runnable = ", ".join(n for n, each in BACKENDS.items() if each.adapter)
    if not name:
        raise LoadError(f"{version} has no model file of a known name; set backend: {runnable}")
    backend = BACKENDS.get(name)
    if backend is None or not backend.adapter:
        advice = backend.alternative if backend else "call its library from a Python model"
        raise LoadError(f"the backend {name!r} is not supported, only {runnable}; {advice}")
    if platform and backend.platforms and platform not in backend.platforms:
        raise LoadError(f"platform {platform!r} does not go with backend {name!r}; keep one")
    config["backend"], config["platform"] = name, platform or next(iter(backend.platforms), "")
    return str(name)


def _by_file(files: list[str]) -> str:
    return next((name for name, each in BACKENDS.items() if set(each.files) & set(files)), "")
