"""Keeps each sequence in order, and on one instance. Pure: time is an argument.

A sequence holds a slot of one instance's lane. Only its next request is in that lane's queue,
so a batch never has two requests of one sequence.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import count
from typing import Generic

from kserve_v2.engine.scheduling.policy import BatchQueue, E
from kserve_v2.protocol.schedule import Schedule


@dataclass(eq=False)
class Lane(Generic[E]):
    owner: Hashable
    queue: BatchQueue[E]
    slots_used: int = 0
    freed: list[int] = field(default_factory=list)  # a heap: low slots make short batches


@dataclass(eq=False)
class Sequence(Generic[E]):
    id: int | str
    serial: int
    lane: Lane[E] | None = None
    slot: int = 0
    backlog: deque[E] = field(default_factory=deque)
    is_open: bool = True  # whether it takes requests that do not start it anew
    offered: bool = False  # the head of the backlog is in the lane's queue
    running: bool = False


class SequenceQueue(Generic[E]):
    """`on_release` hears of each sequence that gives up its slot."""

    def __init__(
        self,
        slots: int,
        idle_seconds: float,
        new_queue: Callable[[], BatchQueue[E]],
        on_release: Callable[[Sequence[E]], None],
    ) -> None:
        self.lanes: dict[Hashable, Lane[E]] = {}
        self._slots = slots
        self._idle_seconds = idle_seconds
        self._new_queue = new_queue
        self._on_release = on_release
        self._serials = count(1)
        self._by_id: dict[int | str, Sequence[E]] = {}
        self._of_entry: dict[E, tuple[Sequence[E], Schedule]] = {}
        self._without_slot: deque[Sequence[E]] = deque()
        self._idle: dict[Sequence[E], float] = {}  # when each expires, in rising order

    def __len__(self) -> int:
        return len(self._by_id)

    def is_open(self, id: int | str) -> bool:
        return id in self._by_id and self._by_id[id].is_open

    def entries(self) -> list[E]:
        return list(self._of_entry)

    def add(self, entry: E, schedule: Schedule) -> None:
        """The entry starts a sequence, or belongs to one that is open."""
        sequence = self._by_id.get(schedule.sequence_id)
        if sequence is None:
            sequence = Sequence(schedule.sequence_id, next(self._serials))
            self._by_id[sequence.id] = sequence
            self._without_slot.append(sequence)
        sequence.is_open = not schedule.sequence_end
        sequence.backlog.append(entry)
        self._of_entry[entry] = sequence, schedule
        self._idle.pop(sequence, None)
        self._offer(sequence)
        self._assign_slots()

    def started(self, entry: E) -> Sequence[E]:
        """The entry has been taken from its lane's queue."""
        sequence, _ = self._of_entry.pop(entry)
        sequence.backlog.popleft()
        sequence.offered, sequence.running = False, True
        return sequence

    def returned(self, sequence: Sequence[E], now: float) -> None:
        sequence.running = False
        self._settle(sequence, now)

    def remove(self, entry: E, now: float) -> list[E]:
        """The entry will never run. Returns those that depended on it, which are removed too."""
        if entry not in self._of_entry:
            return []
        sequence, schedule = self._of_entry[entry]
        position = sequence.backlog.index(entry)
        self._withdraw(sequence, position)
        return self.break_off(sequence, now, position, schedule.sequence_end)

    def break_off(
        self, sequence: Sequence[E], now: float, position: int = 0, had_ended: bool = False
    ) -> list[E]:
        """Remove the entries from this position up to the sequence's next start."""
        backlog, lost = sequence.backlog, []
        while position < len(backlog) and not self._of_entry[backlog[position]][1].sequence_start:
            lost.append(self._withdraw(sequence, position))
        if position == len(backlog) and not had_ended:
            sequence.is_open = False
        self._settle(sequence, now)
        return lost

    def close(self, id: int | str, now: float) -> None:
        """What it has queued still runs, but it takes no more."""
        if sequence := self._by_id.get(id):
            sequence.is_open = False
            self._settle(sequence, now)

    def expire(self, now: float) -> float:
        """Drop the sequences that have been idle too long. Returns when the next one will be."""
        while self._idle:
            sequence, due = next(iter(self._idle.items()))
            if due > now:
                return due
            self._release(sequence)
        return math.inf

    def open_lane(self, owner: Hashable) -> None:
        self.lanes[owner] = Lane(owner, self._new_queue())
        self._assign_slots()

    def close_lane(self, owner: Hashable) -> list[E]:
        """Its sequences have lost their state. Returns their entries, which are removed."""
        lane, lost = self.lanes.pop(owner), []
        for sequence in [each for each in self._by_id.values() if each.lane is lane]:
            while sequence.backlog:
                lost.append(self._withdraw(sequence, 0))
            self._release(sequence)
        return lost

    def _withdraw(self, sequence: Sequence[E], position: int) -> E:
        entry = sequence.backlog[position]
        if sequence.lane and sequence.offered and not position:
            sequence.lane.queue.remove(entry)
            sequence.offered = False
        del sequence.backlog[position], self._of_entry[entry]
        return entry

    def _settle(self, sequence: Sequence[E], now: float) -> None:
        if self._by_id.get(sequence.id) is not sequence or sequence.running:
            return
        if sequence.backlog:
            self._offer(sequence)
        elif sequence.is_open:
            self._idle.setdefault(sequence, now + self._idle_seconds)
        else:
            self._release(sequence)

    def _offer(self, sequence: Sequence[E]) -> None:
        if sequence.lane and not sequence.offered and not sequence.running:
            sequence.offered = True
            sequence.lane.queue.add(sequence.backlog[0])

    def _release(self, sequence: Sequence[E]) -> None:
        del self._by_id[sequence.id]
        self._idle.pop(sequence, None)
        if sequence.lane is None:
            self._without_slot.remove(sequence)
            return
        sequence.lane.slots_used -= 1
        heapq.heappush(sequence.lane.freed, sequence.slot)
        self._on_release(sequence)
        self._assign_slots()

    def _assign_slots(self) -> None:
        while self._without_slot and self.lanes:
            lane = min(self.lanes.values(), key=lambda lane: lane.slots_used)
            if lane.slots_used == self._slots:
                return
            sequence = self._without_slot.popleft()
            sequence.lane = lane
            sequence.slot = heapq.heappop(lane.freed) if lane.freed else lane.slots_used
            lane.slots_used += 1
            self._offer(sequence)
