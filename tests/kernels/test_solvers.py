"""The inner kernels of the inverse and of the factors, against NumPy. Their sizes are multiples of four."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastens.kernels import factors, forms, rank_one
from tests.reference.ridge import RidgeFit, gram

pytestmark = pytest.mark.parametrize("size", [4, 8, 12, 16, 20, 32, 44, 64, 132])


@pytest.fixture
def V(rng, size):
    return gram(rng.standard_normal((2 * size, size)), 0.7)


def factors_of(V):
    root = np.linalg.cholesky(V).T
    return np.ascontiguousarray(root / root.diagonal()[:, None]), root.diagonal() ** 2


def lower_half(matrix, block):
    """NaN above the diagonal blocks, so that reading there shows."""
    blocks = np.arange(len(matrix)) // block
    return np.where(blocks[:, None] >= blocks, matrix, np.nan)


def test_symmetric_products(rng, V, size):
    x = rng.standard_normal(size)
    for multiply, matrix in ((rank_one.multiply_symmetric, V), (rank_one.multiply_lower, lower_half(V, 8))):
        multiply(matrix, x, out := np.full(size, np.nan))
        assert_allclose(out, V @ x, atol=1e-11)


@pytest.mark.parametrize("weight", [-0.3, 1.7])
def test_a_square_is_added_to_the_whole_or_to_the_lower_half(rng, V, size, weight):
    g, whole, half = rng.standard_normal(size), V.copy(), V.copy()
    rank_one.add_square(whole, weight, g, False)
    rank_one.add_square(half, weight, g, True)
    assert_allclose(whole, V + weight * np.outer(g, g), atol=1e-12)
    assert_array_equal(whole, whole.T)
    assert_array_equal(half, np.where(np.isnan(lower_half(V, 8)), V, whole))


@pytest.mark.parametrize("count", [0, 1, 7, 16])
def test_waiting_updates_are_applied_to_a_product(rng, size, count):
    updates, (x, product) = rng.standard_normal((16, size)), rng.standard_normal((2, size))
    expected = product - updates[:count].T @ updates[:count] @ x
    rank_one.apply_updates(updates, count, x, product, np.zeros(16))
    assert_allclose(product, expected, atol=1e-11)


@pytest.mark.parametrize("sign", [1.0, -1.0])
@pytest.mark.parametrize("zeros", [slice(0), slice(3), slice(4), slice(4, 8)])
def test_the_factors_and_the_fit_take_a_row_or_give_it_up(rng, V, size, sign, zeros):
    x, theta = rng.standard_normal((2, size))
    x[zeros] = 0
    before, after = (V, V + np.outer(x, x))[:: int(sign)]
    (unit, pivots), turns = factors_of(before), np.full((3, size), np.nan)
    rotated = unit @ theta
    variance = factors.update_factors(unit, pivots, x.copy(), sign, turns, np.zeros(0))
    residual = factors.apply_rotations(turns, rotated, 2.5)
    assert variance == pytest.approx(x @ np.linalg.solve(before, x), rel=1e-10)
    assert residual == pytest.approx(2.5 - x @ theta, rel=1e-10)
    assert_allclose(unit.T * pivots @ unit, after, atol=1e-10)
    assert_array_equal(np.tril(unit), np.eye(size))
    assert_allclose(np.linalg.solve(unit, rotated), np.linalg.solve(after, before @ theta + sign * 2.5 * x), atol=1e-10)


@pytest.mark.parametrize("zeros", [slice(0), slice(4), slice(4, 8)])
def test_one_pass_adds_a_row_and_solves_with_the_bits_of_two(rng, V, size, zeros):
    x, given = rng.standard_normal((2, size))
    x[zeros] = 0
    apart, together = ([*factors_of(V), x.copy(), 1.0, np.zeros((3, size)), given.copy()] for _ in range(2))
    variance = factors.update_factors(*apart[:-1], np.zeros(0))
    factors.solve_lower(apart[0], apart[-1])
    assert factors.update_factors(*together) == variance
    for ours, theirs in zip(together, apart, strict=True):
        assert_array_equal(ours, theirs)
    assert_allclose(together[-1] @ factors_of(V + np.outer(x, x))[0], given, atol=1e-10)


def test_a_sparse_row_passes_over_blocks_that_it_leaves_alone(rng, size):
    x, unit, pivots = np.zeros(size), np.eye(size), np.full(size, 0.5)
    x[[1, -1]] = 2.0, 3.0
    assert factors.update_factors(unit, pivots, x.copy(), 1.0, np.zeros((3, size)), np.zeros(0)) == pytest.approx(26)
    assert_allclose(unit.T * pivots @ unit, 0.5 * np.eye(size) + np.outer(x, x), atol=1e-12)


def test_the_factors_stay_accurate_where_rows_dwarf_the_prior(rng, size):
    X = rng.standard_normal((3 * size, size)) * np.logspace(-3, 6, size) + 1e4
    unit, pivots, turns, rotated = np.eye(size), np.full(size, 1e-12), np.zeros((3, size)), np.zeros(size)
    for x, reward in zip(X, y := rng.standard_normal(len(X)), strict=True):
        factors.update_factors(unit, pivots, x.copy(), 1.0, turns, np.zeros(0))
        factors.apply_rotations(turns, rotated, reward)
    factors.solve_upper(unit, rotated, rotated)
    assert_allclose(X @ rotated, RidgeFit(X, y, 1e-12).predict(X), atol=1e-7)


def test_a_vector_is_solved_alike_alone_and_beside_another(rng, V, size):
    (unit, pivots), given = factors_of(V), rng.standard_normal((2, size))
    pair, alone, forward = given.copy(), given.copy(), given[0].copy()
    factors.solve_upper(unit, *pair)
    for vector in alone:
        factors.solve_upper(unit, vector, vector)
    assert_allclose(pair @ unit.T, given, atol=1e-12)
    assert_array_equal(pair, alone)
    factors.solve_lower(unit, forward)
    factors.divide_by_roots(forward, pivots)
    assert_allclose(np.linalg.cholesky(V) @ forward, given[0], atol=1e-12)


def test_an_inverse_becomes_the_factors(V, size):
    matrix, pivots = np.linalg.inv(V), np.zeros(size)
    factors.factor_inverse(matrix, pivots, np.zeros(size))
    for found, expected in zip((matrix, pivots), factors_of(V), strict=True):
        assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("waiting", [0, 3])
def test_forms_of_a_panel(rng, V, size, waiting):
    X, downdates = rng.standard_normal((forms.PANEL, size)), 0.1 * rng.standard_normal((waiting, size))
    panel, out = np.zeros((size, forms.PANEL)), np.full(forms.PANEL, np.nan)
    for column, x in enumerate(X):
        forms.put_column(panel, column, x)
    forms.symmetric_forms(lower_half(V, 4), panel, out)
    for row in downdates:
        forms.subtract_squares(0.5, row, panel, out)
    assert_allclose(out, np.diag(X @ (V - 0.5 * downdates.T @ downdates) @ X.T), rtol=1e-12)
    forms.subtract_squares(1e30, np.ones(size), panel, out)
    assert_array_equal(out, 0)  # a root is taken of it
    forms.symmetric_forms(-V, panel, out)
    assert_array_equal(out, 0)
    forms.inverse_forms(*factors_of(V), panel, out)
    assert_allclose(out, np.diag(X @ np.linalg.solve(V, X.T)), rtol=1e-10)


def test_a_panel_is_solved(rng, V, size):
    panel = (given := rng.standard_normal((size, forms.PANEL))).copy()
    forms.solve_panel(*factors_of(V), panel, np.zeros(forms.PANEL))
    assert_allclose(V @ panel, given, atol=1e-11)


def test_products_of_a_panel(rng, size):
    rows, panel = rng.standard_normal((12, size)), rng.standard_normal((size, forms.PANEL))
    forms.panel_products(rows, 7, size - 1, panel, out := np.zeros((12, forms.PANEL)))
    assert_allclose(out[:7], rows[:7, :-1] @ panel[:-1], atol=1e-12)
    assert not out[8:].any()
