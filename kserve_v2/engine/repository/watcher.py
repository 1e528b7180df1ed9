"""Polls the models' files, and reports those that have changed."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any

from kserve_v2.engine.repository.disk_threads import read_disk
from kserve_v2.engine.repository.finder import Found
from kserve_v2.engine.repository.fingerprints import fingerprints
from kserve_v2.engine.repository.loader import Loader
from kserve_v2.protocol.errors import Unavailable

log = logging.getLogger("kserve_v2")


def snapshots(models: Mapping[str, Found]) -> dict[str, object]:
    """With what was read, since a file may change between its reading and its fingerprint."""
    return {name: (found, fingerprints(found)) for name, found in models.items()}


async def watch(
    read: Callable[[], Awaitable[Mapping[str, Found]]],
    follow: Callable[[str, Mapping[str, Found] | None], Coroutine[Any, Any, None]],
    seen: dict[str, object],
    loader: Loader,
    seconds: float,
) -> None:
    """`follow` gets a model's name with all that was read, or with None if the model has gone."""
    last_error = ""

    async def catch_up(name: str, models: Mapping[str, Found] | None) -> None:
        try:
            await follow(name, models)
        except Unavailable:  # There may be room for it at the next poll.
            seen.pop(name, None)

    while True:
        await asyncio.sleep(seconds)
        try:
            first, last_error = await read_disk(snapshots, await read()), ""
            if first == seen:
                continue
            models = await read()
        except Unavailable as error:
            if str(error) != last_error:
                log.error("%s; the models stay as they are", last_error := str(error))
            continue
        second = await read_disk(snapshots, models)
        # Files that differ between two scans are being moved or copied, and can wait.
        for name in sorted(seen.keys() | second.keys()):
            if (snapshot := second.get(name)) != first.get(name):
                continue
            if snapshot is None:
                del seen[name]
                loader.spawn(catch_up(name, None))
                continue
            # An ensemble may have failed for a step that has been put right.
            is_ensemble = any(source.members for source in models[name].sources)
            if snapshot != seen.get(name) or (is_ensemble and loader.has_failed(name)):
                seen[name] = snapshot
                loader.spawn(catch_up(name, models))
