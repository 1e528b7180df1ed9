"""Bounds what one ModelStreamInfer holds: its unanswered requests, and its waiting replies."""

import asyncio
from collections import deque

from kserve_v2.engine.unsent_replies import UnsentReplies
from kserve_v2.front.grpc.engine import Rpc
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import InferResponse
from kserve_v2.protocol.tensors import bytes_held

# At either of these the stream is not read, which holds its sender back.
MAX_OPEN_REQUESTS, MAX_OPEN_BYTES = 256, 64 << 20


class OpenRequests:
    def __init__(self) -> None:
        self._count = self._bytes = 0
        self._one_ended = asyncio.Event()

    async def wait_for_room(self) -> None:
        while self._count >= MAX_OPEN_REQUESTS or self._bytes >= MAX_OPEN_BYTES:
            self._one_ended.clear()
            await self._one_ended.wait()

    def add(self, size: int) -> None:
        self._count += 1
        self._bytes += size

    def remove(self, size: int) -> None:
        self._count -= 1
        self._bytes -= size
        self._one_ended.set()


class WaitingReplies(asyncio.Queue[InferResponse | ServingError]):
    """One request's replies. Each counts as unsent until the engine takes it over."""

    def __init__(self, rpc: Rpc, unsent: UnsentReplies) -> None:
        super().__init__()
        self.bytes_sent, self.drop = rpc.bytes_sent, rpc.drop
        self._unsent = unsent
        self._sizes: deque[int] = deque()

    def put_nowait(self, item: InferResponse | ServingError) -> None:
        outputs = None if isinstance(item, ServingError) else item.outputs
        self._sizes.append(bytes_held(outputs or {}))
        self._unsent.hold(self, sum(self._sizes))
        super().put_nowait(item)

    def hand_over(self) -> None:
        self._sizes.popleft()
        self._unsent.hold(self, sum(self._sizes))

    def close(self) -> None:
        self._unsent.hold(self, 0)
