import math

import numpy as np
import pytest

from fastens import theory


@pytest.mark.parametrize(("dim", "horizon", "size", "width"), [(2, 10**3, 10_001, 6.14), (10, 10**4, 39_677, 9.92)])
def test_known_values(dim, horizon, size, width):
    assert theory.ensemble_size(dim, horizon=horizon, delta=0.05) == size
    assert theory.beta_bound(dim, horizon=horizon, delta=0.05) == pytest.approx(width, abs=0.005)


def test_known_value_of_the_bound():
    assert theory.ensemble_regret_bound(10, horizon=10**4, delta=0.05) == pytest.approx(7.5e12, abs=0.05e12)


@pytest.mark.parametrize(("d", "T", "delta", "lam"), [(2, 50, 0.5, 5.0), (7, 10**5, 0.01, 12.0)])
def test_against_the_formulas_written_out(d, T, delta, lam):
    setting = {"horizon": T, "delta": delta, "regularization": lam}
    m = math.ceil(400 * math.log((134 * math.sqrt(1 + T / lam)) ** d * T / delta))
    beta = math.sqrt(lam) + math.sqrt(2 * math.log(1 / delta) + d * math.log(1 + T / (lam * d)))
    B = 2 * math.sqrt(2 * d * T * math.log(1 + T / (d * lam)))
    B += math.sqrt(2 * (4 * T / lam + 1) * math.log(math.sqrt(4 * T / lam + 1) / delta))
    assert theory.ensemble_size(d, **setting) == m
    assert theory.beta_bound(d, **setting) == pytest.approx(beta)
    assert theory.master_regret_bound(d, width=3.0, optimism=0.25, **setting) == pytest.approx(24 * B)
    assert theory.ensemble_regret_bound(d, **setting) == pytest.approx(40 * m**1.5 * beta * B)
    assert theory.thompson_regret_bound(d, **setting) == pytest.approx(32 * math.sqrt(3 * math.pi * d) * beta * B)


def test_the_size_does_not_overflow_where_the_net_does():
    expected = 400 * (1000 * math.log(134 * math.sqrt(1 + 10**9 / 5)) + math.log(10**9 / 0.05))
    assert theory.ensemble_size(1000, horizon=10**9, delta=0.05) == math.ceil(expected)


def test_beta_takes_arrays_and_other_scales():
    widths = theory.beta([0.0, 5.0], delta=math.exp(-2), regularization=9.0, noise=0.5, norm=2.0)
    np.testing.assert_allclose(widths, [7.0, 7.5])
    assert type(theory.beta(0.0, delta=1.0)) is float


def test_the_bound_on_beta_is_reached_by_even_exploration_only():
    def width(counts):
        return theory.beta(np.log1p(np.array(counts) / 5).sum(), delta=0.05)

    assert width([100, 100, 100]) == pytest.approx(theory.beta_bound(3, horizon=300, delta=0.05))
    assert width([200, 90, 10]) < width([100, 100, 100])


@pytest.mark.parametrize(
    ("function", "dim", "options", "named"),
    [
        (theory.ensemble_size, 2, {"regularization": 4.9}, "regularization"),
        (theory.ensemble_size, 0, {}, "dim"),
        (theory.ensemble_size, 2, {"delta": 0.0}, "delta"),
        (theory.beta_bound, 2, {"delta": 1.5}, "delta"),
        (theory.beta_bound, 2, {"horizon": 0}, "horizon"),
        (theory.thompson_regret_bound, 1, {}, "dim"),
        (theory.master_regret_bound, 2, {"width": 1.0, "optimism": 0.0}, "optimism"),
        (theory.master_regret_bound, 2, {"width": 1.0, "optimism": 0.5, "regularization": 0.5}, "regularization"),
    ],
)
def test_settings_outside_a_theorem_are_refused(function, dim, options, named):
    with pytest.raises(ValueError, match=named):
        function(dim, **{"horizon": 10, "delta": 0.05} | options)


def test_negative_information_is_refused():
    with pytest.raises(ValueError, match="log_det_ratio"):
        theory.beta(-1.0, delta=0.05)
