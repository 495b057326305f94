"""Counter-based randomness: a draw is a hash of what it is for, so it needs no state and no order."""

from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable

STRIDE = 0x9E3779B97F4A7C15 - 2**64
_FIRST = 0xBF58476D1CE4E5B9 - 2**64
_SECOND = 0x94D049BB133111EB - 2**64


@register_jitable
def mix(x: Any) -> Any:
    """SplitMix64's bijection on int64, alike on NumPy arrays, on torch tensors, and in Numba and Triton.

    The masks make the shifts logical, since torch has no unsigned arithmetic.
    """
    x = (x ^ ((x >> 30) & 0x3FFFFFFFF)) * _FIRST
    x = (x ^ ((x >> 27) & 0x1FFFFFFFFF)) * _SECOND
    return x ^ ((x >> 31) & 0x1FFFFFFFF)


@register_jitable
def draw(stream: Any, counter: Any) -> Any:
    """Word number `counter` of the random stream that `stream` names."""
    return mix(stream ^ ((counter + 1) * STRIDE))


@register_jitable
def unit(word: Any) -> Any:
    """A random word as a float in [0, 1)."""
    return ((word >> 11) & 0x1FFFFFFFFFFFFF) * 2.0**-53


@register_jitable
def below(word: Any, count: Any) -> Any:
    """A random word as an integer in [0, count), for a count below 2^31."""
    return ((word >> 32) & 0xFFFFFFFF) * count >> 32


@njit(cache=True)
def _next_word(word: int, part: int) -> int:
    return draw(word, part)


def salt(*parts: int) -> int:
    """One word that names a purpose, such as (seed, epoch, step)."""
    word = 0
    for part in parts:
        word = _next_word(word, part)
    return word


def lowest(keys: np.ndarray, count: int) -> np.ndarray:
    """The places of a sample that depends on the keys alone, in the order of its keys."""
    keys = mix(keys)
    chosen = np.argpartition(keys, count)[:count] if len(keys) > count else np.arange(len(keys))
    return chosen[np.argsort(keys[chosen], kind="stable")]
