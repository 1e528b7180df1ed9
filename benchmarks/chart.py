"""Draws the main table as an SVG, from the results that `run.py --json` wrote."""

import argparse
import json
from html import escape
from pathlib import Path

from options import BASELINE, OURS, SERVERS
from tables import Record, distinct, matching, median
from throughput import MAIN

WIDTH, BARS_LEFT, LONGEST_BAR, LINE, HEADING = 640, 84, 480, 15, 26
# Mid tones on no background, which read on light and dark pages alike.
INK, OUR_BAR, PEER_BAR = "#768390", "#2f81f7", "#8b949e"


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def bar(top: int, server: str, rate: float | None, fastest: float, missing: str) -> list[str]:
    length = LONGEST_BAR * rate / fastest if rate else 0
    colour = OUR_BAR if server == OURS else PEER_BAR
    return [
        text(BARS_LEFT - 8, top + 10, SERVERS[server], 'text-anchor="end"'),
        f'<rect x="{BARS_LEFT}" y="{top}" width="{length:.1f}" height="11" fill="{colour}"/>',
        text(BARS_LEFT + length + 6, top + 10, f"{rate:,.0f}" if rate else missing),
    ]


def draw(records: list[Record]) -> str:
    title = "Requests a second on one core. Each workload has its own scale."
    servers = [each["server"] for each in distinct(records, "server") if each["server"] != BASELINE]
    parts, top = [text(8, 16, title, 'font-size="13"')], 20
    for name, row in MAIN.items():
        if not (own := matching(records, row=name)):
            continue
        rates = {server: median(own, "per_second", server=server) for server in servers}
        fastest = max(rate or 0 for rate in rates.values())
        top += HEADING
        parts.append(text(8, top - 6, row.title, 'font-weight="bold"'))
        for server, rate in rates.items():
            failed = any("error" in each for each in matching(own, server=server))
            parts += bar(top, server, rate, fastest, "failed" if failed else "none")
            top += LINE
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {top + 6}" '
        f'role="img" font-family="system-ui, sans-serif" font-size="12" fill="{INK}">'
    )
    return "\n".join([opening, f"<title>{title}</title>", *parts, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    default = Path(__file__).resolve().parents[1] / "docs/reference/benchmarks.svg"
    parser.add_argument(
        "--output", type=Path, default=default, help="default: docs/reference/benchmarks.svg"
    )
    arguments = parser.parse_args()
    if not (records := json.loads(arguments.results.read_text())["sections"].get("main")):
        parser.error(f"{arguments.results} has no results of the main section")
    arguments.output.write_text(draw(records))


if __name__ == "__main__":
    main()
