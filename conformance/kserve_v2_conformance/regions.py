"""A region of shared memory, registered for the length of a check."""

import ipaddress
import mmap
import os
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.shared_memory import SharedMemory
from typing import Any
from urllib.parse import urlsplit

from kserve_v2_conformance.tester import Tester
from kserve_v2_conformance.verdicts import Failure, Skip
from kserve_v2_conformance.wires.base import HTTP
from kserve_v2_conformance.wires.extensions import register_region, unregister_region
from kserve_v2_conformance.wires.grpc import grpc_address

PAGE = mmap.PAGESIZE
# A server that overruns a region, or adds its offset twice, stays within what it has mapped.
SIZE = PAGE + 1024


@dataclass(frozen=True)
class Region:
    name: str
    start: int
    memory: Any  # a view of the whole object

    @property
    def place(self) -> dict[str, Any]:
        return {"key": f"/{self.name}", "offset": self.start, "byte_size": SIZE}

    def span(self, size: int, offset: int = 0) -> dict[str, Any]:
        """The parameters of a tensor that lies there."""
        parameters = {"shared_memory_region": self.name, "shared_memory_byte_size": size}
        return parameters | ({"shared_memory_offset": offset} if offset else {})

    def write(self, raw: bytes, offset: int = 0) -> None:
        self.memory[self.start + offset :][: len(raw)] = raw

    def read(self, size: int, offset: int = 0) -> bytes:
        return bytes(self.memory[self.start + offset :][:size])


@contextmanager
def registered(t: Tester, start: int = 0) -> Iterator[Region]:
    address = t.http.host if t.wire.transport == HTTP else grpc_address(t.server.options)[0]
    if os.name != "posix" or not is_loopback(address):
        raise Skip("shared memory needs a server on this machine, at a loopback address")
    name = f"conformance_{secrets.token_hex(8)}"
    try:
        shared = SharedMemory(name, create=True, size=3 * PAGE)
    except OSError as error:
        raise Skip(f"this machine gives no shared memory ({error.strerror})") from None
    with closing(shared):
        region = Region(name, start, shared.buf)
        try:
            # A loopback port may lead to a container or a tunnel, or to another user's process.
            if not (reply := register_region(t.wire, name, **region.place)).ok:
                raise Skip(f"the server cannot use this machine's shared memory ({reply.status})")
            yield region
        finally:
            shared.unlink()
            with suppress(Failure):
                unregister_region(t.wire, name)
            t.wire.last_command = None  # It would name a region that is gone.


def is_loopback(address: str) -> bool:
    host = urlsplit(f"//{address}").hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
