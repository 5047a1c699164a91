"""Logistic and Poisson fits, against their definition and against a fit to the whole history."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import expit

import fastens as fe
from tests.policies.kinds import every_kind, fingerprint

CURVES = {"logistic": (expit, lambda score: expit(score) * expit(-score)), "log": (np.exp, np.exp)}
both_links = pytest.mark.parametrize("link", CURVES)


def data(rng, link, count, dim=4):
    X = np.column_stack([np.ones(count), rng.standard_normal((count, dim - 1)) / dim**0.5])
    means = CURVES[link][0](X @ np.linspace(-1, 1.5, dim))
    return X, (rng.poisson(means) if link == "log" else rng.random(count) < means) * 1.0


def implicit_steps(link, X, y, weights, theta, V):
    mean, slope = CURVES[link]
    for x, reward, weight in zip(X, y, weights, strict=True):
        gain = np.linalg.solve(V, x)
        score = brentq(lambda a, m, v, y: a - m - v * (y - mean(a)), -99, 99, (x @ theta, weight * x @ gain, reward))
        theta, V = theta + weight * (reward - mean(score)) * gain, V + weight * slope(score) * np.outer(x, x)
    return theta, V


@every_kind
@both_links
@pytest.mark.parametrize("solver", ["auto", "cholesky"])
def test_a_step_is_the_implicit_one(rng, make, link, solver):
    (X, y), weights = data(rng, link, 60), rng.choice([0, 0.5, 1, 3], 60)
    policy = make(4, link=link, regularization=0.7, prior_mean=0.3, solver=solver)
    policy.update(X[:30], y[:30], weight=weights[:30])
    policy = pickle.loads(pickle.dumps(policy))
    for row in range(30, 60):
        policy.update(X[row], y[row], weight=weights[row])
    theta, V = implicit_steps(link, X, y, weights, np.full(4, 0.3), 0.7 * np.eye(4))
    assert_allclose(policy.theta, theta, atol=1e-7)
    assert_allclose(policy.covariance, np.linalg.inv(V), atol=1e-7)
    assert_allclose(policy.predict(X), CURVES[link][0](X @ theta), rtol=1e-6)


@both_links
def test_each_arm_has_the_fit_of_its_rows(rng, link):
    (X, y), arms = data(rng, link, 60), fe.PerArm(fe.EnsembleSampling(4, link=link), 3)
    arms.update(X, np.arange(60) % 2, y)
    theta = implicit_steps(link, X[1::2], y[1::2], np.ones(30), np.zeros(4), 0.2 * np.eye(4))[0]
    assert_allclose(arms.predict(X)[:, 1:], CURVES[link][0](np.column_stack([X @ theta, np.zeros(60)])), rtol=1e-6)


@both_links
@pytest.mark.parametrize("regularization", [0.2, "auto"])
def test_it_comes_within_a_standard_error_of_the_fit_to_the_whole_history(rng, link, regularization):
    (X, y), (mean, slope), theta = data(rng, link, 20_000), CURVES[link], np.zeros(4)
    (policy := fe.EnsembleSampling(4, link=link, regularization=regularization)).update(X, y)
    for _ in range(30):
        V = X.T * slope(X @ theta) @ X + policy.regularization * np.eye(4)
        theta += np.linalg.solve(V, X.T @ (y - mean(X @ theta)) - policy.regularization * theta)
    assert (abs(policy.theta - theta) < np.sqrt(np.linalg.inv(V).diagonal())).all()
    assert_allclose(policy.covariance, np.linalg.inv(V), atol=0.05 * np.linalg.inv(V).max())


@both_links
def test_forgetting_follows_a_change(rng, link):
    (X, y), policy = data(rng, link, 4000), fe.EnsembleSampling(4, link=link, forgetting=0.998)
    policy.update(X * [1, -1, -1, -1], y)
    policy.update(X, y)
    assert_allclose(policy.theta, np.linspace(-1, 1.5, 4), atol=0.6)


@pytest.mark.parametrize("regularization", [1e-12, 0.2, "auto"])
@pytest.mark.parametrize("forgetting", [1.0, 0.95])
@pytest.mark.parametrize(
    ("link", "size", "largest"), [("logistic", 1, 1), ("logistic", 1e40, 1), ("log", 1, 1e15), ("log", 1e3, 1e100)]
)
def test_separable_rows_huge_counts_and_wide_priors_stay_finite(
    rng, tmp_path, regularization, forgetting, link, size, largest
):
    X, policy = (
        size * rng.standard_normal((2000, 4)),
        fe.EnsembleSampling(4, link=link, regularization=regularization, forgetting=forgetting),
    )
    policy.update(X, largest * (X[:, 0] > 0))
    policy.save(tmp_path / "policy")
    assert np.isfinite([*policy.predict(X), *policy.width(X), *policy.members().ravel()]).all()
    assert link == "log" or np.mean((policy.predict(X) > 0.5) == (X[:, 0] > 0)) > 0.8


def test_a_huge_count_is_fitted():
    (policy := fe.Greedy(1, link="log")).update(np.ones((5, 1)), np.full(5, 1e12))
    assert policy.predict([1]) == pytest.approx(1e12, rel=1e-6)


@pytest.mark.parametrize(("link", "reward"), [("logistic", 1.5), ("logistic", -0.1), ("log", -1)])
def test_a_reward_outside_the_range_is_refused_by_row(link, reward):
    before = fingerprint(policy := fe.EnsembleSampling(3, link=link))
    with pytest.raises(ValueError, match=f"link='{link}', but row 2"):
        policy.update(np.ones((4, 3)), [0, 1, reward, 0])
    with pytest.raises(ValueError, match="link"):
        policy.update(np.ones(3), reward)
    assert fingerprint(policy) == before
    with pytest.raises(ValueError, match="link"):
        fe.simulate(policy, fe.LinearBandit(np.eye(3), np.full(3, reward), noise=0), horizon=5)
