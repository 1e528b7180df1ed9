"""Serves a model that writes text: from a prompt, or from a chat, whole or as a stream."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any, ClassVar

import numpy as np

from kserve_v2 import InvalidRequest, Request, TensorSpec
from kserve_v2_adapters.common.tensors import AnyShapeSpec, Tensors, listed, quoted, summary
from kserve_v2_adapters.frameworks.huggingface.base import TEXTS, SharingModel
from kserve_v2_adapters.frameworks.huggingface.files import (
    import_transformers,
    open_pipeline,
    open_text_model,
)
from kserve_v2_adapters.frameworks.huggingface.generation.decoders import BatchDecoder, LoneDecoder
from kserve_v2_adapters.frameworks.huggingface.generation.prompts import CHAT, PROMPT, Prompts
from kserve_v2_adapters.frameworks.huggingface.generation.sampler import Sampler
from kserve_v2_adapters.frameworks.huggingface.generation.text_stream import TextStream
from kserve_v2_adapters.frameworks.huggingface.text_pipeline import TextPipeline, result_column

log = logging.getLogger("kserve_v2.adapters")

_CACHE_TOKENS = 8192
# A continuous batch would pass over these keys of a generation config.
_ONLY_ALONE = """
    bad_words_ids begin_suppress_tokens forced_bos_token_id forced_eos_token_id min_length
    min_new_tokens no_repeat_ngram_size sequence_bias stop_strings suppress_tokens
