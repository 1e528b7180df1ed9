import os
import pty
import termios
from concurrent.futures import ThreadPoolExecutor

from harness import serve, wait_for

MODEL = "def predict(x: int) -> list[int]:\n    y = [x]\n    breakpoint()\n    return y"


def test_a_breakpoint_reads_the_servers_terminal_and_no_timeout_ends_it(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "model.toml").write_text("timeout_ms = 0.001\nqueue_timeout_ms = 0.001")
    keyboard, terminal = pty.openpty()
    usual = termios.tcgetattr(terminal)
    with (
        ThreadPoolExecutor() as callers,
        serve(tmp_path, "--name=m", "--debug", stdin=terminal) as server,
    ):
        reply = callers.submit(server.request, "POST", "/predictions/m", {"x": 2})
        wait_for(lambda: "(Pdb)" in server.log, "the debugger's prompt")
        os.write(keyboard, b"y.append(x * 21)\ncontinue\n")
        assert reply.result().json == [2, 42]
        # As a worker that is killed at its prompt leaves it.
        termios.tcsetattr(terminal, termios.TCSANOW, [*usual[:3], 0, *usual[4:]])
    assert termios.tcgetattr(terminal) == usual


def test_without_the_flag_a_breakpoint_is_passed_over_with_a_warning(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    with serve(tmp_path, "--name=m") as server:
        assert server.request("POST", "/predictions/m", {"x": 2}).json == [2]
        wait_for(lambda: "--debug" in server.log, "the warning")
