"""Embeddings, reranking, generation, images and speech, beside their libraries called directly."""

import io
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cohere
import numpy as np
import openai
import pytest
import soundfile
import soxr
import torch
import transformers
from huggingface_hub import hf_hub_download, snapshot_download
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from PIL import Image
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from harness import ROOT, serve, tensor
from kserve_v2 import InvalidRequest, LoadError
from kserve_v2_adapters.frameworks.huggingface.media import decode_sound
from kserve_v2_adapters.frameworks.huggingface.model import HuggingFaceModel

pytestmark = pytest.mark.filterwarnings("ignore:deprecated", "ignore:::torch.onnx")
MINILM, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
SMOL, WHISPER = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny"
TEXTS = [" Café?\n", "東京 is big 🙂", *("The ferry leaves at Noon. " * n for n in (1, 2, 9))]
LONG = "An unforgettably lovely film. " * 100
CHAT = [{"role": "user", "content": "What is the capital of France? Be brief."}]
PHOTO = ROOT / "examples/_photo/flower.jpg"
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "intermediate_size": 16}
TINY |= {"num_attention_heads": 2, "initializer_range": 0.3}


def save_modules(root, tokenizer):
    """A sentence-transformers folder that uses all that we implement."""
    transformers.BertModel(transformers.BertConfig(**TINY)).save_pretrained(root / "_bare")
    tokenizer.save_pretrained(root / "_bare")
    modes = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
    steps = [
        modules.Transformer(str(root / "_bare"), max_seq_length=32),
        modules.Pooling(16, modes, include_prompt=False),
        modules.Dense(96, 12, use_residual=True),
        modules.Normalize(),
    ]
    prompts = {"query": "a query: ", "passage": "this is a passage: "}
    model = SentenceTransformer(
        modules=steps, prompts=prompts, default_prompt_name="query", truncate_dim=10
    )
    model.save(str(root / "modules"), create_model_card=False)


def save_onnx_reranker(folder, tokenizer):
    config = transformers.BertConfig(**TINY, num_labels=1, attn_implementation="eager")
    model = transformers.BertForSequenceClassification(config).eval()
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    names = ["input_ids", "attention_mask", "token_type_ids"]
    sample = tokenizer(["a", "b c"], ["d", "e"], padding=True, return_tensors="pt")
    torch.onnx.export(
        model,
        tuple(sample[name] for name in names),
        folder / "model.onnx",
        input_names=names,
        output_names=["logits"],
        dynamic_axes={name: {0: "rows", 1: "tokens"} for name in names},
        dynamo=False,
    )


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, t = tmp_path_factory.mktemp("tasks"), transformers
    torch.manual_seed(0)
    torch.set_num_threads(1)
    tokenizer = t.AutoTokenizer.from_pretrained(MINILM)
    save_modules(root, tokenizer)
    weightless = shutil.ignore_patterns("*.safetensors")
    files = snapshot_download(MINILM, allow_patterns=["*.json"])
    shutil.copytree(files, root / "all-MiniLM-L6-v2", ignore=weightless)
    (onnx := root / "all-MiniLM-L6-v2/onnx").mkdir(exist_ok=True)
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), onnx)
    sight = {**TINY, "image_size": [32, 32], "num_labels": 7}
    small = {"size": {"height": 32, "width": 32}}
    ends = {"decoder_start_token_id": 0, "eos_token_id": 102, "pad_token_id": 0}
    t5 = t.T5Config(
        d_model=16, d_kv=8, d_ff=16, num_layers=1, vocab_size=30522, initializer_factor=5.0, **ends
    )
    llama = t.LlamaConfig(
        vocab_size=30522, **TINY, max_position_embeddings=1 << 20, eos_token_id=None
    )
    for name, parts in {
        "answer": [t.BertForQuestionAnswering(t.BertConfig(**TINY)), tokenizer],
        "t5": [t.T5ForConditionalGeneration(t5), tokenizer],
        "endless": [t.LlamaForCausalLM(llama), tokenizer],
        "labels": [t.ViTForImageClassification(t.ViTConfig(**sight)), t.ViTImageProcessor(**small)],
        "looks": [t.ViTModel(t.ViTConfig(**sight)), t.ViTImageProcessor(**small)],
        "boxes": [
            t.YolosForObjectDetection(t.YolosConfig(**sight)),
            t.YolosImageProcessor(**small),
        ],
    }.items():
        for part in parts:
            part.save_pretrained(root / name)
    save_onnx_reranker(root / "scores", tokenizer)
    tokenizer.model_max_length = 1 << 20
    tokenizer.save_pretrained(root / "endless")
    options = {
        "minilm": f'model = "{MINILM}"\nbackend = "torch"',
        "ms-marco-MiniLM-L6-v2": f'model = "{RERANKER}"\nmax_length = 80',
        "SmolLM2-135M-Instruct": f'model = "{SMOL}"\ncache_tokens = 512',
        "whisper": f'model = "{WHISPER}"\nmax_seconds = 5',
        "endless": "cache_tokens = 50000",
        "cramped": 'model = "../endless"\ncache_tokens = 128',
        "labels": "max_pixels = 1000000",
    }
    for name in {*options, *(each.name for each in root.iterdir())}:
        (root / name).mkdir(exist_ok=True)
        # A worker for each model would spend most of its time importing transformers.
        head = 'adapter = "huggingface"\n' * (not any((root / name).iterdir()))
        head += 'isolation = "thread"\n' + "max_concurrency = 1\n" * (name == "endless")
        head += "max_batch_size = 32\n" * name.startswith(("minilm", "ms-"))  # It spares a probe.
        (root / name / "model.toml").write_text(f"{head}[options]\n{options.get(name, '')}")
    return root


