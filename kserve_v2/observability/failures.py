"""Gives each failed call an id, which its caller and the log both get."""

import asyncio
import logging
import re
import secrets
from time import monotonic

from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import RawHeaders

log = logging.getLogger("kserve_v2")

HEADER = "x-request-id"
MAX_LINES_A_SECOND = 100
# What is safe in a header and in metadata. Another id is logged, beside one that we make.
_PLAIN_ID = re.compile(r"[\w.:=+/-]{1,128}", re.A)


class _RateLimit:
    """A flood of failures must not become a flood of lines, on top of the overload."""

    def __init__(self) -> None:
        self._second = self._count = 0

    def take(self) -> bool:
        if (second := int(monotonic())) != self._second:
            self._close(self._second)
            self._second = second
        self._count += 1
        if self._count == MAX_LINES_A_SECOND + 1:  # There may be no later failure to close it.
            asyncio.get_running_loop().call_later(1.1, self._close, second)
        return self._count <= MAX_LINES_A_SECOND

    def _close(self, second: int) -> None:
        if second == self._second:
            if self._count > MAX_LINES_A_SECOND:
                log.warning("%d more failures were not logged", self._count - MAX_LINES_A_SECOND)
            self._count = 0


_rate_limits = {logging.INFO: _RateLimit(), logging.WARNING: _RateLimit()}


def report_failure(error: ServingError, headers: RawHeaders, own_id: str = "") -> tuple[str, str]:
    """Returns the id, and the message for the caller.

    The id is the caller's header, or else the request's own id, or else a new one. The message
    names only the first: other callers may compare it with what their model raised.
    """
    given = [value.decode("latin-1") for name, value in headers if name == b"x-request-id"]
    id = next(filter(_PLAIN_ID.fullmatch, [*given, own_id]), None) or secrets.token_hex(8)
    level = logging.INFO if error.status < 500 or error.status == 503 else logging.WARNING
    if _rate_limits[level].take():
        also = f" (id {own_id[:128]!r})" if own_id not in ("", id) else ""
        facts = {"request_id": id, "status": error.status}
        log.log(
            level,
            "request %s%s failed with %d: %.2000s",
            id,
            also,
            error.status,
            error,
            extra=facts,
        )
    return id, f"{error} (request {id})" if id in given else str(error)
