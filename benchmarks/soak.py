"""Mixed traffic under reloads and worker kills: is every answer right, and is nothing leaked?"""

import argparse
import asyncio
import json
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import grpc
import psutil
import uvloop
from soak_calls import INFER, Grpc, Http2, Rest, Wrong, json_body

CALLERS = 64
MOST_GROWTH_MB, MOST_MORE_DESCRIPTORS = 10, 8
# Shares of a thousand requests.
MOSTLY_REST = {
    "rest json": 520,
    "rest binary": 330,
    "rest malformed": 30,
    "rest raising": 1,
    "rest cancelled": 10,
    "grpc unary": 90,
    "grpc malformed": 5,
    "grpc cancelled": 5,
    "grpc stream": 7,
    "grpc cancelled_stream": 2,
}
MOSTLY_GRPC = {
    "rest json": 30,
    "rest binary": 15,
    "rest malformed": 2,
    "rest raising": 1,
    "rest cancelled": 2,
    "http2 unary": 815,
    "grpc unary": 100,
    "grpc malformed": 15,
    "grpc cancelled": 10,
    "grpc stream": 7,
    "grpc cancelled_stream": 3,
}
MIXES = {"rest": MOSTLY_REST, "grpc": MOSTLY_GRPC}


class Soak:
    def __init__(self, plan: argparse.Namespace, pid: int, ports: dict[str, int]) -> None:
        self.plan, self.front, self.ports = plan, psutil.Process(pid), ports
        self.sent = 0
        self.counts: Counter[str] = Counter()
        self.wrong: list[str] = []
        self.samples: list[tuple[int, float, int]] = []
        self._killed_at = float("-inf")
        self._events = ["reload"] * plan.reloads + ["kill"] * plan.kills
        random.Random(0).shuffle(self._events)

    async def run(self) -> None:
        async with grpc.aio.insecure_channel(f"127.0.0.1:{self.ports['gRPC']}") as channel:
            sampling = asyncio.create_task(self._sample())
            connect = asyncio.get_running_loop().create_connection
            links = [await connect(Http2, "127.0.0.1", self.ports["gRPC"]) for _ in range(4)]
            callers = [self._call(n, Grpc(channel), links[n % 4][1]) for n in range(CALLERS)]
            await asyncio.gather(self._disturb(), *callers)
            sampling.cancel()
            for transport, _ in links:
                transport.close()

    async def _call(self, seed: int, over_grpc: Grpc, http2: Http2) -> None:
        choose, rest = random.Random(seed), Rest(self.ports["REST"])
        clients = {"rest": rest, "grpc": over_grpc, "http2": http2}
        await rest.json([0])  # Connects now, or a rare use of REST would look like a leak.
        calls = [
            (kind, getattr(clients[kind.split()[0]], kind.split()[1]))
            for kind, share in MIXES[self.plan.mix].items()
            for _ in range(share)
        ]
        while self.sent < self.plan.requests or self._events:
            self.sent += 1
            kind, call = choose.choice(calls)
            rows = 40 if self.sent % 499 == 0 else 1 + self.sent % 3  # 40 must be split.
            began, first = time.monotonic(), self.sent * 64
            self.counts[kind] += 1
            try:
                await call(list(range(first, first + rows)))
            except (Wrong, grpc.RpcError) as error:
                # Only a request that was running in a killed worker may fail.
                if "signal 9" in str(error) and began < self._killed_at + 1:
                    self.counts["failed by a kill"] += 1
                else:
                    self.wrong.append(f"{kind}: {error}")
        rest.close()

    async def _disturb(self) -> None:
        rest, total = Rest(self.ports["REST"]), len(self._events)
        for done in range(total):
            while self.sent < self.plan.requests * (done + 0.5) / total:
                await asyncio.sleep(0.01)
            if (event := self._events[-1]) == "reload":
                name = b"double" if done % 4 else b"count"
                await rest.post(b"/v2/repository/models/%b/load" % name, b"")
            else:
                question = json_body([0], outputs=[{"name": "pid"}])
                (pid,) = json.loads(await rest.post(INFER, question))["outputs"][0]["data"]
                self._killed_at = time.monotonic()
                os.kill(pid, signal.SIGKILL)
                while psutil.pid_exists(pid):
                    await asyncio.sleep(0.01)
                await rest.post(INFER, question)
            self.counts[event] += 1
            self._events.pop()
        rest.close()

    async def _sample(self) -> None:
        while True:
            self.samples.append(
                (self.sent, self.front.memory_info().rss / 1e6, self.front.num_fds())
            )
            await asyncio.sleep(0.1)

    def tenths(self) -> list[tuple[float, float]]:
        """The median megabytes and descriptors in each tenth of the requests."""
        groups: dict[int, list[tuple[float, int]]] = {}
        for sent, megabytes, descriptors in self.samples:
            groups.setdefault(sent * 10 // (self.sent + 1), []).append((megabytes, descriptors))
        return [
            (statistics.median(m for m, _ in group), statistics.median(d for _, d in group))
            for group in groups.values()
        ]


def wait_for_ports(server: subprocess.Popen[bytes], log: Path) -> dict[str, int]:
    deadline = time.monotonic() + 120
    while not re.search("^Ready", text := log.read_text(), re.M):
        if server.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"the server did not start:\n{text}")
        time.sleep(0.05)
    return {
        transport: int(port) for transport, port in re.findall(r"^  (\w+) +\S*:(\d+)", text, re.M)
    }


def report(soak: Soak, log: str, status: int) -> list[str]:
    """Prints the figures, and returns the faults."""
    tenths = soak.tenths()
    print(json.dumps(dict(sorted(soak.counts.items())), indent=1))
    print("megabytes by tenth:  ", *(f"{megabytes:.1f}" for megabytes, _ in tenths))
    print("descriptors by tenth:", *(f"{descriptors:.0f}" for _, descriptors in tenths))
    print(f"wrong answers: {len(soak.wrong)}")
    faults = soak.wrong[:10]
    warm, last = tenths[min(1, len(tenths) - 1)], tenths[-1]
    if last[0] > warm[0] + MOST_GROWTH_MB or last[1] > warm[1] + MOST_MORE_DESCRIPTORS:
        faults.append("memory or descriptors grew after the second tenth")
    if (at := log.find("internal error")) >= 0:
        faults.append(log[at : at + 2000])
    if status:
        faults.append(f"the server exited with status {status}")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--reloads", type=int, default=100)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--mix", choices=MIXES, default="rest", help="what most requests use")
    plan = parser.parse_args()
    command = [sys.executable, "-m", "kserve_v2", "serve", Path(__file__).parent / "models/soak"]
    command += ["--http-port=0", "--grpc-port=0", "--metrics-port=0"]
    command += ["--model-control-mode=explicit", "--load-model=*"]
    with tempfile.NamedTemporaryFile() as file:
        log = Path(file.name)
        with subprocess.Popen(command, stdout=file, stderr=subprocess.STDOUT) as server:
            try:
                soak, began = Soak(plan, server.pid, wait_for_ports(server, log)), time.monotonic()
                uvloop.run(soak.run())
                print(f"{soak.sent} requests in {time.monotonic() - began:.0f} seconds")
            finally:
                server.terminate()
        faults = report(soak, log.read_text(), server.returncode)
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
