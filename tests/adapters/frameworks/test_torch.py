import io
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils import _pytree

from harness import serve, tensor
from kserve_v2 import InvalidRequest, LoadError
from kserve_v2_adapters.frameworks.torch.model import TorchModel

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")

X = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
EXAMPLE = (torch.from_numpy(X[:2]),)
X_SPEC = {"name": "input", "datatype": "FP32", "shape": [-1, 4]}
DECLARED = """
[options]
inputs = [{ name = "input", datatype = "FP32", shape = [-1, 4] }]
outputs = [{ name = "logits", datatype = "FP32", shape = [-1, 3] }]
"""


class Pair(NamedTuple):
    low: torch.Tensor
    high: torch.Tensor


class Extremes(nn.Module):
    def forward(self, Rows):
        return Pair(Rows.amin(1), Rows.amax(1))


class Nested(nn.Module):
    def forward(self, batch, *, scale, shift):
        return {"sum": batch["a"] + batch["b"] * scale + shift, "both": [batch["a"], batch["b"]]}


class FromTuple(nn.Module):
    def forward(self, both):
        return both[0] + both[1]


class Stepped(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, num_layers=2, batch_first=True)

    def forward(self, x, state: tuple[torch.Tensor, torch.Tensor] | None = None):
        return self.lstm(x, state)


class Shrink(nn.Module):
    def forward(self, x):
        return torch.ops.torchvision.halve(x)


class Repeat(nn.Module):
    def forward(self, words: list[str], times: int, gap: torch.Tensor | None = None):
        return ["".join([word] * times) for word in words], gap


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))
    optimiser = torch.optim.SGD(layers.parameters(), 0.1)
    for _ in range(10):
        optimiser.zero_grad()
        nn.functional.cross_entropy(layers(torch.from_numpy(X)), torch.arange(40) % 3).backward()
        optimiser.step()
    return layers.eval()


def expected(network, rows=X):
    return network(torch.from_numpy(rows)).detach().numpy()


def export(module, folder, example=EXAMPLE, most=None):
    rows = {0: torch.export.Dim("rows", max=most)}
    program = torch.export.export(module, example, dynamic_shapes=(rows,))
    torch.export.save(program, folder / "model.pt2")
    return folder / "model.pt2"


def save(script, folder):
    script.save(folder / "model.pt")
    return folder / "model.pt"


def loaded(file, max_batch_size=TorchModel.max_batch_size, **options):
    model = TorchModel()
    model.file, model.options, model.max_batch_size = file, options, max_batch_size
    model.load()
    return model


@pytest.fixture(scope="module")
def server(network, tmp_path_factory):
    root = tmp_path_factory.mktemp("torch")
    for name in ("exported", "traced", "scripted", "declared", "pair"):
        (root / name).mkdir()
    export(network, root / "exported", most=16)
    save(torch.jit.trace(network, EXAMPLE), root / "traced")
    in_training = torch.jit.script(network).train()
    save(in_training, root / "scripted")
    save(in_training, root / "declared")
    network.eval()
    (root / "declared/model.toml").write_text(DECLARED)
    _pytree._register_namedtuple(Pair, serialized_type_name="training.Pair")
    export(Extremes(), root / "pair")
    with serve(root) as running:
        yield running


@pytest.mark.parametrize("name", ["exported", "traced", "scripted", "declared"])
def test_answers_equal_the_modules_in_eval_mode(server, network, name):
    output = "logits" if name == "declared" else "output"
    for over in ("http", "grpc"):
        answer = server.infer(name, {"input": X}, over=over)
        np.testing.assert_allclose(answer[output], expected(network), atol=1e-5)
    with ThreadPoolExecutor(8) as pool:
        rows = list(pool.map(lambda row: server.infer(name, {"input": row[None]})[output], X))
    np.testing.assert_allclose(np.concatenate(rows), expected(network), atol=1e-5)


@pytest.mark.parametrize("name", ["exported", "traced"])
def test_metadata_comes_from_the_file(server, name):
    metadata = server.get(f"/v2/models/{name}").json
    assert metadata["inputs"] == [X_SPEC]
    assert metadata["outputs"] == [{"name": "output", "datatype": "FP32", "shape": [-1, 3]}]


def test_a_named_tuple_needs_no_class(server):
    assert server.post("pair", tensor("Rows", "FP32", [[1, 2, 3, 4]])).data == {
        "low": [1],
        "high": [4],
    }