"""
_OUTPUTS = (
    TensorSpec("text_output", "BYTES", [-1]),
    TensorSpec("finish_reason", "BYTES", [-1], default=False),
    TensorSpec("prompt_tokens", "INT32", [-1], default=False),
    TensorSpec("completion_tokens", "INT32", [-1], default=False),
)


class Generator(SharingModel):
    """A causal model's default output is `output`, which transformers' pipeline gives."""

    own_options: ClassVar[Mapping[str, type]] = {
        "max_length": int,
        "cache_tokens": int,
        "dtype": str,
    }
    streams_on_request = True
    check_outputs = False  # The default output depends on the inputs.
    max_concurrency = 32
    _batch: BatchDecoder | None = None
    _pipeline: TextPipeline | None = None

    def load(self) -> None:
        self.stay_unbatched()
        # On most CPUs half precision is slower, and its rounding varies with the batch.
        usual = "auto" if import_transformers().utils.is_torch_cuda_available() else "float32"
        checkpoint, dtype = self.checkpoint, self.options.get("dtype", usual)
        is_causal = self.task == "text-generation"
        self.declare(*[self.task] * is_causal, "generate")
        self.inputs, self.outputs = [AnyShapeSpec(PROMPT, "BYTES", [-1])], _OUTPUTS
        if is_causal:
            opened = open_pipeline(
                self.task, checkpoint.source, revision=checkpoint.revision, dtype=dtype
            )
            self._pipeline = TextPipeline(self, checkpoint, self.task)
            self._pipeline.use(opened)
            self.inputs = [*TEXTS.specs(), AnyShapeSpec(PROMPT, "BYTES", [-1], optional=True)]
            self.outputs = [TensorSpec("output", "BYTES", [-1]), *_OUTPUTS]
        else:
            opened = open_text_model("AutoModelForSeq2SeqLM", checkpoint, dtype=dtype)
        self._model, self._tokenizer = opened.model, opened.tokenizer
        cache_tokens = self.limit("cache_tokens", _CACHE_TOKENS)
        self._prompts = Prompts(opened, min(self.limit("max_length", cache_tokens), cache_tokens))
        if self._tokenizer.chat_template:
            self.inputs = [*self.inputs, TensorSpec(CHAT, "BYTES", [1], optional=True, json=True)]
        self.example = {self.inputs[0].name: ["What a fine day"]}
        self._alone = LoneDecoder(self._model)
        if reason := self._start_batch(cache_tokens):
            log.info("%s: batching is off (%s), so callers take turns", self.path, reason)

    def unload(self) -> None:
        if self._batch:
            self._batch.stop()
        self._alone.thread.shutdown()

    async def answer(self, request: Request) -> Tensors:
        is_plain = CHAT not in request.inputs
        wanted = request.outputs or ("output" if is_plain and self._pipeline else "text_output",)
        if self._pipeline and wanted == ("output",):
            parameters = self.parameters_of(request.parameters)
            work = partial(self._pipeline.results, request.inputs, parameters)
            results = await asyncio.wrap_future(self._alone.thread.submit(work))
            return {"output": result_column("output", results)}
        if unknown := set(wanted) - (known := {spec.name for spec in _OUTPUTS}):
            raise InvalidRequest(
                f"output {quoted(min(unknown))}: choose from {listed(sorted(known))}"
            )
        return await self._generate(request, wanted)

    async def _generate(self, request: Request, wanted: tuple[str, ...]) -> Tensors:
        parameters = self.parameters_of(request.parameters, "generate")
        prompts = await asyncio.to_thread(self._prompts.read, request.inputs, parameters)
        pieces: list[list[str]] = [[] for _ in prompts]
        reasons, counts = [""] * len(prompts), [0] * len(prompts)

        def reply() -> Tensors:
            outputs = {
                "text_output": np.array(["".join(each) for each in pieces], object),
                "finish_reason": np.array(reasons, object),
                "prompt_tokens": np.array([len(ids) for ids, _ in prompts], np.int32),
                "completion_tokens": np.array(counts, np.int32),
            }
            pieces[:] = [[] for _ in prompts]
            return {name: outputs[name] for name in wanted}

        async def write(row: int, prompt: list[int], most: int) -> None:
            continues = CHAT not in request.inputs
            async with aclosing(self._pieces(prompt, most, parameters, continues)) as stream:
                async for piece, counts[row], reasons[row] in stream:
                    pieces[row].append(piece)
                    if request.streaming and piece and not all(reasons):
                        request.send(reply(), final=False)
                        await request.drain()

        try:
            async with asyncio.TaskGroup() as rows:
                for row, prompt in enumerate(prompts):
                    rows.create_task(write(row, *prompt))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return reply()

    async def _pieces(
        self, prompt: list[int], most: int, parameters: Mapping[str, Any], continues: bool
    ) -> AsyncGenerator[tuple[str, int, str], None]:
        """For each token: its text, how many there have been, and at the last, why it is that."""
        config = self._model.generation_config
        ends = np.ravel(config.eos_token_id).tolist()
        before = [] if self._model.config.is_encoder_decoder else prompt
        decode = partial(
            self._tokenizer.decode, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        text = TextStream(decode, before if continues else [], parameters.get("stop", []))
        decoder, count = self._batch or self._alone, 0
        async with aclosing(
            decoder.tokens(prompt, most, Sampler(parameters, config, before))
        ) as tokens:
            async for token in tokens:
                count += 1
                piece = "" if token in ends else text.add(token)
                yield piece, count, ""
                if text.has_stopped:
                    break
        last = text.end()
        was_cut = count == most and (token not in ends or config.forced_eos_token_id is not None)
        yield last, count, "length" if was_cut and not text.has_stopped else "stop"

    def _start_batch(self, cache_tokens: int) -> str:
        """Returns why not, unless a trial shows that a batch gives each text its own tokens."""
        model, config = self._model, self._model.generation_config
        if model.config.is_encoder_decoder or model.config._attn_implementation != "sdpa":
            return "transformers has none for this kind of model"
        keys = [key for key in _ONLY_ALONE.split() if getattr(config, key, None)]
        if keys := keys + ["num_beams"] * ((config.num_beams or 1) > 1):
            return f"its generation config sets {listed(keys)}"
        greedy = {"do_sample": False, "repetition_penalty": 1.0}
        prompts = [self._tokenizer(text)["input_ids"] for text in ("Once upon a", "1, 2, 3, 4,")]

        async def tokens_of(decoder: BatchDecoder | LoneDecoder) -> list[list[int]]:
            streams = [decoder.tokens(each, 3, Sampler(greedy, config, [])) for each in prompts]
            return [[token async for token in stream] for stream in streams]

        expected = asyncio.run(tokens_of(self._alone))
        try:
            self._batch = BatchDecoder(model, cache_tokens, self.max_concurrency)
            if asyncio.run(tokens_of(self._batch)) == expected:
                log.info("%s: batching is on, with a cache of %d tokens", self.path, cache_tokens)
                return ""
            reason = "a trial gave other tokens"
        except Exception as error:
            reason = f"a trial failed: {summary(error)}"
        if self._batch:
            self._batch.stop()
        self._batch = None
        return reason
