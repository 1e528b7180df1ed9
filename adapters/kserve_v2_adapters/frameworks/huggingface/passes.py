"""Which texts share a forward pass. Pure: it knows only their lengths in tokens."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Generic, TypeVar

J = TypeVar("J")

# A pass has a fixed cost of several tokens. So it is worth that much padding, to spare one.
_SPARE_TOKENS = 8
_SPARE_SHARE = 0.04


class PassQueue(Generic[J]):
    """Each pass is led by one job's longest text, and filled with texts of like length from all.

    The oldest job and the one with the fewest tokens left take turns to lead. So a short query
    waits for two passes at most, and no number of them can starve a bulk job.
    """

    def __init__(self, most_tokens: int, most_texts: int) -> None:
        """`most_tokens` counts padding. A longer text runs alone."""
        self._most_tokens, self._most_texts = most_tokens, most_texts
        self._waiting: dict[J, list[tuple[int, int]]] = {}  # lengths and indexes, in rising order
        self._tokens: dict[J, int] = {}
        self._oldest_leads = True

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, job: J, lengths: Sequence[int]) -> None:
        self._waiting[job] = sorted((length, index) for index, length in enumerate(lengths))
        self._tokens[job] = sum(lengths)

    def discard(self, job: J) -> None:
        if job in self._waiting:
            del self._waiting[job], self._tokens[job]

    def take(self) -> list[tuple[J, int]]:
        """The next pass: each text's job, and its index there."""
        self._oldest_leads = not self._oldest_leads
        jobs = list(self._waiting)
        leader = jobs[0] if self._oldest_leads else min(jobs, key=self._tokens.__getitem__)
        width = self._waiting[leader][-1][0]
        room = min(max(self._most_tokens // width, 1), self._most_texts)
        near = []
        for job in jobs:
            texts = self._waiting[job]
            stop = bisect_right(texts, width, key=lambda text: text[0])
            near += [(job, text) for text in texts[max(stop - room, 0) : stop]]
        near.sort(key=lambda each: (-each[1][0], each[0] is not leader))
        taken: list[tuple[J, int]] = []
        padding = 0
        for job, (length, index) in near[:room]:
            padding += width - length
            if padding > _SPARE_TOKENS + _SPARE_SHARE * width * len(taken):
                break
            taken.append((job, index))
            texts = self._waiting[job]
            del texts[bisect_right(texts, (length, index)) - 1]
            self._tokens[job] -= length
            if not texts:
                self.discard(job)
        return taken


def passes_of(lengths: Sequence[int], most_tokens: int, most_texts: int) -> Iterator[list[int]]:
    """The passes of one job on its own, as indexes."""
    queue = PassQueue[None](most_tokens, most_texts)
    queue.add(None, lengths)
    while queue:
        yield [index for _, index in queue.take()]