@pytest.mark.parametrize("name", ["exported", "traced", "scripted", "declared"])
@pytest.mark.parametrize(
    "sent",
    [
        tensor("input", "FP32", [[1, 2, 3]]),
        tensor("input", "INT32", [[1, 2, 3, 4]]),
        tensor("input", "BYTES", [["a"] * 4]),
        tensor("other", "FP32", [[1, 2, 3, 4]]),
    ],
)
def test_bad_inputs_are_named_without_the_models_source(server, name, sent):
    reply = server.post(name, sent)
    assert reply.status == 400 and f'input "{sent["name"]}"' in reply.error
    assert "Traceback" not in reply.error


def test_batching_needs_independent_rows(network, tmp_path):
    assert loaded(export(network, tmp_path)).max_batch_size == 1024
    assert loaded(export(network, tmp_path, most=16)).max_batch_size == 16
    with pytest.raises(LoadError, match="at most 16 rows"):
        loaded(tmp_path / "model.pt2", 64)
    assert loaded(export(nn.Softmax(0), tmp_path)).max_batch_size == 0
    assert loaded(save(torch.jit.trace(network, EXAMPLE), tmp_path)).max_batch_size == 1024
    assert loaded(save(torch.jit.trace(nn.Softmax(0), EXAMPLE), tmp_path)).max_batch_size == 0
    assert loaded(save(torch.jit.script(network), tmp_path)).max_batch_size == 0
    assert loaded(tmp_path / "model.pt", inputs=[X_SPEC]).max_batch_size == 1024


@pytest.mark.filterwarnings("ignore")
def test_dynamic_quantisation_is_not_batched(network, tmp_path, caplog):
    caplog.set_level("INFO", "kserve_v2")
    quantised = torch.ao.quantization.quantize_dynamic(network)
    assert loaded(save(torch.jit.trace(quantised, EXAMPLE), tmp_path)).max_batch_size == 0
    assert "dynamic quantisation" in caplog.text


def test_a_program_saved_in_training_mode_is_reported(tmp_path, caplog):
    traced = torch.jit.trace(nn.Dropout(), EXAMPLE, check_trace=False)
    for file in (export(nn.Dropout(), tmp_path), save(traced, tmp_path)):
        caplog.clear()
        assert loaded(file).max_batch_size == 0 and "call eval()" in caplog.text


def test_traced_tokens_may_have_any_length(tmp_path):
    table = nn.Embedding(50, 3)
    model = loaded(save(torch.jit.trace(table, torch.ones(1, 7, dtype=torch.int64)), tmp_path))
    assert model.max_batch_size == 32
    assert (
        model.run({"input": np.array([[4, 9]])})["output"][0].tolist()
        == table.weight[[4, 9]].tolist()
    )
    with pytest.raises(InvalidRequest, match="out of range"):
        model.run({"input": np.array([[50]])})


def test_an_argument_that_no_tensor_can_carry_is_named(tmp_path):
    with pytest.raises(LoadError, match='argument "both" is a List'):
        loaded(save(torch.jit.trace(FromTuple(), (list(EXAMPLE * 2),)), tmp_path))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("how", ["trace", "script"])
def test_a_tuple_argument_is_an_input_for_each_tensor(tmp_path, how):
    torch.manual_seed(0)
    lstm, x, state = Stepped().eval(), torch.randn(5, 6, 4), tuple(torch.randn(2, 2, 5, 3))
    script = torch.jit.trace(lstm, (x, state)) if how == "trace" else torch.jit.script(lstm)
    model = loaded(save(script, tmp_path))
    assert [spec.name for spec in model.inputs] == ["x", "state_0", "state_1"]
    assert model.max_batch_size == 0
    inputs = {"state_1": state[1].numpy(), "x": x.numpy(), "state_0": state[0].numpy()}
    answer, (y, (h, c)) = model.run(inputs), lstm(x, state)
    for name, wanted in {"output_0": y, "output_1_0": h, "output_1_1": c}.items():
        np.testing.assert_allclose(answer[name], wanted.detach().numpy(), atol=1e-6)
    with pytest.raises(InvalidRequest, match=r'"state_1".*missing'):
        model.run({"x": inputs["x"], "state_0": inputs["state_0"]})


# It registers an operator on import, as the real package does.
TORCHVISION = """
import torch
library = torch.library.Library("torchvision", "FRAGMENT")
library.define("halve(Tensor x) -> Tensor")
library.impl("halve", lambda x: x / 2, "CompositeExplicitAutograd")
"""


