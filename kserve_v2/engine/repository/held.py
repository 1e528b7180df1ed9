"""The load calls of a model whose workers hold other models."""

import asyncio
from typing import Any

import orjson

from kserve_v2.engine.repository.served import ServedModel
from kserve_v2.protocol.datatypes import object_array
from kserve_v2.protocol.errors import ServingError
from kserve_v2.protocol.messages import (
    Form,
    InferRequest,
    InferResponse,
    types_of,
)

# A holder that has these among its routes loads and unloads its own models.
LOAD, UNLOAD = (f"/v2/repository/models/{{name}}/{each}" for each in ("load", "unload"))


async def ask_holder(holder: ServedModel, path: str, name: str) -> Any:
    """The answer to a load is the model's metadata. Raises ServingError."""
    inputs, answer = {"body": object_array([b""], (1,))}, _Answer()
    request = InferRequest(Form(types_of(inputs)), inputs, http=("POST", path))
    handle = holder.as_held(name, {}).submit(request, answer)
    try:
        outcome = await answer.outcome
    finally:
        handle.cancel()
    if isinstance(outcome, ServingError):
        raise outcome.copy()
    return orjson.loads(outcome)


class _Answer:
    def __init__(self) -> None:
        self.outcome: asyncio.Future[bytes | ServingError] = asyncio.Future()

    def on_response(self, response: InferResponse) -> None:
        self.outcome.set_result((response.outputs or {})["body"][0])

    def on_error(self, error: ServingError) -> None:
        self.outcome.set_result(error)
