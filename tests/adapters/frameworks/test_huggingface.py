import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from harness import launch, serve, tensor
from kserve_v2 import LoadError
from kserve_v2_adapters.frameworks.huggingface.model import HuggingFaceModel
from kserve_v2_adapters.servers.kserve.huggingface import KServeHuggingFace

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = [
    f"Film {n}: " + ("a joy. " if n % 2 else "dull, café aside. ") * (n % 5) for n in range(24)
]
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "intermediate_size": 16, "vocab_size": 30522}
BERT = {**SMALL, "num_attention_heads": 2, "max_position_embeddings": 64, "initializer_range": 0.3}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A trained model from the hub, and small untrained ones for the other tasks."""
    root = tmp_path_factory.mktemp("huggingface")
    (root / "sst2").mkdir()
    (root / "sst2/model.toml").write_text(
        f'adapter = "huggingface"\nisolation = "thread"\n[options]\nmodel = "{SST2}"'
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(SST2)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # More would spin against the other tests' processes.
    bert = transformers.BertConfig
    entails = bert(**BERT, label2id={"contradiction": 0, "entailment": 1})
    gpt = transformers.GPT2Config(vocab_size=30522, n_embd=16, n_layer=1, n_head=2, n_positions=64)
    for name, model in {
        "embed/1": transformers.BertModel(bert(**BERT)),
        "tag": transformers.BertForTokenClassification(bert(**BERT)),
        "fill": transformers.BertForMaskedLM(bert(**BERT)),
        "zero": transformers.BertForSequenceClassification(entails),
        "write": transformers.GPT2LMHeadModel(gpt),
        # It has no attention mask, so padding changes its answers.
        "fourier": transformers.FNetModel(transformers.FNetConfig(**SMALL, pad_token_id=0)),
    }.items():
        model.save_pretrained(root / name)
        tokenizer.save_pretrained(root / name)
        # A worker for each model would spend most of its time importing transformers.
        (root / name.removesuffix("/1") / "model.toml").write_text('isolation = "thread"\n')
    with (root / "zero/model.toml").open("a") as toml:
        toml.write('[options]\ntask = "zero-shot-classification"\nparameters.truncation = true')
    return root


@pytest.fixture(scope="module")
def server(repository):
    with serve(repository, env={"OMP_NUM_THREADS": "1"}) as server:
        yield server


@pytest.fixture(scope="module")
def sst2():
    return transformers.pipeline("text-classification", SST2)


def post(server, model, texts, outputs=(), **parameters):
    wanted = {"outputs": [{"name": name} for name in outputs]} if outputs else {}
    return server.post(model, tensor("text", "BYTES", texts), parameters=parameters, **wanted)


def documents(server, model, texts, **parameters):
    reply = post(server, model, texts, ["output"], **parameters)
    return [json.loads(each) for each in reply.data["output"]]


def nearly(value):
    if isinstance(value, dict):
        return {key: nearly(each) for key, each in value.items()}
    if isinstance(value, list):
        return [nearly(each) for each in value]
    return (
        pytest.approx(float(value), abs=1e-4) if isinstance(value, float | np.floating) else value
    )


def test_concurrent_batched_answers_equal_the_pipelines_own(server, sst2):
    calls_before = server.metric("kserve_v2_executions_total", model="sst2")
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda text: documents(server, "sst2", [text]), TEXTS))
    assert answers == nearly([sst2(text) for text in TEXTS])
    assert server.metric("kserve_v2_executions_total", model="sst2") - calls_before < len(TEXTS)


def test_labels_and_scores_as_tensors_over_grpc(server):
    texts = np.array([[b"A joy to watch."], [b"A dull mess."]], object)
    answer = server.infer("sst2", {"any": texts}, ["label", "score"])
    assert answer["label"].tolist() == [b"POSITIVE", b"NEGATIVE"]
    assert answer["score"].dtype == np.float32 and (answer["score"] > 0.99).all()


def test_parameters_reach_the_pipeline(server, sst2):
    parameters = {"top_k": 2, "function_to_apply": "none"}
    assert documents(server, "sst2", TEXTS[:2], **parameters) == nearly(
        sst2(TEXTS[:2], **parameters)
    )


def test_the_query_sets_the_tasks_parameters(server, sst2):
    reply = server.request("POST", "/predictions/sst2?top_k=2", {"input": TEXTS[:2]})
    assert list(map(json.loads, reply.json["output"])) == nearly(sst2(TEXTS[:2], top_k=2))
    declared = server.get("/v2/models/zero").json["parameters"]
    assert declared["multi_label"] == {"type": "boolean"}
    assert declared["truncation"] == {"type": "boolean", "default": True}


def test_a_tables_one_column_may_have_any_name(server, sst2):
    frame = {"dataframe_records": [{"review": "A joy"}]}
    for kind, body in {"text/csv": "review\nA joy\n", "application/json": frame}.items():
        reply = server.request("POST", "/predictions/sst2", body, {"content-type": kind})
        assert list(map(json.loads, reply.json["output"])) == nearly(sst2("A joy"))


def test_pairs_are_read_as_pairs(server, sst2):
    pairs = [["A joy?", "A dull mess."], ["Dull?", "No, a joy. " * 200]]
    expected = nearly([sst2({"text": a, "text_pair": b}, truncation=True) for a, b in pairs])
    assert documents(server, "sst2", pairs, truncation=True) == expected
    named = {"input": "A joy?", "text_pair": "A dull mess."}
    [answer] = server.request("POST", "/predictions/sst2", named).json["output"]
    assert json.loads(answer) == expected[0]
    assert "the pair that ends with" in post(server, "sst2", pairs).error


def test_a_long_text_is_refused_or_truncated(server, sst2):
    text = "An unforgettably lovely film. " * 80 + "Dull. " * 300
    reply = post(server, "sst2", ["fine", text])
    assert reply.status == 400 and "512 tokens" in reply.error and "truncation" in reply.error
    assert documents(server, "sst2", [text], truncation=True) == nearly(sst2(text, truncation=True))
    [by_option] = documents(server, "zero", [text], candidate_labels="a, b")
    assert text.startswith(by_option["sequence"]) and len(by_option["sequence"]) < len(text)


@pytest.mark.parametrize(
    ("model", "task", "ending", "parameters"),
    [
        ("tag", "token-classification", "", {"aggregation_strategy": "simple"}),
        ("fill", "fill-mask", "[MASK]", {"top_k": 2}),
        ("zero", "zero-shot-classification", "", {"candidate_labels": "film, a meal"}),
        ("write", "text-generation", "", {"max_new_tokens": 3, "do_sample": False}),
    ],
)
def test_each_text_gets_the_document_it_gets_alone(
    server, repository, model, task, ending, parameters
):
    pipeline = transformers.pipeline(task, str(repository / model))
    texts = [text + ending for text in TEXTS[:5]]
    expected = nearly([pipeline(text, **parameters) for text in texts])
    assert documents(server, model, texts, **parameters) == expected
    assert documents(server, model, texts[:1], **parameters) == expected[:1]


@pytest.mark.parametrize(("model", "folder"), [("embed", "embed/1"), ("fourier", "fourier")])
def test_padding_is_no_part_of_an_embedding(server, repository, model, folder):
    pipeline = transformers.pipeline("feature-extraction", str(repository / folder))
    tokens = [np.array(pipeline(text)[0]) for text in TEXTS]
    answer = server.infer(model, {"text": np.array([text.encode() for text in TEXTS], object)})
    np.testing.assert_allclose(answer["embedding"], [t.mean(axis=0) for t in tokens], atol=1e-4)
    first = post(server, model, TEXTS[:1], pooling="first", normalize=True).data["embedding"]
    np.testing.assert_allclose(first, tokens[0][0] / np.linalg.norm(tokens[0][0]), atol=1e-4)
    assert documents(server, model, TEXTS[:3]) == nearly([each.tolist() for each in tokens[:3]])


def test_batching_stays_off_where_it_would_change_answers(server):
    for model in ("sst2", "embed/1", "tag", "fill", "zero"):
        assert f"{model}: batching is on" in server.log
    assert 'fourier: batching is off (output "output" changes' in server.log


@pytest.mark.parametrize(
    ("model", "text", "parameters", "words"),
    [
        ("sst2", "fine", {"num_workers": 4}, '"num_workers": no such parameter'),
        ("sst2", "fine", {"top_k": "all"}, "whole number"),
        ("fill", "no gap here", {}, "[MASK]"),
        ("zero", "fine", {}, '"candidate_labels" is missing'),
        ("zero", "fine", {"candidate_labels": "a", "hypothesis_template": "{0:9}"}, "one {}"),
        ("write", "fine", {"max_new_tokens": 64}, "leaves no room"),
        ("write", "word " * 60, {"max_new_tokens": 10}, "54 tokens"),
    ],
)
def test_bad_requests_are_the_callers_fault(server, model, text, parameters, words):
    reply = post(server, model, [text], **parameters)
    assert reply.status == 400, reply.body
    assert words in reply.error


def test_numbers_are_not_text(server):
    reply = server.post("sst2", tensor("x", "FP32", [1]))
    assert reply.status == 400 and "BYTES" in reply.error


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "has no tokenizer"),
        ({"task": "depth-estimation"}, "is not served"),
        ({"parameters": {"top_k": 1}}, "options.parameters"),
        ({"tusk": "ner"}, 'did you mean "task"'),
        ({"max_pixels": 5}, 'has no option "max_pixels"'),
        ({"backend": "onnx"}, "has no onnx/model.onnx"),
        ({"task": "question-answering"}, "not trained for this task"),
    ],
)
def test_load_errors_name_the_fix(tmp_path, options, words):
    transformers.BertModel(transformers.BertConfig(**BERT)).save_pretrained(tmp_path)
    model = HuggingFaceModel()
    model.path, model.options = tmp_path, options
    with pytest.raises(LoadError, match=words):
        model.load()


def test_kserves_flags_give_its_v1_and_v2_answers(sst2):
    flags = [f"--model_id={SST2}", "--task", "sequence_classification", "--return_probabilities"]
    flags += [
        "--model_name=m",
        "--max_length=8",
        "--host=127.0.0.1",
        "--http_port=0",
        "--grpc_port=0",
    ]
    cut = sst2.tokenizer(TEXTS[2:4], truncation=True, max_length=8, return_tensors="pt")
    chances = sst2.model(**cut).logits.softmax(1).tolist()
    expected = nearly([{"0": bad, "1": good} for bad, good in chances])
    with launch("container", *flags, env={"OMP_NUM_THREADS": "1"}) as server:
        reply = server.request("POST", "/v1/models/m:predict", {"instances": TEXTS[2:4]})
        assert reply.json == {"predictions": expected}
        assert list(map(json.loads, post(server, "m", TEXTS[2:4]).data["output-0"])) == expected
        assert server.request("POST", "/v1/models/m:predict", {"instances": [1]}).status == 400


@pytest.mark.parametrize("folder", ["zero", "tag", "fill", "embed/1"])
def test_kserves_answer_for_each_task(repository, folder):
    model, texts = KServeHuggingFace(), [f"{text}[MASK]" for text in TEXTS[:3]]
    model.path, model.options = repository / folder, {"kserve": {"backend": "huggingface"}}
    model.load()
    context = SimpleNamespace(request=SimpleNamespace(http=None, outputs=()))
    [(name, answer)] = model.predict({"x": np.array(texts, object)}, context).items()
    library = transformers.pipeline(model.model.task, str(model.path))
    padded = library.tokenizer(texts, padding=True, return_tensors="pt")
    best = library.model(**padded)[0].argmax(-1)
    if folder == "embed/1":
        means = [np.mean(library(text)[0], axis=0) for text in texts]
        expected = nearly([(mean / np.linalg.norm(mean)).tolist() for mean in means])
    elif folder == "fill":
        expected = [library(text)[0]["token_str"] for text in texts]
    else:
        expected = (best[:, None] if folder == "tag" else best).tolist()
    assert (name, answer.tolist()) == ("output-0", expected)
