"""Bounds the memory of request bodies that are still arriving, or waiting to be decoded."""

from kserve_v2.protocol.errors import Unavailable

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


def too_many_uploads() -> Unavailable:
    return Unavailable("the server is receiving too many large requests at once; try again later")
