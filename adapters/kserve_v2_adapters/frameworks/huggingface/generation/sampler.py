"""Chooses one text's tokens, with its own settings and its own random numbers.

transformers draws once for a whole batch, so there a seed could not give the same text twice.
"""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

_LEAST_TEMPERATURE = 1e-5  # Dividing by less would overflow.
_PENALTIES = ("frequency_penalty", "presence_penalty")


class Sampler:
    def __init__(self, parameters: Mapping[str, Any], config: Any, before: Sequence[int]) -> None:
        """What `parameters` leave open comes from the model's generation config."""
        import torch
        import transformers

        def setting(name: str, neutral: float) -> Any:
            return parameters.get(name, getattr(config, name) or neutral)

        samples = parameters.get("do_sample", config.do_sample or "temperature" in parameters)
        self._temperature = setting("temperature", 1.0) if samples else 0
        self._samples = self._temperature >= _LEAST_TEMPERATURE
        self._frequency, self._presence = (parameters.get(name, 0) for name in _PENALTIES)
        self._repetition = setting("repetition_penalty", 1.0)
        self._warpers = []
        if top_k := setting("top_k", 0):
            self._warpers.append(transformers.TopKLogitsWarper(top_k))
        if (top_p := setting("top_p", 1.0)) < 1:
            self._warpers.append(transformers.TopPLogitsWarper(top_p))
        seed = parameters.get("seed", secrets.randbits(63))
        self._random = torch.Generator().manual_seed(seed % (1 << 64))
        self._seen = set(before)
        self._counts: dict[int, int] = {}
        self.is_greedy = not (self._samples or self._frequency or self._presence)
        self.is_greedy &= self._repetition == 1

    def choose(self, scores: Any) -> None:
        """Changes one row of scores in place, so that greedy decoding takes the chosen token."""
        import torch

        if self.is_greedy:
            return
        own = scores.to("cpu", copy=True)
        if self._repetition != 1:
            seen = torch.tensor(list(self._seen), dtype=torch.long)
            own[seen] *= torch.where(own[seen] < 0, self._repetition, 1 / self._repetition)
        if self._counts and (self._frequency or self._presence):
            counts = torch.tensor(list(self._counts.values()))
            own[list(self._counts)] -= counts * self._frequency + self._presence
        if self._samples:
            own = (own[None] - own.max()) / self._temperature
            for warp in self._warpers:
                own = warp(None, own)
            token = int(torch.multinomial(own[0].softmax(0), 1, generator=self._random))
        else:
            token = int(own.argmax())
        self._seen.add(token)
        self._counts[token] = self._counts.get(token, 0) + 1
        scores[token] = torch.inf
