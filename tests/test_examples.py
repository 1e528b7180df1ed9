import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from sklearn.datasets import load_digits
from tokenizers import Tokenizer

from harness import ROOT, serve, tensor

MINILM = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    subprocess.run([sys.executable, ROOT / "examples/prepare.py", folder], check=True)
    (folder / "_embeddings").symlink_to(ROOT / "examples/_embeddings")
    with serve(folder) as server:
        yield server


def test_the_demo_leaves_out_the_example_that_downloads(demo):
    index = demo.request("POST", "/v2/repository/index", {}).json
    assert {model["name"] for model in index} == {"botanist", "digits", "greeter", "iris"}


def test_greeter_greets(demo):
    names = tensor("name", "BYTES", ["Ada", "Zoë"])
    assert demo.post("greeter", names).data == {"greeting": ["Hello, Ada!", "Hello, Zoë!"]}
    french = demo.post("greeter", names, parameters={"salutation": "Salut"})
    assert french.data["greeting"][0] == "Salut, Ada!"
    assert demo.post("greeter", tensor("name", "BYTES", [""])).status == 400


def test_iris_names_the_species(demo):
    flowers = tensor("x", "FP32", [[5.1, 3.5, 1.4, 0.2], [7.7, 3.0, 6.1, 2.3]])
    assert demo.post("iris", flowers).data == {"predict": ["setosa", "virginica"]}


def test_digits_reads_digits(demo):
    images = load_digits().images[10:20].astype(np.float32)
    answer = demo.infer("digits", {"image": images})
    assert answer["digit"].tolist() == list(range(10))
    assert answer["probabilities"].shape == (10, 10)


def test_the_sample_of_digits_is_a_three(demo):
    [sample] = demo.get("/ui/api/model?name=digits").json["sample"]
    image = tensor("image", "FP32", list(map(float, sample["data"])), sample["shape"])
    assert demo.post("digits", image).data["digit"] == [3]
    assert "/greeter/" in demo.log.partition("Try:")[2]


def test_the_chaining_guide_shows_the_examples_and_their_answer(demo):
    guide = (ROOT / "docs/guides/chaining.md").read_text()
    *sources, call = re.findall(r"^```\w+\n(.*?)^```", guide, re.M | re.S)
    for source, name in zip(sources, ("_photo", "botanist"), strict=True):
        assert (ROOT / "examples" / name / "model.py").read_text().endswith(source)
    command, answer = call.replace("127.0.0.1:8000", demo.http).splitlines()
    assert subprocess.check_output(f"{command[2:]} -s", shell=True, text=True) == answer


def embed_alone(texts):
    """By onnxruntime, a text at a time and with no padding."""
    session = onnxruntime.InferenceSession(hf_hub_download(MINILM, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    for text in texts:
        ids = np.array([tokenizer.encode(text).ids])
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = session.run(None, feed)[0][0].mean(axis=0)
        yield mean / np.linalg.norm(mean)


def test_concurrent_batched_embeddings_equal_onnxruntimes_own():
    texts = [f"Report {n}: " + "the café was open late. " * (n % 12) for n in range(47)] + [""]
    expected = np.array(list(embed_alone(texts)))
    with serve(ROOT / "examples/_embeddings", "--name=embeddings") as server:

        def embed(text):
            reply = server.post("embeddings", tensor("text", "BYTES", [text]))
            return reply.data["embedding"]

        def count(name):
            return server.metric(f"kserve_v2_{name}_total", model="embeddings")

        # Callers merge only if they overlap, so go on until some have. Every round must be right.
        with ThreadPoolExecutor(16) as callers:
            for _ in range(20):
                np.testing.assert_allclose(list(callers.map(embed, texts)), expected, atol=1e-5)
                if count("executions") < count("rows"):
                    break
        assert count("executions") < count("rows")
        assert len(embed("far too long " * 1000)) == 384
