"""Scrambles a word, for kernels and for arrays alike."""

from typing import Any

import numpy as np

from aangel.base.kernel import helper


@helper
def mixed(word: Any) -> Any:
    """The finaliser of splitmix64: unrelated to the hash that places keys within a server."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@helper
def random_word(seed: Any, number: Any) -> Any:
    """The one at this place in the seed's stream."""
    return mixed(
        np.uint64(seed) + (np.uint64(number) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    )
