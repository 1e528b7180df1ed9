"""`/v1/chat/completions` and `/v1/completions`: their replies, whole or as events."""

import time
import uuid
from typing import Any

import orjson

from kserve_v2.front.codecs.codec import JSON, Encoded
from kserve_v2.front.codecs.openai.fields import rows_of, tokens_in
from kserve_v2.protocol.messages import InferResponse

_COUNTS = ("prompt_tokens", "completion_tokens")
OUTPUTS = ("text_output", "finish_reason", *_COUNTS)


class Choices:
    """One for each row of a request. Either method takes each of the model's replies in turn."""

    def __init__(self, model: str, count: int, is_chat: bool, with_usage: bool) -> None:
        prefix = "chatcmpl" if is_chat else "cmpl"
        self._head = {
            "id": f"{prefix}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }
        self._is_chat, self._with_usage = is_chat, with_usage
        self._texts: list[list[str]] = [[] for _ in range(count)]
        self._reasons = [""] * count
        self._counts = dict.fromkeys(_COUNTS, 0)
        self._role = {"role": "assistant"}

    def as_whole(self, response: InferResponse) -> Encoded:
        """Only what it gives for the final reply is sent."""
        for index, text, _ in self._news(response):
            self._texts[index].append(text)
        if not response.final:
            return 200, JSON, b""
        choices = [
            self._choice(index, "".join(texts), self._reasons[index], "message")
            for index, texts in enumerate(self._texts)
        ]
        return 200, JSON, self._document("chat.completion", choices, usage=self._usage())

    def as_events(self, response: InferResponse) -> Encoded:
        kind, events = "chat.completion.chunk", []
        no_usage = {"usage": None} if self._with_usage else {}
        for news in self._news(response):
            events.append(self._document(kind, [self._choice(*news, "delta")], **no_usage))
            self._role = {}
        if response.final:
            events += [self._document(kind, [], usage=self._usage())] * self._with_usage
            events.append(b"[DONE]")
        return 200, b"", b"".join(b"data: %b\n\n" % event for event in events)

    def _news(self, response: InferResponse) -> list[tuple[int, str, str]]:
        """The choices that have more text or have just ended, with that text and reason."""
        texts, reasons = (self._column(response, name) for name in OUTPUTS[:2])
        for name in _COUNTS:
            self._counts[name] = tokens_in(response, name) or self._counts[name]
        news = []
        for index, (text, reason) in enumerate(zip(texts, reasons, strict=True)):
            reason = "" if self._reasons[index] else reason or "stop" * response.final
            self._reasons[index] += reason
            if text or reason:
                news.append((index, text, reason))
        return news

    def _column(self, response: InferResponse, name: str) -> list[str]:
        """A stream may spread its outputs over its replies."""
        if name not in (response.outputs or {}):
            return [""] * len(self._texts)
        return [each.decode(errors="replace") for each in rows_of(response, name, len(self._texts))]

    def _choice(self, index: int, text: str, reason: str, key: str) -> dict[str, Any]:
        content = {key: self._role | {"content": text}} if self._is_chat else {"text": text}
        return {"index": index, **content, "finish_reason": reason or None, "logprobs": None}

    def _usage(self) -> dict[str, int]:
        return self._counts | {"total_tokens": sum(self._counts.values())}

    def _document(self, chat_kind: str, choices: list[Any], **more: Any) -> bytes:
        kind = chat_kind if self._is_chat else "text_completion"
        return orjson.dumps({**self._head, "object": kind, "choices": choices, **more})
