"""Opens a Hugging Face pipeline, from a folder or from the hub."""

import os
from pathlib import Path
from typing import Any

from kserve_v2 import LoadError
from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.common.tensors import quoted, summary

_TASK_BY_CLASS_ENDING = {
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForMaskedLM": "fill-mask",
    "ForCausalLM": "text-generation",
    "LMHeadModel": "text-generation",
    "Model": "feature-extraction",
}


def import_transformers() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    require("torch", extra="huggingface", packages="transformers torch")
    return require("transformers", extra="huggingface", packages="transformers torch")


def task_of(model: str, revision: str | None) -> str:
    """The task that the saved class is for, or else empty text."""
    transformers = import_transformers()
    try:
        config, _ = transformers.PretrainedConfig.get_config_dict(model, revision=revision)
    except Exception as error:
        raise _unreadable(model, error) from None
    saved_as = (config.get("architectures") or [""])[0]
    tasks = (task for ending, task in _TASK_BY_CLASS_ENDING.items() if saved_as.endswith(ending))
    return next(tasks, "")


def open_pipeline(task: str, model: str | None, **arguments: Any) -> Any:
    """`arguments` are those of `transformers.pipeline`. Code that came with a model never runs."""
    transformers = import_transformers()
    try:
        pipeline = transformers.pipeline(task, model=model, trust_remote_code=False, **arguments)
    except Exception as error:
        raise _unreadable(model or task, error) from None
    tokenizer = pipeline.tokenizer
    # With no files, transformers makes a tokenizer to which every word is unknown.
    if tokenizer is not None and len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise LoadError(f"{model} has no tokenizer; add it with tokenizer.save_pretrained")
    return pipeline


def _unreadable(model: str, error: Exception) -> LoadError:
    fix = "check the name, and that this machine can reach the hub"
    if Path(model).exists():
        fix = "save both the model and its tokenizer there with save_pretrained"
    cause = f"{type(error).__name__}: {summary(error)}"
    return LoadError(f"transformers cannot load {quoted(model, 300)} ({cause}); {fix}")
