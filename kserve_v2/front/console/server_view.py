"""What the console is told each second. Its size does not grow with the number of models."""

from collections import Counter
from time import monotonic
from typing import Any

from kserve_v2.engine.repository.catalog import LOADING, READY, UNLOADED
from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.service import Service

PAGE_SIZE = 50


def server_view(service: Service, chosen: str, find: str, kind: str, start: int) -> dict[str, Any]:
    """One page of the models whose names hold `find`, and the versions of the `chosen` model.

    The page draws the differences between the totals.
    """
    index = service.catalog.index()
    serving = {(model.name, model.version): model for model in service.catalog}
    named = [entry for entry in index if find.casefold() in entry["name"].casefold()]
    matching = [entry for entry in named if kind in ("", _kind(entry))]
    start = min(start, max(0, len(matching) - 1) // PAGE_SIZE * PAGE_SIZE)
    totals: Counter[str] = Counter()
    for model in serving.values():
        totals.update(_totals(model))

    def described(entry: dict[str, str]) -> dict[str, Any]:
        model = serving.get((entry["name"], entry.get("version", "")))
        return {"version": "", "kind": _kind(entry), **entry, **(_serving(model) if model else {})}

    metadata = service.server_metadata()
    return {
        "name": metadata["name"],
        "version": metadata["version"],
        "grpc_port": service.grpc_port,
        "grpc_tls": bool(service.options.tls_cert),
        "needs_key": bool(service.options.api_key),
        "seconds": monotonic(),
        "totals": totals,
        "waiting": sum(model.waiting for model in serving.values()),
        "count": len(index),
        "kinds": Counter(map(_kind, named)),
        "page": {"start": start, "size": PAGE_SIZE, "of": len(matching)},
        "models": list(map(described, matching[start : start + PAGE_SIZE])),
        "chosen": [described(entry) for entry in index if entry["name"] == chosen],
    }


def _kind(entry: dict[str, str]) -> str:
    if entry["state"] in (READY, LOADING):
        return entry["state"].lower()
    return UNLOADED if entry.get("reason") == UNLOADED else "failed"


def _serving(model: ServedModel) -> dict[str, Any]:
    return {
        "platform": model.signature.platform,
        "copy": str(id(model)),  # It changes on a reload, when the specs may too.
        "waiting": model.waiting,
        "totals": _totals(model),
    }


def _totals(model: ServedModel) -> dict[str, float]:
    stats = model.stats
    return {
        "answered": stats.answered.count,
        "failed": stats.failures.total(),
        "stopped": stats.cancelled,
        "seconds": stats.answered.seconds,
        "queue_seconds": stats.queue_seconds,
        "batches": sum(calls.count for calls in stats.batches.values()),
        "batch_rows": sum(rows * calls.count for rows, calls in stats.batches.items()),
    }
