"""Replies of real Triton, MLServer and KServe, recorded so that comparisons run without them.

With KSERVE_V2_PEERS naming the folder that `benchmarks/install-peers` filled, the live servers
answer instead. `make record-peers` also sets KSERVE_V2_RECORD, which writes their replies down.
"""

import hashlib
import json
import os
from contextlib import contextmanager

import numpy as np
import pytest

PEERS = os.environ.get("KSERVE_V2_PEERS")
_RECORD = os.environ.get("KSERVE_V2_RECORD")
_REMEDY = "Record again: KSERVE_V2_PEERS=DIR make record-peers"
_LONGEST_KEY = 160


class Peer:
    """Another server, live or recorded.

    A call is `function(server, *arguments)`. Its name and arguments find the reply, so they must
    hold the whole request. It returns lists, dicts, bytes and JSON's scalars, the same on each run.
    """

    def __init__(self, path, replies, live=None):
        self._path, self._replies, self._live = path, replies, live

    def ask(self, function, *arguments, **options):
        key = _key(function, [*arguments, options] if options else arguments)
        if self._live:
            self._replies[key] = function(self._live, *arguments, **options)
        elif key not in self._replies:
            pytest.fail(f"{self._path.name} has no reply to the request {key}\n{_REMEDY}")
        # A copy, and by way of JSON even when live, so that both modes compare the same values.
        return json.loads(_to_json(self._replies[key]), object_hook=_restore_bytes)


def both(ours, peer, function, *arguments, **options):
    """Our reply and the peer's to one call."""
    return function(ours, *arguments, **options), peer.ask(function, *arguments, **options)


def get_json(server, path):
    reply = server.get(path)
    assert reply.status == 200, reply.body
    return reply.json


@contextmanager
def open_peer(path, start, *arguments):
    """The peer recorded in the file `path`, or the live one that `start(*arguments)` runs."""
    if not PEERS:
        if not path.exists():
            pytest.fail(f"The recording {path.name} is missing. {_REMEDY}")
        yield Peer(path, json.loads(path.read_bytes())["replies"])
        return
    with start(*arguments) as live:
        about, replies = get_json(live, "/v2"), {}
        yield Peer(path, replies, live)
    if _RECORD:
        _write(path, about, replies)


def _write(path, about, replies):
    """A line for each reply, so that a diff shows which ones changed."""
    peer = _to_json({key: about[key] for key in ("name", "version")})
    lines = ",\n".join(f"{_to_json(key)}: {_to_json(replies[key])}" for key in sorted(replies))
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'{{"peer": {peer}, "replies": {{\n{lines}\n}}}}\n', "utf-8")


def _key(function, arguments):
    """The call as text. A long one is cut, and ends with a digest of the whole."""
    text = f"{function.__name__} {json.dumps(arguments, default=_plain, ensure_ascii=False)}"
    digest = hashlib.sha256(text.encode()).hexdigest()[:12]
    text = text.replace('"', "'")
    return text if len(text) <= _LONGEST_KEY else f"{text[:_LONGEST_KEY]}... {digest}"


def _to_json(value):
    return json.dumps(value, default=_plain, sort_keys=True, ensure_ascii=False, allow_nan=False)


def _plain(value):
    if isinstance(value, np.ndarray):
        return [value.dtype.name, value.tolist()]
    if isinstance(value, bytes):
        return {"$bytes": value.decode("latin-1")}
    raise TypeError(f"a recording cannot hold {type(value).__name__}")


def _restore_bytes(fields):
    return fields["$bytes"].encode("latin-1") if "$bytes" in fields else fields
