"""What to install for a model: what it lists, what saved it, and what its adapter imports."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from kserve_v2.plugins import ModelSource, Requirements
from kserve_v2_adapters.frameworks.sklearn.saved_version import pieces, saved_version
from kserve_v2_adapters.workers.frameworks import framework_of
from kserve_v2_adapters.workers.listed import listed

# What each adapter imports, with no versions: those are the model's to choose.
_PACKAGES = {
    "bentoml": ("bentoml",),
    "catboost": ("catboost", "scikit-learn"),
    "huggingface": ("transformers", "torch"),
    "kserve": ("kserve",),
    "lightgbm": ("lightgbm",),
    "mlflow": ("mlflow-skinny", "pandas"),
    "onnx": ("onnxruntime", "protobuf"),
    "openvino": ("openvino",),
    "python": ("pydantic",),
    "sklearn": ("scikit-learn", "pandas", "treelite>=4.8,<5"),
    "tensorflow": ("tensorflow",),
    "torch": ("torch",),
    "torchserve": ("torchserve", "torch", "pyyaml", "python-multipart"),
    "xgboost": ("xgboost",),
}
_FOR_MLSERVER = ("fastapi", "pandas")
_MLSERVER_FILES = ("model.joblib", "model.pickle", "model.pkl", "model.bst")
# That of KServe's own image. Without "-cpu" it brings CUDA's libraries, on x86-64 Linux.
_OLD_XGBOOST = (
    "xgboost-cpu==2.1.4; sys_platform == 'linux' and platform_machine == 'x86_64'",
    "xgboost==2.1.4; sys_platform != 'linux' or platform_machine != 'x86_64'",
)


def requirements(source: ModelSource) -> Requirements | None:
    """None if the server's own environment is the one for this model."""
    if source.file is None:
        return None
    framework, file = framework_of(source), _model_file(source, source.file)
    own = listed(source, framework, file)
    saved = _saved_with(framework, file, even_if_installed=own is not None)
    if (wanted := own or saved) is None:
        return None
    needs = _PACKAGES.get(framework, ()) + _FOR_MLSERVER * (".mlserver." in str(source.adapter))
    needs += ("skops",) * (file.suffix == ".skops")
    lines = tuple(line for line in wanted.lines if _library(line) != "kserve-v2")
    for more in (saved.lines if saved else (), needs):
        present = set(map(_library, lines))
        lines += tuple(line for line in more if _library(line) not in present)
    return replace(wanted, lines=lines, python=wanted.python or _mlflow_python(file))


def _model_file(source: ModelSource, given: Path) -> Path:
    if ".mlserver." not in str(source.adapter):
        return given
    place: Path = given / source.options["settings"]["parameters"]["uri"]
    return next((place / name for name in _MLSERVER_FILES if (place / name).is_file()), place)


def _saved_with(framework: str, file: Path, *, even_if_installed: bool) -> Requirements | None:
    if framework == "sklearn" and (saved := saved_version(file)):
        if saved == _installed("scikit-learn") and not even_if_installed:
            return None
        lines = [f"scikit-learn=={saved}"]
        # These releases set no upper limits, but came before those versions.
        lines += ["numpy<2"] * (_numbers(saved) < (1, 4, 2))
        lines += ["pandas<3"] * (_numbers(saved) < (1, 8))
        boosters = rb"(lightgbm|xgboost)\.sklearn"
        lines += sorted({name.decode() for p in pieces(file) for name in re.findall(boosters, p)})
        return Requirements(tuple(lines), file.parent, f"It needs scikit-learn {saved}")
    if framework == "xgboost" and file.is_file():
        with file.open("rb") as stream:
            head = stream.read(512)
        # The old format is a header of 136 bytes, and then the objective's and booster's names.
        is_old = head.lstrip()[:1] not in b"{\x80" and re.search(
            rb"gbtree|gblinear|dart", head[136:]
        )
        installed = _numbers(_installed("xgboost-cpu") or _installed("xgboost"))
        if is_old and (even_if_installed or not () < installed < (3, 1)):
            return Requirements(_OLD_XGBOOST, file.parent, "Its old format needs XGBoost 2.1.4")
    return None


def _mlflow_python(folder: Path) -> str:
    """Pickled functions work only on the Python that saved them. No worker runs before 3.11."""
    with suppress(OSError):
        text = (folder / "MLmodel").read_bytes()
        if (found := re.search(rb"python_version: ['\"]?3\.(\d+)", text)) and int(found[1]) >= 11:
            return f"==3.{int(found[1])}.*"
    return ""


def _library(line: str) -> str:
    """The package's name, less any ending that marks another build of the same library."""
    name = re.sub(r"[_.]", "-", re.split(r"[^\w.-]", line)[0].lower())
    return re.sub(r"-(cpu|gpu|skinny)$", "", name)


@cache
def _installed(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return ""


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:3]))