@pytest.fixture(scope="module")
def server(root):
    with serve(root, env={"OMP_NUM_THREADS": "1"}) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"http://{server.http}/v1", api_key="-", max_retries=0) as client:
        yield client


def embed(client, model, texts, **fields):
    reply = client.embeddings.create(model=model, input=texts, extra_body=fields)
    return np.array([each.embedding for each in reply.data])


def test_each_model_reports_its_task(server):
    tasks = {"minilm": "embed", "ms-marco-MiniLM-L6-v2": "rerank", "t5": "generate"}
    tasks |= {"whisper": "transcribe", "labels": "classify-image", "boxes": "detect-objects"}
    tasks |= {"looks": "embed-image", "answer": "answer", "endless": "generate"}
    assert {name: server.get(f"/v2/models/{name}").json["task"] for name in tasks} == tasks


def test_vectors_equal_the_librarys_in_either_runtime(server, client):
    library = SentenceTransformer(MINILM)
    expected = library.encode([*TEXTS, LONG])
    assert "all-MiniLM-L6-v2/onnx/model.onnx runs in ONNX Runtime" in server.log
    for model in ("minilm", MINILM):
        with ThreadPoolExecutor(5) as pool:
            apart = pool.map(lambda text: embed(client, model, text)[0], TEXTS)  # noqa: B023
        np.testing.assert_allclose(list(apart), expected[:-1], atol=1e-4)
        cut = embed(client, model, [*TEXTS, LONG], truncation=True)
        np.testing.assert_allclose(cut, expected, atol=1e-4)
        with pytest.raises(openai.BadRequestError, match="longer than the 256 tokens"):
            embed(client, model, ["fine", LONG])
        usage = client.embeddings.create(model=model, input=TEXTS).usage
        assert usage.prompt_tokens == sum(map(len, library.tokenizer(TEXTS)["input_ids"]))
    over_grpc = server.infer("minilm", {"text": np.array([TEXTS[0].encode()], object)})
    np.testing.assert_allclose(over_grpc["embedding"], expected[:1], atol=1e-4)


def test_the_onnx_file_needs_no_torch(root):
    code = f"""
import sys, pathlib
sys.modules.update(torch=None, transformers=None)
from {HuggingFaceModel.__module__} import HuggingFaceModel
model = HuggingFaceModel()
model.path, model.max_batch_size = pathlib.Path(sys.argv[1]), 0
model.load()
print(model.outputs[0].shape)
"""
    command = [sys.executable, "-c", code, root / "all-MiniLM-L6-v2"]
    assert subprocess.check_output(command, text=True) == "(-1, 384)\n"


def test_a_folders_modules_and_prompts_are_followed(root, client):
    library, texts = SentenceTransformer(str(root / "modules")), [*TEXTS, LONG] * 50
    for ours, theirs in [
        ({}, {}),
        ({"prompt_name": "passage"}, {"prompt_name": "passage"}),
        ({"normalize": True}, {"normalize_embeddings": True}),
    ]:
        vectors = embed(client, "modules", texts, truncation=True, **ours)
        np.testing.assert_allclose(vectors, library.encode(texts, **theirs), atol=1e-4)
    with pytest.raises(openai.BadRequestError, match='"passage"'):
        embed(client, "modules", "a", prompt_name="other")


def test_parameters_win_over_the_folder(client):
    [tokens] = transformers.pipeline("feature-extraction", MINILM)(TEXTS[0])
    [vector] = embed(client, "minilm", TEXTS[0], pooling="first", normalize=False)
    np.testing.assert_allclose(vector, tokens[0], atol=1e-4)


