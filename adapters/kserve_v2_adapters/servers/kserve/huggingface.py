"""Answers as KServe's Hugging Face server does."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kserve_v2 import Context, InvalidRequest, LoadError, Model, TensorSpec
from kserve_v2_adapters.common.json_documents import from_json, to_json
from kserve_v2_adapters.common.tensors import (
    AnyShapeSpec,
    Array,
    Tensors,
    bad_input,
    listed,
    quoted,
)
from kserve_v2_adapters.frameworks.huggingface.base import TEXTS, TaskModel
from kserve_v2_adapters.frameworks.huggingface.checkpoint import Checkpoint
from kserve_v2_adapters.frameworks.huggingface.encoders.encoder import PROMPT_TOKENS
from kserve_v2_adapters.frameworks.huggingface.files import TextModel, open_pipeline, open_tokenizer
from kserve_v2_adapters.frameworks.huggingface.lengths import TokenLimit
from kserve_v2_adapters.frameworks.huggingface.model import HuggingFaceModel
from kserve_v2_adapters.servers.kserve.huggingface_flags import TASKS

_OUTPUT = "output-0"
_PASS_TOKENS = 2048
_OUTPUTS = {
    "text-classification": ("INT64", [-1]),
    "token-classification": ("INT64", [-1, 1, -1]),
    "fill-mask": ("BYTES", [-1]),
    "feature-extraction": ("FP64", [-1, -1]),
}


class KServeHuggingFace(HuggingFaceModel):
    def load(self) -> None:
        self._flags = flags = self.options["kserve"]
        names = {"model_id": "model", "model_revision": "revision"}
        self.options = {names[flag]: flags[flag] for flag in names if flag in flags}
        super().load()

    def choose(self, checkpoint: Checkpoint) -> TaskModel:
        flags = self._flags
        task = TASKS[flags["task"]] if "task" in flags else checkpoint.task()
        if task in _OUTPUTS:
            return _Encoder(self, checkpoint, task, flags)
        if task not in TASKS.values():
            raise LoadError(f"{checkpoint.source} needs --task, as one of {listed(TASKS)}")
        if flags.get("tokenizer_revision", checkpoint.revision) != checkpoint.revision:
            raise LoadError("to generate, --tokenizer_revision must be the --model_revision")
        own = {name: flags[name] for name in ("max_length", "dtype") if name in flags}
        self.options = {**self.options, **own, "task": task}
        return super().choose(checkpoint)


class _Encoder(TaskModel):
    """A request runs alone: its answer may hold the padding up to its own longest text."""

    check_outputs = False  # v1 has `output-0`, and /v1/embeddings has others.

    def __init__(
        self, parent: Model, checkpoint: Checkpoint, task: str, flags: Mapping[str, Any]
    ) -> None:
        super().__init__(parent, checkpoint, task)
        self._flags, self.max_batch_size = flags, 0
        self._embeds = task == "feature-extraction"
        self._has_maps = "return_raw_logits" in flags or "return_probabilities" in flags
        self._has_maps &= not self._embeds

    def load(self) -> None:
        flags, source = self._flags, self.checkpoint.source
        dtype = flags.get("dtype", "auto").replace("auto", "float32")
        self._model = open_pipeline(
            self.task, source, revision=self.checkpoint.revision, dtype=dtype
        ).model
        self._tokenizer = open_tokenizer(
            source,
            revision=flags.get("tokenizer_revision"),
            do_lower_case="disable_lower_case" not in flags,
        )
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._lengths = lengths = TokenLimit(TextModel(self._model, self._tokenizer))
        lengths.limit = flags.get("max_length", lengths.positions)
        if not 0 < lengths.limit <= lengths.positions:
            raise LoadError(f"--max_model_len must be from 1 to {lengths.positions}")
        datatype, shape = ("BYTES", [-1]) if self._has_maps else _OUTPUTS[self.task]
        self.inputs, self.outputs = TEXTS.specs(), [AnyShapeSpec(_OUTPUT, datatype, shape)]
        if self._embeds:
            vectors = TensorSpec("embedding", "FP32", [-1, -1], default=False)
            self.outputs = [*self.outputs, vectors, PROMPT_TOKENS]

    def predict(self, inputs: Tensors, context: Context) -> Tensors:
        request = context.request
        if request.http:
            rows = self._rows(_instances(inputs["body"].item()))
            request.response_parameters["content_type"] = "application/json"
            answers = [self._answer(*row) for row in rows]
            return {"body": np.array([to_json({"predictions": answers})], object)}
        answers, counts = [], []
        for ids, mask, result in self._rows(inputs):
            answer = self._answer(ids, mask, result)
            answers.append(to_json(answer) if self._has_maps else answer)
            counts.append(mask.sum())
        outputs = {_OUTPUT: np.array(answers, self.outputs[0].datatype.dtype)}
        if self._embeds:
            outputs["embedding"] = outputs[_OUTPUT].astype(np.float32)
            outputs["prompt_tokens"] = np.array(counts, np.int32)
        return {name: outputs[name] for name in request.outputs if name in outputs} or {
            _OUTPUT: outputs[_OUTPUT]
        }

    def _rows(self, inputs: Tensors) -> Iterator[tuple[Array, Array, Array]]:
        """Each text's tokens, its mask, and the network's result."""
        import torch

        found = self._tokenizer(
            list(map(self._lengths.enough_of, TEXTS.features(inputs))),
            truncation=True,
            max_length=self._lengths.limit,
            add_special_tokens="disable_special_tokens" not in self._flags,
            return_token_type_ids=self._flags.get("return_token_type_ids"),
        )
        if not all(found["input_ids"]):
            raise bad_input(next(iter(inputs)), "a text has no tokens; send some text")
        width = max(map(len, found["input_ids"]))
        step = max(_PASS_TOKENS // width, 1)
        for start in range(0, len(found["input_ids"]), step):
            part = {name: rows[start : start + step] for name, rows in found.items()}
            padded = self._tokenizer.pad(part, "max_length", width, return_tensors="pt")
            ids, masks = padded["input_ids"].numpy(), padded["attention_mask"].numpy()
            with torch.inference_mode():
                results = self._model(**padded.to(self._model.device))[0].float().cpu().numpy()
            yield from zip(ids, masks, results, strict=True)

    def _answer(self, ids: Array, mask: Array, result: Array) -> Any:
        if self._embeds:
            mean = result[mask == 1].mean(axis=0)
            return mean / max(np.linalg.norm(mean), 1e-12)
        if self.task == "text-classification":
            return self._scores(result) if self._has_maps else result.argmax()
        if self.task == "token-classification":
            return list(map(self._scores, result)) if self._has_maps else [result.argmax(axis=1)]
        if not len(gaps := result[ids == self._tokenizer.mask_token_id]):
            raise InvalidRequest(f"each text needs {quoted(self._tokenizer.mask_token)} in it")
        if not self._has_maps:
            return self._tokenizer.decode(gaps.argmax(axis=1))
        spell = float if "return_raw_logits" in self._flags else "{:.4f}".format
        return [[{id: spell(v)} for id, v in self._scores(gap).items()] for gap in gaps]

    def _scores(self, logits: Array) -> dict[int, float]:
        if "return_raw_logits" in self._flags:
            return dict(enumerate(logits.tolist()))
        weights = np.exp(logits - logits.max())
        return {index: round(p, 4) for index, p in enumerate((weights / weights.sum()).tolist())}


def _instances(body: bytes) -> Tensors:
    try:
        document = from_json(body)
        texts = document.get("inputs", document.get("instances"))
    except (ValueError, AttributeError):
        texts = None
    if type(texts) is not list:
        raise InvalidRequest('send a JSON object with "instances", a list of texts')
    return {"instances": np.fromiter(texts, object, len(texts))}
