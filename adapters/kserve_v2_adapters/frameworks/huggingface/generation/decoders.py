"""The two ways in which transformers makes tokens: in a continuous batch, or one text at a time."""

import asyncio
import threading
import uuid
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from kserve_v2 import ServingError
from kserve_v2_adapters.frameworks.huggingface.generation.sampler import Sampler

_PAGE_TOKENS = 64
_PASS_TOKENS = 256  # A long prompt is read in parts, so that the others' tokens keep coming.


class _Progress:
    """One text's tokens, on their way from a thread to the event loop."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler
        self.is_wanted = True
        self._loop, self._changed = asyncio.get_running_loop(), asyncio.Event()
        self._state: tuple[list[int], bool, BaseException | None] = [], False, None

    def tell(self, tokens: list[int], is_last: bool, error: BaseException | None = None) -> None:
        """`tokens` are all so far."""
        self._state = tokens, is_last, error
        with suppress(RuntimeError):  # The worker is ending.
            self._loop.call_soon_threadsafe(self._changed.set)

    async def read(self, on_end: Callable[[], object]) -> AsyncGenerator[int, None]:
        taken, is_last = 0, False
        try:
            while not is_last:
                await self._changed.wait()
                self._changed.clear()
                tokens, is_last, error = self._state
                if error:
                    raise error
                for token in tokens[taken:]:
                    yield token
                taken = len(tokens)
        finally:
            self.is_wanted = False
            on_end()


class LoneDecoder:
    """`generate`, which any model has, and which follows all of its generation config."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.thread = ThreadPoolExecutor(1, "kserve-v2 generator")

    def tokens(self, prompt: list[int], most: int, sampler: Sampler) -> AsyncGenerator[int, None]:
        progress = _Progress(sampler)
        return progress.read(self.thread.submit(self._generate, prompt, most, progress).cancel)

    def _generate(self, prompt: list[int], most: int, progress: _Progress) -> None:
        import torch

        model, sampler = self._model, progress.sampler
        start = 1 if model.config.is_encoder_decoder else len(prompt)
        # A beam search knows its text only at the end.
        beams = (model.generation_config.num_beams or 1) if sampler.is_greedy else 1

        def choose(ids: Any, scores: Any) -> Any:
            sampler.choose(scores[0])
            return scores

        def has_left(ids: Any, scores: Any, **_: Any) -> Any:
            if beams == 1:
                progress.tell(ids[0, start:].tolist(), False)
            return torch.full((len(ids),), not progress.is_wanted, device=ids.device)

        try:
            ids = torch.tensor([prompt], device=model.device)
            whole = model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                max_new_tokens=most,
                max_length=None,  # Else each call warns that the config has one.
                do_sample=False,
                repetition_penalty=1.0,
                num_beams=beams,
                num_return_sequences=1,
                logits_processor=[choose],
                stopping_criteria=[has_left],
            )
            progress.tell(whole[0, start:].tolist(), True)
        except Exception as error:
            progress.tell([], True, error)


class BatchDecoder:
    """transformers' continuous batching, with a cache of a fixed size."""

    def __init__(self, model: Any, cache_tokens: int, most_texts: int) -> None:
        self._model, self._cache_tokens, self._most_texts = model, cache_tokens, most_texts
        self._start()

    def tokens(self, prompt: list[int], most: int, sampler: Sampler) -> AsyncGenerator[int, None]:
        if not self._manager.is_running():  # A failure ends it, and all the texts that it had.
            self._start()
        manager, texts, id = self._manager, self._texts, uuid.uuid4().hex
        texts[id] = progress = _Progress(sampler)
        if manager.add_request(prompt, id, most, streaming=True) is None:
            progress.tell([], True, ServingError("the model is stopping; try again", 503))

        def forget() -> None:
            del texts[id]
            manager.cancel_request(id)

        return progress.read(forget)

    def stop(self) -> None:
        self._manager.stop(hard_stop=True)

    def _start(self) -> None:
        import transformers

        ends = self._model.generation_config.eos_token_id
        self._texts: dict[str, _Progress] = {}
        self._manager = manager = self._model.init_continuous_batching(
            transformers.GenerationConfig(
                do_sample=False, eos_token_id=-1 if ends is None else ends
            ),
            transformers.ContinuousBatchingConfig(
                page_size=_PAGE_TOKENS,
                num_blocks=self._cache_tokens // _PAGE_TOKENS + 2,
                max_batch_tokens=_PASS_TOKENS,
                max_requests_per_batch=self._most_texts,
                # The samplers are Python that runs between one pass and the next.
                use_async_batching=False,
                use_cuda_graph=False,
                auto_switch_to_flash=False,
            ),
        )
        manager.logit_processor = _samplers_of(self._texts)
        manager.start()
        threading.Thread(target=_hand_out, args=(manager, self._texts), daemon=True).start()


def _hand_out(manager: Any, texts: dict[str, _Progress]) -> None:
    for result in manager:
        if progress := texts.get(result.request_id):
            error = RuntimeError(result.error) if result.error else None
            progress.tell(result.generated_tokens, result.is_finished(), error)
    for progress in list(texts.values()):
        progress.tell([], True, RuntimeError("the generation loop has ended; see the log"))


def _samplers_of(texts: dict[str, _Progress]) -> Any:
    """A manager's logits processors, which hand each row to its own text's sampler."""
    import torch
    from transformers.generation.continuous_batching import cb_logits_processors as processors

    class Samplers(processors.ContinuousBatchingLogitsProcessor):  # type: ignore[misc]
        supported_kwargs: dict[str, type] = {}  # noqa: RUF012
        ignored_kwargs = ()

        def fill_defaults(self, arguments: Any) -> None:
            pass

        def prepare_tensor_args(self, requests: list[Any]) -> Any:
            self.rows = [texts.get(each.state.request_id) for each in requests]
            return torch.zeros(len(requests), dtype=torch.int32)

        def __call__(self, scores: Any, arguments: Any) -> Any:
            for row, progress in zip(scores, self.rows, strict=False):
                if progress:
                    progress.sampler.choose(row)
            return scores

    samplers = processors.ContinuousBatchingLogitsProcessorList([Samplers()])
    samplers.tensors_required = 1
    return samplers
