"""A template imports a framework once, and forks the workers that then share its memory.

It never learns which model a worker is for. A request is only the worker's descriptors, and the
first of them is the socket on which the template reports how that worker ended.
"""

import ctypes
import gc
import logging
import os
import pkgutil
import select
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

_MOST_DESCRIPTORS = 5


def preload(modules: Sequence[str]) -> None:
    """A name like "module:function" is also called."""
    gc.disable()  # Imports leave little garbage, and are quicker without the searches for it.
    for name in modules:
        with suppress(Exception):  # A worker that needs it meets the same error, and explains it.
            found = pkgutil.resolve_name(name if ":" in name else f"{name}:")
            if callable(found):
                found()
    logging.root.handlers.clear()  # One that an import has added would keep ours out.
    gc.freeze()  # A collection writes to every object, which would copy its page.
    gc.enable()


def fork_on_request(requests: int) -> list[int]:
    """Returns only in a new worker, with its descriptors."""
    repairs = list(_openblas_repairs())
    descriptors = _serve(socket.socket(fileno=requests))
    _reseed()
    for repair in repairs:
        repair()
    return descriptors


def _serve(requests: socket.socket) -> list[int]:
    statuses: dict[int, int] = {}  # by each worker's pid
    woken, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    poll = select.poll()
    poll.register(requests, select.POLLIN)
    poll.register(woken, select.POLLIN)
    with requests, woken, waker:
        while True:
            if woken.fileno() in dict(poll.poll()):
                woken.recv(1 << 16)
                while statuses and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                    if status := statuses.pop(ended[0], None):
                        _report(status, f"exit {os.waitstatus_to_exitcode(ended[1])}")
                continue
            asked, descriptors, _, _ = socket.recv_fds(requests, 1, _MOST_DESCRIPTORS)
            if not asked:
                os._exit(0)
            try:
                if not (pid := os.fork()):
                    break
                statuses[pid] = descriptors[0]
            except OSError as error:
                _report(descriptors[0], f"error {error}")
            for descriptor in descriptors[1:]:
                os.close(descriptor)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for status in statuses.values():
        os.close(status)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, True)
    return descriptors


def _report(status: int, line: str) -> None:
    with suppress(OSError):  # The server has given that worker up.
        os.write(status, f"{line}\n".encode())
    os.close(status)


def _reseed() -> None:
    """Python's own `random` does this by itself."""
    if random := sys.modules.get("numpy.random"):
        random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _openblas_repairs() -> Iterator[Callable[[], object]]:
    """OpenBLAS stops its threads for a fork, and starts them again when it needs them.

    Version 0.3.30 can deadlock there (its issue 5520). Setting their number starts them safely.
    """
    maps = Path("/proc/self/maps")
    lines = maps.read_bytes().splitlines() if maps.exists() else []
    for file in {line.split(maxsplit=5)[-1] for line in lines if b"openblas" in line}:
        for prefix, suffix in product(("openblas", "scipy_openblas"), ("", "64_")):
            with suppress(AttributeError, OSError):
                library = ctypes.CDLL(os.fsdecode(file), os.RTLD_NOLOAD)
                config, count, start = (
                    library[f"{prefix}_{name}{suffix}"]
                    for name in ("get_config", "get_num_threads", "set_num_threads")
                )
                config.restype = ctypes.c_char_p
                if b"0.3.30" in config():
                    yield partial(start, count())
