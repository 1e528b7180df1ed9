"""The tasks that a model's tensors show it to do. The OpenAI routes and the console go by these."""

from typing import NamedTuple

from kserve_v2.protocol.datatypes import Datatype
from kserve_v2.protocol.specs import Signature


class Task(NamedTuple):
    name: str
    inputs: tuple[str, ...]  # all BYTES
    output: str
    datatype: Datatype = Datatype.BYTES


# A task that has two rows needs only one of them.
TASKS = (
    Task("embed", ("input",), "embedding", Datatype.FP32),
    Task("embed", ("text",), "embedding", Datatype.FP32),
    Task("rerank", ("query", "document"), "score", Datatype.FP32),
    Task("generate", ("text_input",), "text_output"),
    Task("generate", ("messages",), "text_output"),
    Task("transcribe", ("audio",), "text"),
    Task("classify-image", ("image",), "labels"),
    Task("detect-objects", ("image",), "objects"),
    Task("embed-image", ("image",), "embedding", Datatype.FP32),
    Task("answer", ("question", "context"), "answer"),
)


def task_of(signature: Signature) -> Task | None:
    return next((task for task in TASKS if _does(signature, task)), None)


def _does(signature: Signature, task: Task) -> bool:
    texts = {spec.name for spec in signature.inputs if spec.datatype is Datatype.BYTES}
    output = signature.outputs_by_name.get(task.output)
    return (
        output is not None
        and output.datatype is task.datatype
        and texts.issuperset(task.inputs)
        and (task.name == "generate" or not signature.streaming)
    )
