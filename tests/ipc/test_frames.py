import os
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kserve_v2.ipc import arena
from kserve_v2.ipc.encodings import NATIVE, PORTABLE
from kserve_v2.ipc.frames import Framer, pack, unpack


def connected(shared):
    if not shared:
        return Framer(), Framer()
    descriptor = arena.create_arena()
    ends = Framer(arena.Arena(descriptor, 0)), Framer(arena.Arena(descriptor, 1))
    os.close(descriptor)
    return ends


def framed(end, **tensors):
    blobs = []
    return end.encode(pack(tensors, blobs), blobs)


@given(
    st.booleans(), st.lists(st.integers(0, 9000), min_size=1, max_size=6), st.integers(999, 99999)
)
def test_tensors_arrive_whole_however_the_bytes_are_cut(shared, sizes, step):
    sender, receiver = connected(shared)
    sent = [np.arange(2 * size).reshape(2, size).T + n for n, size in enumerate(sizes)]
    stream = b"".join(framed(sender, x=x, s=np.array([b"a\0"], object)) for x in sent)
    cuts = (stream[at : at + step] for at in range(0, len(stream), step))
    received = [unpack(*frame) for cut in cuts for frame in receiver.feed(cut)]
    assert [each["x"].tolist() for each in received] == [x.tolist() for x in sent]
    assert all(each["x"].flags.writeable and each["s"][0] == b"a\0" for each in received)


def test_a_python_without_memfd_create_has_an_arena_too(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with os.fdopen(arena.create_arena(), "rb") as memory:
        assert os.fstat(memory.fileno()).st_size == 2 * arena.LANE_BYTES
        assert not os.get_inheritable(memory.fileno())


@pytest.mark.parametrize("megabytes", [1, 40])
def test_large_tensors_reuse_the_arena_and_stay_valid(megabytes):
    sender, receiver = connected(shared=True)
    kept = []
    for value in range(8):
        frame = framed(sender, x=np.full(megabytes << 20, value, np.uint8))
        assert len(frame) < 200
        kept += [unpack(*each)["x"] for each in receiver.feed(frame)]
        list(sender.feed(receiver.encode("taken")))
    assert [(x.min(), x.max()) for x in kept] == [(value, value) for value in range(8)]


def test_a_full_arena_falls_back_on_the_socket(monkeypatch):
    monkeypatch.setattr(arena, "LANE_BYTES", 1 << 20)
    sender, receiver = connected(shared=True)
    frames = [framed(sender, x=np.full(700_000, value, np.uint8)) for value in (1, 2)]
    assert len(frames[0]) < 200 < 700_000 < len(frames[1])
    assert [unpack(*each)["x"].mean() for each in receiver.feed(b"".join(frames))] == [1, 2]


PLAIN = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@settings(max_examples=25)
@given(PLAIN)
def test_both_encodings_give_a_message_back(message):
    for encoding in (NATIVE, PORTABLE):
        end = Framer(None, encoding)
        assert list(end.feed(end.encode([message, bytearray(b"a")]))) == [([message, b"a"], [])]


def test_a_portable_message_cannot_make_the_server_import():
    with pytest.raises(pickle.UnpicklingError, match="only plain values"):
        PORTABLE.loads(pickle.dumps(np.float64(1)))
