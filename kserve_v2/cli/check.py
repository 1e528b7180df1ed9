"""`kserve-v2 check`: loads every model, with no port open, and gives a verdict on each."""

import asyncio
from pathlib import Path

from kserve_v2.api.source import Layout
from kserve_v2.cli import banner
from kserve_v2.engine.options import Options
from kserve_v2.engine.repository.finder import Finder, Found
from kserve_v2.engine.repository.first_scan import find_models, first_scan
from kserve_v2.engine.service import Service


async def check(path: str | Path, layout: Layout | None) -> tuple[str, bool]:
    """The report, and whether every model can run and will answer as its settings say."""
    options = Options(layout=layout, exit_on_error=False)
    finder, models = find_models(path, options)
    assert finder is not None
    with finder.opened():
        if models is None:
            models = await asyncio.to_thread(first_scan, finder, options)
        return await _report(finder, models, options)


async def _report(finder: Finder, models: dict[str, Found], options: Options) -> tuple[str, bool]:
    service = Service(options, finder)
    catalog, lines = service.catalog, []
    try:
        await service.control.start(service.control.plan_start(models), models)
        for name in sorted(models):
            for model in catalog.serving.get(name, {}).values():
                lines.append(f"served      {banner.summary(model)}")
                lines += [f"  ignored   {note}" for note in model.notes]
                lines += [f"  differs   {each}" for each in model.description.warnings]
            if status := catalog.absent.get(name):
                lines += [f"cannot run  {name}", f"  because   {status.reason}"]
    finally:
        await service.loader.stop()
    lines += [f"skipped     {folder}: it holds no model" for folder in finder.skipped]
    differing = {model.name for model in catalog if model.description.warnings}
    lines.append(f"{len(catalog.serving)} served, {len(catalog.absent)} cannot run")
    lines[-1] += f", {len(differing)} would answer differently" if differing else ""
    passed = bool(models) and not catalog.absent and not differing
    return "\n".join(map(banner.printable, lines)), passed
