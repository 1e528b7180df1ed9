"""Standard error is a pipe that nobody reads."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from harness import COMMAND, FREE_PORTS, Client, tensor, wait_for, write_model

NOISY = """
    import logging

    class Noisy(Model):
        inputs = [TensorSpec("x", "INT32", [-1])]
        outputs = [TensorSpec("y", "INT32", [-1])]

        def predict(self, inputs, context):
            for _ in range(inputs["x"][0]):
                logging.warning("noise %s", "." * 1000)
            return {"y": inputs["x"]}
"""
BURST = """
import logging, sys
from kserve_v2.observability.logs import configure_logging
configure_logging({})
for number in range(int(sys.argv[1])):
    logging.warning("line %d %s", number, "." * 1000)
print("done", flush=True)
"""
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def test_the_server_and_its_workers_keep_serving_and_still_stop(tmp_path):
    write_model(tmp_path / "worker", NOISY)
    write_model(tmp_path / "front", NOISY, 'isolation = "thread"')
    with subprocess.Popen([*COMMAND, "serve", tmp_path, *FREE_PORTS], **PIPES) as process:
        try:
            banner = ""
            while "\nReady" not in banner:
                banner += (line := process.stdout.readline())
                assert line, process.stderr.read()
            server = Client(
                *map(int, re.findall(r"(?m)^  (?:REST|gRPC|Metrics) +\S*:(\d+)", banner))
            )
            for name in ("worker", "front"):
                assert server.post(name, tensor("x", "INT32", [3000])).data == {"y": [3000]}
            assert server.get("/nowhere").status == 404  # which the event loop logs
            assert server.get("/v2/health/live").status == 200
            assert 1500 < server.metric("kserve_v2_log_lines_dropped_total") < 3000
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


def burst(count):
    """Its log, read only once every line has been logged."""
    with subprocess.Popen([sys.executable, "-c", BURST, str(count)], **PIPES) as process:
        try:
            with ThreadPoolExecutor(1) as thread:
                done = thread.submit(process.stdout.readline)
                try:
                    wait_for(done.done, "the lines to be logged")
                finally:
                    if not done.done():
                        process.kill()
            return process.stderr.read()
        finally:
            process.kill()


def test_waiting_lines_are_written_at_exit():
    assert re.findall(r"line (\d+) \.{1000}\n", burst(500)) == list(map(str, range(500)))


def test_each_line_is_written_or_counted():
    log = burst(5000)
    dropped = sum(map(int, re.findall(r"WARNING (\d+) log lines were dropped", log)))
    assert log.count(" line ") + dropped == 5000
    assert len(log) < 2 << 20
