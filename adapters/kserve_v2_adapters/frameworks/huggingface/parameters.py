"""The parameters that a caller may hand to each task.

They are listed, since a pipeline also takes some that start processes or fetch code.
"""

import re
from collections.abc import Callable, Mapping, Sequence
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


def _number(least: float, most: float) -> _Rule:
    return _Rule(
        float,
        f"a number from {least} to {most}",
        lambda v: type(v) in (int, float) and least <= v <= most,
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
_STOPS = _Rule(
    str,
    "a text, or a JSON list of up to 16, each of 1 to 256 characters",
    lambda v: _are_texts(v) and len(v) <= 16 and all(0 < len(each) <= 256 for each in v),
)
_ACTIVATION = _choice("sigmoid", "softmax", "none")

_OF_TEXT: dict[str, dict[str, _Rule]] = {
    "feature-extraction": {
        "pooling": _choice("mean", "first", "last"),
        "normalize": _FLAG,
        "prompt_name": _TEXT,
    },
    "fill-mask": {"top_k": _count(1, 1000), "targets": _TEXTS},
    "generate": {
        "max_tokens": _count(1, 1_000_000),
        "max_new_tokens": _count(1, 1_000_000),
        "do_sample": _FLAG,
        "temperature": _number(0, 100),
        "top_k": _count(0, 1_000_000),
        "top_p": _number(0, 1),
        "repetition_penalty": _number(0.01, 100),
        "frequency_penalty": _number(-2, 2),
        "presence_penalty": _number(-2, 2),
        "seed": _count(-(1 << 63), (1 << 64) - 1),
        "stop": _STOPS,
        "stream": _FLAG,  # Triton's clients send it, but the route decides.
    },
    "rerank": {
        "top_k": _count(1, 100_000),
        "function_to_apply": _ACTIVATION,
        "max_tokens_per_doc": _count(1, 1_000_000),
    },
    "text-classification": {"top_k": _count(1, 100_000), "function_to_apply": _ACTIVATION},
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
_BY_TASK = {task: rules | {"truncation": _FLAG} for task, rules in _OF_TEXT.items()} | {
    "automatic-speech-recognition": {},
    "image-classification": {"top_k": _count(1, 100_000), "function_to_apply": _ACTIVATION},
    "image-feature-extraction": {"normalize": _FLAG},
    "object-detection": {"threshold": _number(0, 1)},
    "question-answering": {"max_answer_len": _count(1, 384)},
    "whisper": {"language": _TEXT},
}


def declared(
    tasks: Sequence[str], own: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """For `request_parameters`. The `given` defaults win over the adapter's `own`."""
    known = {"truncation": False, **own} | {
        name: to_json(value).decode() if type(value) is list else value
        for name, value in checked(tasks, given, {}).items()
    }
    kinds = {name: rule.kind for name, rule in _rules_of(tasks).items()}
    return {name: kind if known.get(name) is None else known[name] for name, kind in kinds.items()}


def checked(
    tasks: Sequence[str], parameters: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """A model that has two sets of parameters gets the `defaults` of both in each request."""
    rules, values = _rules_of(tasks), {}
    for name, value in parameters.items():
        if name not in rules:
            if name in defaults and value == defaults[name]:
                continue
            raise InvalidRequest(
                f"parameter {quoted(name)}: no such parameter; {tasks[0]} takes {listed(rules)}"
            )
        rule = rules[name]
        if rule is _TEXTS and isinstance(value, str):  # The protocol has no list parameters.
            value = _split(value)
        elif rule is _STOPS and isinstance(value, str):
            value = _split(value) if value.startswith('["') or value == "[]" else [value]
        if not rule.fits(value):
            raise InvalidRequest(
                f"parameter {quoted(name)} must be {rule.wanted}, got {quoted(str(value))}"
            )
        values[name] = float(value) if rule.kind is float else value
    return values


def _rules_of(tasks: Sequence[str]) -> dict[str, _Rule]:
    return {name: rule for task in tasks for name, rule in _BY_TASK[task].items()}


def _split(text: str) -> Any:
    if not text.startswith("["):
        return [part.strip() for part in text.split(",") if part.strip()]
    try:
        return from_json(text)
    except ValueError:
        return text
