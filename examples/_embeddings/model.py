"""Sentence embeddings from all-MiniLM-L6-v2: text in, 384 numbers of unit length out.

    pip install onnxruntime huggingface_hub "tokenizers<1"
    kserve-v2 serve examples/_embeddings --name embeddings

The first start downloads about 90 MB. The underscore keeps this folder out of the demo.
"""

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from kserve_v2 import Context, Model, TensorSpec, open_model

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256


class Embeddings(Model):
    inputs = [TensorSpec("text", "BYTES", [-1], text=True)]
    outputs = [TensorSpec("embedding", "FP32", [-1, 384])]
    max_batch_size = 32
    example = {"text": ["A cat sat on the mat."]}

    def load(self) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_padding()  # to the longest text of each batch
        self.tokenizer.enable_truncation(MOST_TOKENS)
        # Not the quantised file: its answers would depend on the rest of the batch.
        self.encoder = open_model(hf_hub_download(REPOSITORY, "onnx/model.onnx"))

    def predict(self, inputs: dict, context: Context) -> dict:
        encodings = self.tokenizer.encode_batch(inputs["text"].tolist())
        ids = np.array([each.ids for each in encodings], np.int64)
        mask = np.array([each.attention_mask for each in encodings], np.int64)
        [tokens] = self.encoder(input_ids=ids, attention_mask=mask, token_type_ids=ids * 0).values()
        # Padding is left out of the sum, so a text's answer does not depend on its batch.
        pooled = (tokens * mask[:, :, None].astype(np.float32)).sum(axis=1)
        return {"embedding": pooled / np.linalg.norm(pooled, axis=1, keepdims=True)}
