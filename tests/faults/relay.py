"""A network that passes only so many bytes one way, so that a real gRPC client stalls."""

import socket
import threading
from contextlib import contextmanager, suppress

from harness import Client


@contextmanager
def stalling_relay(server, allowance):
    """Yields an address for one connection, and the events `stalled` and `resume`."""
    stalled, resume = threading.Event(), threading.Event()

    def pump(source, sink, left):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
                left -= len(data)
                if left < 0:
                    stalled.set()
                    resume.wait()

    def relay():
        with suppress(OSError), listener.accept()[0] as client:
            threading.Thread(target=pump, args=(upstream, client, 1 << 60), daemon=True).start()
            pump(client, upstream, allowance)

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(("127.0.0.1", server.grpc_port)) as upstream,
    ):
        threading.Thread(target=relay, daemon=True).start()
        try:
            yield Client(0, listener.getsockname()[1]), stalled, resume
        finally:
            with suppress(OSError):
                upstream.shutdown(socket.SHUT_RDWR)
            resume.set()
