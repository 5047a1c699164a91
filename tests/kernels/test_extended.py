"""Gram matrices in twice the precision of float64, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastens.kernels.extended import add_grams, add_rows, extract_rows

exact = np.vectorize(Fraction)


def gram_of(rows):
    add_rows(gram := np.zeros((rows.shape[1], rows.shape[1], 2)), rows, 1.0)
    return gram


def assert_exact(gram, expected):
    assert abs(exact(gram).sum(axis=-1) - expected).max() < 1e-30 * abs(expected).max()
    assert_array_equal(gram[..., 0], gram.sum(axis=-1))


def extracted(gram, dim, prior):
    rows, pivots = np.zeros(gram.shape[:2]), np.zeros(len(gram))
    extract_rows(gram.copy(), dim, prior, np.arange(len(gram)), rows, pivots)
    return rows, pivots


@pytest.mark.parametrize("sign", [1, -1])
def test_rows_are_added_to_thirty_digits(rng, sign):
    first, second = rng.standard_normal((7, 5)), rng.standard_normal((3, 5)) * (rng.random((3, 5)) < 0.7)
    add_rows(gram := gram_of(first), second, float(sign))
    assert_exact(gram, exact(first).T @ exact(first) + sign * exact(second).T @ exact(second))


def test_grams_are_combined_to_thirty_digits(rng):
    grams, others = (np.array([gram_of(rng.standard_normal((6, 4))) for _ in range(3)]) for _ in range(2))
    factors = np.array([0.3, -0.7, 1.1])
    expected = exact(grams).sum(axis=-1) + exact(factors)[:, None, None] * exact(others).sum(axis=-1)
    add_grams(grams, factors, others)
    assert_exact(grams, expected)


def test_extracted_rows_keep_what_float64_would_lose_in_the_gram(rng):
    X = rng.standard_normal((30, 6)) * [1e-9, 1, 1e3, 1, 1e4, 1]
    X[:, 0] += X[:, 3]
    rows, pivots = extracted(gram_of(X), 4, 1e-20)
    assert_allclose(rows.T @ rows, X.T @ X, rtol=1e-11)
    assert_allclose(np.linalg.svd(rows[:, :4])[1], np.linalg.svd(X[:, :4])[1], rtol=1e-4)
    assert rows[0, 2] == pytest.approx(np.linalg.norm(X[:, 2]))  # the largest feature comes first
    assert not rows[4:, :4].any()
    assert pivots[2] == pytest.approx(rows[0, 2] ** 2)


def test_a_pivot_that_is_too_small_is_raised_and_reported():
    gram = np.zeros((5, 5, 2))
    gram[..., 0] = np.diag([4, 0, -9, -1, 1e-8])  # the last two are no features, and have no prior
    rows, pivots = extracted(gram, 3, 1e10)
    assert_allclose(rows, np.diag([2, 0.01, 3, 0, 1e-4]))
    assert_array_equal(pivots, [4, 0, -9, -1, 1e-8])


def test_a_pivot_is_never_small_beside_its_row():
    gram = np.zeros((2, 2, 2))
    gram[..., 0] = [[1e-30, -8], [-8, 0]]
    assert_allclose(extracted(gram, 2, 1e-20)[0][0], [2, -4])
