"""Relays between the server and the children that a model forks, as `multiprocessing` does.

A child has none of the threads that read the worker's sockets, so it gets a socket of its own.
"""

import socket
import threading
from typing import Any

import numpy as np

from kserve_v2.api.questions import UpdateMetric
from kserve_v2.ipc.messages import Answers, Cancel, Credit, InferReply
from kserve_v2.protocol.datatypes import Array
from kserve_v2.worker.channel import ServerChannel


class Forks:
    def __init__(self, server: ServerChannel) -> None:
        self._server = server
        self._askers: dict[int, ServerChannel] = {}  # by the number of each open question
        self._forking = threading.Lock()

    def before(self) -> None:
        self._forking.acquire()
        self._ends = socket.socketpair()

    def in_child(self) -> ServerChannel:
        parents, own = self._ends
        parents.close()
        return ServerChannel(own, own, None)

    def in_parent(self) -> None:
        try:
            own, childs = self._ends
            childs.close()
        finally:
            self._forking.release()
        child = ServerChannel(own, own, None)

        def forward(message: Any, blobs: list[Any]) -> None:
            if isinstance(message, Cancel):
                self._askers.pop(message.number, None)
            elif not isinstance(message, Credit | UpdateMetric):
                self._askers[message.number] = child
            self._server.tell(message, _as_arrays(blobs))

        def cancel_the_rest() -> None:
            for number, asker in self._askers.copy().items():
                if asker is child:
                    forward(Cancel(number), [])

        child.listen(forward, cancel_the_rest)

    def pass_on(self, message: Answers, blobs: list[Any]) -> bool:
        """Whether the answer was a child's."""
        if child := self._askers.get(message.number):
            if not isinstance(message, InferReply) or message.final:
                self._askers.pop(message.number, None)
            child.tell(message, _as_arrays(blobs))
        return child is not None


def _as_arrays(blobs: list[Any]) -> list[Array]:
    return [np.frombuffer(blob, np.uint8) for blob in blobs]
