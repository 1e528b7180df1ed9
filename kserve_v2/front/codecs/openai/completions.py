"""`/v1/chat/completions` and `/v1/completions`: their requests."""

from collections.abc import Mapping
from typing import Any

import orjson

from kserve_v2.front.codecs.codec import Addressed, Encode
from kserve_v2.front.codecs.json_text import parse_object
from kserve_v2.front.codecs.openai.choices import OUTPUTS, Choices
from kserve_v2.front.codecs.openai.fields import Fields, check_count
from kserve_v2.protocol.errors import InvalidRequest, listed, quoted
from kserve_v2.protocol.messages import InferRequest
from kserve_v2.protocol.target import Target

_NEUTRAL: dict[str, list[Any]] = {
    "best_of": [1],
    "echo": [False],
    "frequency_penalty": [0],
    "function_call": ["none", "auto"],
    "functions": [[]],
    "logit_bias": [{}],
    "logprobs": [False],
    "modalities": [["text"]],
    "n": [1],
    "parallel_tool_calls": [True, False],
    "presence_penalty": [0],
    "response_format": [{"type": "text"}],
    "store": [False],
    "suffix": [""],
    "temperature": [1],
    "tool_choice": ["none", "auto"],
    "tools": [[]],
    "top_logprobs": [0],
    "top_p": [1],
}
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_COMPLETION_TOKENS = 16  # OpenAI's default


def read_chat(body: bytes, headers: Mapping[bytes, bytes]) -> Addressed:
    fields = Fields(parse_object(body))
    given = fields.take("messages", list)
    check_count("messages", given)
    messages = [_message(f'"messages": item {index}', each) for index, each in enumerate(given)]
    most = fields.take("max_completion_tokens", int, None)
    if most is not None and fields.rest.setdefault("max_tokens", most) != most:
        raise InvalidRequest('"max_tokens" and "max_completion_tokens" differ; send one of them')
    return _addressed(fields, "messages", [orjson.dumps(messages)])


def read_completion(body: bytes, headers: Mapping[bytes, bytes]) -> Addressed:
    fields = Fields(parse_object(body))
    return _addressed(fields, "text_input", fields.take_texts("prompt"))


def _addressed(fields: Fields, name: str, rows: list[bytes]) -> Addressed:
    is_chat, streams = name == "messages", fields.take("stream", bool, False)
    with_usage = bool(fields.take("stream_options", dict, {}).get("include_usage"))
    if fields.rest.get("stop") in ("", []):
        del fields.rest["stop"]
    elif "stop" in fields.rest:  # The protocol has no list parameters.
        fields.rest["stop"] = orjson.dumps(
            list(map(bytes.decode, fields.take_texts("stop")))
        ).decode()

    def decode(target: Target) -> tuple[InferRequest, Encode]:
        fields.check_task(target, "generate")
        if name not in target.signature.inputs_by_name:
            lack, route = ("has no chat template", "") if is_chat else ("only chats", "chat/")
            raise InvalidRequest(
                f"model {quoted(fields.model)} {lack}; call /v1/{route}completions"
            )
        limit = target.signature.parameters.get("max_tokens")
        if limit and "default" not in limit and not is_chat:
            fields.rest.setdefault("max_tokens", _COMPLETION_TOKENS)
        choices = Choices(fields.asked, len(rows), is_chat, with_usage)
        request = fields.request(target, {name: rows}, OUTPUTS, _NEUTRAL)
        return request, choices.as_events if streams else choices.as_whole

    return Addressed(fields.model, decode, streams)


def _message(where: str, given: Any) -> dict[str, Any]:
    """With its content as one text, which is what chat templates take."""
    if type(given) is not dict or type(role := given.get("role")) is not str or role not in _ROLES:
        raise InvalidRequest(f'{where} must be an object whose "role" is one of {listed(_ROLES)}')
    if others := [key for key in given if given[key] and key not in ("role", "content", "name")]:
        raise InvalidRequest(f"{where}: {listed(others)} is not supported; leave it out")
    content = given.get("content")
    if type(content) is list and all(map(_is_text_part, content)):
        content = "\n".join(part["text"] for part in content)
    if type(content) is not str:
        raise InvalidRequest(f'{where}: "content" must be text, or parts of the type "text"')
    name = {"name": given["name"]} if given.get("name") else {}
    return {"role": _ROLES[role], "content": content, **name}


def _is_text_part(part: Any) -> bool:
    return type(part) is dict and part.get("type") == "text" and type(part.get("text")) is str
