"""The public kernels against NumPy, called from Python and from compiled code."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastens import kernels
from tests.reference.ridge import RidgeFit, gram

DIMS = [1, 2, 3, 4, 5, 7, 8, 12, 13, 16, 30]


def fenced(array):
    """A copy with NaN on both sides, so that reading or writing past an end shows."""
    buffer = np.full(array.size + 32, np.nan)
    buffer[16:-16] = array.ravel()
    return buffer[16:-16].reshape(array.shape)


def assert_fences_stand(*arrays):
    for array in arrays:
        assert np.isnan(array.base[:16]).all()
        assert np.isnan(array.base[-16:]).all()


@pytest.mark.parametrize("dim", DIMS)
def test_sherman_morrison_inverts(rng, dim):
    X, inverse, work = rng.standard_normal((11, dim)), fenced(np.eye(dim) / 0.7), fenced(np.zeros(dim))
    for n, x in enumerate(X):
        expected = x @ np.linalg.solve(gram(X[:n], 0.7), x)
        assert kernels.sherman_morrison(inverse, fenced(x), work) == pytest.approx(expected, rel=1e-11)
    assert_allclose(inverse, np.linalg.inv(gram(X, 0.7)), atol=1e-12)
    assert_array_equal(inverse, inverse.T)
    assert_fences_stand(inverse, work)


@pytest.mark.parametrize("dim", DIMS)
def test_cholesky_update_factorises(rng, dim):
    X = rng.standard_normal((11, dim)) * (rng.random((11, dim)) < 0.7)
    unit, pivots, work = fenced(np.eye(dim)), fenced(np.full(dim, 0.7)), fenced(np.zeros(dim))
    for n, x in enumerate(X):
        expected = x @ np.linalg.solve(gram(X[:n], 0.7), x)
        assert kernels.cholesky_update(unit, pivots, fenced(x), work) == pytest.approx(expected, rel=1e-11)
    assert_allclose(np.sqrt(pivots)[:, None] * unit, np.linalg.cholesky(gram(X, 0.7)).T, atol=1e-12)
    assert_fences_stand(unit, pivots, work)


def test_cholesky_update_is_accurate_on_duplicate_columns(rng):
    X = 1e3 * rng.standard_normal((500, 3))[:, [0, 1, 1, 2, 0]]
    unit, pivots, work = np.eye(5), np.full(5, 1e-8), np.zeros(10)
    variances = [kernels.cholesky_update(unit, pivots, x, work) for x in X]
    assert variances[-1] == pytest.approx(RidgeFit(X[:-1], np.zeros(499), 1e-8).width(X[-1:])[0] ** 2, rel=1e-9)


@pytest.mark.parametrize(("members", "count"), [(1, 1), (3, 0), (4, 5), (9, 64), (18, 131)])
@pytest.mark.parametrize("dim", [1, 4, 7, 8, 12, 16, 22, 41, 63, 94])
def test_accumulate_is_a_matrix_product(rng, members, count, dim):
    sums, targets, rows = (
        fenced(rng.standard_normal(shape)) for shape in [(members, dim), (count, members), (count, dim)]
    )
    expected = sums + targets.T @ rows
    kernels.accumulate(sums, targets, rows)
    assert_allclose(sums, expected, atol=1e-12)
    assert_fences_stand(sums)


@pytest.mark.parametrize("dim", DIMS)
def test_argmax_gives_the_first_of_the_best(rng, dim):
    for count in [1, 2, 3, 4, 5, 9, 67]:
        features, theta = rng.integers(-3, 0, (count, dim)) * 1.0, rng.integers(0, 3, dim) * 1.0
        assert kernels.argmax(fenced(features), fenced(theta)) == np.argmax(features @ theta)


def test_kernels_follow_strides(rng):
    X, theta = np.asfortranarray(rng.standard_normal((23, 6))), rng.standard_normal(12)[::2]
    assert kernels.argmax(X, theta) == np.argmax(X @ theta)
    sums = np.zeros((9, 12))[:, ::2]
    kernels.accumulate(sums, targets := rng.standard_normal((9, 23)).T, X)
    assert_allclose(sums, targets.T @ X, atol=1e-12)
    inverse = np.eye(6, order="F")
    kernels.sherman_morrison(inverse, X[0], np.zeros(6))
    assert_allclose(inverse, np.linalg.inv(gram(X[:1], 1.0)), atol=1e-12)


def test_compiled_callers_get_the_same_bits(rng):
    def use_all(X, targets):
        inverse, unit, pivots, work = np.eye(5), np.eye(5), np.ones(5), np.zeros(10)
        stream, sums, total = np.zeros(4, np.uint64), np.zeros((6, 5)), 0.0
        kernels.seed_stream(stream, 3, 2)
        for row in range(len(X)):
            total += kernels.sherman_morrison(inverse, X[row], work) * kernels.random_uniform(stream)
            total += kernels.cholesky_update(unit, pivots, X[row], work) * kernels.random_normal(stream)
        kernels.accumulate(sums, targets, X)
        return inverse, unit, pivots, sums, total, kernels.argmax(X, sums[0]), kernels.random_word(stream)

    arguments = rng.standard_normal((9, 5)), rng.standard_normal((9, 6))
    # Python goes first, which loads private copies of the kernels that the compiled caller must not link to.
    for plain, compiled in zip(use_all(*arguments), numba.njit(use_all)(*arguments), strict=True):
        assert_array_equal(compiled, plain)


@pytest.mark.parametrize(
    ("kernel", "shapes"),
    [
        (kernels.sherman_morrison, [(3, 3), 4, 4]),
        (kernels.sherman_morrison, [(3, 3), 3, 2]),
        (kernels.sherman_morrison, [(0, 0), 0, 0]),
        (kernels.cholesky_update, [(3, 3), 3, 3, 2]),
        (kernels.cholesky_update, [(3, 3), 2, 3, 6]),
        (kernels.accumulate, [(2, 3), (5, 4), (5, 3)]),
        (kernels.accumulate, [(2, 3), (5, 2), (5, 4)]),
        (kernels.argmax, [(0, 3), 3]),
        (kernels.argmax, [(5, 3), 2]),
    ],
)
def test_wrong_shapes_are_refused(kernel, shapes):
    with pytest.raises(ValueError, match=f"{kernel.__name__} needs"):
        kernel(*map(np.ones, shapes))


def test_a_kernel_can_be_an_argument_of_compiled_code():
    apply = numba.njit(lambda kernel, features, theta: kernel(features, theta))
    assert apply(kernels.argmax, np.eye(3), np.array([0.0, 2.0, 1.0])) == 1
