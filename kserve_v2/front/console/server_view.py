"""What the console is told each second. It loads nothing, and lists only a page of the models."""

from collections import Counter
from time import monotonic
from typing import Any

from kserve_v2.engine.repository.catalog import LOADING, READY, UNLOADED
from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.service import Service
from kserve_v2.observability.stats import Stats

PAGE_SIZE = 50


class ServerView:
    """The page draws `levels` as they are, and the differences between `totals`."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._catalog = service.catalog
        self._seen: dict[int, Stats] = {}  # of the models that were serving at the last look
        self._gone = _totals(Stats())  # of those that have left, so that the sums never fall

    def read(self, chosen: str, find: str, kind: str, start: int | None) -> dict[str, Any]:
        """Lists the models of this `kind` whose names hold `find`, and the `chosen` one.

        With no `start`, they are all on one page.
        """
        service, metadata = self._service, self._service.server_metadata()
        kinds, find = self._kinds(), find.casefold()
        found = {name: each for name, each in kinds.items() if find in name.casefold()}
        names = sorted(name for name, each in found.items() if kind in ("", each))
        size = len(names) if start is None else PAGE_SIZE
        start = min(start or 0, max(0, len(names) - 1) // PAGE_SIZE * PAGE_SIZE)
        return {
            "name": metadata["name"],
            "version": metadata["version"],
            "grpc_port": service.grpc_port,
            "grpc_tls": bool(service.options.tls_cert),
            "needs_key": bool(service.options.api_key),
            "seconds": monotonic(),
            **self._traffic(),
            "count": len(kinds),
            "kinds": Counter(found.values()),
            "page": {"start": start, "size": size, "of": len(names)},
            "models": self._entries(names[start : start + size]),
            "chosen": self._entries([chosen]),
        }

    def _kinds(self) -> dict[str, str]:
        kinds = {
            name: _kind(each.state, each.reason) for name, each in self._catalog.absent.items()
        }
        for name in self._catalog.serving:
            kinds[name] = "failed" if self._catalog.find(name, "").scheduler.fault else "ready"
        return kinds

    def _traffic(self) -> dict[str, Any]:
        models = list(self._catalog)
        before, self._seen = self._seen, {id(each): each for each in (m.stats for m in models)}
        for key in before.keys() - self._seen.keys():
            self._gone.update(_totals(before[key].summed()))
        totals, levels = self._gone.copy(), {"waiting": sum(model.waiting for model in models)}
        for stats in self._seen.values():
            totals.update(_totals(stats))
        if demand := self._service.demand:
            now = demand.residency()
            totals.update(loads=now.loads.total(), evictions=now.evictions.total())
            levels["waiting"] += now.waiting
            levels |= {"memory_bytes": now.used_bytes, "limit_bytes": now.limit_bytes}
        return {"on_demand": bool(demand), "totals": totals, "levels": levels}

    def _entries(self, names: list[str]) -> list[dict[str, Any]]:
        entries = self._catalog.index(names)
        for entry in entries:
            entry["kind"] = _kind(entry["state"], entry.get("reason", ""))
            version = entry.setdefault("version", "")
            if model := self._catalog.serving.get(entry["name"], {}).get(version):
                entry |= self._serving(model)
        return entries

    def _serving(self, model: ServedModel) -> dict[str, Any]:
        return {
            "platform": model.signature.platform,
            "is_default": model is self._catalog.find(model.name, ""),
            "copy": f"{id(model)}/{model.fingerprint}",  # When it changes, the specs may too.
            "waiting": model.waiting,
            "levels": {"waiting": model.waiting},
            "totals": _totals(model.stats),
        }


def _kind(state: str, reason: str) -> str:
    if state in (READY, LOADING):
        return "ready" if state == READY else "loading"
    return "unloaded" if reason == UNLOADED else "failed"


def _totals(stats: Stats) -> Counter[str]:
    answered = stats.answered
    totals: dict[str, Any] = {
        "answered": answered.count,
        "failed": stats.failures.total(),
        "stopped": stats.cancelled,
        "seconds": answered.seconds,
        "queue_seconds": stats.queue_seconds,
        "batches": sum(calls.count for calls in stats.batches.values()),
        "batch_rows": sum(rows * calls.count for rows, calls in stats.batches.items()),
    }
    return Counter(totals)
