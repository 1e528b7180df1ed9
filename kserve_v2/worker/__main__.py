"""A worker process. Its arguments are descriptors; its model's source arrives on stdin."""

import fcntl
import os
import pickle
import signal
import socket
import sys
from typing import NoReturn

from kserve_v2.observability.logs import configure_logging
from kserve_v2.system.cpus import yield_to_running_threads
from kserve_v2.system.limits import keep_freed_memory
from kserve_v2.worker.channel import ServerChannel
from kserve_v2.worker.runner import Runner


def main() -> NoReturn:
    descriptors = [int(argument) for argument in sys.argv[1:]]
    lifeline, work, control, *arena = descriptors
    del sys.argv[1:]  # Some models parse the command line.
    _die_with_the_server(lifeline)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    keep_freed_memory()
    yield_to_running_threads()
    source, log_settings = pickle.load(sys.stdin.buffer)
    configure_logging(log_settings, f"{source.name}/{source.version}")
    channel = ServerChannel(
        socket.socket(fileno=work), socket.socket(fileno=control), next(iter(arena), None)
    )
    Runner(source, channel).run(on_server_gone=lambda: os.killpg(0, signal.SIGKILL))
    sys.exit(0)


def _die_with_the_server(lifeline: int) -> None:
    """Have Linux kill this process group when the server's end of the pipe closes.

    That needs no Python to run, so it works while a model holds the GIL, and it takes the
    model's own children too. Elsewhere, the control thread does it.
    """
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


if __name__ == "__main__":
    main()
