"""Turns a request's prompts or chat into tokens, and finds how many more may follow."""

from collections.abc import Mapping
from typing import Any

from kserve_v2 import InvalidRequest
from kserve_v2_adapters.common.json_documents import from_json
from kserve_v2_adapters.common.tensors import Tensors, bad_input, summary
from kserve_v2_adapters.frameworks.huggingface.base import TEXTS, too_long
from kserve_v2_adapters.frameworks.huggingface.lengths import TokenLimit

PROMPT, CHAT = "text_input", "messages"
_MOST_PROMPTS = 128


class Prompts:
    def __init__(self, opened: Any, max_length: int) -> None:
        """`opened` has a `model` and a `tokenizer`."""
        self._tokenizer, self._lengths = opened.tokenizer, TokenLimit(opened)
        self._lengths.limit = self._limit = min(self._lengths.limit, max_length)
        # An encoder reads the prompt apart, so that it takes none of the answer's room.
        self._is_causal = not opened.model.config.is_encoder_decoder
        config = opened.model.generation_config
        own_length = not self._is_causal and config.max_length and config.max_length - 1
        self._usual_most = config.max_new_tokens or own_length or self._limit

    def read(self, inputs: Tensors, parameters: Mapping[str, Any]) -> list[tuple[list[int], int]]:
        """Each row's tokens, and the most that it may get."""
        texts, [name] = TEXTS.features(inputs), inputs
        if len(texts) > _MOST_PROMPTS:
            raise bad_input(name, f"it has {len(texts)} prompts; send {_MOST_PROMPTS} at most")
        most = parameters.get("max_tokens", parameters.get("max_new_tokens"))
        if most and most >= self._limit:
            raise InvalidRequest(
                f'parameter "max_tokens" leaves no room for a text; '
                f"the model takes {self._limit} tokens in all"
            )
        room = self._limit - (most or 1) * self._is_causal
        rows = [self._tokens(name, text, room, parameters["truncation"]) for text in texts]
        left = [self._limit - (len(ids) if self._is_causal else 1) for ids in rows]
        return [(ids, most or min(n, self._usual_most)) for ids, n in zip(rows, left, strict=True)]

    def _tokens(self, name: str, given: str, room: int, truncate: bool) -> list[int]:
        text = self._from_template(given) if name == CHAT else given
        if not text:
            raise bad_input(name, "a prompt is empty; send some text")
        if truncate:
            text = self._lengths.cut(text, room, keep_end=self._is_causal)
        # A template has its own special tokens.
        text = self._lengths.enough_of(text)
        ids: list[int] = self._tokenizer.encode(
            text, add_special_tokens=name != CHAT, verbose=False
        )
        if len(ids) > room:
            raise too_long(name, given, room, "the chat" if name == CHAT else "the prompt")
        if not ids:
            raise bad_input(name, "a prompt has no tokens; send some text")
        return ids

    def _from_template(self, document: str) -> str:
        if not self._tokenizer.chat_template:
            raise bad_input(CHAT, f'the model has no chat template; send "{PROMPT}"')
        try:
            messages = from_json(document)
            if not messages or any(
                type(m[k]) is not str for m in messages for k in ("role", "content")
            ):
                raise TypeError
        except (ValueError, TypeError, KeyError):
            fault = 'send a JSON list like [{"role": "user", "content": "Hello"}]'
            raise bad_input(CHAT, fault) from None
        try:
            apply = self._tokenizer.apply_chat_template
            return str(apply(messages, tokenize=False, add_generation_prompt=True))
        except Exception as error:  # A template raises on roles in an order that it dislikes.
            raise bad_input(CHAT, f"the chat template refused it: {summary(error, 200)}") from None
