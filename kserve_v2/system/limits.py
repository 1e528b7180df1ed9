"""Tunes the allocator of a process, and raises its limit of open files."""

import ctypes
import os
import resource
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MOST_FILES = 1 << 16
_KEPT_BYTES, _MAPPED_FROM = 16 << 20, 4 << 20


def keep_freed_memory(one_heap: bool = False) -> None:
    """glibc gives a tensor's pages back at once, and faulting them in again costs more than
    all the rest of a large request. With one heap, what other threads free serves the loop too."""
    if not any(name.startswith("MALLOC_") and "THRESHOLD" in name for name in os.environ):
        with suppress(AttributeError, OSError):
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_THRESHOLD, _MAPPED_FROM)
            mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
            if one_heap:
                mallopt(_M_ARENA_MAX, 1)


def allow_many_files() -> None:
    """The usual soft limit of 1,024 would let that many idle connections shut out the rest."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_FILES)), hard))
