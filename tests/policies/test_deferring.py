"""Work that a step puts off (repeats of a row, and the rows and the upper half of a wide inverse) never shows."""

import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastens as fe
from tests.reference.ridge import RidgeFit


@pytest.mark.parametrize("make", [fe.EnsembleSampling, fe.ThompsonSampling, fe.Greedy, fe.LinUCB])
@pytest.mark.parametrize("options", [{"regularization": 0.2}, {"regularization": 0.2, "epsilon": 0.5}, {}])
def test_a_run_under_the_factors_is_the_same_if_theta_is_read_after_every_round(rng, make, options):
    X = rng.standard_normal((17, 6))
    policy, bandit = make(6, solver="cholesky", **options), fe.LinearBandit(X, rng.standard_normal(6))
    thetas = []

    def observe(policy, environment):
        thetas.append(policy.theta)
        return {"steps": policy.steps}

    settings = {"horizon": 40, "runs": 1, "seed": 1, "trace": True, "progress": False}
    watched = fe.simulate(policy, bandit, record=40, observe=observe, **settings)
    assert_array_equal(fe.simulate(policy, bandit, **settings).actions, watched.actions)
    if "regularization" in options:
        assert_allclose(thetas[-1], RidgeFit(X[watched.actions[0]], watched.rewards[0], 0.2).theta, atol=1e-10)


@pytest.mark.parametrize("options", [{"regularization": 0.2}, {}, {"scale": fe.ConfidenceScale()}], ids=str)
def test_a_batch_counts_for_the_factors_as_it_does_for_the_inverse(rng, options):
    X, weights = rng.standard_normal((90, 6)), rng.choice([0.0, 0.3, 2.0], 90)
    X[:2] = 0  # before λ has its units
    y = X[:, 0] + rng.standard_normal(90)
    inverse, factored = (fe.EnsembleSampling(6, solver=name, seed=0, **options) for name in ("auto", "cholesky"))
    for policy in (inverse, factored):
        policy.update(X, y, weight=weights)
    assert factored.regularization == pytest.approx(inverse.regularization, rel=1e-6)
    assert_allclose(factored.theta, inverse.theta, rtol=1e-6)
    assert_allclose(np.sort(factored.members(), axis=0), np.sort(inverse.members(), axis=0), rtol=1e-5)


@pytest.mark.parametrize("options", [{"regularization": 0.2}, {"regularization": 0.2, "forgetting": 0.99}, {}])
@pytest.mark.parametrize("arms", [0, 2])
def test_a_wide_inverse_agrees_with_the_factors_and_continues_from_a_pickle(rng, options, arms):
    X = rng.standard_normal((150, 59)) / 8
    y, chosen = X[:, 0] + 0.01 * rng.standard_normal(150), rng.integers(2, size=150)

    def learn(policy, rows):
        policy.update(X[rows], *[chosen[rows]] * (arms > 0), y[rows])
        return policy

    policies = [fe.Greedy(59, solver=solver, **options) for solver in ("auto", "cholesky")]
    inverse, factored = (learn(fe.PerArm(policy, arms) if arms else policy, slice(93)) for policy in policies)
    assert_allclose(inverse.statistics().xx, factored.statistics().xx, atol=1e-9)
    twin = pickle.loads(pickle.dumps(inverse))
    for policy in (inverse, factored, twin):
        learn(policy, slice(93, None))
    assert_allclose(inverse.predict(X), factored.predict(X), atol=1e-9)
    assert_allclose(inverse.width(X), factored.width(X), rtol=1e-9)
    assert_array_equal(inverse.predict(X), twin.predict(X))


def test_both_solvers_choose_one_prior(rng):
    X = rng.standard_normal((30, 6))
    y = 30 * X[:, 0] + rng.standard_normal(30)
    inverse, factored = (fe.Greedy(6, regularization="auto", solver=name) for name in ("sherman-morrison", "cholesky"))
    for start in range(0, 30, 3):
        for policy in (inverse, factored):
            policy.update(X[start : start + 3], y[start : start + 3])
        assert factored.regularization == pytest.approx(inverse.regularization, rel=1e-6)


def repeating_rows(rng, dim, count=400):
    """Stretches of one row, in which the weight sometimes changes, or is 0."""
    X = np.repeat(3 + rng.standard_normal((count, dim)), rng.geometric(0.1, count), axis=0)[:count]
    weights = np.repeat(rng.choice([0.0, 0.3, 1.0, 1.0, 7.0], count), rng.geometric(0.05, count))[:count]
    return X, X[:, 0] + rng.standard_normal(count), weights


@pytest.mark.parametrize("options", [{"regularization": 0.2}, {}], ids=str)
@pytest.mark.parametrize("dim", [1, 6, 59])
def test_repeats_count_as_they_do_where_nothing_waits(rng, options, dim):
    X, y, weights = repeating_rows(rng, dim)
    waiting = fe.EnsembleSampling(dim, ensemble_size=13, seed=0, **options)
    eager = fe.EnsembleSampling(dim, ensemble_size=13, algorithm=2, solver="cholesky", seed=0, **options)
    for part in np.array_split(np.arange(len(X)), 17):
        for policy in (waiting, eager):
            policy.update(X[part], y[part], weight=weights[part])
        assert_allclose(waiting.members(), eager.members(), rtol=1e-7, atol=1e-9)
        assert_allclose(waiting.covariance, eager.covariance, rtol=1e-7, atol=1e-10)
        assert_allclose(waiting.width(X), eager.width(X), rtol=1e-7)
    if options:
        roots = np.sqrt(weights)
        assert_allclose(waiting.theta, RidgeFit(roots[:, None] * X, roots * y, 0.2).theta, atol=1e-9)


@pytest.mark.parametrize("options", [{"regularization": 0.2}, {}], ids=str)
@pytest.mark.parametrize("dim", [6, 59])
def test_reading_or_storing_among_repeats_changes_no_bit(rng, options, dim):
    X, y, weights = repeating_rows(rng, dim, 150)
    alone, handled = (fe.EnsembleSampling(dim, ensemble_size=13, seed=0, **options) for _ in range(2))
    alone.update(X, y, weight=weights)
    for step in range(len(X)):
        handled.update(X[step], y[step], weight=weights[step])
        if step % 7 == 0:
            handled.members(), handled.width(X), handled.covariance
            handled.save(file := io.BytesIO())
            handled = fe.load(io.BytesIO(file.getvalue())) if step % 2 else pickle.loads(pickle.dumps(handled))
    assert_array_equal(handled.members(), alone.members())
    assert_array_equal(handled.width(X), alone.width(X))


@pytest.mark.parametrize("size", [1e-3, 1.0, 1e3])
def test_a_row_repeated_very_often_keeps_its_digits(size):
    policy, count = fe.Greedy(1, regularization=1.0), 10**6
    policy.update(np.full((count, 1), size), np.ones(count))
    assert_allclose(policy.covariance, 1 / (1 + count * size**2), rtol=1e-9)
    assert_allclose(policy.theta, count * size / (1 + count * size**2), rtol=1e-9)
