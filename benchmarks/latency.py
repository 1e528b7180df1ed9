"""The forest under Poisson arrivals, at shares of each server's own capacity."""

from collections.abc import Iterator
from itertools import product

from calls import Failed, check
from client import open_loop
from deployments import Deployment
from load import measure, warm_up
from options import OURS, SERVERS, Options
from tables import Record, medians_table
from throughput import call_for, sample
from turns import Turns

ROWS = {f"load-{percent}": percent for percent in (10, 30, 50, 70, 90)}
SATURATING_CONNECTIONS = 128  # one full batch runs while the next waits
FIGURES = {
    "offered": "Offered a second",
    "per_second": "Answered a second",
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "batch": "Mean batch",
    "lag_p99_ms": "Sent late by (p99), ms",
}


def run(names: list[str], options: Options) -> Iterator[Record]:
    call, expected = call_for("forest", "forest", "json"), sample("forest")[1]
    servers = [Deployment(each, "forest") for each in options.servers if each in (OURS, "triton")]
    with Turns(options) as turns:
        saturating = {}
        for server in servers:
            with turns.take(server) as running:
                saturating[server], _ = warm_up(running, [call], expected, SATURATING_CONNECTIONS)
        for turn, server in product(range(options.rounds), servers):
            with turns.take(server) as running:
                top_rate = measure(running, saturating[server], options.seconds)["per_second"]
                for name in names:
                    rate = top_rate * ROWS[name] / 100
                    record = {"row": name, "server": server.server, "round": turn, "offered": rate}
                    try:
                        figures = open_loop(running, call, rate, options.seconds, seed=turn)
                        check(running, call, expected)
                    except Failed as error:
                        figures = {"error": str(error)}
                    yield record | figures


def report(records: list[Record]) -> str:
    named = [r | {"load": f"{ROWS[r['row']]}%", "server": SERVERS[r["server"]]} for r in records]
    named.sort(key=lambda each: ROWS[each["row"]])
    return medians_table(named, {"load": "Load", "server": "Server"}, FIGURES)
