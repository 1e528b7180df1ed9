"""Decodes large bodies off the event loop, so that probes and other callers are still heard."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from kserve_v2.front.codecs.compression import inflate
from kserve_v2.protocol.errors import TooLarge

T = TypeVar("T")

# A thread for each class of size, so that small work never waits behind large.
# More would share the GIL, and only multiply the memory.
_THREADS = {
    most: ThreadPoolExecutor(1, "kserve-v2 decoder") for most in (128 << 10, 2 << 20, 1 << 62)
}


async def decode_in_pool(decode: Callable[[bytes], T], body: bytes, coding: bytes, limit: int) -> T:
    """Inflate, and then decode. If this is cancelled, work that has not begun is dropped."""

    def work(most: int) -> list[T]:
        try:
            whole = inflate(body, coding, min(most, limit)) if body else body
        except TooLarge:
            if most < limit:
                return []  # It belongs to a larger class.
            raise
        return [decode(whole)]

    run = asyncio.get_running_loop().run_in_executor
    try:
        for most, thread in _THREADS.items():
            if len(body) <= most and (decoded := await run(thread, work, most)):
                return decoded[0]
    finally:
        body = b""  # An error's traceback would keep it.
    raise TooLarge(limit)
