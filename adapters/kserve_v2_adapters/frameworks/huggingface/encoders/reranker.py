"""Serves a classifier that gives one score. Pairs get it as `CrossEncoder.predict` gives it."""

import numpy as np

from kserve_v2 import Request
from kserve_v2_adapters.common.tensors import AnyShapeSpec, Tensors
from kserve_v2_adapters.frameworks.huggingface.base import texts_and_pairs
from kserve_v2_adapters.frameworks.huggingface.encoders.encoder import (
    PROMPT_TOKENS,
    Encoder,
    token_counts,
)
from kserve_v2_adapters.frameworks.huggingface.encoders.sentence_modules import (
    Step,
    activation,
    network_settings,
    unsupported,
)
from kserve_v2_adapters.frameworks.huggingface.text_pipeline import (
    CLASSIFIER_OUTPUTS,
    result_column,
)

_SIGMOID, _IDENTITY = "torch.nn.Sigmoid", "torch.nn.Identity"


class Reranker(Encoder):
    inputs = (
        AnyShapeSpec("query", "BYTES", [-1], optional=True),
        AnyShapeSpec("document", "BYTES", [-1]),
    )
    outputs = (*CLASSIFIER_OUTPUTS, PROMPT_TOKENS)

    def load(self) -> None:
        checkpoint, config = self.checkpoint, self.checkpoint.config
        modules = checkpoint.read("modules.json")
        settings = network_settings(checkpoint) if modules else {}
        own = checkpoint.read("config_sentence_transformers.json")
        if len(modules) > 1 or own.get("default_prompt_name") or settings.get("do_lower_case"):
            raise unsupported(checkpoint, "it has more modules, a prompt or do_lower_case")
        self._for_pairs = activation(
            checkpoint,
            own.get("activation_fn")
            or config.get("sentence_transformers", {}).get("activation_fn")
            or config.get("sbert_ce_default_activation_function")
            or _SIGMOID,
        )
        self._by_name: dict[str | None, Step] = {
            "sigmoid": activation(checkpoint, _SIGMOID),
            "none": activation(checkpoint, _IDENTITY),
            "softmax": np.ones_like,
        }
        # A lone text is scored as transformers' pipeline scores it.
        is_regression = config.get("problem_type") == "regression"
        self._for_texts = self._by_name["none" if is_regression else "sigmoid"]
        self.declare("rerank")
        self.open(settings.get("max_seq_length"))
        self.example = {"query": ["How was the day?"], "document": ["What a fine day"]}

    async def answer(self, request: Request) -> Tensors:
        parameters = self.parameters_of(request.parameters, "rerank")
        texts, pairs = texts_and_pairs(request.inputs, "query", "document")
        if most := parameters.get("max_tokens_per_doc"):
            documents = pairs or texts
            documents[:] = [self.network.start_of(self.enough_of(d), most) for d in documents]
        rows = self.tokens_of(list(request.inputs)[-1], texts, pairs, parameters["truncation"])
        logits = np.array(await self.encode(rows, lambda logits: logits[0]))
        usual = self._for_pairs if pairs else self._for_texts
        scores = self._by_name.get(parameters.get("function_to_apply"), usual)(logits).tolist()
        best = [{"label": self.checkpoint.labels[0], "score": score} for score in scores]
        results = [[each] if "top_k" in parameters else each for each in best]
        return {
            name: token_counts(rows) if name == "prompt_tokens" else result_column(name, results)
            for name in request.outputs
        }
