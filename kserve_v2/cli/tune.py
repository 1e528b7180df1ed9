"""`kserve-v2 tune`: finds the settings that answer most requests within a latency target."""

import asyncio
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kserve_v2.cli.tune_load import Figures, Sample, call_once, measure, read_requests
from kserve_v2.engine.options import Options
from kserve_v2.engine.repository.finder import Found
from kserve_v2.engine.repository.first_scan import find_models, first_scan
from kserve_v2.engine.repository.model_toml import Rules
from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.service import Service
from kserve_v2.protocol.errors import LoadError, ServingError, listed, quoted
from kserve_v2.system.cpus import usable_cpus

_BATCH_SIZES = (8, 32, 128)
_MOST_CALLERS = 256
_NOISE = 1.05  # A later trial, which may cost more memory, must win by more than this.


@dataclass
class Trial:
    settings: dict[str, int]
    figures: Figures | None = None  # the most requests within the target, or else the quickest
    fault: str = ""


async def tune(path: str, p99_ms: float, requests: Path | None, seconds: float) -> tuple[str, bool]:
    """The report, and whether any settings meet the target."""
    samples, options = read_requests(requests) if requests else [], Options(response_cache_bytes=0)
    finder, models = find_models(path, options)
    assert finder is not None
    with finder.opened():
        models = models or await asyncio.to_thread(first_scan, finder, options)
        if len(models) > 1:
            raise LoadError(f"{path} holds {listed(models)}; give the folder of one of them")
        ((name, found),) = models.items()
        service = Service(options, finder)
        try:
            await service.loader.load(name, models)
            model = service.catalog.find(name, "")
            search = _Search(service, model, found, samples or _example(model), p99_ms, seconds)
            await search.run()
        finally:
            await service.loader.stop()
            service.templates.stop()
    return _report(search.trials, search.best, p99_ms), search.best is not None


def _example(model: ServedModel) -> list[Sample]:
    if not model.description.example:
        raise LoadError(
            f"model {quoted(model.name)} has no example; give real requests with --requests FILE, "
            "or add an example to its model.toml"
        )
    return [model.description.example]


class _Search:
    """First the workers and their threads, and then, with the best of those, the batch size."""

    def __init__(
        self,
        service: Service,
        model: ServedModel,
        found: Found,
        samples: Sequence[Sample],
        p99_ms: float,
        seconds: float,
    ) -> None:
        self.trials: list[Trial] = []
        self.best: Trial | None = None
        self._service, self._model, self._found = service, model, found
        self._samples, self._p99_ms, self._seconds = samples, p99_ms, seconds

    async def run(self) -> None:
        model, settings = self._model, self._model.description.settings
        if model.pool is None or settings.sequences or model.source.in_thread:
            raise LoadError("ensembles, sequences and models in threads cannot be tuned")
        for number, sample in enumerate(self._samples, 1):
            try:
                await call_once(self._service, model.name, sample)
            except ServingError as error:
                raise LoadError(f"request {number} fails: {error}") from None
        cores, own = usable_cpus(), settings.max_batch_size
        counts = sorted({cores, *(1 << power for power in range(cores.bit_length()))})
        workers = dict.fromkeys([(1, 1), *((count, cores // count) for count in counts)])
        # Only a model's author knows whether it is safe to batch, so that is never turned on.
        is_batched = own and settings.merge_requests
        sizes = [size for size in _BATCH_SIZES if size != own and is_batched]
        sizes = [size for size in sizes if size > own or settings.oversize == "split"]
        total, batch = len(workers) + len(sizes), {"max_batch_size": own} if is_batched else {}
        for instances, threads in workers:
            await self._try({"instances": instances, "threads": threads, **batch}, total)
        chosen = (self.best or self.trials[0]).settings
        for size in sizes:
            await self._try(chosen | {"max_batch_size": size}, total)
        _show_progress(total, total)

    async def _try(self, settings: dict[str, int], total: int) -> None:
        _show_progress(len(self.trials), total)
        self.trials.append(trial := Trial(settings))
        name, loader, source = self._model.name, self._service.loader, self._model.source
        source = replace(source, settings={**source.settings, **settings})
        try:
            await loader.unload(name)
            await loader.load(name, {name: replace(self._found, sources=[source], rules=Rules())})
            trial.figures = figures = await self._climb()
        except (LoadError, ServingError) as error:
            trial.fault = str(error)
            return
        to_beat = self.best.figures.per_second * _NOISE if self.best and self.best.figures else 0
        if figures.p99_ms <= self._p99_ms and figures.per_second > to_beat:
            self.best = trial

    async def _climb(self) -> Figures:
        """Doubles the callers until the target is missed."""
        steps: list[Figures] = []
        most = min(_MOST_CALLERS, self._model.description.settings.max_queue_size)
        for callers in (1 << power for power in range(most.bit_length())):
            steps.append(
                await measure(
                    self._service, self._model.name, self._samples, callers, self._seconds
                )
            )
            # With one caller, a first call's slowness may be what missed it.
            if steps[-1].p99_ms > self._p99_ms and callers > 1:
                break
        within = [each for each in steps if each.p99_ms <= self._p99_ms]
        if within:
            return max(within, key=lambda each: each.per_second)
        return min(steps, key=lambda each: each.p99_ms)


def _show_progress(done: int, total: int) -> None:
    bar = f"[{'#' * (24 * done // total):.<24}] {done} of {total} trials"
    end = "\r" if sys.stderr.isatty() and done < total else "\n"
    print(bar, end=end, file=sys.stderr, flush=True)


def _report(trials: list[Trial], best: Trial | None, p99_ms: float) -> str:
    head = [*trials[0].settings, "callers", "requests/s", "p99 ms"]
    lines = ["  ".join(head)]
    for trial in trials:
        cells, remark = list(map(str, trial.settings.values())), f"failed: {trial.fault}"
        if figures := trial.figures:
            cells += [str(figures.callers), f"{figures.per_second:,.0f}", f"{figures.p99_ms:.2f}"]
            remark = "best" if trial is best else "too slow" * (figures.p99_ms > p99_ms)
        row = [cell.rjust(len(title)) for cell, title in zip(cells, head, strict=False)]
        lines.append("  ".join([*row, remark]).rstrip())
    if best is None:
        return "\n".join([*lines, "", f"No settings keep the p99 within {p99_ms:g} ms."])
    keys = [f"{key} = {value}" for key, value in best.settings.items()]
    return "\n".join([*lines, "", "# Put these at the top of model.toml", *keys])
