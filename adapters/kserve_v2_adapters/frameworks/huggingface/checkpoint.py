"""A saved model's files, in a folder or on the Hub, and the task that they are for."""

import json
import logging
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from kserve_v2 import LoadError
from kserve_v2.plugins import read_text
from kserve_v2_adapters.common.loading import require
from kserve_v2_adapters.common.tensors import quoted, summary

log = logging.getLogger("kserve_v2.adapters")

_TASK_BY_CLASS_ENDING = {
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForMaskedLM": "fill-mask",
    "ForQuestionAnswering": "question-answering",
    "ForCausalLM": "text-generation",
    "LMHeadModel": "text-generation",
    "ForImageClassification": "image-classification",
    "ForObjectDetection": "object-detection",
    "ForCTC": "automatic-speech-recognition",
    "WhisperForConditionalGeneration": "automatic-speech-recognition",
    "ForConditionalGeneration": "text2text-generation",
    "MTModel": "text2text-generation",
    "Model": "feature-extraction",
}


def quieten_hub() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


class Checkpoint:
    """It imports neither torch nor transformers."""

    def __init__(self, source: str, revision: str | None = None) -> None:
        quieten_hub()
        self.source, self.revision = source, revision
        self.config: dict[str, Any] = self.read("config.json")
        if not self.config:
            raise LoadError(
                f"{source} has no config.json; save a model there with save_pretrained, "
                "or set model under [options] in model.toml to a hub id"
            )

    def find(self, name: str) -> Path | None:
        if (folder := Path(self.source)).is_dir():
            return folder / name if (folder / name).is_file() else None
        if self._on_hub is None:
            cached = _hub().try_to_load_from_cache(self.source, name, revision=self.revision)
            return Path(cached) if isinstance(cached, str) else None
        if name not in self._on_hub:
            return None
        try:
            return Path(_hub().hf_hub_download(self.source, name, revision=self.revision))
        except Exception as error:
            raise self._unreachable(error) from None

    @cached_property
    def _on_hub(self) -> set[str] | None:
        """Its files' names. None if the Hub cannot be asked, and the cache must do."""
        hub = _hub()
        try:
            files = hub.model_info(self.source, revision=self.revision, timeout=60).siblings
        except Exception as error:
            try:
                hub.hf_hub_download(
                    self.source, "config.json", revision=self.revision, local_files_only=True
                )
            except Exception:
                raise self._unreachable(error) from None
            log.warning(
                "%s is read from the cache, which may lack files: %s", self.source, summary(error)
            )
            return None
        return {each.rfilename for each in files}

    def _unreachable(self, error: Exception) -> LoadError:
        return LoadError(
            f"cannot fetch {quoted(self.source, 300)} ({summary(error)}); "
            "check the name, and that this machine can reach the hub"
        )

    def read(self, name: str) -> Any:
        """A JSON file's content. An absent one is an empty object."""
        try:
            return json.loads(read_text(file)) if (file := self.find(name)) else {}
        except ValueError as error:
            raise LoadError(f"{name} of {self.source} is not JSON: {error}") from None

    def task(self) -> str:
        """Empty if the files do not say."""
        if self.find("modules.json"):
            kind = self.read("config_sentence_transformers.json").get("model_type")
            if kind != "CrossEncoder":
                return "feature-extraction"
        saved_as = (self.config.get("architectures") or [""])[0]
        tasks = (task for end, task in _TASK_BY_CLASS_ENDING.items() if saved_as.endswith(end))
        task = next(tasks, "")
        sees = "num_channels" in self.config and "vocab_size" not in self.config
        return "image-feature-extraction" if task == "feature-extraction" and sees else task

    @property
    def labels(self) -> list[str]:
        unnamed = [f"LABEL_{index}" for index in range(self.config.get("num_labels", 2))]
        return list(self.config.get("id2label", {}).values()) or unnamed


def _hub() -> Any:
    return require("huggingface_hub", extra="hf", packages="huggingface-hub")
