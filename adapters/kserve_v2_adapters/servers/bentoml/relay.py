"""A service's APIs share one instance. It lives in one API's model, and the others call that."""

import asyncio
import json

from kserve_v2 import Request, ServerHandle, ServingError
from kserve_v2_adapters.common.tensors import Tensors, quoted
from kserve_v2_adapters.servers.bentoml.instance import Answer, Call, Instance


class Relay:
    """Stands in for the instance, in the models that do not hold it."""

    def __init__(self, server: ServerHandle, home: str, key: str) -> None:
        self._server, self._home, self._key = server, home, key

    async def run(self, call: Call, answer: Answer) -> None:
        count = len(call.inputs)
        details = json.dumps(
            [call.api, count, call.headers, call.query, call.batch_limit, call.is_route]
        )
        replies = self._server.stream(
            self._home, _packed(call.inputs), parameters={self._key: details}
        )
        try:
            async for reply in replies:
                headers, final = json.loads(reply.parameters[self._key])
                await answer(_unpacked(reply.outputs, count), headers, final)
        except ServingError as error:
            if error.status in (404, 503) and not await self.is_ready():
                fault = f"this API runs in model {quoted(self._home)}, which is not ready; load it"
                raise ServingError(fault, 503) from None
            raise
        finally:
            replies.cancel()

    async def is_ready(self) -> bool:
        return await asyncio.to_thread(self._server.is_model_ready, self._home)


async def answer_relayed(instance: Instance, request: Request, key: str) -> None:
    api, count, *details = json.loads(str(request.parameters[key]))
    ended = False

    async def answer(outputs: list[Tensors], headers: dict[str, str], final: bool) -> None:
        nonlocal ended
        request.response_parameters[key], ended = json.dumps([headers, final]), final
        request.send(_packed(outputs), final=final)
        if not final:
            await request.drain()

    await instance.run(Call(api, _unpacked(request.inputs, count), *details), answer)
    if not ended:
        request.finish()


def _packed(by_caller: list[Tensors]) -> Tensors:
    """As one row, so that the other model's batcher leaves it whole."""
    return {
        f"{index}/{name}": array[None]
        for index, tensors in enumerate(by_caller)
        for name, array in tensors.items()
    }


def _unpacked(tensors: Tensors, count: int) -> list[Tensors]:
    by_caller: list[Tensors] = [{} for _ in range(count)]
    for label, array in tensors.items():
        index, _, name = label.partition("/")
        by_caller[int(index)][name] = array[0, ...]
    return by_caller
