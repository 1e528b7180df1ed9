"""Claims ports early, so that a taken one is reported before any model loads."""

import errno
import socket

from kserve_v2.protocol.errors import LoadError


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen(host: str, port: int, flag: str) -> socket.socket:
    try:
        choices = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        family, *_, place = min(choices, key=lambda choice: choice[0])  # IPv4 first
        return socket.create_server(place, family=family, backlog=2048, dualstack_ipv6=host == "::")
    except OSError as error:
        raise cannot_listen(host, port, flag, error) from None


def cannot_listen(host: str, port: int, flag: str, error: OSError) -> LoadError:
    where = f"cannot listen on {address(host, port)}"
    if error.errno == errno.EADDRINUSE:
        return LoadError(f"{where}: the port is in use; stop what has it, or choose with {flag}")
    return LoadError(f"{where}: {error.strerror or error}; check --host and {flag}")
