"""MiniLM on texts of mixed length: what batching gives, and what padding to buckets adds."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from calls import Call, Failed, check, encode
from client import closed_loop
from deployments import MODELS, serving_ours
from options import OURS, Options
from tables import Record, medians_table

# The ONNX export of sentence-transformers/all-MiniLM-L6-v2.
REPOSITORY = "Xenova/all-MiniLM-L6-v2"
CONNECTIONS = 32
PADDING = """pad_inputs = {input_ids = 0, attention_mask = 0, token_type_ids = 0}
trim_outputs = ["last_hidden_state"]
"""
WORDS = "the ferry leaves before noon when heavy rain floods every road near our unlovely town"


@dataclass(frozen=True)
class Row:
    title: str
    takes: str  # "texts" through a Python model, or "tokens" through the ONNX adapter
    max_batch_size: int
    bucket: int = 1

    @property
    def model(self) -> str:
        return f"{self.takes}-{self.max_batch_size}-{self.bucket}"


ROWS = {
    "texts-off": Row("Texts, batching off", "texts", 0),
    "texts-on": Row("Texts, batching on: padded to the longest", "texts", 32),
    "tokens-off": Row("Tokens, batching off", "tokens", 0),
    "tokens-on": Row("Tokens, batching on: equal lengths merge", "tokens", 32),
    "tokens-8": Row("Tokens, batching on: padded to a multiple of 8", "tokens", 32, 8),
    "tokens-16": Row("Tokens, batching on: padded to a multiple of 16", "tokens", 32, 16),
}
FIGURES = {
    "per_second": "Requests a second",
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "batch": "Mean batch",
}


def texts() -> list[str]:
    """Mostly sentences, and now and then a paragraph."""
    random = np.random.default_rng(0)
    lengths = random.lognormal(np.log(14), 0.7, 512).clip(2, 90).astype(int)
    return [" ".join(random.choice(WORDS.split(), length)) for length in lengths]


def run(names: list[str], options: Options) -> Iterator[Record]:
    if OURS not in options.servers:
        return
    # Late, so that the other sections run without these packages.
    from huggingface_hub import hf_hub_download
    from models.minilm import Encoder

    with TemporaryDirectory() as scratch:
        files = Path(scratch)
        for name in ("onnx/model.onnx", "tokenizer.json"):
            shutil.copy(hf_hub_download(REPOSITORY, name), files / Path(name).name)
        encoder, corpus = Encoder(files), texts()

        def call_for(row: Row, text: str) -> Call:
            if row.takes == "texts":
                return encode(row.model, {"text": np.array([text], object)}, "binary")
            return encode(row.model, encoder.tokens([text]), "binary")

        def answer(row: Row, text: str) -> np.ndarray:
            if row.takes == "texts":
                return encoder.embed([text])
            return encoder.states(encoder.tokens([text]))

        with serving_ours(partial(_write, files, names), options) as running:
            for turn, name in product(range(options.rounds), names):
                row = ROWS[name]
                calls, expected = [call_for(row, text) for text in corpus], answer(row, corpus[0])
                try:
                    check(running, calls[0], expected)
                    figures = closed_loop(running, calls, CONNECTIONS, options.seconds)
                    check(running, calls[0], expected)
                except Failed as error:
                    figures = {"error": str(error)}
                yield {"row": name, "round": turn} | figures


def _write(files: Path, names: list[str], root: Path) -> list[str]:
    rows = {ROWS[name].model: ROWS[name] for name in names}
    for model, row in rows.items():
        folder = shutil.copytree(files, root / model)
        settings = f"max_batch_size = {row.max_batch_size}\n"
        if row.takes == "texts":
            shutil.copy(MODELS / "minilm.py", folder / "model.py")
        else:
            settings += f"{PADDING}pad_to_multiple = {row.bucket}\n" if row.bucket > 1 else ""
            settings += "[options]\nthreads = 1\n"
        (folder / "model.toml").write_text(settings)
    return list(rows)


def report(records: list[Record]) -> str:
    titled = [each | {"title": ROWS[each["row"]].title} for each in records]
    return medians_table(titled, {"title": f"{CONNECTIONS} connections"}, FIGURES)
