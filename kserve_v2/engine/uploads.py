"""Bounds the memory of request bodies that are still arriving, or waiting to be decoded."""

import io

from kserve_v2.protocol.errors import TooLarge, Unavailable

# A body this small is always read, so that large uploads cannot shut out the rest.
FREE_BYTES = 64 << 10


class Uploads:
    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self._held = 0

    def hold(self, before: int, now: int) -> int:
        """Change one body's share, and return it. Raises Unavailable if there is no room."""
        if now > before and self._held + now - before > self.most_bytes:
            raise too_many_uploads()
        self._held += now - before
        return now


class Upload:
    """One body that arrives in pieces, with its share of the room."""

    def __init__(self, room: Uploads, limit: int) -> None:
        self._room, self._limit = room, limit
        self._buffer = io.BytesIO()  # It grows in place, and gives its bytes with no copy.
        self._share = 0

    def add(self, piece: bytes) -> None:
        if (size := self._buffer.tell() + len(piece)) > self._limit:
            raise TooLarge(self._limit)
        if size > FREE_BYTES:
            self._share = self._room.hold(self._share, size)
        self._buffer.write(piece)

    def take(self) -> bytes:
        """Its share stays until `release`."""
        body, self._buffer = self._buffer.getvalue(), io.BytesIO()
        return body

    def release(self) -> None:
        self._share, self._buffer = self._room.hold(self._share, 0), io.BytesIO()


def too_many_uploads() -> Unavailable:
    return Unavailable("the server is receiving too many large requests at once; try again later")
