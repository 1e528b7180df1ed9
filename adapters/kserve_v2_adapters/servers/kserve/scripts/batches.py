"""Joins the `instances` of v1 calls, and cuts the `predictions`, as KServe's batcher does."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kserve_v2_adapters.common.tensors import summary
from kserve_v2_adapters.servers.kserve.scripts.calls import Call
from kserve_v2_adapters.servers.kserve.scripts.replies import fail

log = logging.getLogger("kserve_v2.adapters")

# These may choose the answer, or who may have it.
_OWN_HEADERS = ("authorization", "cookie", "content-type")


class _Part(NamedTuple):
    call: Call
    instances: list[Any]


async def predict_together(
    calls: Sequence[Call], most_rows: int, alone: Callable[[Call], Awaitable[None]]
) -> None:
    """A call that cannot be joined runs `alone`, as does each call of a batch that fails."""
    groups: dict[tuple[str | None, ...], list[_Part]] = {}
    work = []
    for call in calls:
        if instances := _instances_of(call):
            key = call.name, *map(call.headers.get, _OWN_HEADERS)
            groups.setdefault(key, []).append(_Part(call, instances))
        else:
            work.append(alone(call))
    for group in groups.values():
        work += [_run(batch, alone) for batch in _batches(group, most_rows)]
    await asyncio.gather(*work)


def _instances_of(call: Call) -> list[Any]:
    """Nothing if the body holds anything else, which joining would lose."""
    try:
        payload, event = call.plane.decode(call.body, call.headers)
    except Exception:
        return []
    is_plain = not event and type(payload) is dict and payload.keys() == {"instances"}
    return payload["instances"] if is_plain and type(payload["instances"]) is list else []


def _batches(parts: list[_Part], most_rows: int) -> Iterator[list[_Part]]:
    batch, rows = list[_Part](), 0
    for part in parts:
        if batch and rows + len(part.instances) > most_rows:
            yield batch
            batch, rows = [], 0
        batch.append(part)
        rows += len(part.instances)
    yield batch


async def _run(batch: list[_Part], alone: Callable[[Call], Awaitable[None]]) -> None:
    if len(batch) > 1 and (answer := await _joined(batch)):
        await _answer(batch, *answer)
    else:
        await asyncio.gather(*(alone(part.call) for part in batch))


async def _joined(batch: list[_Part]) -> tuple[Any, dict[str, str]] | None:
    """The predictions and the headers. None unless the result is a prediction for each row."""
    first, rows = batch[0].call, [row for part in batch for row in part.instances]
    count = len(rows)  # The script may change the list.
    try:
        result, headers = await first.plane.infer(first.name, {"instances": rows}, first.headers)
        predictions = result["predictions"]
        if (
            len(result) == 1
            and isinstance(predictions, list | np.ndarray)
            and len(predictions) == count
        ):
            return predictions, headers
        fault = 'its result is not just "predictions", with one for each instance'
    except Exception as error:
        fault = summary(error)
    log.warning("a batch failed, and its requests run again alone: %s", fault)
    return None


async def _answer(batch: list[_Part], predictions: Any, headers: dict[str, str]) -> None:
    start = 0
    for call, instances in batch:
        own = predictions[start : (start := start + len(instances))]
        try:
            await call.answer({"predictions": own}, headers, {})
        except Exception as error:
            fail(call.request, error)
