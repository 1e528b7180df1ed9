"""Runs all callers' texts through one network, in the passes that `PassQueue` chooses."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

import numpy as np

from kserve_v2 import LoadError, TensorSpec
from kserve_v2_adapters.common import samples
from kserve_v2_adapters.common.batch_probe import AUTOMATIC, Verdict, announce, judge
from kserve_v2_adapters.common.tensors import Array, Tensors, bad_input
from kserve_v2_adapters.frameworks.huggingface.base import SharingModel, too_long
from kserve_v2_adapters.frameworks.huggingface.encoders.networks import Tokens, open_network
from kserve_v2_adapters.frameworks.huggingface.lengths import enough_of
from kserve_v2_adapters.frameworks.huggingface.passes import PassQueue

PROMPT_TOKENS = TensorSpec("prompt_tokens", "INT32", [-1], default=False)
_MOST_ROWS = 256  # of a call: a larger request is cut into parts, which instances share
_PROBED_ROWS = 32
_PASS_TOKENS = 512


class _Job:
    def __init__(self, rows: list[Tokens], reduce: Callable[[Array], Any]) -> None:
        self.rows, self.reduce = rows, reduce
        self.results: dict[int, Any] = {}
        self.done: asyncio.Future[None] = asyncio.Future()


class Encoder(SharingModel):
    own_options: ClassVar[Mapping[str, type]] = {
        "backend": str,
        "onnx_file": str,
        "max_length": int,
        "max_batch_tokens": int,
    }
    _driver: "asyncio.Task[None] | None" = None

    def open(self, max_length: int | None) -> None:
        """`max_length` is the one that the model's author chose."""
        self.network = network = open_network(self.checkpoint, self.task, self.options)
        self.most = self.limit("max_length", min(max_length or network.limit, network.positions))
        if self.most > network.positions:
            raise LoadError(f'option "max_length" may be {network.positions} at most')
        if self.max_batch_size == AUTOMATIC:
            self.max_batch_size = self._choose_batch_size()
        most_tokens = self.limit("max_batch_tokens", _PASS_TOKENS)
        self._queue = PassQueue[_Job](most_tokens, self.max_batch_size or 1)
        self._thread = ThreadPoolExecutor(1, "kserve-v2 encoder")

    def unload(self) -> None:
        self._thread.shutdown()

    def tokens_of(
        self, name: str, texts: list[str], pairs: list[str] | None, truncate: bool
    ) -> list[Tokens]:
        shortened = pairs and list(map(self.enough_of, pairs))
        most = self.most + (not truncate)  # One more shows that there was more.
        rows = self.network.tokenize(list(map(self.enough_of, texts)), shortened, most)
        for row, text in zip(rows, pairs or texts, strict=True):
            if len(row.ids) > self.most:
                what = "the pair that ends with" if pairs else "the text"
                raise too_long(name, text, self.most, what)
            if not row.ids:
                raise bad_input(name, "a text is empty, and this model needs at least one token")
        return rows

    def enough_of(self, text: str) -> str:
        def count(part: str) -> int:
            return len(self.network.tokenize([part], None, 2 * self.most)[0].ids)

        return enough_of(text, self.most, count, self.network.keeps_end)

    async def encode(self, rows: list[Tokens], reduce: Callable[[Array], Any]) -> list[Any]:
        """What `reduce` makes of the network's result for each row."""
        job = _Job(rows, reduce)
        self._queue.add(job, [len(row.ids) for row in rows])
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        try:
            await job.done
        finally:
            self._queue.discard(job)
        return [job.results[index] for index in range(len(rows))]

    async def _drive(self) -> None:
        while self._queue:
            await self._run(self._queue.take())

    async def _run(self, texts: list[tuple[_Job, int]]) -> None:
        def work() -> None:
            results = self.network.run([job.rows[index] for job, index in texts])
            for (job, index), result in zip(texts, results, strict=True):
                job.results[index] = job.reduce(result)

        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except Exception as error:
            if len(texts) > 1:  # Find whose fault it is.
                for text in texts:
                    await self._run([text])
            elif not texts[0][0].done.done():
                texts[0][0].done.set_exception(error)
        for job, _ in texts:
            if len(job.results) == len(job.rows) and not job.done.done():
                job.done.set_result(None)

    def _choose_batch_size(self) -> int:
        def sample(rng: np.random.Generator, turn: int) -> Tensors:
            return {"text": np.array([samples.sentence(rng, samples.WORDS)], object)}

        def run(inputs: Tensors) -> Tensors:
            results = self.network.run(self.tokens_of("", inputs["text"].tolist(), None, True))
            return {"output": np.stack([np.atleast_2d(each).mean(axis=0) for each in results])}

        verdict = judge(run, [sample], _PROBED_ROWS, self.path)
        return announce(self.path, Verdict(_MOST_ROWS) if verdict.limit else verdict)


def token_counts(rows: list[Tokens]) -> Array:
    return np.array([len(row.ids) for row in rows], np.int32)
