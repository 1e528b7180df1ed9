"""The checks, a module for each group. They run in this order."""

from importlib import import_module

GROUPS = (
    "health",
    "metadata",
    "inference",
    "versions",
    "outputs",
    "parameters",
    "datatypes",
    "shapes",
    "errors",
    "bad_values",
    "rest",
    "grpc",
    "agreement",
    "binary",
    "batching",
    "tritonclient",
    "configuration",
    "statistics",
    "classification",
    "model_parameters",
    "schedule",
    "sequences",
    "generate",
    "streams",
    "repository",
    "logging",
    "shared_memory",
    "risky",
)
for _group in GROUPS:
    import_module(f"{__name__}.{_group}")
