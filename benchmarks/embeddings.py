"""Embeddings and reranking beside Infinity, and chat with one caller and with eight."""

import json
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import text_servers
from calls import JSON, Call, Failed
from client import closed_loop
from options import OURS, PEERS, Options
from servers import Started
from tables import Record, median, table
from text_servers import CHAT, EMBED, RERANK, SERVERS

WORDS = "the ferry leaves before noon when heavy rain floods every road near our unlovely town"
PLACES = ["Paris", "Lima", "Oslo", "Cairo", "Tokyo", "Accra", "Delhi", "Quito"]
CHAT_TOKENS = 32
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Row:
    title: str
    target: float  # our rate, as a multiple of the other's
    model: str
    callers: int
    texts: int = 1  # in a request
    words: tuple[int, float] = (7, 0.3)  # a text's median, and the spread of the logarithm


ROWS = {
    "queries": Row("32 callers with one short query each, texts/s", 1.5, EMBED, 32),
    "bulk": Row("Requests of 128 texts of mixed lengths, texts/s", 1.2, EMBED, 1, 128, (25, 0.8)),
    "lone-query": Row("A lone query, texts/s", 1, EMBED, 1),
    "rerank": Row("Reranking 50 passages, texts/s", 1, RERANK, 1, 50, (45, 0.4)),
    "chat": Row("Chat, tokens/s", 2.5, CHAT, len(PLACES)),
}


def calls_of(row: Row) -> list[Call]:
    random, (middle, spread) = np.random.default_rng(0), row.words

    def call() -> Call:
        lengths = random.lognormal(np.log(middle), spread, row.texts).clip(2, 180).astype(int)
        texts = [" ".join(random.choice(WORDS.split(), length)) for length in lengths]
        if row.model == RERANK:
            return _call("rerank", RERANK, query="when is the ferry", documents=texts)
        return _call("embeddings", EMBED, input=texts, encoding_format="base64")

    return [call() for _ in range(max(256 // row.texts, 2))]


def run(names: list[str], options: Options) -> Iterator[Record]:
    """Infinity takes part whenever a peer does."""
    ours = [name for name in SERVERS if name.startswith(OURS)]
    servers = list(SERVERS) if PEERS.keys() & options.servers else ours
    models = dict.fromkeys(ROWS[name].model for name in names if OURS in options.servers)
    for model in models:
        with TemporaryDirectory() as scratch, ExitStack() as stack:
            running = {}
            folder = text_servers.download(model, Path(scratch))
            for server in (each for each in servers if model in SERVERS[each].models):
                running[server] = stack.enter_context(text_servers.serving(server, folder, options))
                running[server].pause()
            rows = [name for name in names if ROWS[name].model == model]
            expected: dict[str, np.ndarray] = {}
            for turn, name, server in product(range(options.rounds), rows, running):
                running[server].resume()
                try:
                    if model == CHAT:
                        figures = _chat(running[server])
                    else:
                        calls = calls_of(ROWS[name])
                        if not turn:
                            _check(running[server], calls[0], expected, name)
                        figures = _measure(running[server], ROWS[name], calls, options)
                except Failed as error:
                    figures = {"error": str(error)}
                running[server].pause()
                yield {"row": name, "server": server, "round": turn} | figures


def _check(server: Started, call: Call, expected: dict[str, np.ndarray], row: str) -> None:
    """Against the first server's answer."""
    fields = {k: v for k, v in json.loads(call.body).items() if k != "encoding_format"}
    reply = _ask(server, Call(call.model, json.dumps(fields).encode(), JSON, route=call.route))
    if call.model == EMBED:
        values = np.array([each["embedding"] for each in reply["data"]])
    else:
        ranked = sorted(reply["results"], key=lambda each: each["index"])
        values = np.array([each["relevance_score"] for each in ranked])
        if "object" not in reply:  # Ours are the model's logits, and Infinity's their sigmoid.
            values = 1 / (1 + np.exp(-values))
    if (gap := np.abs(values - expected.setdefault(row, values)).max()) > TOLERANCE:
        raise Failed(f"its answers differ from the first server's by {gap:.2g}")


def _measure(server: Started, row: Row, calls: list[Call], options: Options) -> Record:
    figures = closed_loop(server, calls, row.callers, 1.5 * options.seconds)
    return figures | {"per_second": figures["per_second"] * row.texts}


def _chat(server: Started) -> Record:
    """The same chats, first one after another and then all at once.

    Each prompt is shorter than a page of the server's cache, so none is remembered.
    """

    def chat(place: str) -> tuple[str, int]:
        messages = [{"role": "user", "content": f"Describe a long day out in {place}."}]
        fields = {"messages": messages, "max_tokens": CHAT_TOKENS, "temperature": 0}
        reply = _ask(server, _call("chat/completions", CHAT, **fields))
        return reply["choices"][0]["message"]["content"], reply["usage"]["completion_tokens"]

    figures, answers = {}, []
    for name, callers in (("alone", 1), ("per_second", len(PLACES))):
        began, used = time.perf_counter(), server.cpu_seconds()
        with ThreadPoolExecutor(callers) as pool:
            answers.append(list(pool.map(chat, PLACES)))
        tokens = sum(count for _, count in answers[-1])
        figures[name] = tokens / (time.perf_counter() - began)
        figures[f"{name}_cpu_ms"] = (server.cpu_seconds() - used) / tokens * 1000
    if answers[0] != answers[1]:
        raise Failed("the texts differ when the callers come together")
    return figures


def _call(route: str, model: str, **fields: Any) -> Call:
    return Call(model, json.dumps({"model": model, **fields}).encode(), JSON, route=f"/v1/{route}")


def _ask(server: Started, call: Call) -> Any:
    try:
        request = urllib.request.Request(call.url(server), call.body, call.headers)
        with urllib.request.urlopen(request, timeout=300) as reply:
            return json.load(reply)
    except OSError as error:
        raise Failed(str(error)) from error


def report(records: list[Record]) -> str:
    lines, chats = [], []
    for name in dict.fromkeys(each["row"] for each in records):
        row = ROWS[name]
        rates = {each: median(records, "per_second", row=name, server=each) for each in SERVERS}
        ours = next(rates[each] for each in SERVERS if row.model in SERVERS[each].models)
        if row.model == CHAT:
            alone = median(records, "alone", row=name)
            chats.append([row.title, alone, ours, ours and alone and ours / alone, row.target])
            continue
        best = max(rate or 0 for each, rate in rates.items() if not each.startswith(OURS))
        lines.append(
            [row.title, *rates.values(), ours / best if ours and best else None, row.target]
        )
    titles = [each.title for each in SERVERS.values()]
    heads = (
        ["", *titles, "Against Infinity's better", "Target"],
        ["", "1 caller", "8 callers", "Ratio", "Target"],
    )
    return "\n\n".join(
        table(head, rows) for head, rows in zip(heads, (lines, chats), strict=True) if rows
    )
