"""The kernels that add rows to an ensemble's sums, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastens.kernels import outer, products, random
from fastens.kernels.simd import padded
from tests.reference.streams import bounded_targets


@pytest.mark.parametrize("law", ["uniform", "rademacher", "ternary"])
@pytest.mark.parametrize("dim", [*range(1, 19), 70])
def test_a_tile_takes_its_streams_targets_however_the_rows_are_split(rng, law, dim):
    sums, rows = np.zeros((24, padded(dim))), np.zeros((11, padded(dim) + 8))
    sums[:, :dim], rows[:, :dim] = rng.standard_normal((24, dim)), rng.standard_normal((11, dim))
    wide, expected = rng.integers(2**64, size=(4, 12), dtype=np.uint64), sums.copy()
    expected[8:16] += bounded_targets(wide[:, 4:8], law, 9).T @ rows[2:, :-8]

    def added(*stretches):
        out, streams = sums.copy(), wide.copy()
        for start, stop in stretches:
            outer.add_random_multiples(
                out, 1, streams, random.LAWS.index(law), rows, start, stop, dim, np.zeros((9, 8))
            )
        assert_array_equal((streams != wide).any(axis=0), np.arange(12) // 4 == 1)
        return out

    assert_allclose(added((2, 11)), expected, atol=1e-13)
    assert_array_equal(added((2, 3), (3, 7), (7, 11)), added((2, 11)))


@pytest.mark.parametrize("size", [4, 8, 12, 16, 28, 32, 36, 84])
def test_multiples_of_listed_rows_are_added(rng, size):
    matrix, factors, rows = rng.standard_normal((9, size)), rng.standard_normal(7), np.array([8, 0, 3, 3, 5])
    buffer = rng.standard_normal(size + 8)
    expected = buffer + np.pad(factors[:5] @ matrix[rows], (0, 8))
    products.add_multiples(buffer[:size], factors, matrix, rows)
    assert_allclose(buffer, expected, atol=1e-13)
