"""A fault is a small named function, with the routes that it is on and the checks that it trips."""

from collections.abc import Callable
from dataclasses import dataclass

FAULTS = {}


@dataclass(frozen=True)
class Fault:
    name: str
    routes: tuple
    trips: tuple
    meddle: Callable
    model: str = "echo_fp32"  # the one that its checks run on
    grpc_options: tuple = ()  # for the proxy's gRPC server

    def __call__(self, call):
        return self.meddle(call) if any(map(call.is_for, self.routes)) else None


def fault(routes, *trips, name=None, **settings):
    """The function is a layer of the proxy: it edits the call, or returns a reply of its own."""

    def register(meddle):
        key = name or meddle.__name__
        assert key not in FAULTS, key
        several = (routes,) if isinstance(routes, str) else routes
        FAULTS[key] = Fault(key, several, trips, meddle, **settings)
        return meddle

    return register


def reply_fault(routes, *trips, **settings):
    """The function takes a call and its successful reply. It edits that, or returns another."""
    return _after_forwarding(True, routes, trips, settings)


def error_fault(routes, *trips, **settings):
    """The same, for a reply that is an error."""
    return _after_forwarding(False, routes, trips, settings)


def _after_forwarding(ok, routes, trips, settings):
    def register(edit):
        @fault(routes, *trips, **{"name": edit.__name__} | settings)
        def meddle(call):
            reply = call.forward()
            return (reply.ok == ok and edit(call, reply)) or reply

        return edit

    return register
