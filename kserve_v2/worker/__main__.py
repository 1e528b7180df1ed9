"""A template process, and each worker that it forks.

The arguments are a lifeline and a socket for requests, as descriptors, and the modules to import.
"""

import atexit
import fcntl
import os
import pickle
import select
import signal
import socket
import sys
import threading

from kserve_v2.ipc.start import encoding_for
from kserve_v2.observability.logs import configure_logging
from kserve_v2.system.cpus import yield_to_running_threads
from kserve_v2.system.limits import keep_freed_memory
from kserve_v2.worker.channel import ServerChannel
from kserve_v2.worker.runner import Runner
from kserve_v2.worker.template import fork_on_request, preload

_AS_WORKER = "--worker"


def main() -> None:
    arguments, sys.argv[1:] = sys.argv[1:], []  # Some models parse the command line.
    keep_freed_memory()
    yield_to_running_threads()
    if arguments[0] == _AS_WORKER:
        _work(*map(int, arguments[1:]))
        return
    lifeline, requests = map(int, arguments[:2])
    _die_with_the_server(lifeline)
    is_safe = sys.platform == "linux"  # Apple's libraries do not survive a fork,
    preload(arguments[2:] if is_safe else ())
    is_safe = is_safe and threading.active_count() == 1  # and neither does a thread.
    descriptors = fork_on_request(requests)
    os.close(lifeline)
    if not is_safe:
        os.execv(sys.executable, [*sys.orig_argv[:5], _AS_WORKER, *map(str, descriptors)])
    _work(*descriptors)
    if any(not name.startswith("kserve_v2") for name in arguments[2:]):
        # Taking a shared framework apart would first copy nearly all of its memory.
        atexit._run_exitfuncs()
        os._exit(0)


def _work(status: int, lifeline: int, work: int, control: int, arena: int | None = None) -> None:
    os.setsid()
    _die_with_the_server(lifeline)
    for descriptor in filter(None, (status, lifeline, work, control, arena)):
        os.set_inheritable(descriptor, False)
    os.write(status, b"pid %d\n" % os.getpid())
    with os.fdopen(status, "rb", closefd=False) as stream:
        source, log_settings = pickle.load(stream)
    configure_logging(log_settings, f"{source.name}/{source.version}")
    channel = ServerChannel(
        socket.socket(fileno=work), socket.socket(fileno=control), arena, encoding_for(source)
    )
    Runner(source, channel).run(on_server_gone=lambda: os.killpg(0, signal.SIGKILL))


def _die_with_the_server(lifeline: int) -> None:
    """Have Linux kill this process group when the server's end of the lifeline closes.

    That needs no Python to run, so it works while a model holds the GIL, and it takes the
    model's own children too. Elsewhere, the control thread does it.
    """
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    poll = select.poll()
    poll.register(lifeline, select.POLLIN)
    if poll.poll(0):  # It has closed already.
        os._exit(1)


if __name__ == "__main__":
    main()