@pytest.mark.parametrize("kind", ["sentence_transformers.models.LayerNorm", "mine.Dense"])
def test_a_module_that_is_not_implemented_fails_the_load(root, tmp_path, kind):
    model = HuggingFaceModel()
    model.path = shutil.copytree(root / "modules", tmp_path / "copy")
    listed = json.loads((model.path / "modules.json").read_text())
    listed[2]["type"] = kind
    (model.path / "modules.json").write_text(json.dumps(listed))
    with pytest.raises(LoadError, match=f"{kind}.*not implemented"):
        model.load()


def test_langchain(server, client):
    place = {"base_url": str(client.base_url), "api_key": "-"}
    vectors = OpenAIEmbeddings(model="minilm", check_embedding_ctx_length=False, **place)
    np.testing.assert_allclose(
        vectors.embed_documents(TEXTS), embed(client, MINILM, TEXTS), atol=1e-4
    )
    assert "Paris" in ChatOpenAI(model=SMOL, max_tokens=9, **place).invoke(CHAT).content


def test_scores_equal_the_cross_encoders(server):
    library, query, documents = (
        CrossEncoder(RERANKER, max_length=80),
        "When is the ferry?",
        [*TEXTS, "", LONG],
    )
    expected = library.predict([(query, each) for each in documents])
    client = cohere.ClientV2("-", base_url=f"http://{server.http}")
    ask = {"model": RERANKER, "query": query, "documents": documents}
    cut = {"additional_body_parameters": {"truncation": True}}
    results = client.rerank(**ask, request_options=cut).results
    assert [each.index for each in results] == np.argsort(-expected).tolist()
    assert [each.relevance_score for each in results] == pytest.approx(
        sorted(expected)[::-1], abs=1e-4
    )
    with pytest.raises(cohere.BadRequestError, match="80 tokens"):
        client.rerank(**ask)
    [short] = client.rerank(**ask | {"documents": [LONG]}, max_tokens_per_doc=1).results
    assert short.relevance_score == pytest.approx(library.predict((query, "An")), abs=1e-4)
    name = "ms-marco-MiniLM-L6-v2"
    pair = server.post(name, tensor("x", "BYTES", [[query, TEXTS[2]]]), outputs=[{"name": "score"}])
    assert pair.data["score"] == pytest.approx([expected[2]], abs=1e-4)
    [lone] = server.post(name, tensor("x", "BYTES", [query])).data["output"]
    assert json.loads(lone) == pytest.approx(
        transformers.pipeline("text-classification", RERANKER)(query)[0], abs=1e-6
    )


def test_a_reranker_runs_its_onnx_file(root, server):
    assert "scores/model.onnx runs in ONNX Runtime" in server.log
    library, query, texts = CrossEncoder(str(root / "scores")), "When?", [*TEXTS, LONG]

    def scores(**fields):
        body = {"model": "scores", "query": query, "documents": texts, **fields}
        results = server.request("POST", "/v1/rerank", body).json["results"]
        return [each["relevance_score"] for each in sorted(results, key=lambda e: e["index"])]

    expected = library.predict([(query, text) for text in texts])
    assert scores(truncation=True) == pytest.approx(expected, abs=1e-4)
    assert scores(max_tokens_per_doc=1)[-1] == pytest.approx(
        library.predict((query, "An")), abs=1e-4
    )
    table = server.request(
        "POST", "/predictions/scores", "text\na\nb", {"content-type": "text/csv"}
    )
    assert len(table.json["output"]) == 2


def test_the_guides_search_runs(server, capsys):
    page = (ROOT / "docs/guides/search.md").read_text()
    [(source, printed)] = re.findall(r"```python\n(.*?)```\n.*?```text\n(.*?)```", page, re.S)
    exec(source.replace("127.0.0.1:8000", server.http), {})
    assert capsys.readouterr().out == printed


