"""Streams against NumPy's SFC64, and each sampler against its law."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastens import kernels
from fastens.extend import compiled
from fastens.kernels import random, simd
from tests.reference.laws import LEVEL, assert_frequencies, assert_law, assert_white
from tests.reference.streams import bounded_targets, sfc64


def stream_of(seed, index=0):
    stream = np.zeros(4, np.uint64)
    kernels.seed_stream(stream, seed, index)
    return stream


@numba.njit
def normals(stream, count):
    return np.array([kernels.random_normal(stream) for _ in range(count)])


@pytest.mark.parametrize("words", [[0, 0, 0, 0], [1, 2, 3, 4], [2**64 - 1] * 4, [2**63, 2**40 + 1, 2**62 + 5, 1]])
def test_words_and_uniforms_are_numpys(words):
    stream, generator = np.array(words, np.uint64), sfc64(words)
    assert [kernels.random_word(stream) for _ in range(200)] == generator.random_raw(200).tolist()
    assert [kernels.random_uniform(stream) for _ in range(200)] == np.random.Generator(generator).random(200).tolist()
    assert_array_equal(stream, generator.state["state"]["state"])


@compiled
def fill_bounded(wide, law, out):
    state = random.read_wide(wide, 0)
    for row in range(len(out)):
        words, state = random.step_wide(state)
        simd.store(out, (row, 0), random.bounded(words, law))
    random.write_wide(wide, 0, state)


@pytest.mark.parametrize("law", ["uniform", "rademacher", "ternary"])
def test_a_wide_stream_is_four_of_numpys_and_has_its_law(rng, law):
    wide, out = rng.integers(2**64, size=(4, 4), dtype=np.uint64), np.zeros((20_000, 8))
    expected = bounded_targets(wide, law, len(out))
    for part in (out[:7], out[7:]):
        fill_bounded(wide, random.LAWS.index(law), part)
    assert_array_equal(out, expected)
    assert_white(out / np.sqrt(random.LAW_VARIANCES[random.LAWS.index(law)]))
    if law == "uniform":
        assert_law(out, stats.uniform(-1, 2))
    else:
        assert_frequencies((out.ravel() + 1).astype(int), [0.5, 0, 0.5] if law == "rademacher" else [1 / 3] * 3)


def test_normals_are_right_in_the_body_the_wedges_and_the_tails():
    draws = normals(stream_of(5), 4_000_000)
    counts = np.bincount((stats.norm.cdf(draws) * 2000).astype(int), minlength=2000)
    assert stats.chisquare(counts).pvalue > LEVEL
    edges = np.array([-np.inf, -4.5, -4, -3.7, -3.3, 0, 3.3, 3.7, 4, 4.5, np.inf])
    assert_frequencies(np.digitize(draws, edges) - 1, np.diff(stats.norm.cdf(edges)))
    assert_white(draws.reshape(-1, 5))


@pytest.mark.parametrize("count", [0, 1, 6, 3003])
def test_a_vector_of_normals_is_the_next_ones_and_then_zeros(count):
    stream, twin, size = stream_of(8), stream_of(8), -(-count // 4) * 4
    random.draw_normals(stream, out := np.full(size + 4, 7.0), count)
    assert_array_equal(out, [*normals(twin, count), *[0] * (size - count), 7, 7, 7, 7])
    assert_array_equal(stream, twin)


def test_neighbouring_seeds_and_indices_give_unrelated_streams():
    firsts = np.array([[normals(stream_of(seed, index), 1)[0] for index in range(120)] for seed in range(120)])
    assert np.unique(firsts).size == firsts.size
    assert_law(firsts, stats.norm)
    assert_white(firsts.reshape(-1, 4))
    assert_white(firsts.T.reshape(-1, 4))
    assert_array_equal(stream_of(7, 3), stream_of(7, 3))


def test_points_on_a_sphere_are_uniform():
    stream, points = stream_of(6), np.zeros((10_000, 3))
    for point in points:
        random.fill_sphere(stream, point, 2.5)
    assert_allclose(np.linalg.norm(points, axis=1), 2.5)
    assert_law(points @ [2 / 3, -2 / 3, 1 / 3], stats.uniform(-2.5, 5))  # Archimedes' hat-box theorem


def test_integers_are_uniform():
    stream = stream_of(7)
    assert_frequencies([random.below(stream, 7) for _ in range(20_000)], [1 / 7] * 7)


@pytest.mark.parametrize("kernel", [kernels.random_word, kernels.random_uniform, kernels.random_normal])
def test_a_short_stream_is_refused(kernel):
    with pytest.raises(ValueError, match="length 4"):
        kernel(np.zeros(3, np.uint64))


@numba.njit
def integers(stream, count, n):
    return np.array([kernels.random_integer(stream, n) for _ in range(count)])


@numba.njit
def binomials(stream, count, n, p):
    return np.array([kernels.random_binomial(stream, n, p) for _ in range(count)])


@numba.njit
def gammas(stream, count, shape):
    return np.array([kernels.random_gamma(stream, shape) for _ in range(count)])


@pytest.mark.parametrize("n", [3, 6, 3 * 2**61])
def test_an_integer_has_no_bias_in_its_high_or_low_digits(n):
    """At the last size, a word modulo n would favour the first two thirds."""
    draws = integers(stream_of(1), 60_000, n)
    assert_frequencies(draws // (n // 3), [1 / 3] * 3)
    assert_frequencies(draws % 3, [1 / 3] * 3)


@pytest.mark.parametrize(
    ("n", "p"), [(1, 0.3), (7, 0.9), (19, 0.5), (20, 0.5), (45, 0.77), (1000, 0.0101), (10**6, 0.4), (10**18, 3e-18)]
)
def test_binomial_counts_have_their_law(n, p):
    draws, law = binomials(stream_of(2), 400_000, n, p), stats.binom(n, p) if n < 10**18 else stats.poisson(n * p)
    edges = np.unique(law.ppf([1e-4, 1e-3, *np.linspace(0.01, 0.99, 50), 0.999, 0.9999]))
    edges = edges[edges < n]
    assert 0 <= draws.min() <= draws.max() <= n
    assert_frequencies(np.searchsorted(edges, draws), np.diff([0, *law.cdf(edges), 1]))


@pytest.mark.parametrize(("n", "p"), [(10**14, 0.3), (2**63 - 1, 0.5), (2**63 - 1, 0.9)])
def test_huge_binomial_counts_are_normal_and_exact_to_the_last_digit(n, p):
    draws = binomials(stream_of(3), 200_000, n, p)
    assert_law((draws - int(n * p)) / np.sqrt(n * p * (1 - p)), stats.norm)
    assert_frequencies(draws % 4, [1 / 4] * 4)


def test_draws_that_are_certain():
    stream = stream_of(4)
    assert [kernels.random_binomial(stream, n, p) for n, p in [(0, 0.5), (99, 0.0), (99, 1.0)]] == [0, 0, 99]
    assert kernels.random_integer(stream, 1) == 0


@pytest.mark.parametrize("shape", [0.02, 0.6, 1.0, 2.5, 300.0, 1e6, 1e22])
def test_gamma_draws_have_their_law(shape):
    assert_law(gammas(stream_of(5), 200_000, shape), stats.gamma(shape) if shape < 1e9 else stats.norm(shape, 1e11))


@pytest.mark.parametrize(
    ("name", "kernel", "arguments"),
    [
        *(("n", kernels.random_integer, (n,)) for n in (0, -3, 2.5, np.nan, 1e30)),
        *(("n", kernels.random_binomial, (n, 0.5)) for n in (-1, 2.5)),
        *(("p", kernels.random_binomial, (3, p)) for p in (-0.1, 1.1, np.nan)),
        *(("shape", kernels.random_gamma, (shape,)) for shape in (0.0, np.inf, np.nan)),
    ],
)
def test_a_bad_parameter_is_named_and_draws_nothing(name, kernel, arguments):
    with pytest.raises(ValueError, match=f"^{name} must"):
        kernel(stream := stream_of(6), *arguments)
    assert_array_equal(stream, stream_of(6))
