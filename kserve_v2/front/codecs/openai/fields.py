"""What these routes share: a body's fields, none of which is passed over, and an error's form."""

from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from kserve_v2.front.codecs.plain_inputs import fitted
from kserve_v2.protocol.datatypes import Array, object_array
from kserve_v2.protocol.errors import InvalidRequest, ServingError, listed, quoted
from kserve_v2.protocol.messages import InferRequest, InferResponse
from kserve_v2.protocol.outputs import bad_output
from kserve_v2.protocol.target import Target
from kserve_v2.protocol.tasks import Task, task_of

MAX_TEXTS = 2048
NEEDED: Any = object()
_WANTED = {
    str: "text",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error"}
# They identify the caller, or tune billing and storage, so no value changes an answer.
_HARMLESS = {"user", "metadata", "safety_identifier", "prompt_cache_key", "service_tier"}


class Fields:
    """A codec takes the fields that it knows. The rest are parameters, or else are refused."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.rest = {k: v for k, v in given.items() if v is not None and k not in _HARMLESS}
        # A served name has no slash, so a model from the Hub also answers to its whole id.
        self.asked: str = self.take("model", str)
        self.model = self.asked.rpartition("/")[2]

    def take(self, name: str, kind: type, default: Any = NEEDED) -> Any:
        if name not in self.rest and default is NEEDED:
            raise InvalidRequest(f"{quoted(name)} is missing; send it as {_WANTED[kind]}")
        if name in self.rest and type(self.rest[name]) is not kind:
            got = quoted(self.rest[name])
            raise InvalidRequest(f"{quoted(name)} must be {_WANTED[kind]}, got {got}")
        return self.rest.pop(name, default)

    def take_choice(self, name: str, *choices: str) -> str:
        """The first is the default."""
        choice: str = self.take(name, str, choices[0])
        if choice not in choices:
            raise InvalidRequest(
                f"{quoted(name)} must be one of {listed(choices)}, got {quoted(choice)}"
            )
        return choice

    def take_texts(self, name: str) -> list[bytes]:
        """One text, or a list of them."""
        texts = self.take(name, list if type(self.rest.get(name)) is list else str)
        texts = texts if type(texts) is list else [texts]
        if any(type(each) in (int, list) for each in texts[:1]):
            raise InvalidRequest(
                f"{quoted(name)} holds token ids, which mean nothing to another tokenizer; send "
                "text. In LangChain, pass check_embedding_ctx_length=False to OpenAIEmbeddings"
            )
        check_count(name, texts)
        for index, text in enumerate(texts):
            if type(text) is not str or not text:
                fault = "is empty" if text == "" else f"is {quoted(text)}"
                raise InvalidRequest(f"{quoted(name)}: item {index} {fault}; send some text")
        return [text.encode() for text in texts]

    def check_task(self, target: Target, wanted: str) -> Task:
        task = task_of(target.signature)
        if task is None or task.name != wanted:
            own = f"its task is {quoted(task.name)}" if task else "its tensors show no task"
            raise InvalidRequest(
                f"model {quoted(self.model)} cannot {wanted}, as {own}; name another model, "
                f"or call this one at /v2/models/{self.model}/infer"
            )
        return task

    def request(
        self,
        target: Target,
        inputs: Mapping[str, list[bytes]],
        outputs: Sequence[str],
        neutral: Mapping[str, Sequence[Any]],
    ) -> InferRequest:
        """It asks for those of `outputs` that the model has.

        `neutral` has the values with which a field that the model lacks would change nothing.
        """
        signature, parameters = target.signature, {}
        for name, value in self.rest.items():
            if name in signature.parameters:
                parameters[name] = value
            elif not any(_same(value, each) for each in neutral.get(name, ())):
                takes = f", which takes {listed(signature.parameters)}" * bool(signature.parameters)
                raise InvalidRequest(
                    f"{quoted(name)} set to {quoted(value)} is not supported by model "
                    f"{quoted(self.model)}{takes}; leave it out"
                )
        tensors = {
            name: object_array(rows, fitted((len(rows),), signature.inputs_by_name[name]))
            for name, rows in inputs.items()
        }
        named = tuple(name for name in outputs if name in signature.outputs_by_name)
        request = target.request(tensors, parameters, named)
        request.bytes_were_text = "audio" not in inputs
        return request


def _same(value: Any, neutral: Any) -> bool:
    """In Python, 0 equals False. But `logprobs` 0 asks for something, and false does not."""
    return bool(value == neutral and (type(value) is bool) == (type(neutral) is bool))


def check_count(name: str, items: Sequence[Any]) -> None:
    if not 0 < len(items) <= MAX_TEXTS:
        raise InvalidRequest(f"{quoted(name)} has {len(items)} items; send from 1 to {MAX_TEXTS}")


def rows_of(response: InferResponse, name: str, count: int, *, one_each: bool = True) -> Array:
    """An output as `[count]`, or else as `[count, size]`."""
    array = (response.outputs or {}).get(name)
    if array is None:
        raise bad_output(name, "the model did not return it")
    if array.size != count if one_each else array.shape[:1] != (count,) or array.ndim != 2:
        raise bad_output(name, f"shape {list(array.shape)} does not suit a request of {count} rows")
    return array.ravel() if one_each else array


def tokens_in(response: InferResponse, name: str) -> int:
    """0 from a model that does not count them."""
    counts = (response.outputs or {}).get(name)
    return 0 if counts is None else int(counts.sum())


def write_error(error: ServingError, message: str) -> bytes:
    general = "invalid_request_error" if error.status < 500 else "server_error"
    kind, code = _ERROR_TYPES.get(error.status, general), str(error.status)
    described = {"message": message, "type": kind, "param": None, "code": code}
    return orjson.dumps({"error": described, "detail": message})  # Jina's clients read `detail`.
