"""The parameters that a caller may hand to each task's pipeline.

They are listed, since a pipeline also takes some that start processes or fetch code.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from kserve_v2 import InvalidRequest
from kserve_v2_adapters.common.json_documents import from_json, to_json
from kserve_v2_adapters.common.tensors import listed, quoted


class _Rule(NamedTuple):
    kind: type
    wanted: str
    fits: Callable[[Any], bool]


def _count(least: int, most: int) -> _Rule:
    return _Rule(
        int,
        f"a whole number from {least} to {most}",
        lambda v: type(v) is int and least <= v <= most,
    )


def _choice(*choices: str) -> _Rule:
    return _Rule(str, f"one of {listed(choices)}", lambda v: v in choices)


def _are_texts(value: Any) -> bool:
    return type(value) is list and len(value) <= 256 and all(type(each) is str for each in value)


_FLAG = _Rule(bool, "true or false", lambda v: type(v) is bool)
_POSITIVE = _Rule(float, "a number above 0", lambda v: type(v) in (int, float) and v > 0)
_TEXT = _Rule(str, "text", lambda v: type(v) is str)
_TEXTS = _Rule(str, "up to 256 texts, as a JSON list or with commas between them", _are_texts)
_TEMPLATE = _Rule(
    str,
    "text with one {} for the label",
    lambda v: type(v) is str and bool(re.fullmatch(r"[^{}]*\{\}[^{}]*", v)),
)

BY_TASK: dict[str, dict[str, _Rule]] = {
    "feature-extraction": {"pooling": _choice("mean", "first", "last"), "normalize": _FLAG},
    "fill-mask": {"top_k": _count(1, 1000), "targets": _TEXTS},
    "text-classification": {
        "top_k": _count(1, 100_000),
        "function_to_apply": _choice("sigmoid", "softmax", "none"),
    },
    "text-generation": {
        "max_new_tokens": _count(1, 1_000_000),
        "min_new_tokens": _count(0, 1_000_000),
        "do_sample": _FLAG,
        "temperature": _POSITIVE,
        "top_k": _count(0, 1_000_000),
        "top_p": _POSITIVE,
        "repetition_penalty": _POSITIVE,
        "no_repeat_ngram_size": _count(0, 100),
        "num_beams": _count(1, 16),
        "num_return_sequences": _count(1, 16),
        "return_full_text": _FLAG,
        "stop_sequence": _TEXT,
    },
    "token-classification": {
        "aggregation_strategy": _choice("none", "simple", "first", "average", "max"),
        "ignore_labels": _TEXTS,
    },
    "zero-shot-classification": {
        "candidate_labels": _TEXTS,
        "hypothesis_template": _TEMPLATE,
        "multi_label": _FLAG,
    },
}


_OWN_DEFAULTS = {"truncation": False, "pooling": "mean", "normalize": False}


def declared(task: str, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """For `request_parameters`. One with no default here is left to the pipeline."""
    rules = {**BY_TASK[task], "truncation": _FLAG}
    known = _OWN_DEFAULTS | {
        name: to_json(value).decode() if type(value) is list else value
        for name, value in checked(task, defaults).items()
    }
    return {name: known.get(name, rule.kind) for name, rule in rules.items()}


def checked(task: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
    kinds = {**BY_TASK[task], "truncation": _FLAG}
    values = {}
    for name, value in parameters.items():
        if name not in kinds:
            raise InvalidRequest(
                f"parameter {quoted(name)}: no such parameter; {task} takes {listed(kinds)}"
            )
        kind = kinds[name]
        if kind is _TEXTS and isinstance(value, str):  # The protocol has no list parameters.
            value = _split(value)
        if not kind.fits(value):
            raise InvalidRequest(
                f"parameter {quoted(name)} must be {kind.wanted}, got {quoted(str(value))}"
            )
        values[name] = float(value) if kind is _POSITIVE else value
    return values


def _split(text: str) -> Any:
    if not text.startswith("["):
        return [part.strip() for part in text.split(",") if part.strip()]
    try:
        return from_json(text)
    except ValueError:
        return text