def test_chats_that_share_passes_get_the_librarys_text(server, client):
    assert "SmolLM2-135M-Instruct: batching is on" in server.log
    library = transformers.pipeline("text-generation", SMOL, dtype="float32")
    [whole] = library(CHAT, max_new_tokens=10, do_sample=False)
    expected = whole["generated_text"][-1]["content"]

    def chat(fields):
        return client.chat.completions.create(model=SMOL, messages=CHAT, max_tokens=10, **fields)

    seeded = {"temperature": 1.5, "seed": 7}
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    asks = [{"temperature": 0}, {"stop": ["nce is", "zz"]}, streamed, seeded, seeded | {"seed": 8}]
    with ThreadPoolExecutor(5) as pool:
        plain, stopped, stream, *sampled = pool.map(chat, asks)
    *chunks, last = stream
    assert (plain.choices[0].message.content, plain.choices[0].finish_reason) == (expected, "stop")
    assert stopped.choices[0].message.content == expected.partition("nce is")[0] != expected
    assert "".join(each.choices[0].delta.content for each in chunks) == expected
    prompt = library.tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
    assert len(chunks) > 2 and last.usage == plain.usage
    counts = plain.usage.prompt_tokens, plain.usage.completion_tokens
    assert counts == (len(prompt), len(library.tokenizer.encode(expected)) + 1)
    seven, eight = (each.choices[0].message.content for each in sampled)
    assert chat(seeded).choices[0].message.content == seven != eight


@pytest.mark.parametrize("fields", [{}, {"repetition_penalty": 0.2}])
@pytest.mark.parametrize(("model", "kind"), [("endless", "CausalLM"), ("t5", "Seq2SeqLM")])
def test_completions_and_tritons_generate_equal_the_librarys(
    root, server, client, model, kind, fields
):
    library = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(root / model)
    tokenizer, expected = transformers.AutoTokenizer.from_pretrained(root / model), []
    for text in TEXTS:
        prompt = tokenizer(text, return_tensors="pt")["input_ids"]
        [ids] = library.generate(prompt, max_new_tokens=8, **fields)
        read = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        before = tokenizer.decode(prompt[0], **read) if model == "endless" else ""
        expected.append(tokenizer.decode(ids, **read).removeprefix(before))
    reply = client.completions.create(model=model, prompt=TEXTS, max_tokens=8, extra_body=fields)
    assert [(c.text, c.finish_reason) for c in reply.choices] == [(e, "length") for e in expected]
    body = {"text_input": TEXTS[2], "parameters": {"max_tokens": 8, "stream": False, **fields}}
    path = f"/v2/models/{model}/generate"
    assert server.request("POST", path, body).json["text_output"] == expected[2]
    events = re.findall(r"data: (.*)", server.request("POST", f"{path}_stream", body).body.decode())
    assert "".join(json.loads(each)["text_output"] for each in events) == expected[2]


def test_infer_gives_the_pipelines_result_whatever_the_input_is_called(server):
    def outputs(name):
        inputs = [{"name": name, "datatype": "BYTES", "shape": [1], "data": [TEXTS[0]]}]
        body = {"inputs": inputs, "parameters": {"max_new_tokens": 3, "do_sample": False}}
        return server.request("POST", "/v2/models/endless/infer", body).json["outputs"]

    [output] = outputs("text_input")
    assert output["name"] == "output"
    assert [output] == outputs("prompt")


def test_the_sampling_fields_act(client):
    def words(**fields):
        ask = {"model": "endless", "prompt": "a", "max_tokens": 40, "extra_body": fields}
        return client.completions.create(**ask).choices[0].text

    greedy, repeats = words(), {"repetition_penalty": 0.5}
    assert words(temperature=2, top_k=1) == words(temperature=2, top_p=0) == greedy
    assert words(temperature=1e-30) == greedy != words(temperature=2)
    for penalty in ("frequency_penalty", "presence_penalty"):
        assert words(**repeats, **{penalty: 2}) != words(**repeats)


def test_a_full_cache_changes_no_text(client):
    ask = {"prompt": [*TEXTS, "a", "b"], "max_tokens": 70, "temperature": 1, "seed": 1}
    roomy, tight = (client.completions.create(model=m, **ask) for m in ("endless", "cramped"))
    assert tight.choices == roomy.choices


def test_generation_stops_when_its_caller_leaves(client):
    """The model takes one caller at a time, and these tokens would take it minutes."""
    ask = {"model": "endless", "prompt": "a", "max_tokens": 49_000}
    with client.completions.create(**ask, stream=True) as stream:
        next(stream)
    with pytest.raises(openai.APITimeoutError):
        client.completions.create(**ask, timeout=0.2)
    assert client.completions.create(**ask | {"max_tokens": 1}).usage.completion_tokens == 1


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"messages": [{"role": "user", "content": LONG}]}, "the chat .* is longer than"),
        ({"max_tokens": 512}, "leaves no room"),
        ({"temperature": -1}, "from 0 to 100"),
        ({"extra_body": {"num_beams": 2}}, "num_beams"),
        ({"model": "t5"}, "no chat template"),
        ({"model": "minilm"}, "cannot generate"),
    ],
)
def test_a_bad_chat_is_told_why(client, fields, words):
    with pytest.raises(openai.BadRequestError, match=words):
        client.chat.completions.create(**{"model": SMOL, "messages": CHAT, "stream": True} | fields)


