"""Counter-based randomness: a draw is a hash of what it is for, so it needs no state and no order."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

STRIDE = 0x9E3779B97F4A7C15 - 2**64
_FIRST = 0xBF58476D1CE4E5B9 - 2**64
_SECOND = 0x94D049BB133111EB - 2**64


@register_jitable
def mix(x: Any) -> Any:
    """SplitMix64's bijection on int64, alike on NumPy arrays, on torch tensors and inside Numba.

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


def salt(*parts: int) -> int:
    """One word that names a purpose, such as (seed, epoch, step)."""
    word = np.zeros(1, np.int64)
    for part in parts:
        word = draw(word, np.array([part], np.int64))
    return int(word[0])
