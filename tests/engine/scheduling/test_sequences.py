"""Whatever happens, a sequence runs in order, in one slot, and never past a lost request."""

import math
import random
from itertools import count

import pytest

from kserve_v2.engine.scheduling.policy import BatchQueue, Entry
from kserve_v2.engine.scheduling.sequences import SequenceQueue
from kserve_v2.protocol.schedule import Schedule

SLOTS, IDLE = 2, 10


class Request(Entry):
    def __init__(self, id, before, end):
        super().__init__("key", 1, 0.0)
        self.schedule = Schedule(0, 0, id, before is None, end)
        self.before = before
        self.seat = None  # where it ran


class World:
    """Drives the queue as a scheduler does, and checks each thing that it says."""

    def __init__(self, seed):
        self.rng, self.now, self.names = random.Random(seed), 0.0, count()
        self.queue = SequenceQueue(SLOTS, IDLE, lambda: BatchQueue(SLOTS), self.released)
        self.last, self.waiting, self.running, self.holders = {}, [], {}, {}
        self.ran = 0
        self.open_lane()

    def released(self, sequence):
        assert self.holders.pop((sequence.lane.owner, sequence.slot), sequence) is sequence

    def submit(self):
        id = self.rng.choice([1, 2, 3, 4, "1", "a"])
        goes_on = self.queue.is_open(id) and self.rng.random() < 0.9
        before = self.last[id] if goes_on else None
        assert not (before and before.schedule.sequence_end)
        request = self.last[id] = Request(id, before, end=self.rng.random() < 0.25)
        self.waiting.append(request)
        self.queue.add(request, request.schedule)

    def run(self):
        for owner, lane in self.queue.lanes.items():
            if lane.queue:  # An instance may run several calls at once.
                batch = [request for request, _, _ in lane.queue.take(self.now)]
                call = self.running[owner, next(self.names)] = []
                for request in batch:
                    call.append(self.start(request, owner))

    def start(self, request, owner):
        id = request.schedule.sequence_id
        assert request is next(each for each in self.waiting if each.schedule.sequence_id == id)
        sequence = self.queue.started(request)
        self.waiting.remove(request)
        request.seat = owner, sequence.slot, sequence.serial
        assert request.before is None or request.before.seat == request.seat
        assert 0 <= sequence.slot < SLOTS
        assert self.holders.setdefault((owner, sequence.slot), sequence) is sequence
        assert all(other.id != id for call in self.running.values() for other in call)
        self.ran += 1
        return sequence

    def finish(self):
        if self.running:
            for sequence in self.running.pop(self.rng.choice(list(self.running))):
                self.queue.returned(sequence, self.now)

    def lose(self, requests):
        for request in requests:
            self.waiting.remove(request)

    def cancel_waiting(self):
        if self.waiting:
            request = self.rng.choice(self.waiting)
            self.lose([request, *self.queue.remove(request, self.now)])

    def cancel_running(self):
        for call in list(self.running.values())[:1]:
            self.lose(self.queue.break_off(self.rng.choice(call), self.now))

    def close(self):
        self.queue.close(self.rng.choice([1, "a"]), self.now)

    def wait(self):
        self.now += self.rng.choice([1, 4, IDLE])
        assert self.queue.expire(self.now) > self.now

    def open_lane(self):
        if len(self.queue.lanes) < 2:
            self.queue.open_lane(next(self.names))

    def kill_lane(self):
        for owner in list(self.queue.lanes)[:1]:
            self.running = {key: call for key, call in self.running.items() if key[0] != owner}
            self.lose(self.queue.close_lane(owner))


@pytest.mark.parametrize("seed", range(40))
def test_sequences_stay_whole_and_all_ends_empty(seed):
    world = World(seed)
    events = [world.submit] * 8 + [world.run, world.finish] * 6 + [world.wait, world.open_lane] * 2
    events += [world.cancel_waiting, world.cancel_running, world.close, world.kill_lane]
    for _ in range(1500):
        world.rng.choice(events)()
        assert set(world.queue.entries()) == set(world.waiting)
    world.open_lane()
    for _ in range(len(world.waiting) + 3):
        world.run()
        while world.running:
            world.finish()
        world.now += IDLE
        world.queue.expire(world.now)
    assert world.ran > 50
    assert not world.waiting and not world.holders and not len(world.queue)
    assert world.queue.expire(world.now) == math.inf


def test_the_idle_time_counts_from_the_last_answer():
    world = World(0)
    request = Request(1, None, end=False)
    world.waiting.append(request)
    world.queue.add(request, request.schedule)
    world.run()
    assert world.queue.expire(100) == math.inf
    world.now = 100
    world.finish()
    assert world.queue.expire(109) == 110 and world.queue.is_open(1)
    assert world.queue.expire(110) == math.inf and not world.queue.is_open(1)
