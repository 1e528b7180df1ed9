"""`output_labels` in model.toml."""

import joblib
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

from harness import serve, tensor
from kserve_v2 import LoadError, TensorSpec
from kserve_v2.engine.repository.model_toml import read_model_toml
from kserve_v2.protocol.classification import place_labels

PETS = ["cat", "Bär", "3"]


def labels_in(folder, value):
    (folder / "model.toml").write_text(f"output_labels = {value}", "utf-8")
    return read_model_toml(folder).output_labels


def test_a_saved_classifier_names_its_classes(tmp_path):
    iris = load_iris()
    model = LogisticRegression(max_iter=500).fit(iris.data, iris.target)
    joblib.dump(model, tmp_path / "model.joblib")
    (tmp_path / "labels.txt").write_text("\n".join(iris.target_names))
    labels_in(tmp_path, '"labels.txt"')
    rows, best = iris.data[::50], {"name": "predict_proba", "parameters": {"classification": 1}}
    with serve(tmp_path, "--name=iris") as server:
        reply = server.post("iris", tensor("input", "FP64", rows.tolist()), outputs=[best])
    named = [each.split(":")[2] for each in reply.data["predict_proba"]]
    assert named == list(iris.target_names[model.predict(rows)])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "cat\nBär\n3".encode()),
        ("a.txt", "\r\ncat \r\n\r\nBär\r\n3\r\n\r\n".encode("utf-16")),
        ("a.JSON", '["cat", "Bär", 3]'.encode("utf-8-sig")),
        ("a.json", '{"2": "3", "0": "cat", "1": "Bär"}'.encode()),
    ],
)
def test_a_file_gives_what_a_list_does(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert labels_in(tmp_path, f'"{name}"') == labels_in(tmp_path, PETS) == {"": PETS}
    assert labels_in(tmp_path, f'{{ y = "{name}" }}') == {"y": PETS}


@pytest.mark.parametrize("value", ["[]", "3", "[[1]]", '"none.txt"', '"gap.json"', "{ y = true }"])
def test_what_is_no_list_of_labels_is_refused(tmp_path, value):
    (tmp_path / "gap.json").write_text('{"1": "cat", "2": "dog"}')
    with pytest.raises(LoadError, match=r"must be a list|none.txt: No such file"):
        labels_in(tmp_path, value)


def test_labels_go_to_the_output_that_they_fit():
    def place(name, **shapes):
        return list(
            place_labels({name: PETS}, [TensorSpec(k, "FP32", v) for k, v in shapes.items()])
        )

    assert place("", box=[-1, 4], scores=[1, 3, 1]) == place("", scores=[-1, -1]) == ["scores"]
    assert (place("y"), place("", a=[-1, 3], b=[3])) == (["y"], ["a", "b"])
    for name, shapes, fault in [
        ("", {"a": [-1, -1], "b": [2]}, "output_labels.NAME"),
        ("", {}, "output_labels.NAME"),
        ("", {"a": [-1, 2]}, 'has 3 labels, but output "a" has 2 classes'),
        ("score", {"scores": [3]}, 'did you mean "scores"'),
    ]:
        with pytest.raises(LoadError, match=fault):
            place(name, **shapes)
