import json
import textwrap
from concurrent.futures import ThreadPoolExecutor

import mlflow.pyfunc
import mlflow.sklearn
import numpy as np
import pandas as pd
import pytest
from mlflow.models import ModelSignature, infer_signature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec
from mlflow.types.schema import Array
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

from harness import run, serve, tensor, write_model
from kserve_v2.engine.repository.finder import Finder

X, Y = load_iris(return_X_y=True)
FRAME = pd.DataFrame(X, columns=list("abcd"))
ON_ARRAY = LogisticRegression(max_iter=500).fit(X, Y)
ON_FRAME = LogisticRegression(max_iter=500).fit(FRAME, np.array(["se", "ve", "vi"])[Y])
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
F32 = np.dtype(np.float32)


def save_estimator(folder, estimator, signature):
    mlflow.sklearn.save_model(
        estimator, folder, signature=signature, pip_requirements=[], serialization_format="pickle"
    )


def save_code(folder, body, inputs, outputs=None, params=None, decorator=""):
    """As MLflow's "model from code", whose file has the name of our own Python models."""
    script = folder.parent.parent / "model.py"
    script.write_text(
        "import mlflow, numpy as np, pandas as pd\n"
        "class Own(mlflow.pyfunc.PythonModel):\n"
        f"    {decorator}\n"
        "    def predict(self, context, model_input, params=None):\n"
        "        x = model_input\n"
        f"{textwrap.indent(textwrap.dedent(body), ' ' * 8)}\n"
        "mlflow.models.set_model(Own())\n"
    )
    signature = ModelSignature(
        Schema(inputs), outputs and Schema(outputs), params and ParamSchema(params)
    )
    mlflow.pyfunc.save_model(
        folder, python_model=str(script), signature=signature, pip_requirements=[]
    )


def files_in(folder):
    return sorted(folder.rglob("*"))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("mlflow") / "models #1"
    root.mkdir()
    save_estimator(root / "array/3", ON_ARRAY, infer_signature(X, Y))
    save_estimator(root / "frame", ON_FRAME, infer_signature(FRAME, ON_FRAME.predict(FRAME)))
    save_estimator(root / "unsigned", ON_FRAME, False)
    save_code(
        root / "kinds",
        """
        extras = x.get("tip", 0) + sum(params["fees"])
        return pd.DataFrame({
            "total": x["count"] * x["price"] * params["rate"] + extras,
            "next": x["day"] + pd.Timedelta(days=1),
            "size": x["blob"].map(len),
            "tags": [[name, *tags] for name, tags in zip(x["name"], x["tags"])],
        })
        """,
        [
            ColSpec("integer", "count"),
            ColSpec("float", "price"),
            ColSpec("string", "name"),
            ColSpec("datetime", "day"),
            ColSpec("binary", "blob"),
            ColSpec(Array(mlflow.types.DataType.string), "tags"),
            ColSpec("double", "tip", required=False),
        ],
        [
            ColSpec("double", "total"),
            ColSpec("datetime", "next"),
            ColSpec("long", "size"),
            ColSpec(Array(mlflow.types.DataType.string), "tags"),
        ],
        [ParamSpec("rate", "double", 1.0), ParamSpec("fees", "long", [0], (-1,))],
    )
    save_code(
        root / "centred",
        'return {"y": x["u"] - x["u"].mean(axis=0), "z": x["v"] * 2}',
        [TensorSpec(F32, (-1, 2), "u"), TensorSpec(np.dtype(np.int32), (-1,), "v")],
        decorator="@mlflow.trace",
    )
    save_code(
        root / "fills",
        'return (x["a"] + x.get("b", x["a"].mean())).to_numpy()',
        [ColSpec("double", "a"), ColSpec("double", "b", required=False)],
    )
    # A worker for each model would spend most of its time importing MLflow.
    for name in ("array", "frame", "unsigned", "fills", "kinds"):
        (root / name / "model.toml").write_text('isolation = "thread"')
    return root


@pytest.fixture(scope="module")
def server(repository, tmp_path_factory):
    before, cwd = files_in(repository), tmp_path_factory.mktemp("cwd")
    with serve(repository, cwd=cwd, env={"PYTHONPYCACHEPREFIX": ""}) as server:
        server.written = lambda: files_in(cwd) + sorted({*files_in(repository)} - {*before})
        yield server


def specs(server, model, side):
    tensors = server.get(f"/v2/models/{model}").json[side]
    return [(each["name"], each["datatype"], each["shape"]) for each in tensors]


def order(**changes):
    tensors = {
        "count": tensor("count", "INT64", [2, 3]),
        "price": tensor("price", "FP64", [1.5, 2]),
        "name": tensor("name", "BYTES", ["Zoë", "Al"]),
        "day": tensor("day", "BYTES", ["2024-02-28", "2024-12-31T10:00:00"]),
        "blob": tensor("blob", "BYTES", ["abc", ""]),
        "tags": tensor("tags", "BYTES", ['["x"]', '["y", "z"]']),
        **changes,
    }
    return [each for each in tensors.values() if each]


def test_the_metadata_is_the_signature(server):
    assert specs(server, "array", "inputs") == [("input", "FP64", [-1, 4])]
    assert specs(server, "array", "outputs") == [("output", "INT64", [-1])]
    assert server.get("/v2/models/array").json["versions"] == ["3"]
    assert specs(server, "frame", "inputs") == [(name, "FP64", [-1]) for name in "abcd"]
    assert specs(server, "centred", "inputs") == [("u", "FP32", [-1, 2]), ("v", "INT32", [-1])]
    assert specs(server, "centred", "outputs") == [("y", "FP32", [-1, 2]), ("z", "INT32", [-1])]
    datatypes = [datatype for _, datatype, _ in specs(server, "kinds", "inputs")]
    assert datatypes == ["INT32", "FP32", "BYTES", "BYTES", "BYTES", "BYTES", "FP64"]


