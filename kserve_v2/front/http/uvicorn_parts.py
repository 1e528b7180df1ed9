"""What a Connection hands to uvicorn in place of uvicorn's own parts."""

import asyncio
from collections.abc import Callable, Sized

from uvicorn.protocols.http.flow_control import FlowControl

_MOST_PIPELINED = 32


class DirectCycle:
    """uvicorn's record of a request, so that its draining and pipelining work."""

    response_started = response_complete = disconnected = False

    def __init__(self, keep_alive: bool) -> None:
        self.keep_alive = keep_alive

    @property
    def message_event(self) -> "DirectCycle":
        return self

    def set(self) -> None:
        pass


class BoundedFlow(FlowControl):
    """uvicorn's own reads on after each reply, however many requests are already waiting."""

    def __init__(self, transport: asyncio.Transport, pipeline: Sized) -> None:
        super().__init__(transport)
        self._pipeline = pipeline

    def resume_reading(self) -> None:
        if self.read_paused and len(self._pipeline) < _MOST_PIPELINED:
            super().resume_reading()


class ReplyTransport:
    """A transport that leaves it to the connection how to close."""

    def __init__(self, transport: asyncio.Transport, close: Callable[[], None]) -> None:
        self.write, self.is_closing, self.close = transport.write, transport.is_closing, close
