"""A tokenizer and its network, in ONNX Runtime or in PyTorch. The first needs no torch."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kserve_v2 import LoadError
from kserve_v2_adapters.common.loading import require, thread_count
from kserve_v2_adapters.common.tensors import Array, Tensors, listed, quoted, summary
from kserve_v2_adapters.frameworks.huggingface.checkpoint import Checkpoint
from kserve_v2_adapters.frameworks.huggingface.files import open_pipeline
from kserve_v2_adapters.frameworks.huggingface.lengths import NO_LIMIT, TokenLimit
from kserve_v2_adapters.frameworks.onnx.providers import choose_providers

log = logging.getLogger("kserve_v2.adapters")

_ONNX_PACKAGES = "onnxruntime 'tokenizers<1'"  # Version 1 has another interface.
_ONNX_FILES = ("onnx/model.onnx", "model.onnx")
_ONNX_INPUTS = {"input_ids", "attention_mask", "token_type_ids"}
_ONNX_OUTPUTS = {
    "feature-extraction": ("last_hidden_state", "token_embeddings"),
    "text-classification": ("logits",),
}
# They number their positions from just after the padding token.
_LATE_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet")


class Tokens(NamedTuple):
    ids: list[int]
    types: list[int] | None


class Network(ABC):
    positions: int  # the most tokens that it can take
    limit: int  # and the most that its tokenizer says it should
    keeps_end: bool  # of a text that it cuts
    special_ids: set[int]
    _pad_id: int

    @abstractmethod
    def tokenize(self, texts: list[str], pairs: list[str] | None, most: int) -> list[Tokens]:
        """Cut to `most` tokens. Of a pair, the longer text is cut first."""

    @abstractmethod
    def start_of(self, text: str, most: int) -> str:
        """Its first `most` tokens, not counting the special ones."""

    @abstractmethod
    def _forward(self, inputs: Tensors) -> Array: ...

    def run(self, rows: Sequence[Tokens]) -> list[Array]:
        """For each row, a vector for each of its tokens, or else its logits."""
        shape = len(rows), max(len(row.ids) for row in rows)
        ids, mask = np.full(shape, self._pad_id, np.int64), np.zeros(shape, np.int64)
        types = mask.copy()
        for index, row in enumerate(rows):
            own = index, slice(len(row.ids))
            ids[own], mask[own], types[own] = row.ids, 1, row.types or 0
        result = self._forward({"input_ids": ids, "attention_mask": mask, "token_type_ids": types})
        if result.ndim == 2:
            return list(result)
        return [states[: len(row.ids)] for states, row in zip(result, rows, strict=True)]


def open_network(checkpoint: Checkpoint, task: str, options: Mapping[str, Any]) -> Network:
    backend = options.get("backend", "onnx" if "onnx_file" in options else "auto")
    if backend not in ("auto", "onnx", "torch"):
        raise LoadError(
            f'option "backend" must be "auto", "onnx" or "torch", got {quoted(backend)}'
        )
    names = [options["onnx_file"]] if "onnx_file" in options else _ONNX_FILES
    has_torch = bool(find_spec("torch") and find_spec("transformers"))
    if backend == "onnx" or (backend == "auto" and (find_spec("onnxruntime") or not has_torch)):
        try:
            for name in names:
                if file := checkpoint.find(name):
                    checkpoint.find(f"{name}_data")  # It fetches a large model's weights.
                    return OnnxNetwork(checkpoint, task, file, options)
        except LoadError as error:
            if backend == "onnx" or not has_torch:
                raise
            log.warning("%s; it runs in PyTorch", error)
        if backend == "onnx" or not has_torch:
            raise LoadError(
                f"{checkpoint.source} has no {names[0]}; export one, or run it in PyTorch: "
                "install the huggingface extra, and set no backend"
            )
    return TorchNetwork(checkpoint, task)


class OnnxNetwork(Network):
    def __init__(
        self, checkpoint: Checkpoint, task: str, file: Path, options: Mapping[str, Any]
    ) -> None:
        self._open_tokenizer(checkpoint)
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        runtime = require("onnxruntime", extra="embeddings", packages=_ONNX_PACKAGES)
        settings = runtime.SessionOptions()
        settings.intra_op_num_threads = thread_count(options)
        # Threads spin only within a pass, and then leave the cores to the server.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = runtime.InferenceSession(
                str(file), settings, [*choose_providers(runtime, {}, 0)]
            )
        except Exception as error:
            raise LoadError(f"ONNX Runtime cannot load {file} ({summary(error)})") from None
        self._inputs = [each.name for each in self._session.get_inputs()]
        outputs = [each.name for each in self._session.get_outputs()]
        self._outputs = [name for name in _ONNX_OUTPUTS[task] if name in outputs][:1]
        if not self._outputs or not _ONNX_INPUTS.issuperset(self._inputs):
            raise LoadError(
                f"{file} takes {listed(self._inputs)} and gives {listed(outputs)}, "
                f"so it is no export for {task}"
            )
        log.info("%s runs in ONNX Runtime", file)

    def _open_tokenizer(self, checkpoint: Checkpoint) -> None:
        tokenizers = require("tokenizers", extra="embeddings", packages=_ONNX_PACKAGES)
        if not (file := checkpoint.find("tokenizer.json")):
            raise LoadError(f"{checkpoint.source} has no tokenizer.json, which its ONNX file needs")
        self._tokenizer = tokenizers.Tokenizer.from_file(str(file))
        self._tokenizer.no_padding()
        config, own = checkpoint.config, checkpoint.read("tokenizer_config.json")
        self._pad_id = config.get("pad_token_id") or 0
        self.positions = config.get("max_position_embeddings") or NO_LIMIT
        self.positions -= self._pad_id + 1 if config.get("model_type") in _LATE_POSITIONS else 0
        self.limit = int(min(own.get("model_max_length") or NO_LIMIT, self.positions))
        self.keeps_end = own.get("truncation_side") == "left"
        added = self._tokenizer.get_added_tokens_decoder()
        self.special_ids = {id for id, token in added.items() if token.special}
        # A tokenizer may number the second text of a pair, though its network has only one type.
        self._has_types = config.get("type_vocab_size", 0) > 1

    def tokenize(self, texts: list[str], pairs: list[str] | None, most: int) -> list[Tokens]:
        self._tokenizer.enable_truncation(most, direction="left" if self.keeps_end else "right")
        items = texts if pairs is None else list(zip(texts, pairs, strict=True))
        return [
            Tokens(each.ids, each.type_ids if self._has_types else None)
            for each in self._tokenizer.encode_batch_fast(items)
        ]

    def start_of(self, text: str, most: int) -> str:
        self._tokenizer.no_truncation()
        places = self._tokenizer.encode(text, add_special_tokens=False).offsets
        return text[: places[most - 1][1]] if len(places) > most else text

    def _forward(self, inputs: Tensors) -> Array:
        [result] = self._session.run(self._outputs, {name: inputs[name] for name in self._inputs})
        return np.asarray(result, np.float32)


class TorchNetwork(Network):
    def __init__(self, checkpoint: Checkpoint, task: str) -> None:
        pipeline = open_pipeline(task, checkpoint.source, revision=checkpoint.revision)
        self._model, self._tokenizer = pipeline.model, pipeline.tokenizer
        if self._tokenizer is None:
            source = checkpoint.source
            raise LoadError(f"{source} has no tokenizer; add it with tokenizer.save_pretrained")
        if task == "feature-extraction" and self._model.config.model_type.endswith("t5"):
            self._model = self._model.get_encoder()
        self._lengths = TokenLimit(pipeline)
        self.positions, self.limit = self._lengths.positions, self._lengths.limit
        self.keeps_end = self._tokenizer.truncation_side == "left"
        self.special_ids = set(self._tokenizer.all_special_ids)
        self._pad_id = self._tokenizer.pad_token_id or 0
        self._inputs = list(self._tokenizer("a"))

    def tokenize(self, texts: list[str], pairs: list[str] | None, most: int) -> list[Tokens]:
        found = self._tokenizer(texts, pairs, truncation=True, max_length=most)
        types = found.get("token_type_ids") or [None] * len(texts)
        return list(map(Tokens, found["input_ids"], types))

    def start_of(self, text: str, most: int) -> str:
        return self._lengths.cut(text, most + self._lengths.count(""), keep_end=False)

    def _forward(self, inputs: Tensors) -> Array:
        import torch

        tensors = {k: torch.from_numpy(inputs[k]).to(self._model.device) for k in self._inputs}
        with torch.inference_mode():
            return np.asarray(self._model(**tensors)[0].float().cpu().numpy())
