"""Turns tokens into pieces of text, which end at a stop text and never show a part of one."""

from collections.abc import Callable, Sequence

_CONTEXT_TOKENS = 5


class TextStream:
    def __init__(
        self, decode: Callable[[list[int]], str], before: Sequence[int], stops: Sequence[str]
    ) -> None:
        """A token's text may depend on those `before` it, for one in its leading space."""
        self.has_stopped = False
        self._decode, self._stops = decode, stops
        self._tokens = list(before[-_CONTEXT_TOKENS:])
        self._read = len(self._tokens)  # how many of them have been turned into text
        self._held = ""

    def add(self, token: int) -> str:
        self._tokens.append(token)
        new = self._unread()
        if not new or new.endswith("\ufffd"):  # A character may span several tokens.
            return ""
        del self._tokens[: self._read]
        self._read = len(self._tokens)
        return self._release(new)

    def end(self) -> str:
        """What was held back."""
        text = "" if self.has_stopped else self._release(self._unread())
        return text if self.has_stopped else text + self._held

    def _unread(self) -> str:
        return self._decode(self._tokens)[len(self._decode(self._tokens[: self._read])) :]

    def _release(self, new: str) -> str:
        text = self._held + new
        if found := [place for stop in self._stops if (place := text.find(stop)) >= 0]:
            self.has_stopped = True
            return text[: min(found)]
        may_stop = (i for i in range(len(text)) if any(s.startswith(text[i:]) for s in self._stops))
        place = next(may_stop, len(text))
        self._held = text[place:]
        return text[:place]
