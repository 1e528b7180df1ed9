"""Decodes large bodies off the event loop, so that probes and other callers are still heard."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

SLOW_BYTES = 4 << 20
# One at a time: more would share the GIL, and only multiply the memory.
_thread = ThreadPoolExecutor(1, "kserve-v2 decoder")


def decode_in_pool(decode: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    return asyncio.get_running_loop().run_in_executor(_thread, decode, *arguments)
