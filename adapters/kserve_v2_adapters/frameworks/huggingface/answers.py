"""Serves extractive question answering, for which transformers has no pipeline."""

from typing import Any

import numpy as np

from kserve_v2 import Context, InvalidRequest, LoadError, TensorSpec
from kserve_v2_adapters.common.tensors import AnyShapeSpec, Array, Tensors, bad_input
from kserve_v2_adapters.frameworks.huggingface.base import TaskModel, texts_and_pairs
from kserve_v2_adapters.frameworks.huggingface.files import open_text_model
from kserve_v2_adapters.frameworks.huggingface.lengths import TokenLimit

_WINDOW_TOKENS = 384
_MOST_CHARACTERS = 100_000


class Answerer(TaskModel):
    """A long context is read in windows that overlap, and the likeliest span of any wins."""

    inputs = (AnyShapeSpec("question", "BYTES", [-1]), AnyShapeSpec("context", "BYTES", [-1]))
    outputs = (
        TensorSpec("answer", "BYTES", [-1]),
        TensorSpec("score", "FP32", [-1]),
        TensorSpec("start", "INT32", [-1]),
        TensorSpec("end", "INT32", [-1]),
    )

    def load(self) -> None:
        self.stay_unbatched()
        self.declare(self.task, max_answer_len=15)
        opened = open_text_model("AutoModelForQuestionAnswering", self.checkpoint)
        self._model, self._tokenizer = opened
        if not self._tokenizer.is_fast:
            raise LoadError(
                f"{self.checkpoint.source} needs a tokenizer.json, to place its answers"
            )
        self._lengths = TokenLimit(opened)
        self._window = min(self._lengths.limit, _WINDOW_TOKENS)
        self.example = {"question": ["Who wrote it?"], "context": ["Ada wrote it in May."]}

    def predict(self, inputs: Tensors, context: Context) -> Tensors:
        longest = self.parameters_of(context.parameters)["max_answer_len"]
        questions, texts = texts_and_pairs(inputs, "question", "context")
        if texts is None:
            raise InvalidRequest('the model takes "question" and "context"; send both')
        rows = [self._answer(*pair, longest) for pair in zip(questions, texts, strict=True)]
        return {
            spec.name: np.array(column, spec.datatype.dtype)
            for spec, column in zip(self.outputs, zip(*rows, strict=True), strict=True)
        }

    def _answer(self, question: str, text: str, longest: int) -> tuple[str, float, int, int]:
        third = self._window // 3
        if not question.strip() or self._lengths.count(question) > third:
            raise bad_input("question", f"send from 1 to {third} tokens")
        if len(text) > _MOST_CHARACTERS:
            raise bad_input("context", f"it has over {_MOST_CHARACTERS} characters; split it")
        windows = self._tokenizer(
            [question],
            [text],
            truncation="only_second",
            max_length=self._window,
            stride=third,
            return_overflowing_tokens=True,
        )
        spans = [self._best_span(windows, n, longest) for n in range(len(windows.encodings))]
        score, start, end = max(spans, key=lambda span: span[0])
        return text[start:end], score, start, end

    def _best_span(self, windows: Any, index: int, longest: int) -> tuple[float, int, int]:
        import torch

        encoding = windows.encodings[index]
        places = np.flatnonzero([each == 1 for each in encoding.sequence_ids])
        if not len(places):
            raise bad_input("context", "it is empty; send some text")
        names, device = self._tokenizer.model_input_names, self._model.device
        with torch.inference_mode():
            logits = self._model(**{k: torch.tensor([windows[k][index]]).to(device) for k in names})

        def chances(scores: Any) -> Array:
            """The first token stands for no answer, so a window that has none scores low."""
            return np.asarray(scores[0, [0, *places]].float().softmax(0)[1:].cpu().numpy())

        spans = np.outer(chances(logits.start_logits), chances(logits.end_logits))
        spans = np.tril(np.triu(spans), longest - 1)
        first, last = np.unravel_index(spans.argmax(), spans.shape)
        offsets = encoding.offsets
        return float(spans[first, last]), offsets[places[first]][0], offsets[places[last]][1]
