"""What a model can ask of the server that runs it."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Literal, Protocol, Self

import numpy as np

from kserve_v2.api.questions import (
    CompleteConfig,
    Infer,
    IsReady,
    Load,
    MakeMetric,
    Question,
    ReadMetric,
    Series,
    Unload,
    UpdateMetric,
)
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import Parameters, Tensors

_METRIC_NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
_LABEL_NAME = re.compile(r"(?!__|le$)[a-zA-Z_][a-zA-Z0-9_]*")
BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0)

# Takes an answer or an error, and whether it is the last.
Deliver = Callable[[Any, bool], None]


class ServerConnection(Protocol):
    """The way to the front process. The worker provides it."""

    def ask(self, question: Question, deliver: Deliver) -> int:
        """Returns the question's number."""

    def waiting_on(self, question: Question) -> AbstractContextManager[None]:
        """Around a question whose answer may depend on another model's load."""

    def acknowledge(self, number: int) -> None: ...

    def cancel(self, number: int) -> None: ...

    def update_metric(self, update: UpdateMetric) -> None: ...


@dataclass(frozen=True)
class Reply:
    """One reply of another model."""

    outputs: Tensors
    parameters: Parameters
    model_version: str
    final: bool


class Replies:
    """Answers as they come, for `for` or `async for`. Dropping it cancels the rest."""

    def __init__(self, connection: ServerConnection, question: Question) -> None:
        self._over = True  # in case asking raises
        self._connection = connection
        answers: SimpleQueue[tuple[Any, bool]] = SimpleQueue()
        waiters: list[Callable[[], object]] = []

        def deliver(answer: Any, final: bool) -> None:
            answers.put((answer, final))
            while waiters:
                waiters.pop()()

        self._answers, self._waiters, self._deliver = answers, waiters, deliver
        self._number = connection.ask(question, deliver)
        self._over = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._over or (answer := self._open(*self._answers.get())) is None:
            raise StopIteration
        return answer

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        import asyncio  # Only async models pay for this import.

        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        while not self._over:
            self._waiters[:] = [lambda: loop.is_closed() or loop.call_soon_threadsafe(arrived.set)]
            try:
                answer = self._open(*self._answers.get_nowait())
            except Empty:
                await arrived.wait()
                arrived.clear()
                continue
            if answer is not None:
                return answer
        raise StopAsyncIteration

    def cancel(self) -> None:
        if not self._over:
            self._over = True
            self._connection.cancel(self._number)
            self._deliver(None, True)

    __del__ = cancel

    def _open(self, answer: Any, final: bool) -> Any:
        if final:
            self._over = True
        else:
            self._connection.acknowledge(self._number)
        if isinstance(answer, ServingError):
            raise answer
        return answer


class Metric:
    """One series on the server's metrics page. All of a model's instances share it."""

    def __init__(self, line: ServerConnection, kind: str, series: Series) -> None:
        self._connection = line
        self._kind = kind
        self._series = series

    def add(self, amount: float = 1) -> None:
        if self._kind == "counter" and not amount >= 0:
            raise ValueError(f"a counter only grows; got {amount}")
        self._update("add", amount, ("counter", "gauge"))

    def set(self, value: float) -> None:
        self._update("set", value, ("gauge",))

    def observe(self, value: float, times: int = 1) -> None:
        self._update("observe", value, ("histogram",), int(times))

    def value(self) -> float:
        if self._kind == "histogram":
            raise ValueError("a histogram has no one value")
        return float(next(Replies(self._connection, ReadMetric(self._series))))

    def _update(self, how: str, value: float, kinds: tuple[str, ...], times: int = 1) -> None:
        if self._kind not in kinds:
            raise ValueError(f"{how} is for a {' or a '.join(kinds)}, not a {self._kind}")
        self._connection.update_metric(UpdateMetric(self._series, how, float(value), times))


class ServerHandle:
    """A model's `self.server`. Any thread may use it. A failure is raised as a ServingError."""

    def __init__(self, line: ServerConnection) -> None:
        self._connection = line

    def infer(self, model: str, inputs: Mapping[str, Any], **options: Any) -> Reply:
        """Call another model through its batcher. The options are those of `stream`."""
        reply: Reply = next(self._call(False, model, inputs, **options))
        return reply

    async def infer_async(self, model: str, inputs: Mapping[str, Any], **options: Any) -> Reply:
        replies = self._call(False, model, inputs, **options)
        try:
            reply: Reply = await anext(replies)
        finally:
            replies.cancel()
        return reply

    def stream(self, model: str, inputs: Mapping[str, Any], **options: Any) -> Replies:
        """Each Reply of any model. The options are `version`, `outputs`, `parameters` and `id`."""
        return self._call(True, model, inputs, **options)

    def is_model_ready(self, model: str, version: str = "") -> bool:
        return bool(self._ask(IsReady(str(model), str(version))))

    def load_model(self, model: str, config: str = "") -> None:
        """As the load call does, and only where that is allowed."""
        self._ask(Load(str(model), {"config": config} if config else {}))

    def unload_model(self, model: str, dependents: bool = False) -> None:
        self._ask(Unload(str(model), {"unload_dependents": bool(dependents)}))

    def metric(
        self,
        name: str,
        kind: Literal["counter", "gauge", "histogram"],
        description: str = "",
        labels: Mapping[str, str] | None = None,
        buckets: Sequence[float] = BUCKETS,
    ) -> Metric:
        """The series with this name and these labels, made if it is new."""
        pairs = tuple(sorted((str(key), str(value)) for key, value in (labels or {}).items()))
        bounds = tuple(float(bound) for bound in buckets if bound != math.inf)
        if kind not in ("counter", "gauge", "histogram"):
            raise ValueError(f"a metric is a counter, a gauge or a histogram, not {kind!r}")
        for pattern, word in [(_METRIC_NAME, name), *((_LABEL_NAME, key) for key, _ in pairs)]:
            if not pattern.fullmatch(word):
                raise ValueError(f"{word!r} cannot name a metric or a label; use a name like a_b")
        if list(bounds) != sorted(set(bounds)):
            raise ValueError(f"the buckets of metric {name} must rise, got {list(bounds)}")
        series = (str(name), pairs)
        self._ask(MakeMetric(series, kind, str(description), bounds))
        return Metric(self._connection, kind, series)

    def complete_config(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """A model configuration with every default filled in. The worker needs no protobuf."""
        plain = json.loads(json.dumps(dict(config), default=np.generic.item))
        completed: dict[str, Any] = self._ask(CompleteConfig(plain))
        return completed

    def _ask(self, question: Question) -> Any:
        with self._connection.waiting_on(question):
            return next(Replies(self._connection, question))

    def _call(
        self,
        can_stream: bool,
        model: str,
        inputs: Mapping[str, Any],
        *,
        version: str = "",
        outputs: Sequence[str] = (),
        parameters: Mapping[str, Any] | None = None,
        id: str = "",
    ) -> Replies:
        wanted, given = tuple(map(str, outputs)), dict(parameters or {})
        question = Infer(str(model), str(version), inputs, wanted, given, str(id), can_stream)
        return Replies(self._connection, question)
