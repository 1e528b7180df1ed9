"""The CloudEvents that KServe's servers answer with, as their variables describe them."""

import os
from dataclasses import replace

from kserve_v2.plugins import Dialect


def with_events(dialect: Dialect, model_name: str) -> Dialect:
    return replace(
        dialect,
        event_type=os.environ.get("CE_TYPE") or "io.kserve.inference.response",
        event_source=os.environ.get("CE_SOURCE") or f"io.kserve.inference.{model_name}",
        event_keeps_attributes=os.environ.get("CE_MERGE", "").lower() == "true",
    )