@pytest.mark.parametrize("how", ["script", "export"])
def test_the_package_of_a_models_operators_is_imported(tmp_path, monkeypatch, how):
    exec(TORCHVISION, made := {})
    try:
        is_script = how == "script"
        file = (
            save(torch.jit.script(Shrink()), tmp_path) if is_script else export(Shrink(), tmp_path)
        )
    finally:
        made["library"]._destroy()
    monkeypatch.setitem(sys.modules, "torchvision", None)
    with pytest.raises(LoadError, match="pip install the torchvision"):
        loaded(file)
    del sys.modules["torchvision"]
    (tmp_path / "torchvision.py").write_text(TORCHVISION)
    monkeypatch.syspath_prepend(tmp_path)
    model = loaded(file)
    try:
        np.testing.assert_array_equal(model.run({"x": X})["output"], X / 2)
    finally:
        sys.modules["torchvision"].library._destroy()


def test_bfloat16_goes_in_and_out(tmp_path):
    layer = nn.Linear(4, 2).bfloat16()
    rows = torch.from_numpy(X).bfloat16()
    model = loaded(export(layer, tmp_path, (rows,)))
    assert [spec.datatype for spec in (*model.inputs, *model.outputs)] == ["BF16", "BF16"]
    answer = model.run({"input": X.astype(ml_dtypes.bfloat16)})["output"]
    assert answer.astype(float).tolist() == layer(rows).tolist()


def test_nested_arguments_and_results_are_flattened(tmp_path):
    batch = {"a": torch.ones(2, 4), "b": torch.ones(2, 4)}
    program = torch.export.export(Nested(), (batch,), {"shift": torch.ones(()), "scale": 2})
    torch.export.save(program, tmp_path / "model.pt2")
    model = loaded(tmp_path / "model.pt2")
    shapes = {spec.name: spec.shape for spec in model.inputs}
    assert shapes == {"batch_a": (2, 4), "batch_b": (2, 4), "shift": ()}
    answer = model.run({"batch_a": X[:2], "batch_b": X[2:4], "shift": np.array(1, np.float32)})
    assert list(answer) == [spec.name for spec in model.outputs] == ["sum", "both_0", "both_1"]
    np.testing.assert_allclose(answer["sum"], X[:2] + X[2:4] * 2 + 1, atol=1e-6)


def test_scripts_take_texts_numbers_and_optional_tensors(tmp_path):
    model = loaded(save(torch.jit.script(Repeat()), tmp_path))
    inputs = {"words": np.array(["é".encode()], object), "times": np.array([2])}
    assert {k: v.tolist() for k, v in model.run(inputs).items()} == {"output_0": ["éé".encode()]}
    assert model.run({**inputs, "gap": X})["output_1"].tolist() == X.tolist()
    with pytest.raises(InvalidRequest, match="takes one int"):
        model.run({**inputs, "times": np.array([2, 3])})
    assert list(loaded(save(torch.jit.script(Extremes()), tmp_path)).run({"Rows": X})) == [
        "low",
        "high",
    ]


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"inputs": [{**X_SPEC, "name": "x"}]}, 'no argument "x"; it takes "input"'),
        ({"inputs": [{"name": "input"}]}, "must list tables like"),
        ({"inputs": [{**X_SPEC, "datatype": "float"}]}, "unknown datatype"),
        ({"inputs": [X_SPEC], "outputs": [X_SPEC]}, r"a sample gave FP32 \[1, 3\]"),
        ({"inputs": [X_SPEC], "outputs": [X_SPEC, X_SPEC]}, 'the model returns "output"'),
    ],
)
def test_options_that_contradict_the_module_are_refused(network, tmp_path, options, text):
    with pytest.raises(LoadError, match=text):
        loaded(save(torch.jit.script(network), tmp_path), **options)


def test_files_that_hold_no_program_say_how_to_save_one(network, tmp_path):
    file = tmp_path / "model.pt"
    for saved, zipped in ((network.state_dict(), True), (network, True), (network, False)):
        torch.save(saved, file, _use_new_zipfile_serialization=zipped)
        with pytest.raises(LoadError, match=r"state_dict or a pickled module.*torch\.export\.save"):
            loaded(file)
    whole = io.BytesIO()
    torch.jit.save(torch.jit.script(network), whole)
    file.write_bytes(whole.getvalue()[:1000])
    with pytest.raises(LoadError, match="not a whole PyTorch archive"):
        loaded(file)