def sound_file(seconds, kind="WAV", rate=44_100):
    wave = np.sin(np.linspace(0, 40, int(seconds * rate)) ** 2.5) / 3
    soundfile.write(file := io.BytesIO(), np.column_stack([wave, wave / 2]), rate, format=kind)
    return file.getvalue()


def test_a_transcript_equals_the_pipelines(client):
    file = sound_file(1, "FLAC")
    samples, rate = soundfile.read(io.BytesIO(file), dtype="float32")
    library = transformers.pipeline("automatic-speech-recognition", WHISPER)
    expected = library(
        soxr.resample(samples.mean(1), rate, 16_000), generate_kwargs={"language": "en"}
    )
    reply = client.audio.transcriptions.create(model="whisper", file=file, language="en")
    assert (reply.text, reply.usage.seconds) == (expected["text"].strip(), 1)


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "OGG", "MP3"])
def test_a_sound_read_in_blocks_equals_one_read_whole(kind):
    file = sound_file(3, kind, 22_050)
    samples, rate = soundfile.read(io.BytesIO(file), dtype="float32")
    whole = soxr.resample(samples.mean(axis=1), rate, 16_000)
    np.testing.assert_allclose(decode_sound("audio", file, 16_000, 3), whole, atol=1e-5)
    with pytest.raises(InvalidRequest, match=r"cut short|damaged"):
        decode_sound("audio", file[: len(file) * 8 // 10], 16_000, 3)


def image_file(size, kind="PNG", **options):
    Image.new("1", size).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("model", "file", "words"),
    [
        ("whisper", b"RIFF no sound", "damaged"),
        ("whisper", sound_file(1)[:-9000], "cut short"),
        ("whisper", sound_file(6, rate=800), "over 5 seconds"),
        ("whisper", sound_file(0), "at least 0.1 seconds"),
        ("labels", PHOTO.read_bytes()[:5000], "damaged"),
        ("labels", str(PHOTO).encode(), "not a URL, a path"),
        ("labels", image_file((1001, 1000)), "more than 1000000 pixels"),
        ("labels", image_file((1, 5000)), "100 times"),
        (
            "labels",
            image_file((9, 9), "TIFF", append_images=[Image.new("1", (9, 9))], save_all=True),
            "frames",
        ),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_a_bad_file_is_told_why(server, model, file, words):
    reply = server.request("POST", f"/predictions/{model}", file)
    assert reply.status == 400 and words in reply.error


def test_images_get_the_pipelines_results(root, server, tmp_path):
    (turned := Image.Exif())[0x0112] = 6
    Image.open(PHOTO).convert("L").save(path := tmp_path / "sideways.jpg", exif=turned)

    def both(model, task, query, **arguments):
        reply = server.request("POST", f"/predictions/{model}?{query}", path.read_bytes())
        [[ours]] = reply.json.values()
        return ours, transformers.pipeline(task, str(root / model))(str(path), **arguments)

    for ours, theirs in (
        both("labels", "image-classification", "top_k=3", top_k=3),
        both("boxes", "object-detection", "threshold=0.1", threshold=0.1),
    ):
        assert theirs and json.loads(ours) == [
            e | {"score": pytest.approx(e["score"])} for e in theirs
        ]
    ours, [theirs] = both("looks", "image-feature-extraction", "", pool=True)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_an_answer_is_the_likeliest_span(root, server):
    question, text = "Who?", "Ada wrote the café's menu in May, not Bob."
    library = transformers.AutoModelForQuestionAnswering.from_pretrained(root / "answer")
    found = transformers.AutoTokenizer.from_pretrained(MINILM)(question, text, return_tensors="pt")
    starts, ends = (each[0] for each in library(**found)[:2])
    own = [place for place, part in enumerate(found.sequence_ids()) if part == 1]
    _, first, last = max((starts[a] + ends[b], a, b) for a in own for b in own if a <= b < a + 15)
    start, end = found.token_to_chars(first).start, found.token_to_chars(last).end
    body = {"question": [question] * 2, "context": [text, LONG * 2]}
    reply = server.request("POST", "/predictions/answer", body).json
    assert (reply["answer"][0], reply["start"][0]) == (text[start:end], start)
    assert reply["answer"][1] == (LONG * 2)[reply["start"][1] : reply["end"][1]] != ""
    empty = server.request("POST", "/predictions/answer", {"question": question, "context": " "})
    assert empty.status == 400 and "empty" in empty.error
