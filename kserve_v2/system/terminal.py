"""The terminal that a server shares with its workers, for a debugger."""

import logging
import os
import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def terminal_restored() -> Iterator[None]:
    """A worker that is killed at a debugger's prompt would leave the terminal with no echo."""
    usual = termios.tcgetattr(0) if os.isatty(0) else None
    try:
        yield
    finally:
        with suppress(termios.error):  # It has been closed.
            if usual and usual != termios.tcgetattr(0):
                termios.tcsetattr(0, termios.TCSANOW, usual)


def skip_breakpoints_with_no_input() -> None:
    """pdb would read the end of its input, and fail the call. Any other debugger is left alone."""
    is_pdb = sys.breakpointhook is sys.__breakpointhook__ and "PYTHONBREAKPOINT" not in os.environ
    if is_pdb and os.path.samestat(os.fstat(0), Path(os.devnull).stat()):
        sys.breakpointhook = lambda *_, **__: logging.getLogger("kserve_v2").warning(
            "a breakpoint() was passed over; to stop there, run serve --debug in a terminal"
        )
