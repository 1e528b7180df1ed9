"""What the models of all tasks share."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from kserve_v2 import InvalidRequest, LoadError, Model, Request
from kserve_v2_adapters.common.batch_probe import AUTOMATIC
from kserve_v2_adapters.common.tables import Form, Table
from kserve_v2_adapters.common.tensors import Tensors, bad_input, bad_inputs, listed, quoted
from kserve_v2_adapters.frameworks.huggingface.checkpoint import Checkpoint
from kserve_v2_adapters.frameworks.huggingface.parameters import checked, declared

TEXTS = Table(Form.LIST, [])


class TaskModel(Model):
    platform = "huggingface"
    check_inputs = False
    own_options: ClassVar[Mapping[str, type]] = {}

    def __init__(self, parent: Model, checkpoint: Checkpoint, task: str) -> None:
        self.path, self.options = parent.path, parent.options
        self.max_batch_size = parent.max_batch_size
        self.checkpoint, self.task = checkpoint, task

    def declare(self, *tasks: str, **defaults: Any) -> None:
        """Take those tasks' parameters. The defaults in model.toml win over these."""
        try:
            self.request_parameters = declared(tasks, defaults, self.options.get("parameters", {}))
        except InvalidRequest as error:
            raise LoadError(f"[options.parameters]: {error}") from None

    def parameters_of(self, given: Mapping[str, Any], task: str = "") -> dict[str, Any]:
        return checked([task or self.task], given, self.request_parameters)

    def limit(self, option: str, default: int) -> int:
        if (value := int(self.options.get(option, default))) < 1:
            raise LoadError(f'option "{option}" in [options] must be above 0, got {value}')
        return value

    def stay_unbatched(self) -> None:
        self.max_batch_size = 0 if self.max_batch_size == AUTOMATIC else self.max_batch_size


class SharingModel(TaskModel):
    """Its requests share forward passes inside the worker, and join and leave between them."""

    max_concurrency = 64

    async def execute(self, requests: Sequence[Request]) -> None:
        await asyncio.gather(*map(self._answer_or_fail, requests))

    async def answer(self, request: Request) -> Tensors:
        raise NotImplementedError

    async def _answer_or_fail(self, request: Request) -> None:
        try:
            request.send(await self.answer(request))
        except Exception as error:
            request.fail(error)


def texts_and_pairs(inputs: Tensors, first: str, second: str) -> tuple[list[str], list[str] | None]:
    """Lone texts are one input of any name. Pairs are those two inputs, or one of two columns."""
    if len(inputs) == 1:
        [(name, array)] = inputs.items()
        if array.shape[1:] != (2,):
            return TEXTS.features(inputs), None
        return TEXTS.features({name: array[:, 0]}), TEXTS.features({name: array[:, 1]})
    if inputs.keys() != {first, second}:
        raise InvalidRequest(
            f"the model takes one input of texts, or pairs as {listed([first, second])}; "
            f"got {listed(inputs)}"
        )
    texts, pairs = (TEXTS.features({name: inputs[name]}) for name in (first, second))
    if len(texts) != len(pairs):
        raise bad_inputs(inputs, f"they have {len(texts)} and {len(pairs)} texts; send as many")
    return texts, pairs


def too_long(name: str, text: str, room: int, what: str = "the text") -> InvalidRequest:
    return bad_input(
        name,
        f"{what} {quoted(text, 30)} is longer than the {room} tokens that fit; "
        'shorten it, or set the parameter "truncation" to true',
    )