@pytest.mark.parametrize("over", ["grpc", "http"])
def test_answers_equal_the_estimators_own(server, over):
    answer = server.infer("array", {"any": X.astype(np.float32)}, over=over)
    assert answer["output"].tolist() == ON_ARRAY.predict(X).tolist()
    expected = [label.encode() for label in ON_FRAME.predict(FRAME)]
    columns = {name: FRAME[name].to_numpy() for name in "abcd"}
    for model, inputs in [("frame", columns), ("frame", {"all": X}), ("unsigned", columns)]:
        assert server.infer(model, inputs, over=over)["output"].tolist() == expected


def test_every_kind_of_column_arrives_and_returns(server):
    answer = server.post("kinds", *order()).data
    assert answer["total"] == [3, 6]
    assert [day[:13] for day in answer["next"]] == ["2024-02-29T00", "2025-01-01T10"]
    assert answer["size"] == [3, 0]
    assert [json.loads(each) for each in answer["tags"]] == [["Zoë", "x"], ["Al", "y", "z"]]


def test_optional_columns_params_and_chosen_outputs(server):
    inputs = order(tip=tensor("tip", "FP32", [0.5, 1]))
    parameters = {"rate": 2, "fees": "[10, 20]", "priority": 1, "content_type": "pd"}
    reply = server.post("kinds", *inputs, parameters=parameters, outputs=[{"name": "total"}])
    assert reply.data == {"total": [36.5, 43]}


def test_the_query_sets_the_signatures_params(server):
    assert server.get("/v2/models/kinds").json["parameters"] == {
        "rate": {"type": "number", "default": 1.0},
        "fees": {"type": "string", "default": "[0]"},
    }
    body = {"inputs": {each["name"]: each["data"] for each in order()}}
    path = "/v1/models/kinds:predict?outputs=total"
    for query, totals in {"": [3, 6], "&rate=2": [6, 12], "&fees=[10,20]": [33, 36]}.items():
        assert server.request("POST", path + query, body).json == {"predictions": totals}


@pytest.mark.parametrize(
    ("model", "inputs", "parameters", "words"),
    [
        ("kinds", order(name=None), {}, 'input "name": missing'),
        ("kinds", order(extra=tensor("extra", "FP32", [1, 2])), {}, '"extra": no such input'),
        ("kinds", order(count=tensor("count", "FP32", [1.5, 2])), {}, "cannot hold 1.5"),
        ("kinds", order(count=tensor("count", "INT64", [1 << 40, 2])), {}, "takes INT32"),
        ("kinds", order(day=tensor("day", "BYTES", ["soon", ""])), {}, "ISO 8601"),
        ("kinds", order(tags=tensor("tags", "BYTES", ["x", "y"])), {}, "must be JSON"),
        ("kinds", order(tags=tensor("tags", "BYTES", ["[1]", "[2]"])), {}, "signature"),
        ("kinds", order(), {"rat": 2}, 'parameter "rat"'),
        ("kinds", order(), {"rate": "high"}, "rate"),
        ("array", [tensor("x", "FP64", [[1, 2, 3]])], {}, "shape [-1, 4]"),
        ("array", [tensor("x", "FP64", [[1, 2, 3, None]])], {}, "NaN"),
        ("unsigned", [tensor("x", "FP64", [[1, 2, 3]])], {}, "3 features"),
    ],
)
def test_bad_data_is_the_callers_fault(server, model, inputs, parameters, words):
    reply = server.post(model, *inputs, parameters=parameters)
    assert reply.status == 400, reply.body
    assert words in reply.error


def test_batching_is_on_only_where_rows_are_independent(server):
    for line in (
        "3: batching is on",
        "frame: batching is on",
        'centred: batching is off (output "y" changes',
        'fills: batching is off (output "output" changes',
        "kinds: batching is off (its params",
        "unsigned: batching is off (it has no signature",
    ):
        assert line in server.log
    with ThreadPoolExecutor(16) as pool:
        replies = pool.map(lambda row: server.post("array", tensor("x", "FP64", [row])), X.tolist())
        assert [reply.data["output"][0] for reply in replies] == ON_ARRAY.predict(X).tolist()


def test_a_traced_model_writes_nothing(server):
    inputs = tensor("u", "FP32", [[1, 2], [3, 6]]), tensor("v", "INT32", [1, 2])
    assert server.post("centred", *inputs).data == {"y": [-1, -2, 1, 2], "z": [2, 4]}
    assert server.written() == []


def test_the_marker_claims_the_folder_unless_we_are_told_otherwise(tmp_path):
    def adapter():
        [source] = Finder([folder], None, None).scan()["iris"].sources
        return source.adapter

    folder = tmp_path / "iris"
    save_estimator(folder, ON_ARRAY, False)
    assert adapter().endswith(":MLflowModel")
    write_model(folder, "")
    assert adapter().endswith(":from_file")
    (folder / "model.toml").write_text('adapter = "sklearn"')
    assert adapter().endswith(":SklearnModel")


def test_a_broken_folder_is_named(tmp_path):
    save_estimator(tmp_path / "iris", ON_ARRAY, False)
    (tmp_path / "iris/model.pkl").write_bytes(b"cno_such_package\nThing\n.")
    result = run("check", tmp_path / "iris")
    assert result.returncode == 1
    assert "'no_such_package'" in result.stdout and "requirements.txt" in result.stdout
