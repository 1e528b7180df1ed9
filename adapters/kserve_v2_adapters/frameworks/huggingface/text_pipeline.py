"""Serves a transformers pipeline that takes text, and gives its results as JSON."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kserve_v2 import Context, InvalidRequest, LoadError, TensorSpec
from kserve_v2_adapters.common import samples
from kserve_v2_adapters.common.batch_probe import AUTOMATIC, choose_batch_size, stay_off
from kserve_v2_adapters.common.json_documents import to_json
from kserve_v2_adapters.common.tables import SINGLE_INPUT
from kserve_v2_adapters.common.tensors import AnyShapeSpec, Array, Tensors, bad_input, summary
from kserve_v2_adapters.frameworks.huggingface.base import (
    TEXTS,
    TaskModel,
    texts_and_pairs,
    too_long,
)
from kserve_v2_adapters.frameworks.huggingface.files import import_transformers, open_pipeline
from kserve_v2_adapters.frameworks.huggingface.lengths import TokenLimit
from kserve_v2_adapters.frameworks.huggingface.passes import passes_of

CLASSIFIER_OUTPUTS = (
    TensorSpec("output", "BYTES", [-1]),
    TensorSpec("label", "BYTES", [-1], default=False),
    TensorSpec("score", "FP32", [-1], default=False),
)
_PAIR = "text_pair"
_MOST_TEXTS = 32
_MOST_TOKENS_IN_A_PASS = 4096
_NEW_TOKENS = 256
# With these, every sample gets scores that can be compared.
_PROBE_PARAMETERS: dict[str, dict[str, Any]] = {
    "text-classification": {"function_to_apply": "none"},
    "token-classification": {"ignore_labels": []},
    "zero-shot-classification": {"candidate_labels": ["travel", "a kind of animal"]},
}


class TextPipeline(TaskModel):
    def load(self) -> None:
        self.declare(self.task)
        source = self.checkpoint.source
        self.use(open_pipeline(self.task, source, revision=self.checkpoint.revision))
        self.inputs, self.outputs = TEXTS.specs(), CLASSIFIER_OUTPUTS[:1]
        if self.task == "text-classification":
            self.inputs.append(AnyShapeSpec(_PAIR, "BYTES", [-1], optional=True))
            self.outputs = CLASSIFIER_OUTPUTS
        self.example = {SINGLE_INPUT: [self._with_mask("What a fine day")]}
        if self.max_batch_size == AUTOMATIC:
            self.max_batch_size = self._choose_batch_size()
        self._may_pad &= self.max_batch_size > 0

    def use(self, pipeline: Any) -> None:
        if pipeline.tokenizer is None:
            source = self.checkpoint.source
            raise LoadError(f"{source} has no tokenizer; add it with tokenizer.save_pretrained")
        self.pipeline, self._lengths = pipeline, TokenLimit(pipeline)
        self._may_pad = self.task != "text-generation" and bool(pipeline.tokenizer.pad_token)

    def predict(self, inputs: Tensors, context: Context) -> Tensors:
        results = self.results(inputs, self.parameters_of(context.parameters))
        return {name: result_column(name, results) for name in context.outputs}

    def results(self, inputs: Tensors, parameters: Mapping[str, Any]) -> list[Any]:
        """The pipeline's result for each text."""
        arguments = dict(parameters)
        truncate = arguments.pop("truncation", False)
        if self.task == "text-generation":
            own = self.pipeline.model.generation_config.max_new_tokens or _NEW_TOKENS
            arguments.setdefault("max_new_tokens", min(own, self._lengths.limit // 2))
        if self.task == "text-classification":
            texts, pairs = texts_and_pairs(inputs, SINGLE_INPUT, _PAIR)
        else:
            texts, pairs = TEXTS.features(inputs), None
        name = next(iter(inputs))
        items: list[Any]
        if pairs is None:
            items, counts = self._fitted(name, texts, self._tokens_left(arguments), truncate)
        else:
            items, counts = self._paired(name, texts, pairs, truncate)
            arguments |= {"truncation": True, "max_length": self._lengths.limit} if truncate else {}
        results: dict[int, Any] = {}
        for group in passes_of(counts, _MOST_TOKENS_IN_A_PASS, _MOST_TEXTS if self._may_pad else 1):
            answers = self._call(name, [items[index] for index in group], arguments)
            results |= zip(group, answers, strict=True)
        return [results[index] for index in range(len(texts))]

    def _tokens_left(self, arguments: Mapping[str, Any]) -> int:
        """How many tokens are left for a text."""
        taken, taker = arguments.get("max_new_tokens", 0), "max_new_tokens"
        if self.task == "zero-shot-classification":
            taker = "candidate_labels"
            if not arguments.get(taker):
                raise InvalidRequest(f'parameter "{taker}" is missing; send "sport, travel", say')
            template = arguments.get("hypothesis_template", "This example is {}.")
            taken = max(self._lengths.count(template.format(each)) for each in arguments[taker])
        if (room := self._lengths.limit - taken) <= self._lengths.count(""):
            raise InvalidRequest(
                f'parameter "{taker}" leaves no room for a text; '
                f"the model takes {self._lengths.limit} tokens in all"
            )
        return int(room)

    def _fitted(
        self, name: str, texts: list[str], room: int, truncate: bool
    ) -> tuple[list[str], list[int]]:
        counts = [self._lengths.count(text) for text in texts]
        for index, count in enumerate(counts):
            if count > room and not truncate:
                raise too_long(name, texts[index], room)
            if count > room:
                keep_end = self.task == "text-generation"
                texts[index] = self._lengths.cut(texts[index], room, keep_end=keep_end)
                counts[index] = self._lengths.count(texts[index])
            if not counts[index]:
                raise bad_input(name, "a text is empty, and this model needs at least one token")
        return texts, counts

    def _paired(
        self, name: str, texts: list[str], pairs: list[str], truncate: bool
    ) -> tuple[list[dict[str, str]], list[int]]:
        lengths, items, counts = self._lengths, [], []
        for text, pair in zip(texts, pairs, strict=True):
            item = {"text": lengths.enough_of(text), "text_pair": lengths.enough_of(pair)}
            count = len(self.pipeline.tokenizer(**item, verbose=False)["input_ids"])
            if count > lengths.limit and not truncate:
                raise too_long(name, pair, lengths.limit, "the pair that ends with")
            items.append(item)
            counts.append(min(count, lengths.limit))
        return items, counts

    def _call(self, name: str, items: list[Any], arguments: Mapping[str, Any]) -> list[Any]:
        try:
            answers: list[Any] = self.pipeline(items, batch_size=len(items), **arguments)
        except (ValueError, import_transformers().pipelines.PipelineException) as error:
            raise bad_input(name, f"the pipeline refused it: {summary(error, 200)}") from None
        # This pipeline unwraps a list of one.
        return [answers] if self.task == "fill-mask" and len(items) == 1 else answers

    def _with_mask(self, text: str) -> str:
        return f"{text} {self.pipeline.tokenizer.mask_token}." if self.task == "fill-mask" else text

    def _choose_batch_size(self) -> int:
        if not self._may_pad:
            return stay_off(self.path, "its tokenizer has no padding token")

        def sample(rng: np.random.Generator, turn: int) -> Tensors:
            text = self._with_mask(samples.sentence(rng, samples.WORDS))
            return {SINGLE_INPUT: np.array([text], object)}

        def run(inputs: Tensors) -> Tensors:
            results = self.results(inputs, _PROBE_PARAMETERS.get(self.task, {}))
            return {"output": np.stack([_some_scores(each) for each in results])}

        return choose_batch_size(self.path, run, [sample], _MOST_TEXTS)


def result_column(name: str, results: list[Any]) -> Array:
    """`output` is each whole result, and `label` and `score` are of its best class."""
    if name == "output":
        return np.array([to_json(each) for each in results], object)
    best = [(each[0] if isinstance(each, list) else each)[name] for each in results]
    return np.array(best, object if name == "label" else np.float32)


def _some_scores(result: Any) -> Array:
    """A row of fixed size, taken evenly from a result of any size."""
    scores = np.fromiter(_floats(result), np.float32)
    return np.asarray(scores[np.linspace(0, len(scores) - 1, 64).astype(int)])


def _floats(value: Any) -> Iterator[float]:
    if isinstance(value, np.ndarray):
        yield from value.ravel().tolist()
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _floats(part)
    elif isinstance(value, float | np.floating):
        yield float(value)
