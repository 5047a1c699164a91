"""The default options must learn well without tuning."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import fastens as fe
from fastens.environments._instances import RandomInstances


@pytest.mark.parametrize(("dim", "count", "noise", "runs"), [(10, 100, 0.1, 200), (20, None, 1.0, 40)])
def test_the_default_ensemble_matches_informed_thompson_sampling(dim, count, noise, runs):
    informed = fe.ThompsonSampling(dim, regularization=noise**2 * dim, scale=noise)
    family = RandomInstances(dim, count or fe.Ball(dim), noise)
    both = fe.compare(
        {"informed": informed, "default": fe.EnsembleSampling(dim)}, family, horizon=5000, runs=runs, seed=7
    )
    target, regret = (result.regret[:, -1] for result in both.values())
    assert regret.mean() <= 1.05 * target.mean()
    assert np.mean(regret > 10 * target.mean()) < 0.01


@pytest.mark.parametrize("factor", [0.001, 1000])
def test_the_automatic_scale_ignores_the_unit_of_rewards(factor):
    features = np.random.default_rng(0).standard_normal((30, 6))
    plain, scaled = (
        fe.simulate(
            fe.EnsembleSampling(6),
            fe.LinearBandit(features, unit * features[0], noise=unit),
            horizon=500,
            runs=5,
            seed=1,
        )
        for unit in (1, factor)
    )
    np.testing.assert_allclose(scaled.regret / factor, plain.regret, rtol=1e-9)


@pytest.mark.parametrize("offset", [0, 100])
def test_per_arm_learns_digits_whatever_is_added_to_rewards(offset):
    pixels, digits = load_digits(return_X_y=True)
    bandit = fe.DatasetBandit(pixels / 16, np.eye(10)[digits] + offset)
    policy = fe.PerArm(fe.EnsembleSampling(64), 10)
    result = fe.simulate(policy, bandit, horizon=5 * len(digits), runs=8, seed=7, record=[len(digits)])
    first_pass, five_passes = 1 - result.regret.mean(axis=0) / result.steps
    assert first_pass >= 0.82
    assert five_passes >= 0.94


@pytest.mark.parametrize("noise", [[3, 0.05, 0.05, 0.05], [0.05, 3, 3, 3]])
def test_per_arm_finds_the_best_arm_when_noise_differs_widely(noise):
    means, horizon = np.array([1, 0.5, 0.5, 0.4]), 5000
    errors = np.random.default_rng(3).standard_normal((horizon, 4))
    bandit = fe.DatasetBandit(np.ones((horizon, 1)), means + noise * (errors - errors.mean(axis=0)))
    result = fe.simulate(fe.PerArm(fe.EnsembleSampling(1), 4), bandit, horizon=horizon, runs=40, seed=7)
    assert result.summary()["reward_per_step"] > 0.93  # any other arm gives 0.5 at most
