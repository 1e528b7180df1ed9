"""One way to call both kinds of saved PyTorch program."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kserve_v2 import TensorSpec
from kserve_v2_adapters.common.tensors import Tensors, bad_inputs, summary
from kserve_v2_adapters.frameworks.torch.values import named_leaves, to_array

_INPUT_FAULT = re.compile(
    r"shape|size|dimension|dtype|scalar type|type \(|out of (range|bounds)|channels|Guard failed"
    r"|Expected \d|ValueError|AssertionError|KeyError",
    re.I,
)


class RankSpec(TensorSpec):
    """A spec whose sizes are those of one example, which the model may not insist on."""

    def fits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == len(self.shape)


@dataclass(frozen=True)
class Result:
    values: Tensors  # in the order returned, without those that were None
    names: list[str]  # of every part
    is_dict: bool


class Program(ABC):
    arguments: Sequence[TensorSpec]  # in the order of `forward`
    unknown: frozenset[str] = frozenset()  # arguments whose specs are only placeholders
    takes_dict = False  # Inputs that name no argument are then its entries.
    outputs: Sequence[TensorSpec] = ()  # if the file records them
    result_names: Sequence[str] | None = None  # a name for each part, if their number is fixed
    returns_dict = False
    most_rows: int | None = None
    is_training = False  # saved with dropout or batch statistics on, for good
    # The scale is then shared by the batch. Its effect can be too slight for samples to show.
    quantises_dynamically = False

    inference_mode = True
    optimized_execution = True

    def call(self, inputs: Tensors) -> Result:
        import torch

        mode = torch.inference_mode() if self.inference_mode else torch.no_grad()
        with mode, torch.jit.optimized_execution(self.optimized_execution):
            try:
                returned = self._forward(inputs)
            except (RuntimeError, AssertionError, IndexError, torch.jit.Error) as error:
                # TorchScript puts the model's source code before the cause.
                cause = summary(str(error).strip().rpartition("\n")[2] or error)
                if isinstance(error, IndexError | AssertionError) or _INPUT_FAULT.search(cause):
                    raise bad_inputs(inputs, f"the model refused the request: {cause}") from None
                raise RuntimeError(cause) from error
            leaves = list(named_leaves(returned))
            values = {name: to_array(name, each) for name, each in leaves if each is not None}
        return Result(values, [name for name, _ in leaves], isinstance(returned, dict))

    @abstractmethod
    def _forward(self, inputs: Tensors) -> Any: ...


def trains(operator: str, arguments: Sequence[Any]) -> bool:
    """Whether a call with these constant arguments behaves as in training."""
    if "dropout" in operator and len(arguments) == 3:
        return bool(arguments[1]) and arguments[2] is True
    return "batch_norm" in operator and len(arguments) > 5 and arguments[5] is True
