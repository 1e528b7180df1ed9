"""The Hugging Face runtime's settings, from the three places that may hold them."""

import json
import os
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from kserve_v2 import LoadError
from kserve_v2_adapters.servers.mlserver.interface.settings import ModelSettings

_PREFIX = "MLSERVER_MODEL_HUGGINGFACE_"
_SELDON_PARAMETERS = "PREDICTIVE_UNIT_PARAMETERS"


class HuggingFaceSettings(BaseModel):
    model_config = ConfigDict(protected_namespaces=())

    task: str = ""
    task_suffix: str = ""
    pretrained_model: str | None = None
    pretrained_tokenizer: str | None = None
    model_kwargs: dict[str, Any] | None = None
    framework: str | None = None
    optimum_model: bool = False
    device: int | str | None = None
    inter_op_threads: int | None = None
    intra_op_threads: int | None = None

    @field_validator("model_kwargs", mode="before")
    @classmethod
    def _read_json(cls, value: Any) -> Any:
        return json.loads(value) if isinstance(value, str) else value

    @field_validator("device")
    @classmethod
    def _read_ordinal(cls, value: Any) -> Any:
        return int(value) if str(value).removeprefix("-").isdecimal() else value

    @property
    def task_name(self) -> str:
        return self.task + self.task_suffix if self.task == "translation" else self.task


def get_huggingface_settings(model_settings: ModelSettings) -> HuggingFaceSettings:
    """Seldon's parameters beat `parameters.extra`, which beats the variables."""
    variables = {
        name[len(_PREFIX) :].lower(): value
        for name, value in os.environ.items()
        if name.upper().startswith(_PREFIX)
    }
    extra = (model_settings.parameters and model_settings.parameters.extra) or {}
    try:
        return HuggingFaceSettings.model_validate(variables | extra | _seldon_parameters())
    except ValidationError as error:
        fault = error.errors()[0]
        raise LoadError(f"the Hugging Face setting {fault['loc'][0]}: {fault['msg']}") from None


def _seldon_parameters() -> dict[str, Any]:
    """Their own types go unread: each setting converts its text."""
    try:
        entries = json.loads(os.environ.get(_SELDON_PARAMETERS) or "[]")
        return {entry["name"]: entry["value"] for entry in entries}
    except (ValueError, TypeError, KeyError):
        raise LoadError(
            f'{_SELDON_PARAMETERS} must be a JSON list of {{"name", "value", "type"}} objects'
        ) from None
