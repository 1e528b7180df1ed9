"""What each kind of model asks to have installed."""

import json
import pickle
import zipfile

import joblib
import pytest
import skops.io
from sklearn import __version__ as installed
from sklearn.preprocessing import StandardScaler

from kserve_v2 import LoadError
from kserve_v2.engine.repository.finder import Finder
from kserve_v2_adapters.frameworks.sklearn.saved_version import saved_version
from kserve_v2_adapters.workers.requirements import requirements

OLD = pickle.dumps({"_sklearn_version": "1.3.2", "step": "xgboost.sklearn"})
SCRIPT = '# /// script\n# requires-python = ">=3.12"\n# dependencies = ["a", "kserve-v2"]\n# ///\n'
SERVICE = """
import bentoml

@bentoml.service(image=bentoml.images.Image().python_packages("c"))
class Shop:
    @bentoml.api
    def buy(self, x: int) -> int: ...
"""


def source_of(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if type(content) is bytes else content.encode())
    (found,) = Finder([folder], None, None).scan().values()
    return found.sources[0]


def mlserver(**parameters):
    settings = {"implementation": "mlserver_sklearn.SKLearnModel", "parameters": parameters}
    return {"model-settings.json": json.dumps(settings)}


@pytest.mark.parametrize(
    ("files", "lines", "python"),
    [
        ({"model.py": SCRIPT, "requirements.txt": "b"}, "a|pydantic", ">=3.12"),
        ({"model.py": "# /// script\n# x", "requirements.txt": "b \\\n>1"}, "b  >1|pydantic", ""),
        (
            {"1/model.onnx": "", "requirements.txt": "onnxruntime_GPU"},
            "onnxruntime_GPU|protobuf",
            "",
        ),
        (
            {"MLmodel": "python_version: 3.12.1", "requirements.txt": "mlflow==3.1"},
            "mlflow==3.1|pandas",
            "==3.12.*",
        ),
        (
            {"model.pkl": OLD, "requirements.txt": "pandas==2.0"},
            "pandas==2.0|scikit-learn==1.3.2|numpy<2|xgboost|treelite>=4.8,<5",
            "",
        ),
        (
            mlserver() | {"model.joblib": OLD},
            "scikit-learn==1.3.2|numpy<2|pandas<3|xgboost|treelite>=4.8,<5|fastapi",
            "",
        ),
        (
            {
                "service.py": SERVICE,
                "bentofile.yaml": "python: {packages: [b]}",
                "requirements.txt": "a",
            },
            "a|b|c|bentoml",
            "",
        ),
    ],
)
def test_a_models_own_list_comes_before_its_adapters(tmp_path, files, lines, python):
    wanted = requirements(source_of(tmp_path, files))
    assert ("|".join(wanted.lines), wanted.python) == (lines, python)


def test_a_torchserve_archive_is_read(tmp_path):
    about = {"modelName": "m", "handler": "h.py", "requirementsFile": "needs.txt"}
    with zipfile.ZipFile(tmp_path / "m.mar", "w") as archive:
        archive.writestr("MAR-INF/MANIFEST.json", json.dumps({"model": about}))
        archive.writestr("needs.txt", "torch==2.6\r\n")
    assert requirements(source_of(tmp_path, {})).lines[:2] == ("torch==2.6", "torchserve")


def test_only_xgboosts_old_format_needs_an_old_xgboost(tmp_path):
    old = bytes(136) + b"\x0f" + bytes(7) + b"binary:logistic\x06" + bytes(7) + b"gbtree"
    assert "==2.1.4" in requirements(source_of(tmp_path, {"model.bst": old})).lines[0]
    assert requirements(source_of(tmp_path, {"model.bst": b"{" + old})) is None


@pytest.mark.parametrize(
    "script", [SCRIPT + "\n" + SCRIPT, SCRIPT.replace('["a"', "[1"), SCRIPT.replace("]", "")]
)
def test_bad_script_metadata_names_the_file(tmp_path, script):
    with pytest.raises(LoadError, match=r"model\.py"):
        requirements(source_of(tmp_path, {"model.py": script}))


@pytest.mark.parametrize("how", [0, 3, "gzip", "bz2", "xz", "lzma", "protocol 2", "skops"])
def test_the_version_is_found_however_the_file_was_saved(tmp_path, how):
    file, estimator = tmp_path / "model.joblib", StandardScaler().fit([[0.0] * 70_000])
    if how == "skops":
        skops.io.dump(estimator, file)
    elif how == "protocol 2":
        file.write_bytes(pickle.dumps(estimator, 2))
    else:
        joblib.dump(estimator, file, compress=how)
    assert saved_version(file) == installed
    assert requirements(source_of(tmp_path, {})) is None
    file.write_bytes(file.read_bytes()[:40])
    assert saved_version(file) == ""


@pytest.mark.parametrize(
    ("files", "place"),
    [
        (mlserver(environment_tarball="./a.tar.gz"), "a.tar.gz"),
        (mlserver(environment_tarball="a.tar.gz", environment_path="b"), "b"),
        (mlserver() | {"environment.tar.gz": ""}, "environment.tar.gz"),
        (mlserver(environment_path="b") | {"model.toml": 'environment = "c"'}, "c"),
    ],
)
def test_mlservers_settings_name_an_environment(tmp_path, files, place):
    assert source_of(tmp_path, files).settings["environment"] == str(tmp_path / place)
