"""Opens a transformers pipeline or model. Code that came with a model never runs."""

from pathlib import Path
from typing import Any, NamedTuple

from kserve_v2 import LoadError
from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.common.tensors import listed, quoted, summary
from kserve_v2_adapters.frameworks.huggingface.checkpoint import Checkpoint, quieten_hub

# Buffers that only training uses.
_UNUSED_WEIGHTS = ("num_batches_tracked", "masked_spec_embed")


class TextModel(NamedTuple):
    model: Any
    tokenizer: Any


def import_transformers() -> Any:
    quieten_hub()
    require("torch", extra="huggingface", packages="transformers torch")
    return require("transformers", extra="huggingface", packages="transformers torch")


def open_pipeline(task: str, model: Any, **arguments: Any) -> Any:
    """`arguments` are those of `transformers.pipeline`."""
    transformers = import_transformers()
    try:
        pipeline = transformers.pipeline(task, model=model, trust_remote_code=False, **arguments)
    except Exception as error:
        raise _unreadable(getattr(model, "name_or_path", model) or task, error) from None
    _check_tokenizer(model, pipeline.tokenizer)
    return pipeline


def open_model(loader: str, checkpoint: Checkpoint, **arguments: Any) -> Any:
    """`loader` names an Auto class, which would make up any weights that it does not find."""
    load = getattr(import_transformers(), loader).from_pretrained
    arguments |= {"revision": checkpoint.revision, "trust_remote_code": False}
    try:
        model, facts = load(checkpoint.source, output_loading_info=True, **arguments)
    except Exception as error:
        raise _unreadable(checkpoint.source, error) from None
    missing = [key for key in facts["missing_keys"] if not key.endswith(_UNUSED_WEIGHTS)]
    if missing:
        raise LoadError(
            f"{checkpoint.source} has no weights for {listed(sorted(missing), 3)}, "
            "so it was not trained for this task; serve it for its own"
        )
    import torch

    return model.cuda() if torch.cuda.is_available() else model


def open_tokenizer(source: str, **arguments: Any) -> Any:
    load = import_transformers().AutoTokenizer.from_pretrained
    try:
        tokenizer = load(source, trust_remote_code=False, **arguments)
    except Exception as error:
        raise _unreadable(source, error) from None
    _check_tokenizer(source, tokenizer)
    return tokenizer


def open_text_model(loader: str, checkpoint: Checkpoint, **arguments: Any) -> TextModel:
    model = open_model(loader, checkpoint, **arguments)
    return TextModel(model, open_tokenizer(checkpoint.source, revision=checkpoint.revision))


def _check_tokenizer(model: str, tokenizer: Any) -> None:
    # With no files, transformers makes a tokenizer to which every word is unknown.
    if tokenizer is not None and len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise LoadError(f"{model} has no tokenizer; add it with tokenizer.save_pretrained")


def _unreadable(model: str, error: Exception) -> LoadError:
    fix = "check the name, and that this machine can reach the hub"
    if isinstance(error, ImportError):
        fix = "install that package beside kserve-v2"
    elif Path(model).exists():
        fix = "save both the model and its tokenizer there with save_pretrained"
    cause = f"{type(error).__name__}: {summary(error)}"
    return LoadError(f"transformers cannot load {quoted(model, 300)} ({cause}); {fix}")
