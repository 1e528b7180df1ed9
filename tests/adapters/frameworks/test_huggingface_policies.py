"""The parts of the Hugging Face adapter that need no model."""

from hypothesis import given
from hypothesis import strategies as st

from kserve_v2_adapters.frameworks.huggingface.generation.text_stream import TextStream
from kserve_v2_adapters.frameworks.huggingface.passes import PassQueue

JOBS = st.lists(st.lists(st.integers(1, 80), min_size=1, max_size=20), min_size=1, max_size=5)
TEXTS = st.text("ab é𝄞", min_size=1, max_size=3)


@given(JOBS, st.integers(1, 200), st.integers(1, 8))
def test_each_text_runs_once_in_a_pass_within_the_limits(jobs, most_tokens, most_texts):
    queue, seen = PassQueue(most_tokens, most_texts), []
    for job, lengths in enumerate(jobs):
        queue.add(job, lengths)
    while queue:
        taken = queue.take()
        lengths = [jobs[job][index] for job, index in taken]
        padded = max(lengths) * len(lengths)
        assert len(lengths) == 1 or (padded <= most_tokens and len(lengths) <= most_texts)
        assert padded - sum(lengths) <= 8 + 0.04 * padded
        seen += taken
    assert sorted(seen) == [(j, i) for j, job in enumerate(jobs) for i in range(len(job))]


def test_callers_share_a_pass():
    queue = PassQueue(512, 32)
    for job, length in enumerate([9, 9, 200, 9]):
        queue.add(job, [length])
    assert sorted(queue.take()) == [(0, 0), (1, 0), (3, 0)]


def test_queries_overtake_bulk_jobs_and_do_not_starve_them():
    queue, order = PassQueue(200, 32), []
    for bulk in ("first", "second"):
        queue.add(bulk, [200] * 3)
    for query in range(6):
        queue.add(query, [5])
        two = [job for _ in range(2) for job, _ in queue.take()]
        two.remove(query)
        order += two
    assert order == ["first"] * 3 + ["second"] * 3


@given(st.text("ab é𝄞", max_size=20), st.lists(TEXTS, max_size=2), st.sampled_from(["", "é a"]))
def test_the_pieces_are_the_text_up_to_its_first_stop(text, stops, before):
    def decode(tokens):
        return bytes(tokens).decode(errors="replace")

    stream, pieces = TextStream(decode, list(before.encode()), stops), []
    for token in text.encode():
        pieces += [] if stream.has_stopped else [stream.add(token)]
    starts = (text[:size] for size in range(len(text) + 1))
    made = next((each for each in starts if any(stop in each for stop in stops)), text)
    expected = made[: min((made.find(stop) for stop in stops if stop in made), default=None)]
    assert "".join(pieces) + stream.end() == expected
