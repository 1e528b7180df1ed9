"""The flags of KServe's Hugging Face server, and the layout that serves what they ask for."""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kserve_v2.plugins import Dialect, ModelSource
from kserve_v2_adapters.servers.kserve.events import with_events

# KServe's name for each task, and ours.
TASKS = {
    "sequence_classification": "text-classification",
    "token_classification": "token-classification",
    "fill_mask": "fill-mask",
    "text_embedding": "feature-extraction",
    "text_generation": "text-generation",
    "text2text_generation": "text2text-generation",
}
_DTYPES = {"float": "float32", "half": "float16"}
_SWITCHES = {
    "return_probabilities": "answer with each class's probability",
    "return_raw_logits": "answer with each class's logit",
    "return_token_type_ids": "give the model token types",
    "disable_lower_case": "leave the letter case of texts alone",
    "disable_special_tokens": "add no special tokens",
}
_VALUES = (
    "backend",
    "model_id",
    "model_revision",
    "tokenizer_revision",
    "task",
    "dtype",
    "max_length",
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    about = "With any of these, the server answers as KServe's Hugging Face server does."
    add = parser.add_argument_group("Hugging Face", about).add_argument
    add("--backend", choices=("auto", "huggingface", "vllm"), help="transformers serves them all")
    add("--model_id", help="a model on the Hub, in place of --model_dir")
    add("--model_revision", help="its branch, tag or commit")
    add("--tokenizer_revision", help="the same, for an encoder's tokenizer")
    add("--task", choices=TASKS, help="if the saved class does not say")
    add(
        "--dtype",
        choices=("auto", "float32", "float16", "bfloat16", *_DTYPES),
        help="of the weights",
    )
    add("--max_model_len", "--max_length", dest="max_length", type=int, help="in tokens")
    for name, text in _SWITCHES.items():
        add(f"--{name}", action="store_true", help=text)


@dataclass(frozen=True)
class HuggingFaceLayout:
    name: str
    flags: Mapping[str, Any]
    instances: int

    @classmethod
    def asked_by(cls, given: argparse.Namespace) -> "HuggingFaceLayout | None":
        flags = {name: value for name in (*_VALUES, *_SWITCHES) if (value := getattr(given, name))}
        if dtype := flags.get("dtype"):
            flags["dtype"] = _DTYPES.get(dtype, dtype)
        return cls(given.model_name, flags, given.workers or 1) if flags else None

    def alone(self) -> "HuggingFaceLayout":
        return self

    def is_model(self, path: Path) -> bool:
        return True

    def read(self, folder: Path, name: str, config: Mapping[str, Any] | None) -> list[ModelSource]:
        adapter = "kserve_v2_adapters.servers.kserve.huggingface:KServeHuggingFace"
        # Its scores are JSON objects, which no tensor can hold.
        has_maps = not self.flags.keys().isdisjoint(("return_probabilities", "return_raw_logits"))
        dialect = with_events(
            Dialect(non_finite="null", make_id=True, unread_v1=has_maps), self.name
        )
        settings = {"instances": self.instances, "timeout_ms": 0, "queue_timeout_ms": 0}
        options = {"kserve": dict(self.flags)}
        return [ModelSource(self.name, "", adapter, folder, (folder,), settings, options, dialect)]
