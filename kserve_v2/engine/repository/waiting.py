"""The calls that wait for a model to load. Their bodies are decoded only once it has."""

import math
from collections.abc import Callable
from time import monotonic

from kserve_v2.api.settings import Settings
from kserve_v2.api.source import ModelSource
from kserve_v2.engine.scheduling.scheduler import MAX_QUEUE_BYTES, queue_full
from kserve_v2.engine.scheduling.timer import Timer
from kserve_v2.protocol.errors import ServingError, Unavailable, as_serving_error, quoted
from kserve_v2.protocol.messages import Handle

MOST_WAITING = 8192  # for all models together


class WaitingCall:
    """Once it has gone on, it stands for the handle that `resume` gave."""

    _handle: Handle | None = None

    def __init__(
        self,
        resume: Callable[[], Handle | None],
        fail: Callable[[ServingError], None],
        size: int = 0,
        timeout: object = 0,
    ) -> None:
        self.size, self.arrived = size, monotonic()
        # The request's own parameter, in microseconds. A bad one is refused when it is decoded.
        self.timeout = timeout / 1e6 if type(timeout) is int and 0 < timeout < 1 << 63 else math.inf
        self.leave: Callable[[WaitingCall], None] = lambda _: None
        self._callbacks: tuple[Callable[[], Handle | None], Callable[[ServingError], None]] | None
        self._callbacks = resume, fail

    def end(self, error: ServingError | None) -> None:
        if self._callbacks is None:  # Another caller's outcome has cancelled it.
            return
        resume, fail = self._callbacks
        self.cancel()
        try:
            self._handle = fail(error) if error else resume()
        except Exception as fault:
            fail(as_serving_error(fault))

    def cancel(self) -> None:
        if self._callbacks:
            self._callbacks = None
            self.leave(self)
        elif self._handle:
            self._handle.cancel()

    def acknowledge(self) -> None:
        if self._handle:
            self._handle.acknowledge()


class Totals:
    calls = bytes = 0


class LoadQueue:
    """One model's. It has the bounds of that model's own queue, from when those are known."""

    def __init__(self, name: str, totals: Totals) -> None:
        self._name = name
        self._totals = totals
        self._calls: dict[WaitingCall, None] = {}  # in the order of their arrival
        self._settings, self._reads_timeouts = Settings(), False
        self._timer = Timer(self._expire)

    def add(self, call: WaitingCall) -> None:
        totals = self._totals
        if len(self._calls) >= self._settings.max_queue_size:
            raise queue_full(self._name, len(self._calls))
        is_heavy = totals.calls and totals.bytes + call.size > MAX_QUEUE_BYTES
        if is_heavy or totals.calls >= MOST_WAITING:
            raise Unavailable("too many requests are waiting for models to load; try again later")
        self._calls[call], call.leave = None, self._remove
        totals.calls += 1
        totals.bytes += call.size
        self._timer.set(self._due(call))

    def follow(self, source: ModelSource) -> None:
        keys = ("max_queue_size", "queue_timeout_ms", "on_queue_timeout", "allow_timeout_override")
        self._settings = Settings(**{k: v for k, v in source.settings.items() if k in keys})
        is_reserved = not source.dialect.free_parameters
        self._reads_timeouts = is_reserved and self._settings.allow_timeout_override
        self._expire()

    def end(self, error: ServingError | None = None) -> None:
        """All go on in this turn of the loop, so that no later request overtakes them."""
        self._timer.clear()
        for call in list(self._calls):
            call.end(error)

    def _remove(self, call: WaitingCall) -> None:
        del self._calls[call]
        self._totals.calls -= 1
        self._totals.bytes -= call.size

    def _due(self, call: WaitingCall) -> float:
        if self._settings.on_queue_timeout == "delay":
            return math.inf
        most = self._settings.queue_timeout_ms / 1000 or math.inf
        return call.arrived + (min(most, call.timeout) if self._reads_timeouts else most)

    def _expire(self) -> None:
        now = monotonic()
        for call in list(self._calls):
            if now < (due := self._due(call)):
                self._timer.set(due)
                continue
            fault = (
                f"Request timeout expired: model {quoted(self._name)} is still loading after the "
                "request's own timeout or the model's queue_timeout_ms "
                f"({(due - call.arrived) * 1000:.6g} ms); the load goes on, so try again"
            )
            call.end(Unavailable(fault))
