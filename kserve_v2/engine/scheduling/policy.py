"""Which requests run together, and when. Pure: time is an argument."""

import math
from bisect import insort
from collections import deque
from collections.abc import Collection, Hashable
from itertools import count
from typing import Generic, TypeAlias, TypeVar

_LOOKAHEAD = 16  # how many requests that do not fit a batch may be passed over
_GAPS_WAITED = 2  # in gaps between arrivals
_LEVEL = 1 << 60  # A turn counts from its level times this; a demoted one, from half more.


class Entry:
    """A waiting request. With `rows` 0 it runs whole and alone. A lower level goes first."""

    def __init__(self, key: Hashable, rows: int, arrived: float, level: int = 0) -> None:
        self.key = key
        self.level = level
        self.rows = rows
        self.arrived = arrived
        self.taken = 0
        self.turn = 0


E = TypeVar("E", bound=Entry)
# Each request in a batch, with the start and stop of the rows that it brings.
Batch: TypeAlias = list[tuple[E, int, int]]


class ArrivalEstimator:
    """Judges from recent traffic whether another request is about to arrive."""

    def __init__(self, max_delay: float) -> None:
        self._max_delay = max_delay
        self._present = 0
        self._overlaps = 0  # in the current run of overlapping arrivals
        self._gap = 0.0
        self._last_event = self._last_crowded = -math.inf

    def arrive(self, now: float) -> None:
        if self._present:
            gap = now - self._last_event
            self._gap = (3 * self._gap + gap) / 4 if self._overlaps else gap
            self._overlaps += 1
            self._last_crowded = now
        elif now - self._last_crowded > _GAPS_WAITED * self._gap:
            self._overlaps = 0
        self._present += 1
        self._last_event = now

    def leave(self, now: float, count: int) -> None:
        if self._present > 1:
            self._last_crowded = now
        self._present -= count
        self._last_event = now  # A caller who has been answered tends to come back.

    def waited_in_vain(self) -> None:
        if self._present == 1:
            self._overlaps = 0

    def worth_waiting_until(self, arrived: float) -> float:
        if self._overlaps < 2 or self._gap > self._max_delay:
            return -math.inf
        return min(arrived + self._max_delay, self._last_event + _GAPS_WAITED * self._gap)


class BatchQueue(Generic[E]):
    """Requests wait in a queue per key. The queue whose head has the earliest turn goes first."""

    def __init__(
        self,
        max_rows: int,
        max_delay: float = 0.0,
        *,
        fixed_delay: bool = False,
        preferred: Collection[int] = (),
        merge: bool = True,
    ) -> None:
        self._max_rows = max_rows
        self._merge = merge
        delay = max_delay if max_rows and merge else 0.0
        self._arrivals = ArrivalEstimator(delay) if delay and not fixed_delay else None
        self._fixed_delay = delay if fixed_delay else 0.0
        self._preferred = frozenset(preferred if max_rows and merge else ())
        self._queues: dict[Hashable, deque[E]] = {}
        self._turns = count()

    def __bool__(self) -> bool:
        return bool(self._queues)

    def entries(self) -> list[E]:
        return [entry for queue in self._queues.values() for entry in queue]

    def add(self, entry: E) -> None:
        if self._arrivals:
            self._arrivals.arrive(entry.arrived)
        queue = self._queues.get(entry.key)
        if queue and not entry.level and queue[-1].turn < _LEVEL // 2:  # The usual case.
            entry.turn = next(self._turns)
            queue.append(entry)
        else:
            self._insert(entry, entry.level * _LEVEL)

    def demote(self, entry: E) -> None:
        """Behind all of its level that have not been demoted, now and to come."""
        self.remove(entry)
        self._insert(entry, entry.level * _LEVEL + _LEVEL // 2)

    def remove(self, entry: E) -> None:
        queue = self._queues[entry.key]
        queue.remove(entry)
        if not queue:
            del self._queues[entry.key]

    def answered(self, now: float, count: int = 1) -> None:
        """Requests that were added have ended, in whatever way."""
        if self._arrivals:
            self._arrivals.leave(now, count)

    def take(self, now: float) -> Batch[E] | float:
        """For a free instance and a queue that is not empty: a batch, or when to ask again."""
        queues = self._queues.values()
        queue = min(queues, key=_head_turn) if len(queues) > 1 else next(iter(queues))
        if self._arrivals and not self._is_full(queue):
            due = self._arrivals.worth_waiting_until(queue[0].arrived)
            if now < due:
                full = [each for each in queues if self._is_full(each)]
                if not full:
                    return due
                queue = min(full, key=_head_turn)
            else:
                self._arrivals.waited_in_vain()
        room = self._max_rows
        if self._fixed_delay or self._preferred:
            due, room = self._plan(queue, now)
            if now < due:
                return due
        key = queue[0].key
        batch = self._fill(queue, room)
        if not queue:
            del self._queues[key]
        return batch

    def _insert(self, entry: E, first_turn: int) -> None:
        entry.turn = first_turn + next(self._turns)
        queue = self._queues.get(entry.key)
        if queue is None:
            queue = self._queues[entry.key] = deque()
        if queue and queue[-1].turn > entry.turn:
            insort(queue, entry, key=lambda each: each.turn)
        else:
            queue.append(entry)

    def _plan(self, queue: deque[E], now: float) -> tuple[float, int]:
        """When the queue's next batch goes, and how many rows it may have.

        The largest preferred size that can be made goes at once, until the delay has run out.
        """
        rows = best = 0
        oldest, closed = now, len(self._queues) > 1
        for entry in queue:
            if not entry.rows or rows + entry.rows - entry.taken > self._max_rows:
                closed = True
                break
            rows += entry.rows - entry.taken
            best = rows if rows in self._preferred else best
            oldest = min(oldest, entry.arrived)
        due = oldest + self._fixed_delay
        if best and not (self._fixed_delay and now >= due):
            return now, best
        full = closed or rows >= max(self._preferred, default=self._max_rows)
        return now if full else due, self._max_rows

    def _is_full(self, queue: deque[E]) -> bool:
        rows = 0
        for entry in queue:
            rows += entry.rows - entry.taken
            if rows >= self._max_rows or entry.taken or not entry.rows:
                return True
        return False

    def _fill(self, queue: deque[E], room: int) -> Batch[E]:
        head = queue.popleft()
        start = head.taken
        head.taken = min(head.rows, start + self._max_rows)
        batch = [(head, start, head.taken)]
        if head.taken < head.rows:
            self._insert(head, head.level * _LEVEL)  # Its next part goes behind those waiting.
        room = room - (head.taken - start) if head.rows and self._merge else 0
        passed_over: list[E] = []
        while room and queue:
            entry = queue.popleft()
            start, stop = entry.taken, entry.rows
            if stop - start <= room:
                batch.append((entry, start, stop))
                room -= stop - start
                continue
            passed_over.append(entry)
            if len(passed_over) == _LOOKAHEAD:
                break
        if passed_over:
            queue.extendleft(reversed(passed_over))
        return batch


def _head_turn(queue: deque[E]) -> int:
    return queue[0].turn
