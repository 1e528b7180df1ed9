"""A model's totals, as the statistics extension reports them."""

import time
from typing import Any

from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.observability.stats import Timed


def model_statistics(model: ServedModel) -> dict[str, Any]:
    stats = model.stats
    last = time.time() - (time.monotonic() - stats.last_arrival) if stats.last_arrival else 0
    return {
        "name": model.name,
        "version": model.version,
        "last_inference": int(last * 1000),
        "inference_count": stats.rows,
        "execution_count": stats.executions,
        "inference_stats": {
            "success": _duration(stats.answered),
            "fail": _duration(Timed(stats.failures.total(), stats.failed_seconds)),
            "queue": _duration(Timed(stats.answered.count, stats.queue_seconds)),
            **_compute(Timed(stats.succeeded, stats.compute_seconds)),
            "cache_hit": _duration(stats.cache_hits),
            "cache_miss": _duration(stats.cache_misses),
        },
        "response_stats": {},
        "batch_stats": [
            {"batch_size": rows, **_compute(calls)} for rows, calls in sorted(stats.batches.items())
        ],
        "memory_usage": [],
    }


def _compute(timed: Timed) -> dict[str, Any]:
    """A call is timed whole, with the copies to and from its worker."""
    untimed = _duration(Timed(timed.count))
    return {"compute_input": untimed, "compute_infer": _duration(timed), "compute_output": untimed}


def _duration(timed: Timed) -> dict[str, int]:
    return {"count": timed.count, "ns": int(timed.seconds * 1e9)}
