import numpy as np
import pytest

from aangel.base import scatter
from aangel.base.keymap import ABSENT, KeyMap

POOLS = {
    "small": lambda random: random.integers(0, 5000, 5000, dtype=np.uint64),
    "wide": lambda random: random.integers(0, 2**64, 5000, dtype=np.uint64),
    "high half only": lambda random: np.arange(5000, dtype=np.uint64) << np.uint64(32),
    "extremes": lambda random: np.array([0, 1, 2**32 - 1, 2**32, 2**63, 2**64 - 1], np.uint64),
}


@pytest.mark.parametrize("kind", POOLS)
def test_numbers_keys_like_a_dict(kind):
    random, known, reference = np.random.default_rng(0), KeyMap(), {}
    batches = [np.arange(40, dtype=np.uint32), *random.choice(POOLS[kind](random), (6, 1500))]
    for keys in batches:
        assert known.find(keys).tolist() == [reference.get(key, ABSENT) for key in keys.tolist()]
        expected = [reference.setdefault(key, len(reference)) for key in keys.tolist()]
        assert known.add(keys).tolist() == expected
    assert known.keys.tolist() == list(reference)


def test_wide_keys_with_the_same_hash_stay_apart():
    keys = np.random.default_rng(1).integers(0, 2**64, 400_000, dtype=np.uint64)
    known = KeyMap()  # About 18 pairs of these share their 32-bit hash.
    assert (known.add(keys) == np.arange(len(keys))).all()
    assert (known.find(keys) == np.arange(len(keys))).all()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("width", [1, 2, 5])
def test_scatter_agrees_with_numpy(dtype, width):
    random = np.random.default_rng(2)
    table, rows = (random.integers(-9, 9, (size, width)).astype(dtype) for size in (50, 200))
    numbers = random.integers(0, 50, 200).astype(np.uint32)
    assert (scatter.gather(table, numbers) == table[numbers]).all()
    assert not scatter.gather(table, np.array([50, ABSENT], np.uint32)).any()
    expected = table.copy()
    np.add.at(expected, numbers, rows)
    scatter.add(table, numbers, rows)
    assert (table == expected).all()
