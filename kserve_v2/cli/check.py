"""`kserve-v2 check`: loads and calls every model, with no port open, and judges each."""

import asyncio
from collections import Counter
from pathlib import Path
from typing import Any

from kserve_v2.api.source import Layout
from kserve_v2.cli import banner
from kserve_v2.cli.trial_call import trial_call
from kserve_v2.engine.options import Options
from kserve_v2.engine.repository.finder import Finder, Found
from kserve_v2.engine.repository.first_scan import find_models, first_scan
from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.engine.service import Service


async def check(path: str | Path, layout: Layout | None, **given: Any) -> tuple[str, bool]:
    """The report, and whether every model can run and will answer as its settings say."""
    options = Options(layout=layout, exit_on_error=False, **given)
    finder, models = find_models(path, options)
    assert finder is not None
    with finder.opened():
        if models is None:
            models = await asyncio.to_thread(first_scan, finder, options)
        return await _report(finder, models, options)


async def _report(finder: Finder, models: dict[str, Found], options: Options) -> tuple[str, bool]:
    service = Service(options, finder)
    catalog, lines, verdicts = service.catalog, [], Counter[str]()
    try:
        await service.control.start(service.control.plan_start(models), models)
        for name in sorted(models):
            for model in catalog.serving.get(name, {}).values():
                verdict, remark = await _verdict(service, model)
                verdicts[verdict] += 1
                lines.append(f"{verdict:12}{banner.summary(model)}")
                lines += [remark] * bool(remark)
                lines += [f"  ignored   {note}" for note in model.notes]
                lines += [f"  differs   {each}" for each in model.description.warnings]
            if status := catalog.absent.get(name):
                verdicts["cannot run"] += 1
                lines += [f"cannot run  {name}", f"  because   {status.reason}"]
    finally:
        await service.loader.stop()
        service.templates.stop()
    for folder in finder.skipped:
        lines.append(f"skipped     {folder}: it holds no model")
        lines += [f"  ignored   {note}" for note in finder.notes_on(folder)]
    differing = {model.name for model in catalog if model.description.warnings}
    lines.append(f"{verdicts['served']} served, {verdicts['cannot run']} cannot run")
    lines[-1] += f", {len(differing)} would answer differently" if differing else ""
    passed = bool(models) and not verdicts["cannot run"] and not differing
    return "\n".join(map(banner.printable, lines)), passed


async def _verdict(service: Service, model: ServedModel) -> tuple[str, str]:
    if (error := await trial_call(service, model)) is None:
        return "served", ""
    if model.description.example:
        return "cannot run", f"  because   a call with its example failed: {error}"
    # A model may rightly refuse made-up values, and one with no specs cannot even be sent any.
    is_fair = model.signature.inputs and not model.description.reads_predictions
    cause = f"it has no example, and a call with made-up inputs failed: {error}"
    if is_fair and error.status >= 500:
        return "cannot run", f"  because   {cause}"
    return "served", f"  untested  {cause}"
