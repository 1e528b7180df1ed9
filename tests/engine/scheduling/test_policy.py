from hypothesis import given
from hypothesis import strategies as st

from kserve_v2.engine.scheduling.policy import BatchQueue, Entry


def add(queue, rows=1, key="a", at=0.0):
    entry = Entry(key, rows, at)
    queue.add(entry)
    return entry


def who(batch):
    return [entry for entry, _, _ in batch]


def crowded(max_delay, gap=1.0, max_rows=8):
    """A queue that holds three requests, which arrived a gap apart and are all unanswered."""
    queue = BatchQueue(max_rows, max_delay)
    for index in range(3):
        add(queue, at=index * gap)
    return queue


def test_the_limit_counts_rows():
    queue = BatchQueue(8)
    first, second, third = add(queue, 5), add(queue, 3), add(queue, 1)
    assert queue.take(0) == [(first, 0, 5), (second, 0, 3)]
    assert queue.take(0) == [(third, 0, 1)]
    assert not queue


def test_a_misfit_holds_nobody_up_and_goes_next():
    queue = BatchQueue(8)
    first, misfit, third = add(queue), add(queue, key="b"), add(queue)
    assert who(queue.take(0)) == [first, third]
    add(queue)
    assert who(queue.take(0)) == [misfit]


def test_a_request_too_big_for_the_room_left_is_passed_over_once():
    queue = BatchQueue(8)
    first, big, small = add(queue, 4), add(queue, 6), add(queue, 4)
    assert who(queue.take(0)) == [first, small]
    add(queue, 4)
    assert who(queue.take(0)) == [big]


def test_a_large_requests_parts_take_turns_with_other_callers():
    queue = BatchQueue(8)
    large, other = add(queue, 20), add(queue, key="b")
    assert queue.take(0) == [(large, 0, 8)]
    assert who(queue.take(0)) == [other]
    late = add(queue, 2)
    assert queue.take(0) == [(large, 8, 16)]
    assert queue.take(0) == [(late, 0, 2), (large, 16, 20)]


def test_an_unbatched_request_runs_alone():
    queue = BatchQueue(0, max_delay=5)
    first, second = add(queue, 0, None), add(queue, 0, None)
    assert [who(queue.take(0)), who(queue.take(0))] == [[first], [second]]


def test_a_caller_on_its_own_never_waits():
    queue = BatchQueue(8, max_delay=500)
    for step in range(20):
        entry = add(queue, rows=1 + step % 7, at=step / 1000)
        assert who(queue.take(step / 1000)) == [entry]
        queue.answered(step / 1000 + 0.0005)


def test_overlapping_arrivals_wait_for_two_gaps():
    queue = crowded(max_delay=500)
    assert queue.take(2) == 4
    assert len(queue.take(4)) == 3


def test_the_delay_is_a_ceiling():
    assert crowded(max_delay=3).take(2) == 3


def test_nobody_waits_for_company_that_would_come_too_late():
    assert len(crowded(max_delay=0.5).take(2)) == 3


def test_a_full_batch_does_not_wait():
    assert len(crowded(max_delay=500, max_rows=3).take(2)) == 3


def test_a_full_batch_passes_one_that_waits():
    queue = crowded(max_delay=500)
    full = add(queue, 8, "b", at=3)
    assert who(queue.take(3)) == [full]


def test_a_lone_caller_after_a_crowd_does_not_wait():
    queue = crowded(max_delay=500)
    for _ in queue.take(4):
        queue.answered(5)
    entry = add(queue, at=8)
    assert who(queue.take(8)) == [entry]


@given(
    st.integers(1, 9),
    st.lists(st.none() | st.tuples(st.integers(1, 30), st.sampled_from("abc")), max_size=60),
    st.sampled_from([0, 3, 1000]),
)
def test_every_row_runs_once_in_order_within_the_limit(limit, steps, max_delay):
    queue, ran, now = BatchQueue(limit, max_delay), {}, 0

    def take():
        batch = queue.take(now)
        if not isinstance(batch, list):
            assert now < batch <= min(each.arrived for each in queue.entries()) + max_delay
            return
        assert 0 < sum(stop - start for _, start, stop in batch) <= limit
        assert len({entry.key for entry in who(batch)}) == 1
        for entry, start, stop in batch:
            assert entry.rows > limit or (start, stop) == (0, entry.rows)
            ran[entry] += range(start, stop)

    for now, step in enumerate(steps):
        if step:
            ran[add(queue, *step, at=now)] = []
        elif queue:
            take()
    now += max_delay
    while queue:
        take()
    assert all(seen == list(range(entry.rows)) for entry, seen in ran.items())


def test_a_fixed_delay_holds_a_part_batch_even_for_a_lone_caller():
    queue = BatchQueue(8, 5, fixed_delay=True)
    entry = add(queue, 3, at=1)
    assert queue.take(2) == 6
    assert who(queue.take(6)) == [entry]


def test_a_full_or_closed_batch_does_not_wait_out_a_fixed_delay():
    for second in ({"rows": 5}, {"rows": 6}, {"key": "b"}):
        queue = BatchQueue(8, 5, fixed_delay=True)
        first = add(queue, 3)
        add(queue, **second)
        assert who(queue.take(0))[0] is first


def test_the_largest_preferred_size_goes_at_once_and_a_late_batch_takes_all():
    for now, size in ((0, 4), (5, 5)):
        queue = BatchQueue(8, 5, fixed_delay=True, preferred=[2, 4, 8])
        for _ in range(5):
            add(queue)
        assert len(queue.take(now)) == size


def test_without_merging_each_request_runs_alone():
    queue = BatchQueue(8, 5, merge=False)
    entries = [add(queue), add(queue)]
    assert [who(queue.take(0)) for _ in entries] == [[each] for each in entries]


@given(st.lists(st.tuples(st.integers(1, 3), st.sampled_from("ab"), st.booleans()), min_size=1))
def test_levels_go_in_order_and_the_demoted_go_last_in_theirs(requests):
    queue = BatchQueue(1)
    entries = {Entry(key, 1, 0.0, level): late for level, key, late in requests}
    for entry, late in entries.items():
        queue.add(entry)
        if late:
            queue.demote(entry)
    taken = [who(queue.take(0))[0] for _ in entries]
    assert taken == sorted(entries, key=lambda entry: (entry.level, entries[entry]))
