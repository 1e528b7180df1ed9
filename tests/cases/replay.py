#!/usr/bin/env python3
"""Replay REST cases against a server that has loaded the models/ folder.

usage: replay.py URL CASES.jsonl

The expectations are model-labelled, from the specification and the recorded replies of
Triton, MLServer and KServe.

Cases run in file order, one connection each. The repository cases unload and
load the model "spare", so the server must allow model control.

A case is one JSON object a line:
  name, tier    tier is "required" (the open protocol) or "extension"
  method, path
  headers       merged over the default Content-Type: application/json that a body
                gets; null removes a header; Transfer-Encoding: chunked is honoured
  body | body_b64
  observed      the status each peer gave (null: no reply); not checked
  expect.status          allowed status codes
  expect.json            on 2xx: a subset of the reply's JSON
  expect.binary_b64      on 2xx: the exact bytes after the JSON header
  expect.events          on 2xx: the server-sent events, each matched as a subset
  expect.headers         on 2xx: reply headers, each must start with the given text
  expect.error_mentions  on any other status: the reply is {"error": "<text>"} and
                         the text holds each of these words (case is ignored)

Subsets: objects may have more keys; lists must match in length and order;
integers match exactly, floats to one part in a million, and true is not 1.
  {"$contains": [...]}   a list with a match for each item, in any order
  {"$anyof": [...]}      any one of the alternatives
  {"$mentions": "word"}  a string that holds the word ("" for any string)
  {"$float": "nan"}      NaN; likewise "inf" and "-inf"
"""

import base64
import gzip
import http.client
import json
import math
import sys
import urllib.parse
import zlib
from pathlib import Path


def differs(want, got, where="reply"):
    """Return a description of the first difference, or None."""
    bad = f"{where}: wanted {want!r:.150}, got {got!r:.150}"
    if isinstance(want, dict):
        if "$anyof" in want:
            return bad if all(differs(w, got) for w in want["$anyof"]) else None
        if "$mentions" in want:
            ok = isinstance(got, str) and want["$mentions"].lower() in got.lower()
            return None if ok else bad
        if "$float" in want:
            return None if isinstance(got, float) and repr(got) == want["$float"] else bad
        if "$contains" in want:
            if not isinstance(got, list):
                return bad
            for item in want["$contains"]:
                if all(differs(item, g) for g in got):
                    return f"{where}: no item like {item!r:.150} in {got!r:.150}"
            return None
        if not isinstance(got, dict):
            return bad
        for key, value in want.items():
            if key not in got:
                return f"{where}.{key}: missing"
            if problem := differs(value, got[key], f"{where}.{key}"):
                return problem
        return None
    if isinstance(want, list):
        if not isinstance(got, list) or len(got) != len(want):
            return bad
        for i, (w, g) in enumerate(zip(want, got, strict=True)):
            if problem := differs(w, g, f"{where}[{i}]"):
                return problem
        return None
    if isinstance(want, float):
        ok = type(got) in (int, float) and math.isclose(want, got, rel_tol=1e-6)
        return None if ok else bad
    return None if type(want) is type(got) and want == got else bad


def send(url, case):
    """Return (status, headers with lower-case names, body)."""
    body = None
    if "body_b64" in case:
        body = base64.b64decode(case["body_b64"])
    elif "body" in case:
        body = case["body"].encode()
    headers = {} if body is None else {"Content-Type": "application/json"}
    headers.update(case.get("headers", {}))
    headers = {k: v for k, v in headers.items() if v is not None}
    chunked = headers.get("Transfer-Encoding") == "chunked"
    if chunked:
        body = [body[i : i + 17] for i in range(0, len(body), 17)]
    base = urllib.parse.urlsplit(url if "://" in url else "http://" + url)
    kind = http.client.HTTPSConnection if base.scheme == "https" else http.client.HTTPConnection
    conn = kind(base.netloc, timeout=30)
    try:
        path = base.path.rstrip("/") + case["path"]
        conn.request(case["method"], path, body, headers, encode_chunked=chunked)
        reply = conn.getresponse()
        return reply.status, {k.lower(): v for k, v in reply.getheaders()}, reply.read()
    finally:
        conn.close()


def check(expect, status, headers, body):
    """Return what is wrong with a reply, or None."""
    if status not in expect["status"]:
        return f"status {status}, wanted {expect['status']}: {body[:150]!r}"
    unpack = {"gzip": gzip.decompress, "deflate": zlib.decompress}
    body = unpack.get(headers.get("content-encoding"), bytes)(body)
    if not 200 <= status < 300:
        if "error_mentions" not in expect:
            return None
        reply = json.loads(body)
        text = reply.get("error") if isinstance(reply, dict) else None
        if not isinstance(text, str) or not text:
            return f'no "error" text in {body[:150]!r}'
        missing = [w for w in expect["error_mentions"] if w.lower() not in text.lower()]
        return f"error does not mention {missing}: {text[:150]!r}" if missing else None
    for name, start in expect.get("headers", {}).items():
        if not headers.get(name.lower(), "").startswith(start):
            return f"header {name}: wanted {start!r}, got {headers.get(name.lower())!r}"
    if "events" in expect:
        events = [json.loads(x[5:]) for x in body.splitlines() if x.startswith(b"data:")]
        return differs(expect["events"], events, "events")
    cut = int(headers.get("inference-header-content-length", len(body)))
    if "json" in expect and (problem := differs(expect["json"], json.loads(body[:cut].decode()))):
        return problem
    if "binary_b64" in expect and body[cut:] != base64.b64decode(expect["binary_b64"]):
        return f"binary part differs: got {body[cut:][:60]!r}"
    return None


def main(argv):
    if len(argv) != 3:
        print("usage: replay.py URL CASES.jsonl", file=sys.stderr)
        return 2
    with Path(argv[2]).open(encoding="utf-8") as file:
        cases = [json.loads(line) for line in file if line.strip()]
    failed = 0
    for case in cases:
        try:
            problem = check(case["expect"], *send(argv[1], case))
        except (OSError, EOFError, ValueError, http.client.HTTPException, zlib.error) as error:
            problem = f"no readable reply: {type(error).__name__}: {error}"
        if problem:
            failed += 1
            print(f"FAIL {case['name']} [{case['tier']}]: {problem}")
    print(f"{len(cases) - failed} passed, {failed} failed")
    return 1 if failed or not cases else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv))
