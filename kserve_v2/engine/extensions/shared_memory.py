"""The system shared memory extension.

Regions are read and written as files, never mapped: a client that shrank a mapped one would
crash the server.
"""

import os
import stat
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any

from kserve_v2.protocol.datatypes import BY_DTYPE, Array
from kserve_v2.protocol.errors import InvalidRequest, NotFound, quoted
from kserve_v2.protocol.messages import REGION, InferRequest, Parameters
from kserve_v2.protocol.tensors import from_raw, to_raw

SIZE, OFFSET = "shared_memory_byte_size", "shared_memory_offset"
MAX_REGIONS = 512
MAX_REQUEST_BYTES = 0x7FFFF000  # the most that Linux reads in one call
_FOLDER = Path("/dev/shm")


@dataclass(frozen=True)
class _Region:
    key: str
    file: FileIO
    offset: int
    size: int


@dataclass(frozen=True)
class Span:
    """A tensor's place. It keeps its region open, so a request outlives an unregister call."""

    owner: str
    parameters: Parameters
    region: _Region
    start: int
    size: int

    def read(self) -> bytes:
        data = os.pread(self.region.file.fileno(), self.size, self.start)
        if len(data) < self.size:
            raise self._shrunk()
        return data

    def write(self, array: Array) -> Parameters:
        """Returns the output's parameters."""
        data, descriptor = to_raw(array), self.region.file.fileno()
        if len(data) > self.size:
            raise InvalidRequest(
                f"{self.owner}: it has {len(data)} bytes, but {SIZE} is {self.size}"
            )
        if os.fstat(descriptor).st_size < self.start + len(data):
            raise self._shrunk()
        written = 0
        while written < len(data):
            written += os.pwrite(descriptor, memoryview(data)[written:], self.start + written)
        return self.parameters | {SIZE: len(data)}

    def _shrunk(self) -> InvalidRequest:
        return InvalidRequest(f"{self.owner}: its shared memory has shrunk since it was registered")


class SharedMemory:
    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled and _FOLDER.is_dir()
        self._regions: dict[str, _Region] = {}

    def register(self, name: str, key: Any, offset: Any, size: Any) -> None:
        if not self.enabled:
            raise InvalidRequest("shared memory is off; start the server with --allow-client-shm")
        if name in self._regions:
            raise InvalidRequest(
                f"region {quoted(name)} is already registered; unregister it first"
            )
        if not name or len(self._regions) >= MAX_REGIONS:
            raise InvalidRequest(f"a region needs a name, and there may be {MAX_REGIONS} at most")
        for field, value in (("offset", offset), ("byte_size", size)):
            if type(value) is not int or value < 0:
                raise InvalidRequest(f'"{field}" must be a count of bytes, got {quoted(value)}')
        file = _open(key)
        if offset + size > (whole := os.fstat(file.fileno()).st_size):
            file.close()
            raise InvalidRequest(
                f"region {quoted(name)}: offset {offset} and byte_size {size} reach past the end "
                f"of {quoted(key)}, which has {whole} bytes"
            )
        self._regions[name] = _Region(key, file, offset, size)

    def unregister(self, name: str) -> None:
        """With no name, all."""
        for each in [name] if name else list(self._regions):
            self._regions.pop(each, None)

    def status(self, name: str) -> list[dict[str, Any]]:
        if name and name not in self._regions:
            raise NotFound(f"no shared memory region {quoted(name)} is registered")
        return [
            {"name": each, "key": region.key, "offset": region.offset, "byte_size": region.size}
            for each, region in self._regions.items()
            if each == name or not name
        ]

    def read_inputs(self, request: InferRequest, regions: dict[str, Parameters]) -> None:
        total = 0
        for name, dtype, shape in request.form.inputs:
            if name in regions:
                span = self.span(f"input {quoted(name)}", regions[name])
                if (total := total + span.size) > MAX_REQUEST_BYTES:
                    fault = f"a request may read {MAX_REQUEST_BYTES} bytes at most"
                    raise InvalidRequest(fault, 413)
                request.inputs[name] = from_raw(name, BY_DTYPE[dtype], shape, span.read())
        request.wire_size += total

    def span(self, owner: str, given: Parameters) -> Span:
        """Check a tensor's parameters against its region."""
        region, size, offset = (
            self._regions.get(given[REGION]),
            given.get(SIZE),
            given.get(OFFSET, 0),
        )
        if region is None:
            hint = "register it first" if self.enabled else "the server needs --allow-client-shm"
            raise InvalidRequest(
                f"{owner}: no shared memory region {quoted(given[REGION])}; {hint}"
            )
        if type(size) is not int or type(offset) is not int or min(size, offset) < 0:
            raise InvalidRequest(f"{owner}: {SIZE} and {OFFSET} must be counts of bytes")
        if offset + size > region.size:
            raise InvalidRequest(
                f"{owner}: {size} bytes from offset {offset} reach past the end of shared memory "
                f"region {quoted(given[REGION])}, which has {region.size}"
            )
        return Span(owner, given, region, region.offset + offset, size)


def take_regions(by_tensor: dict[str, Parameters]) -> dict[str, Parameters]:
    """Remove the parameters that place tensors in shared memory, and return them."""
    return {
        name: {key: parameters.pop(key) for key in (REGION, SIZE, OFFSET) if key in parameters}
        for name, parameters in by_tensor.items()
        if REGION in parameters
    }


def _open(key: Any) -> FileIO:
    name = key.lstrip("/") if type(key) is str else ""
    fault = InvalidRequest(
        f"cannot open the shared memory {quoted(key)}; give a POSIX name, like /input, "
        "of a segment that exists and that the server's user may read and write"
    )
    if not name or "/" in name:
        raise fault
    try:
        descriptor = os.open(_FOLDER / name, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
    except (OSError, ValueError):
        raise fault from None
    file = FileIO(descriptor, "r+")
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        file.close()
        raise fault
    return file
