"""Models of the large frameworks, with pickles and weights inside, under the service's name."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from adapters.servers.kserve.controller import render, service
from adapters.servers.kserve.models import CLASSIFIER, INPUT, LABELS, ROWS, X, Y, only_output


def save_mlflow(folder):
    import mlflow.sklearn

    options = {"pip_requirements": [], "serialization_format": "pickle"}
    signature = mlflow.models.infer_signature(X, Y)
    mlflow.sklearn.save_model(CLASSIFIER, folder, signature=signature, **options)


def save_torchscript(folder):
    import torch

    torch.jit.trace(torch.nn.ReLU().eval(), torch.ones(1, 2)).save(folder / "any-name.pt")


def save_huggingface(folder):
    import torch
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "dull"]
    tokenizer = transformers.BertTokenizer({word: index for index, word in enumerate(words)})
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(words), intermediate_size=8, **sizes)
    model = transformers.BertForSequenceClassification(config).eval()
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    with torch.no_grad():
        return model(**tokenizer("good", return_tensors="pt")).logits.softmax(1)[0]


@pytest.fixture(scope="module")
def started(image):
    """Each server, and what saving its model returned. They start while the next is saved."""
    cases = {
        ("kserve-v2", "huggingface"): save_huggingface,
        ("kserve-v2", "pytorch"): save_torchscript,
        ("kserve-v2", "mlflow"): save_mlflow,
        ("kserve-v2-mlserver", "mlflow"): save_mlflow,
    }
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        servers = {}
        for case, save in cases.items():
            saved = save(folder := image.folder())
            start = image.start(render(service(*case)), folder)
            servers[case] = pool.submit(stack.enter_context, start), saved
        yield {case: (server.result(), saved) for case, (server, saved) in servers.items()}


def predictions(server, instances):
    reply = server.request("POST", "/v1/models/iris:predict", {"instances": instances})
    assert reply.status == 200, reply.body
    return reply.json["predictions"]


def test_mlflow_is_not_taken_for_the_pickle_inside_it(started):
    server, _ = started["kserve-v2", "mlflow"]
    assert "mlflow" in server.get("/v2/models/iris").json["platform"]
    assert predictions(server, ROWS.tolist()) == LABELS


def test_mlflow_from_mlserver_keeps_its_answers(started):
    server, _ = started["kserve-v2-mlserver", "mlflow"]
    assert only_output(server.post("iris", INPUT)) == ("output-1", "INT64", [3, 1], LABELS)


def test_torchscript_is_served(started):
    server, _ = started["kserve-v2", "pytorch"]
    assert predictions(server, [[-1, 2]]) == [[0, 2]]


def test_a_hugging_face_folder_is_served(started):
    server, chances = started["kserve-v2", "huggingface"]
    (got,) = map(json.loads, predictions(server, ["good"]))
    assert got == {
        "label": f"LABEL_{chances.argmax()}",
        "score": pytest.approx(float(chances.max())),
    }
