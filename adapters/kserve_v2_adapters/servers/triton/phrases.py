"""Triton's words for each kind of error. Its clients match on them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

_UNKNOWN = "Request for unknown model: {model} "
_PHRASES = {
    "unknown_model": _UNKNOWN + "is not found",
    "unknown_version": _UNKNOWN + "version {version} is not found",
    "not_loaded": _UNKNOWN + "has no available versions",
    "unreadable": "failed to load {model}, failed to poll from model repository",
    "load_failed": "load failed for model {model}",
    "input_count": "expected {expected} but got {count} inputs for model {model}. "
    "Got input(s) {given}, but missing required input(s) {missing}. "
    "Please provide all required input(s).",
    "unknown_input": "unexpected inference input {name} for model {model}",
    "unknown_output": "unexpected inference output {name} for model {model}",
    "datatype": "inference input {name} data-type is {got}, but model {model} expects {wanted}",
    "shape": "unexpected shape for input {name} for model {model}. Expected {wanted}, got {got}.",
    "byte_size": "input byte size mismatch for input {name} for model {model}. "
    "Expected {wanted}, got {got}",
    "value_count": "Unable to parse 'data': Shape does not match true shape of 'data' field",
    "too_few_strings": "expected {wanted} string elements for inference input {name} "
    "for model {model}, got {got}",
    "too_many_strings": "unexpected number of string elements {got} for inference input {name} "
    "for model {model}, expecting {wanted}",
    "unequal_rows": "input {name} batch size does not match other inputs for {model}",
    "too_many_rows": "inference request batch-size must be <= {most} for {model}",
    "no_sequence": "inference request to model {model} must specify a non-zero or non-empty "
    "correlation ID",
    "no_sequence_start": "inference request for sequence {id} to model {model} must specify the "
    "START flag on the first request of the sequence",
    "streams_over_http": "HTTP end point doesn't support models with decoupled transaction policy",
    "streams_over_grpc": "ModelInfer RPC doesn't support models with decoupled transaction policy",
}
_MOST_NAMES, _LONGEST_NAME = 32, 120


def error_phrase(kind: str, facts: Mapping[str, Any]) -> str:
    if kind == "input_names":
        kind, facts = _names_fault(**facts)
    words = {key: _written(value) for key, value in facts.items()}
    words |= {key: words[key].strip("'") for key in ("version", "id", "expected") if key in words}
    phrase = _PHRASES.get(kind, "").format_map(words)
    return phrase.encode(errors="backslashreplace").decode()


def _names_fault(
    model: str, given: Sequence[str], known: Sequence[str], required: Sequence[str]
) -> tuple[str, dict[str, Any]]:
    """Triton counts the inputs before it looks at their names."""
    unknown = [name for name in given if name not in known]
    if unknown and len(required) <= len(given) <= len(known):
        return "unknown_input", {"model": model, "name": unknown[0]}
    expected = f"{len(known)} inputs"
    if len(required) < len(known):
        expected = f"number of inputs between {len(required)} and {len(known)}"
    missing = [name for name in required if name not in given]
    facts = {"expected": expected, "count": len(given), "given": given, "missing": missing}
    return "input_count", {"model": model, **facts}


def _written(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_written, value[:_MOST_NAMES]))}]"
    if isinstance(value, str):  # It may be a caller's, so it is cut short and escaped.
        return f"'{json.dumps(value[:_LONGEST_NAME], ensure_ascii=False)[1:-1]}'"
    return str(value)
