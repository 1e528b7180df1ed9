"""Made-up values for probing a model, varied enough that rows which interact will show it."""

from collections.abc import Sequence

import numpy as np

from kserve_v2_adapters.common.tensors import Array

WORDS = ("the", "red", "cat", "Paris", "good", "bad", "runs", "42", "café", "of", "model", "day")


def numbers(rng: np.random.Generator, turn: int, shape: tuple[int, ...]) -> Array:
    """Each turn has its own scale. Several are positive or whole, for models that insist."""
    signed, positive = np.asarray(rng.normal(size=shape)), np.asarray(rng.uniform(size=shape))
    styles = (
        lambda: positive,
        lambda: signed * 100,
        lambda: signed,
        lambda: positive / 100,
        lambda: np.round(positive),
        lambda: 10 ** (positive * 5 - 2),
        lambda: signed * 5 - 2,
        lambda: np.ceil(positive * 10),
    )
    return np.asarray(styles[turn % len(styles)]())


def far_numbers(rng: np.random.Generator, turn: int, shape: tuple[int, ...]) -> Array:
    """For features that live far from 1, such as prices and timestamps."""
    signs = rng.choice([-1, 1], size=shape) if turn % 2 else 1
    return np.asarray(signs * 10 ** rng.uniform(-6, 4 + turn % 12, size=shape))


def sentence(rng: np.random.Generator, words: Sequence[str]) -> str:
    return " ".join(words[index] for index in rng.integers(len(words), size=rng.integers(1, 20)))
