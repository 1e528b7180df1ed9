"""Serves text embeddings, as `SentenceTransformer.encode` gives them."""

import numpy as np

from kserve_v2 import InvalidRequest, Request, TensorSpec
from kserve_v2_adapters.common.json_documents import to_json
from kserve_v2_adapters.common.tables import SINGLE_INPUT
from kserve_v2_adapters.common.tensors import Array, Tensors, listed, quoted
from kserve_v2_adapters.frameworks.huggingface.base import TEXTS
from kserve_v2_adapters.frameworks.huggingface.encoders.encoder import (
    PROMPT_TOKENS,
    Encoder,
    token_counts,
)
from kserve_v2_adapters.frameworks.huggingface.encoders.sentence_modules import SentenceModules


class Embedder(Encoder):
    def load(self) -> None:
        self._modules = modules = SentenceModules(self.checkpoint)
        defaults = {} if modules.is_saved else {"pooling": "mean", "normalize": False}
        self.declare(self.task, **defaults, prompt_name=modules.default_prompt)
        self.open(modules.settings.get("max_seq_length"))
        [tokens] = self.network.run(self.tokens_of("", ["a"], None, True))
        self.inputs = TEXTS.specs()
        self.outputs = [
            TensorSpec("embedding", "FP32", [-1, len(modules.vector(tokens, 0, {}))]),
            TensorSpec("output", "BYTES", [-1], default=False),
            PROMPT_TOKENS,
        ]
        self.example = {SINGLE_INPUT: ["What a fine day"]}

    async def answer(self, request: Request) -> Tensors:
        parameters = self.parameters_of(request.parameters)
        prompt = self._prompt(parameters.get("prompt_name"))
        texts = [self._cased(prompt + text) for text in TEXTS.features(request.inputs)]
        rows = self.tokens_of(next(iter(request.inputs)), texts, None, parameters["truncation"])
        skipped = 0 if self._modules.pools_prompt or not prompt else self._length_of(prompt)

        def reduce(tokens: Array) -> tuple[Array, bytes]:
            whole = to_json(np.ascontiguousarray(tokens)) if "output" in request.outputs else b""
            return self._modules.vector(tokens, skipped, parameters), whole

        vectors, wholes = zip(*await self.encode(rows, reduce), strict=True)
        return {
            "embedding": np.stack(vectors),
            "output": np.array(wholes, object),
            "prompt_tokens": token_counts(rows),
        }

    def _prompt(self, name: str | None) -> str:
        prompts = self._modules.prompts
        if name and name not in prompts:
            raise InvalidRequest(
                f'parameter "prompt_name": no prompt is named {quoted(name)}; '
                f"the model has {listed(prompts)}"
            )
        return prompts.get(name or "") or ""

    def _cased(self, text: str) -> str:
        return text.lower() if self._modules.settings.get("do_lower_case") else text

    def _length_of(self, prompt: str) -> int:
        """With a special token that comes before it, but not one that ends the text."""
        [(ids, _)] = self.tokens_of("", [self._cased(prompt)], None, True)
        return len(ids) - (ids[-1] in self.network.special_ids)
