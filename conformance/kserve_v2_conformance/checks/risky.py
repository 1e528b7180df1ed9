"""Requests that have crashed servers. They run last, and only when asked for."""

import json
from dataclasses import replace

from kserve_v2_conformance.registry import SHOULD, check, practice
from kserve_v2_conformance.tensors import pack
from kserve_v2_conformance.tester import NO_SUCH_NAME, Tester, expect_refusal
from kserve_v2_conformance.verdicts import Skip, require
from kserve_v2_conformance.wires.base import BINARY, JSON, RAW, Reply

_CRASH = practice("sizes must be compared with the bytes received before anything is allocated")


def _survives(t: Tester, reply: Reply) -> None:
    after = t.infer()
    t.wire.last_command = reply.command
    require(after.ok, "the next, valid request to be answered", after)
    expect_refusal(reply)


def _declares(t: Tester, shape: list[int], values: int) -> None:
    first = t.first_input()
    _survives(t, t.infer_with(replace(first, shape=shape, values=first.values[:values])))


@check(SHOULD, _CRASH, risky=True)
def huge_shape_is_refused(t: Tester) -> None:
    """A size of 2**40, with one value, is the caller's fault."""
    _declares(t, [*t.first_input().shape[:-1], 2**40], values=1)


@check(SHOULD, _CRASH, risky=True)
def shape_that_overflows_is_refused(t: Tester) -> None:
    """Sizes whose product wraps to 0 in 64 bits, with no values, are the caller's fault."""
    _declares(t, [*t.first_input().shape[:-2], 2**32, 2**32], values=0)


@check(SHOULD, _CRASH, (BINARY, RAW), risky=True)
def huge_bytes_length_is_refused(t: Tester) -> None:
    """A BYTES element that claims 4 GiB is the caller's fault."""
    tensor = next((each for each in t.request().inputs if each.datatype == "BYTES"), None)
    if tensor is None:
        raise Skip("the model takes no BYTES")
    raw = b"\xff\xff\xff\xff" + pack("BYTES", tensor.values)[4:]
    _survives(t, t.infer_with(replace(tensor, raw=raw)))


@check(SHOULD, practice("a recursive parser can run out of stack"), (JSON,), risky=True)
def deep_nesting_is_refused(t: Tester) -> None:
    """Data nested 100,000 deep is the caller's fault."""
    document = t.document()
    document["inputs"][0]["data"] = NO_SUCH_NAME
    body = json.dumps(document).replace(f'"{NO_SUCH_NAME}"', "[" * 100_000 + "]" * 100_000)
    _survives(t, t.http.send("POST", t.infer_path, body.encode()))
