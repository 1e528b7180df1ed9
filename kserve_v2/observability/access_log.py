"""A log line for each inference call, over any transport."""

import logging
from collections.abc import Callable
from time import monotonic
from typing import Any

from kserve_v2.observability.logs import ACCESS, request_id
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import Handle, InferRequest, InferResponse
from kserve_v2.protocol.target import Caller, Target

log = logging.getLogger(ACCESS)
Infer = Callable[[str, str, Caller, str], Handle]


def with_access_log(infer: Infer) -> Infer:
    """A wrapper, so that a server without the log pays nothing for it."""

    def logged(name: str, version: str, caller: Caller, chosen: str = "") -> Handle:
        call = _LoggedCall(name, version, caller)
        try:
            call.handle = infer(name, version, call, chosen)
        except Exception as error:
            call.end(error.status if isinstance(error, ServingError) else 500)
            raise
        return call

    return logged


class _LoggedCall:
    """It stands between the caller and the service, in both directions."""

    handle: Handle

    def __init__(self, name: str, version: str, caller: Caller) -> None:
        self._name, self._version, self._caller = name, version, caller
        self.can_stream, self.transport = caller.can_stream, caller.transport
        self._began, self._is_over = monotonic(), False
        self._id = ""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._caller, name)

    def decode(self, target: Target) -> InferRequest:
        request = self._caller.decode(target)
        self._id = request_id(request.headers, request.id)
        return request

    def on_response(self, response: InferResponse) -> None:
        self._version, self._id = response.model_version, self._id or response.id[:128]
        self._caller.on_response(response)
        if response.final:
            self.end(200)

    def on_error(self, error: ServingError) -> None:
        self.end(error.status)
        self._caller.on_error(error)

    def cancel(self) -> None:
        self.end(499)
        self.handle.cancel()

    def acknowledge(self) -> None:
        self.handle.acknowledge()

    def end(self, status: int) -> None:
        if self._is_over:
            return
        self._is_over, took = True, round((monotonic() - self._began) * 1000, 2)
        model = f"{self._name}/{self._version}".removesuffix("/")[:256]
        facts = {"model": model, "status": status, "transport": self.transport, "duration_ms": took}
        facts |= {"request_id": self._id} if self._id else {}
        log.info("%s call answered with %d in %s ms", self.transport, status, took, extra=facts)
