"""Shared memory for large tensors: a memfd, so no /dev/shm limit and nothing left by a crash."""

import ctypes
import mmap
import os

import numpy as np

from kserve_v2.protocol.datatypes import Array

LANE_BYTES = 256 << 20  # address space only; a page takes memory once it is written
_STEP_BYTES = 2 << 20
_KEPT_BYTES = 8 << 20  # pages past this are given back after each use
_MFD_CLOEXEC = 1


def create_arena() -> int | None:
    """A descriptor for both ends to map, or None where the system has no such thing."""
    try:
        # Pythons that are built for an old glibc, such as conda's, have no `os.memfd_create`.
        descriptor: int = ctypes.CDLL(None).memfd_create(b"kserve-v2", _MFD_CLOEXEC)
    except (AttributeError, OSError):
        return None
    if descriptor < 0:
        return None
    try:
        os.ftruncate(descriptor, 2 * LANE_BYTES)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


class Arena:
    """One end's view: it writes to its own lane, and copies out of the other's.

    Each end tells the other how many tensors it has `taken`. A lane starts over when all are.
    """

    def __init__(self, descriptor: int, lane: int) -> None:
        self._map = mmap.mmap(descriptor, 2 * LANE_BYTES)
        self._own, self._other = lane * LANE_BYTES, (1 - lane) * LANE_BYTES
        self._used = 0
        self._written = 0
        self.taken = 0
        self.taken_by_other = 0

    def put(self, array: Array) -> int | None:
        """Where the array now lies, or None if there is no room."""
        if self.taken_by_other == self._written:
            self._used = 0
        offset = self._used
        if offset + array.nbytes > LANE_BYTES:
            return None
        np.ndarray(array.shape, array.dtype, self._map, self._own + offset)[...] = array
        self._used += -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        self._written += 1
        return offset

    def take(self, offset: int, size: int) -> Array:
        source = np.frombuffer(self._map, np.uint8, size, self._other + offset)
        kept = min(max(_KEPT_BYTES - offset, 0), size)
        copy = np.empty(size, np.uint8)
        copy[:kept] = source[:kept]
        for start in range(kept, size, _STEP_BYTES):  # so that the two are never both whole
            stop = min(start + _STEP_BYTES, size)
            copy[start:stop] = source[start:stop]
            self._map.madvise(mmap.MADV_REMOVE, self._other + offset + start, stop - start)
        self.taken += 1
        return copy
