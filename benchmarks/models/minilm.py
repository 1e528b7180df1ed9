"""Sentence embeddings: tokenize, pad to the batch's longest text, run MiniLM, and average."""

from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from kserve_v2 import Context, Model, TensorSpec


class Encoder:
    def __init__(self, folder: Path) -> None:
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.enable_padding()
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        self.network = onnxruntime.InferenceSession(
            folder / "model.onnx", settings, providers=["CPUExecutionProvider"]
        )

    def tokens(self, texts: list[str]) -> dict[str, np.ndarray]:
        encodings = self.tokenizer.encode_batch(texts)
        return {
            "input_ids": np.array([each.ids for each in encodings]),
            "attention_mask": np.array([each.attention_mask for each in encodings]),
            "token_type_ids": np.array([each.type_ids for each in encodings]),
        }

    def states(self, tokens: dict[str, np.ndarray]) -> np.ndarray:
        return self.network.run(None, tokens)[0]

    def embed(self, texts: list[str]) -> np.ndarray:
        tokens = self.tokens(texts)
        mask = tokens["attention_mask"][..., None].astype(np.float32)
        return (self.states(tokens) * mask).sum(axis=1) / mask.sum(axis=1)


class Embeddings(Model):
    inputs = [TensorSpec("text", "BYTES", [-1])]
    outputs = [TensorSpec("embedding", "FP32", [-1, 384])]

    def load(self) -> None:
        self.encoder = Encoder(Path(__file__).parent)

    def predict(self, inputs: dict[str, np.ndarray], context: Context) -> dict[str, np.ndarray]:
        return {"embedding": self.encoder.embed([each.decode() for each in inputs["text"]])}
