"""The kernels that add rows to an ensemble's sums, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastens.kernels import outer, products


@pytest.mark.parametrize("dim", [4, 8, 12, 16, 20, 28, 32, 72])
def test_a_tile_takes_the_same_products_however_the_rows_are_split(rng, dim):
    sums, targets, rows = (rng.standard_normal(shape) for shape in ((8, dim), (9, 8), (9, dim + 8)))

    def added(*stretches):
        out = sums.copy()
        for start, stop in stretches:
            outer.add_products(out, targets[start:stop], rows[start:stop])
        return out

    assert_allclose(added((0, 9)), sums + targets.T @ rows[:, :dim], atol=1e-13)
    assert_array_equal(added((0, 1), (1, 5), (5, 9)), added((0, 9)))


@pytest.mark.parametrize("size", [4, 8, 12, 16, 28, 32, 36, 84])
def test_multiples_of_listed_rows_are_added(rng, size):
    matrix, factors, rows = rng.standard_normal((9, size)), rng.standard_normal(7), np.array([8, 0, 3, 3, 5])
    buffer = rng.standard_normal(size + 8)
    expected = buffer + np.pad(factors[:5] @ matrix[rows], (0, 8))
    products.add_multiples(buffer[:size], factors, matrix, rows)
    assert_allclose(buffer, expected, atol=1e-13)
