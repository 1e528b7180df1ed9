"""A model's settings, as its runtime reads them."""

from importlib import import_module
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from kserve_v2_adapters.servers.mlserver.interface.types import MetadataTensor


class ModelParameters(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    uri: str | None = None
    version: str | None = None
    environment_path: str | None = None
    environment_tarball: str | None = None
    inference_pool_gid: str | None = None
    autogenerate_inference_pool_gid: bool = False
    format: str | None = None
    content_type: str | None = None
    extra: dict[Any, Any] | None = {}


class ModelSettings(BaseModel):
    model_config = ConfigDict(populate_by_name=True)

    implementation_: str = Field(alias="implementation")
    name: str = ""
    platform: str = ""
    versions: list[str] = []
    inputs: list[MetadataTensor] = []
    outputs: list[MetadataTensor] = []
    parallel_workers: int | None = None
    warm_workers: bool = False
    max_batch_size: int = 0
    max_batch_time: float = 0.0
    parameters: ModelParameters | None = None
    cache_enabled: bool = False
    _source: str | None = None  # the settings file

    @field_validator("implementation_", mode="before")
    @classmethod
    def _name_a_class(cls, value: Any) -> Any:
        return f"{value.__module__}.{value.__name__}" if isinstance(value, type) else value

    @property
    def implementation(self) -> Any:
        """The runtime's class."""
        module, _, name = self.implementation_.replace(":", ".").rpartition(".")
        if not module:
            raise ImportError(f'write the implementation as "module.Class", not "{name}"')
        imported = import_module(module)
        if not hasattr(imported, name):
            raise ImportError(f"the module {module} has no class {name}")
        return getattr(imported, name)

    @property
    def version(self) -> str | None:
        return self.parameters.version if self.parameters else None
