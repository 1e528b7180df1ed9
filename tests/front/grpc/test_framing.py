import random
from itertools import accumulate, pairwise

import grpc
import pytest

from kserve_v2.front.grpc.framing import PREFIX, MessageBuffer, status_headers, timeout_seconds


@pytest.fixture(scope="session")
def engine():
    """These tests need no server."""


@pytest.mark.parametrize("seed", range(30))
def test_messages_survive_any_cutting(seed):
    chance = random.Random(seed)
    sizes = [0, 1, 4, 5, 1019, 1023, 1024, 5000]
    sent = [(chance.randbytes(chance.choice(sizes)), chance.random() < 0.5) for _ in range(40)]
    stream = b"".join(PREFIX.pack(flag, len(message)) + message for message, flag in sent)
    buffer, got = MessageBuffer(5000), []
    while stream:
        cuts = [0, *accumulate(chance.choices(sizes, k=chance.randint(1, 4)))]
        buffer.feed([stream[start:stop] for start, stop in pairwise(cuts)])
        stream = stream[cuts[-1] :]
        while (not stream or chance.random() < 0.5) and (message := buffer.take()):
            got.append(message)
    assert (got, buffer.size) == (sent, 0)


def test_each_unit_of_a_timeout():
    seconds = [timeout_seconds(b"2%c" % unit) for unit in b"HMSmun"]
    assert seconds == pytest.approx([7200, 120, 2, 2e-3, 2e-6, 2e-9], rel=1e-9, abs=0)


def test_each_status_has_the_number_that_grpcio_gives_it():
    for code in grpc.StatusCode:
        assert status_headers(code.name, " a b\n ") == [
            (b"grpc-status", b"%d" % code.value[0]),
            (b"grpc-message", b"%20a b%0A%20"),
        ]
