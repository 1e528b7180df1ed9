import pytest

from kserve_v2 import LoadError
from kserve_v2.engine.options import Options
from kserve_v2.engine.repository.first_scan import find_models


def found(root, files, at="", name=None):
    for file in files.split():
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).touch()
    return [
        (source.name, source.version, str(source.file.relative_to(root)))
        for model in find_models(root / at, Options(name=name))[1].values()
        for source in model.sources
    ]


@pytest.mark.parametrize(
    ("files", "at", "name", "expected"),
    [
        ("iris.onnx", "iris.onnx", None, [("iris", "1", "iris.onnx")]),
        ("iris.onnx", "iris.onnx", "x", [("x", "1", "iris.onnx")]),
        ("a/model.py a/model.onnx a/util.py", "a", None, [("a", "1", "a/model.py")]),
        ("a/model.onnx a/model.onnx.data", "a", "x", [("x", "1", "a/model.onnx")]),
        ("a/forest.joblib a/train.py", "a", None, [("a", "1", "a/forest.joblib")]),
        ("a/3/forest.joblib", "a", None, [("a", "3", "a/3/forest.joblib")]),
        (
            "a/10/model.py a/9/model.onnx",
            "a",
            None,
            [("a", "9", "a/9/model.onnx"), ("a", "10", "a/10/model.py")],
        ),
        (
            "a/model.pkl b/2/model.py notes/todo.txt .git/model.py _old/model.py prepare.py",
            "",
            None,
            [("a", "1", "a/model.pkl"), ("b", "2", "b/2/model.py")],
        ),
    ],
)
def test_layouts(tmp_path, files, at, name, expected):
    assert found(tmp_path, files, at, name) == expected


@pytest.mark.parametrize(
    ("files", "at", "name", "text"),
    [
        ("", "", None, "no model in"),
        ("", "nowhere", None, "does not exist"),
        ("a/model.xyz", "", None, "no adapter reads"),
        ("a/model.onnx a/model.pkl", "", None, "keep one model file"),
        ("a/model.toml", "", None, "has no model"),
        ("a/1/model.py a/2/readme.txt", "", None, "a/2 has no model"),
        ("a/1/model.py a/model.py", "", None, "beside version folders"),
        ("a/1/model.py a/1/model.toml", "", None, "is for all versions"),
        ("a/model.py b/model.py", "", "x", "--name is for one model"),
        ("a/model.py", "a", "x/y", "cannot name a model"),
    ],
)
def test_what_cannot_be_served_is_named(tmp_path, files, at, name, text):
    with pytest.raises(LoadError, match=text):
        found(tmp_path, files, at, name)


def test_the_named_adapter_chooses_the_file(tmp_path):
    (tmp_path / "model.toml").write_text('adapter = "onnx"')
    assert found(tmp_path, "model.py model.onnx", name="a") == [("a", "1", "model.onnx")]
