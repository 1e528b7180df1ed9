"""Keeps texts within the number of tokens that a model takes."""

from typing import Any

_NO_LIMIT = 1 << 30
_CHARACTERS_PER_TOKEN = 50  # far more than is usual


class TokenLimit:
    def __init__(self, pipeline: Any) -> None:
        self._tokenizer = pipeline.tokenizer
        model = pipeline.model
        positions = getattr(model.config, "max_position_embeddings", None) or _NO_LIMIT
        # RoBERTa and its kin number their positions from just after the padding token.
        embeddings = getattr(model.base_model, "embeddings", None)
        skipped = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
        positions -= 0 if skipped is None else skipped + 1
        self.limit = int(
            min(self._tokenizer.model_max_length, positions if positions > 0 else _NO_LIMIT)
        )

    def count(self, text: str) -> int:
        """Its tokens, with the special ones. Past the limit, it may stop counting."""
        start = text[: self.limit * _CHARACTERS_PER_TOKEN]
        if len(start) < len(text) and (count := self._count(start)) > self.limit:
            return count
        return self._count(text)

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
