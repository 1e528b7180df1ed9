"""TorchServe's envelopes, which take a handler's data out of a body and wrap its results."""

import json
from functools import partial
from importlib import import_module
from typing import Any

from kserve_v2 import InvalidRequest, ServingError
from kserve_v2_adapters.common.tensors import summary
from kserve_v2_adapters.servers.torchserve.handlers import Handle

# Each one's class in the `ts` package, and the list that its JSON body must have.
ENVELOPES = {
    "body": ("BodyEnvelope", ""),
    "json": ("JSONEnvelope", "instances"),
    "kserve": ("KServeEnvelope", "instances"),
    "kservev2": ("KServev2Envelope", "inputs"),
}
# These read only the first request of a batch.
KSERVES = ("kserve", "kservev2")


def enveloped(name: str, handle: Handle) -> Handle:
    module = import_module(f"ts.torch_handler.request_envelope.{name}")
    return partial(_call, name, getattr(module, ENVELOPES[name][0]), handle)


def _call(name: str, kind: Any, handle: Handle, data: list[Any], context: Any) -> Any:
    envelope = kind(handle)
    envelope.context = context
    vars(context).pop("input_request_id", None)  # A failed call leaves its id behind.
    rows = [{"body": _content(name, row)} for row in data]
    try:
        entries = envelope.parse_input(rows)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        fault = f"{type(error).__name__}: {summary(error)}"
        raise InvalidRequest(f"the body does not fit the {name} envelope ({fault})") from None
    count = len(entries)
    results = handle(entries, context)
    if not isinstance(results, list):
        return results
    # The json envelope cuts by the callers' counts, and would give one the rows of another.
    if (name == "json" and len(results) != count) or (name == "kservev2" and len(results) > count):
        raise ServingError(
            f"the handler returned {len(results)} results for {count} entries of data; "
            "it must return one for each"
        )
    replies = envelope.format_output(results)
    return [json.loads(each) for each in replies] if name == "json" else replies


def _content(name: str, row: dict[str, Any]) -> Any:
    if not row.keys() & {"data", "body"}:
        raise InvalidRequest(f'the {name} envelope takes a body, or a field named "data"')
    content, key = row.get("data") or row.get("body"), ENVELOPES[name][1]
    if not key:
        return content
    try:
        document = json.loads(content) if isinstance(content, str | bytearray) else content
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"the body is not valid JSON: {summary(error)}") from None
    given = document.get(key) if isinstance(document, dict) else None
    if not (given and isinstance(given, list)):
        raise InvalidRequest(f'this model has the {name} envelope; send a JSON list as "{key}"')
    if name == "kservev2" and not all(map(_is_read_whole, given)):
        raise InvalidRequest(
            "the kservev2 envelope passes on one element of a BYTES input; "
            "send each as an input of its own"
        )
    return document


def _is_read_whole(tensor: Any) -> bool:
    if not isinstance(tensor, dict) or tensor.get("datatype") != "BYTES":
        return True
    return isinstance(tensor.get("data"), list) and len(tensor["data"]) == 1
