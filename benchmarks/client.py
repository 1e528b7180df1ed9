"""An HTTP load client for what h2load cannot do: Poisson arrivals, and bodies that differ."""

import select
import socket
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from itertools import cycle

import httptools
import numpy as np
from calls import Call, Failed
from servers import Started
from tables import Record

PATIENCE_SECONDS = 60


class Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.parser = httptools.HttpResponseParser(self)
        self.due = 0.0
        self.answered = False

    def on_message_complete(self) -> None:
        if (status := self.parser.get_status_code()) != 200:
            raise Failed(f"status {status} under load")
        self.answered = True


class Pool:
    """Connections with one request in flight at most. It sends the calls round and round."""

    def __init__(self, connections: list[Connection], calls: Sequence[Call]) -> None:
        self.idle = deque(connections)
        self.in_flight = 0
        self.latencies: list[float] = []
        self._requests = cycle([_on_the_wire(call) for call in calls])
        self._by_descriptor = {each.socket.fileno(): each for each in connections}
        self._poller = select.epoll()
        for descriptor in self._by_descriptor:
            self._poller.register(descriptor, select.EPOLLIN)

    def send(self, due: float) -> None:
        connection = self.idle.popleft()  # in rotation, so that none idles until it is closed
        connection.due, connection.answered = due, False
        connection.socket.sendall(next(self._requests))
        self.in_flight += 1

    def receive(self, timeout: float) -> None:
        # A few at a time, so that a whole batch of replies does not hold up the next send.
        for descriptor, _ in self._poller.poll(timeout, 8):
            connection = self._by_descriptor[descriptor]
            if not (data := connection.socket.recv(65536)):
                raise Failed("the server closed a connection")
            try:
                connection.parser.feed_data(data)
            except httptools.HttpParserError as error:
                raise Failed(str(error.__context__ or error)) from error
            if connection.answered:
                self.latencies.append(time.perf_counter() - connection.due)
                self.in_flight -= 1
                self.idle.append(connection)

    def drain(self) -> None:
        deadline = time.perf_counter() + PATIENCE_SECONDS
        while self.in_flight:
            if time.perf_counter() > deadline:
                raise Failed(f"{self.in_flight} requests got no reply")
            self.receive(0.1)

    def warm_up(self) -> None:
        """A request on each connection, so that accepting them is not measured."""
        while self.idle:
            self.send(0)
        self.drain()
        self.latencies.clear()

    def figures(self, began: float) -> Record:
        count, seconds = len(self.latencies), time.perf_counter() - began
        p50, p99 = (np.percentile(self.latencies, [50, 99]) * 1000).tolist()
        return {"requests": count, "per_second": count / seconds, "p50_ms": p50, "p99_ms": p99}

    def close(self) -> None:
        self._poller.close()
        for connection in self._by_descriptor.values():
            connection.socket.close()


def closed_loop(server: Started, calls: Sequence[Call], connections: int, seconds: float) -> Record:
    with _pool(server, calls, connections) as pool:
        pool.warm_up()
        used, began = server.cpu_seconds(), time.perf_counter()
        while time.perf_counter() < began + seconds:
            while pool.idle:
                pool.send(time.perf_counter())
            pool.receive(0.1)
        pool.drain()
        figures = pool.figures(began)
        return figures | {"cpu_ms": (server.cpu_seconds() - used) / figures["requests"] * 1000}


def open_loop(server: Started, call: Call, rate: float, seconds: float, seed: int) -> Record:
    """A latency runs from when its request was due, so no stall on either side can hide."""
    gaps = np.random.default_rng(seed).exponential(1 / rate, max(1, round(rate * seconds)))
    offsets, lags = gaps.cumsum().tolist(), []
    with _pool(server, [call], 512) as pool:
        pool.warm_up()
        counts = server.rows_and_calls()
        began = time.perf_counter()
        for offset in offsets:
            due = began + offset
            pool.receive(0)
            # It spins, as a sleep is coarser than the gaps.
            while (now := time.perf_counter()) < due or not pool.idle:
                if now > due + PATIENCE_SECONDS:
                    raise Failed("the server stopped answering")
                pool.receive(0)
            lags.append(now - due)
            pool.send(due)
        pool.drain()
        return pool.figures(began) | {
            "lag_p99_ms": float(np.percentile(lags, 99)) * 1000,
            "batch": server.mean_batch_since(counts),
        }


def _pool(server: Started, calls: Sequence[Call], size: int) -> closing[Pool]:
    return closing(Pool([Connection(server.http_port) for _ in range(size)], calls))


def _on_the_wire(call: Call) -> bytes:
    headers = call.headers | {"Host": "127.0.0.1", "Content-Length": len(call.body)}
    lines = [f"POST {call.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode() + call.body
