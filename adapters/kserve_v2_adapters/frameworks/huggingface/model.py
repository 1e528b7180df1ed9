"""Serves a Hugging Face pipeline that takes text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kserve_v2 import Context, InvalidRequest, LoadError, Model, TensorSpec
from kserve_v2_adapters.common import samples
from kserve_v2_adapters.common.batch_probe import AUTOMATIC, choose_batch_size, stay_off
from kserve_v2_adapters.common.json_documents import to_json
from kserve_v2_adapters.common.loading import check_options
from kserve_v2_adapters.common.tables import SINGLE_INPUT, Form, Table
from kserve_v2_adapters.common.tensors import Array, Tensors, bad_input, listed, quoted, summary
from kserve_v2_adapters.frameworks.huggingface.files import (
    import_transformers,
    open_pipeline,
    task_of,
)
from kserve_v2_adapters.frameworks.huggingface.lengths import TokenLimit
from kserve_v2_adapters.frameworks.huggingface.parameters import BY_TASK, checked, declared

_OPTIONS = {"task": str, "model": str, "revision": str, "parameters": Mapping}
_ALIASES = {"sentiment-analysis": "text-classification", "ner": "token-classification"}
_MOST_TEXTS = 32
_MOST_TOKENS_IN_A_PASS = 4096
_NEW_TOKENS = 256
_TEXTS = Table(Form.LIST, [])
# With these, every sample gets scores that can be compared.
_PROBE_PARAMETERS: dict[str, dict[str, Any]] = {
    "text-classification": {"function_to_apply": "none"},
    "token-classification": {"ignore_labels": []},
    "zero-shot-classification": {"candidate_labels": ["travel", "a kind of animal"]},
}


class HuggingFaceModel(Model):
    """`pipeline` and `task` are there once loaded."""

    platform = "huggingface"
    max_batch_size = AUTOMATIC
    check_inputs = False

    def load(self) -> None:
        check_options(self.options, _OPTIONS)
        source, revision = self._source(), self.options.get("revision")
        task = self.options.get("task") or task_of(source, revision)
        self.task = _ALIASES.get(task, task)
        if self.task not in BY_TASK:
            fault = f"task {quoted(task)} is not served" if task else f"{source} names no text task"
            raise LoadError(
                f"{fault}; set task under [options] in model.toml to one of {listed(BY_TASK)}, "
                "or call the model from a model.py"
            )
        try:
            self.request_parameters = declared(self.task, self.options.get("parameters", {}))
        except InvalidRequest as error:
            raise LoadError(f"[options.parameters]: {error}") from None
        self.pipeline = open_pipeline(self.task, source, revision=revision)
        if self.pipeline.tokenizer is None:
            raise LoadError(f"{source} has no tokenizer; add it with tokenizer.save_pretrained")
        self._lengths = TokenLimit(self.pipeline)
        self._may_pad = self.task != "text-generation" and bool(self.pipeline.tokenizer.pad_token)
        self.inputs = _TEXTS.specs()
        self.outputs = self._output_specs()
        self.example = {SINGLE_INPUT: [self._with_mask("What a fine day")]}
        if self.max_batch_size == AUTOMATIC:
            self.max_batch_size = self._choose_batch_size()
        self._may_pad &= self.max_batch_size > 0

    def predict(self, inputs: Tensors, context: Context) -> Tensors:
        parameters = checked(self.task, context.parameters)
        pooling, normalize = parameters.pop("pooling", "mean"), parameters.pop("normalize", False)
        results = self._results(inputs, parameters)
        outputs: Tensors = {}
        for name in context.outputs:
            if name == "output":
                outputs[name] = np.array([to_json(each) for each in results], object)
            elif name == "embedding":
                outputs[name] = np.stack([_pool(each, pooling, normalize) for each in results])
            else:
                best = [(each[0] if isinstance(each, list) else each)[name] for each in results]
                outputs[name] = np.array(best, object if name == "label" else np.float32)
        return outputs

    def _source(self) -> str:
        if not (model := self.options.get("model")):
            if not (self.path / "config.json").is_file():
                raise LoadError(
                    f"{self.path} has no config.json; save a model there with save_pretrained, "
                    "or set model under [options] in model.toml to a hub id"
                )
            return str(self.path)
        return str(self.path / model if (self.path / model).is_dir() else model)

    def _output_specs(self) -> list[TensorSpec]:
        embeds = self.task == "feature-extraction"
        specs = [TensorSpec("output", "BYTES", [-1], default=not embeds)]
        if embeds:
            [tokens] = self._results({SINGLE_INPUT: np.array(["a"], object)}, {})
            specs.insert(0, TensorSpec("embedding", "FP32", [-1, tokens.shape[1]]))
        if self.task == "text-classification":
            specs.append(TensorSpec("label", "BYTES", [-1], default=False))
            specs.append(TensorSpec("score", "FP32", [-1], default=False))
        return specs

    def _results(self, inputs: Tensors, parameters: Mapping[str, Any]) -> list[Any]:
        """The pipeline's result for each text."""
        arguments = dict(parameters)
        truncate = arguments.pop("truncation", False)
        if self.task == "text-generation":
            own = self.pipeline.model.generation_config.max_new_tokens or _NEW_TOKENS
            arguments.setdefault("max_new_tokens", min(own, self._lengths.limit // 2))
        texts = _TEXTS.features(inputs)
        [name] = inputs
        texts, counts = self._fitted(name, texts, self._tokens_left(arguments), truncate)
        results: dict[int, Any] = {}
        for group in _batches(counts, _MOST_TEXTS if self._may_pad else 1):
            answers = self._call(name, [texts[index] for index in group], arguments)
            for index, answer in zip(group, answers, strict=True):
                results[index] = self._unpadded(answer, counts[index])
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
                raise bad_input(
                    name,
                    f"the text {quoted(texts[index], 30)} is longer than the {room} tokens that "
                    'fit; shorten it, or set the parameter "truncation" to true',
                )
            if count > room:
                keep_end = self.task == "text-generation"
                texts[index] = self._lengths.cut(texts[index], room, keep_end=keep_end)
                counts[index] = self._lengths.count(texts[index])
            if not counts[index]:
                raise bad_input(name, "a text is empty, and this model needs at least one token")
        return texts, counts

    def _call(self, name: str, texts: list[str], arguments: Mapping[str, Any]) -> list[Any]:
        if self.task == "feature-extraction":
            arguments = {**arguments, "return_tensors": True}
        try:
            answers: list[Any] = self.pipeline(texts, batch_size=len(texts), **arguments)
        except (ValueError, import_transformers().pipelines.PipelineException) as error:
            raise bad_input(name, f"the pipeline refused it: {summary(error, 200)}") from None
        # This pipeline unwraps a list of one.
        return [answers] if self.task == "fill-mask" and len(texts) == 1 else answers

    def _unpadded(self, answer: Any, count: int) -> Any:
        """Only this pipeline leaves the padding in its result."""
        if self.task != "feature-extraction":
            return answer
        tokens = answer[0].float().numpy()
        return (
            tokens[:count] if self.pipeline.tokenizer.padding_side == "right" else tokens[-count:]
        )

    def _with_mask(self, text: str) -> str:
        return f"{text} {self.pipeline.tokenizer.mask_token}." if self.task == "fill-mask" else text

    def _choose_batch_size(self) -> int:
        if self.task == "text-generation":
            return stay_off(self.path, "it generates one text at a time")
        if not self._may_pad:
            return stay_off(self.path, "its tokenizer has no padding token")

        def sample(rng: np.random.Generator, turn: int) -> Tensors:
            text = self._with_mask(samples.sentence(rng, samples.WORDS))
            return {SINGLE_INPUT: np.array([text], object)}

        def run(inputs: Tensors) -> Tensors:
            results = self._results(inputs, _PROBE_PARAMETERS.get(self.task, {}))
            return {"output": np.stack([_some_scores(each) for each in results])}

        return choose_batch_size(self.path, run, [sample], _MOST_TEXTS)


def _batches(counts: Sequence[int], most_texts: int) -> Iterator[list[int]]:
    """Texts of like length go through the network together, so that little of it is padding."""
    group: list[int] = []
    for index in sorted(range(len(counts)), key=counts.__getitem__):
        padded = counts[index] * (len(group) + 1)
        wasteful = group and counts[index] > 2 * counts[group[0]] + 16
        if group and (len(group) == most_texts or padded > _MOST_TOKENS_IN_A_PASS or wasteful):
            yield group
            group = []
        group.append(index)
    yield group


def _pool(tokens: Array, pooling: str, normalize: bool) -> Array:
    vector: Array = tokens.mean(axis=0) if pooling == "mean" else tokens[-(pooling == "last")]
    return vector / max(float(np.linalg.norm(vector)), 1e-12) if normalize else vector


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
