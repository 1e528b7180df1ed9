"""Tests any server of the Open Inference Protocol v2, from the outside."""

from kserve_v2_conformance.options import CannotTest, Options
from kserve_v2_conformance.results import Report
from kserve_v2_conformance.runner import run

__all__ = ["CannotTest", "Options", "Report", "run"]
