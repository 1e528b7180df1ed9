"""Keeps texts within the number of tokens that a model takes."""

from collections.abc import Callable
from typing import Any

NO_LIMIT = 1 << 30
_CHARACTERS_PER_TOKEN = 50  # far more than is usual


def enough_of(text: str, limit: int, count: Callable[[str], int], keep_end: bool = False) -> str:
    """The text, or a part of it that is over the limit too, and so spares tokenizing the rest."""
    span = limit * _CHARACTERS_PER_TOKEN
    part = text[-span:] if keep_end else text[:span]
    return part if len(part) < len(text) and count(part) > limit else text


class TokenLimit:
    def __init__(self, pipeline: Any) -> None:
        self._tokenizer = pipeline.tokenizer
        model = pipeline.model
        positions = getattr(model.config, "max_position_embeddings", None) or NO_LIMIT
        # RoBERTa and its kin number their positions from just after the padding token.
        embeddings = getattr(model.base_model, "embeddings", None)
        skipped = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
        positions -= 0 if skipped is None else skipped + 1
        self.positions = positions if positions > 0 else NO_LIMIT
        self.limit = int(min(self._tokenizer.model_max_length, self.positions))

    def enough_of(self, text: str) -> str:
        return enough_of(text, self.limit, self._count)

    def count(self, text: str) -> int:
        """Its tokens, with the special ones. Past the limit, it may stop counting."""
        return self._count(self.enough_of(text))

    def cut(self, text: str, most: int, *, keep_end: bool) -> str:
        """As much of the text as makes `most` tokens."""
        span = self.limit * _CHARACTERS_PER_TOKEN
        text = text[-span:] if keep_end else text[:span]
        while text and (excess := self._count(text) - most) > 0:
            if not self._tokenizer.is_fast:  # It cannot say where its tokens lie.
                size = len(text) * most // (most + excess)
                text = text[len(text) - size :] if keep_end else text[:size]
                continue
            places = self._tokenizer(
                text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
            )["offset_mapping"]
            if excess >= len(places):
                return ""
            if keep_end:
                text = text[max(places[excess][0], 1) :]
            else:
                text = text[: min(places[-excess - 1][1], len(text) - 1)]
        return text

    def _count(self, text: str) -> int:
        return len(self._tokenizer(text, verbose=False)["input_ids"])
