"""What each row adds to the sums of `gain`, as integers that cannot overflow."""

import math
from typing import NamedTuple

import numpy as np

from aangel.algos.trees import gain
from aangel.algos.trees.gain import CLASS_BITS, HALF_WORD
from aangel.algos.trees.options import BoostingOptions, TreeOptions
from aangel.base.arrays import F32, F64, I64, Array, I64Matrix
from aangel.base.kernel import kernel

_LEAST_STEPS = 64
"""Half a word will do if it leaves three quarters of the rows at least so many units."""
_LOWEST_EXPONENT, _EXPONENTS = -150, 300
_CATEGORY_ROWS, _CATEGORY_L2 = 10, 10
_TOLERANCE = 1e-13


class Terms(NamedTuple):
    """For each of several trees."""

    words: Array
    """For each row: what `gain.row_terms` reads. All zero if the tree leaves it out."""
    totals: Array
    """Over the rows of all lanes."""
    units: Array
    """Of outputs and of weights."""
    rules: Array


class Packing(NamedTuple):
    words: int
    count_bits: int

    @classmethod
    def counted(cls, rows: int) -> Packing:
        return cls(2, rows.bit_length())

    def units(self, output_sizes: float, weights: float) -> tuple[float, float]:
        """Powers of two, so that rounding in these two sums over all rows does not show."""
        if self.words == 1:
            output_bits, weight_bits = HALF_WORD - 2, HALF_WORD - 1
        else:
            output_bits, weight_bits = 60, 61 - max(self.count_bits, CLASS_BITS)
        return _unit(output_sizes, output_bits), _unit(weights, weight_bits)


def _unit(total: float, bits: int) -> float:
    """In which the total takes so many bits."""
    return 2.0 ** (math.frexp(max(1.0001 * total, 1e-100))[1] - bits)


ONE_WORD = Packing(1, 0)


def exponent_counts(amounts: Array) -> Array:
    """How many amounts, other than 0, lie below each power of two and not below the last."""
    exponents = np.frexp(amounts[amounts != 0])[1] - _LOWEST_EXPONENT
    return np.bincount(exponents.clip(0, _EXPONENTS - 1), minlength=_EXPONENTS)


def fit_half_a_word(counts: Array) -> bool:
    """From `exponent_counts`. They do not if the rows are very many, or a few dwarf the rest."""
    sizes = 2.0 ** np.arange(_EXPONENTS)
    lower_quartile = sizes[counts.cumsum().searchsorted(counts.sum() / 4)]
    return bool(counts @ sizes * _LEAST_STEPS <= lower_quartile * 2 ** (HALF_WORD - 2))


def rules_for(
    options: TreeOptions,
    packing: Packing,
    units: tuple[float, float],
    row_weight: float,
    noise: float,
) -> F64:
    """`row_weight` is the mean, and `noise` the mean square of an output over that."""
    assert options.min_child_weight is not None
    (output_unit, weight_unit), rules = units, np.zeros(gain.RULES)
    gain_unit, row_weight = output_unit**2 / weight_unit, coarse(row_weight) / weight_unit
    rules[gain.LEAST_WEIGHT] = min(max(1, math.ceil(options.min_child_weight / weight_unit)), 2**61)
    rules[gain.LEAST_ROWS] = min(options.min_samples_leaf, 2**61)
    rules[gain.COUNT_BITS] = packing.count_bits
    rules[gain.LEAST_GAIN] = options.min_split_gain / gain_unit
    rules[gain.NOISE] = coarse(noise) / gain_unit
    rules[gain.TOLERANCE] = _TOLERANCE
    if isinstance(options, BoostingOptions):
        assert options.reg_lambda is not None
        rules[gain.L1] = options.reg_alpha / output_unit
        rules[gain.L2] = options.reg_lambda / weight_unit
        rules[gain.CATEGORY_WEIGHT] = _CATEGORY_ROWS * row_weight
        rules[gain.CATEGORY_L2] = _CATEGORY_L2 * row_weight
    return rules


def coarse(value: float) -> float:
    """Rounded so far that the order of a sum does not show."""
    fraction, exponent = math.frexp(value)
    return math.ldexp(math.floor(fraction * 256 + 0.37) / 256, exponent)


@kernel
def quantise(
    outputs: F32,
    weights: F32,
    output_unit: float,
    weight_unit: float,
    count_bits: int,
    words: I64Matrix,
    total: I64,
) -> None:
    """A row of weight 0 is left out."""
    first = last = 0
    per_output, per_weight = 1 / output_unit, 1 / weight_unit
    for row in range(len(outputs)):
        present = int(weights[row] > 0)
        output = int(np.rint(outputs[row] * per_output)) * present
        weight = max(present, int(np.rint(weights[row] * per_weight)))
        if words.shape[1] == 1:
            words[row, 0] = word = (output << HALF_WORD) + weight
        else:
            words[row, 0], first = output, first + output
            words[row, 1] = word = (weight << count_bits) + present
        last += word
    total[0] = first
    total[len(total) - 1] = last
