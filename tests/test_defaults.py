"""The default options must learn well without tuning."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import fastens as fe
from benchmarks.quality import click_runs, per_arm
from benchmarks.rivals.defaults import beta_thompson
from fastens.environments._instances import RandomInstances


@pytest.mark.parametrize(("dim", "count", "noise", "runs"), [(10, 100, 0.1, 2500), (20, None, 1.0, 40)])
def test_the_default_ensemble_matches_informed_thompson_sampling(dim, count, noise, runs):
    informed = fe.ThompsonSampling(dim, regularization=noise**2 * dim, scale=noise)
    family = RandomInstances(dim, count or fe.Ball(dim), noise)
    both = fe.compare(
        {"informed": informed, "default": fe.EnsembleSampling(dim)}, family, horizon=5000, runs=runs, seed=7
    )
    target, regret = (result.regret[:, -1] for result in both.values())
    assert regret.mean() <= 1.05 * target.mean()
    assert np.mean(regret > 10 * target.mean()) < 0.01


@pytest.mark.parametrize("kind", [fe.EnsembleSampling, fe.ThompsonSampling, fe.LinUCB])
def test_a_long_run_comes_back_to_a_best_action_that_began_three_standard_errors_behind(kind):
    policy, counts = kind(2, seed=0), [100, 400]
    policy.update(np.repeat(np.eye(2), counts, axis=0), np.resize([1, -1], 500) + np.repeat([-0.3, 0], counts))
    bandit = fe.LinearBandit(np.eye(2), [0.5, 0], noise=1)
    result = fe.simulate(policy, bandit, horizon=100_000, record=[99_000], runs=20, seed=7, warm_start=True)
    assert np.mean(np.diff(result.regret) > 100) <= 0.2  # a run that stays on the other action loses 500


def test_the_automatic_scale_grows_with_the_observations_that_are_remembered():
    def radius(repeats, weight=1, **options):
        policy, rows = fe.ThompsonSampling(1, **options), np.tile([[1.0], [1], [2], [2]], (repeats, 1))
        policy.update(rows, np.resize([0, 1], len(rows)), weight=np.full(len(rows), weight))
        return policy.state.state.radius()

    grown = 0.75 + 0.07 * np.log(20_000 / 200)
    assert radius(50, link="logistic") == 0.75
    assert radius(20_000, link="logistic") == pytest.approx(grown)  # a fair coin has the curvature 1/4
    assert radius(1, weight=20_000, link="logistic") == pytest.approx(grown)
    assert radius(5000) == pytest.approx(0.5 * grown, rel=0.01)
    assert radius(50, weight=100) == pytest.approx(5 * 0.75, rel=0.01)  # these weights are precisions
    assert radius(5000, forgetting=0.99) == pytest.approx(0.5 * 0.75, rel=0.02)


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


@pytest.mark.parametrize(
    ("rates", "prices"),
    [
        ([[0.06, 0.03], [0.03, 0.06]], False),
        ([[0.06, 0.03], [0.03, 0.06]], True),
        ([[0.99, 0.9, 0.95], [0.9, 0.95, 0.99]], False),
        ([[0.01, 0.04, 0.01], [0.5, 0.4, 0.3], [0.8, 0.95, 0.85]], False),
    ],
)
def test_no_segment_stays_on_a_worse_arm(rates, prices):
    def play(contexts, paid, seed):
        return per_arm()(contexts, paid * (1 + prices * 0.2 * np.sin(np.arange(len(paid))))[:, None], seed)

    regrets, stuck = click_runs(play, rates, horizon=10_000, runs=30)
    assert stuck.sum() <= 1
    assert regrets.mean() < 1.3 * click_runs(beta_thompson, rates, horizon=10_000, runs=30)[0].mean()


def test_one_reward_that_is_a_hair_off_changes_the_chances_by_a_hair():
    rng = np.random.default_rng(5)
    arms = rng.integers(3, size=600)
    clicks, chances = 1.0 * (rng.random(600) < np.array([0.95, 0.96, 0.97])[arms]), []
    for hair in (0, 1e-9):
        policy = fe.PerArm(fe.EnsembleSampling(1, seed=0), 3)
        policy.update(np.ones((600, 1)), arms, clicks - hair * (np.arange(600) == clicks.argmax()))
        chances.append(policy.probabilities([1]))
    assert (chances[0] > 0.02).sum() > 1
    np.testing.assert_array_equal(*chances)


def test_an_untried_arm_may_pay_more_than_the_two_values_seen():
    policy = fe.PerArm(fe.EnsembleSampling(1, regularization=0.25, seed=0), 3)
    policy.update(np.ones((400, 1)), [0] + [1] * 399, [0.2] + [0.5] * 399)
    assert policy.probabilities([1])[2] > 0.2


@pytest.mark.parametrize("values", [2, 5])
def test_chances_of_arms_ignore_units_offsets_and_sharding(values):
    rng = np.random.default_rng(2)
    X, arms = rng.random((900, 3)), rng.integers(4, size=900)
    y = rng.binomial(values - 1, 0.2 + 0.01 * arms)
    chances = []
    for rows, rewards, offset in [(1, 1, 0), (1e3, 1e-4, 0), (1e-3, 7, -2000)]:
        policy = fe.PerArm(fe.EnsembleSampling(3, regularization="auto", seed=0), 4)
        policy.update(rows * X, arms, rewards * y + offset)
        chances.append(policy.probabilities(rows * X[:20]))
    assert (chances[0] > 0).sum() > 30  # choices that were certain would make 20
    np.testing.assert_allclose(chances, [chances[0]] * 3, atol=1e-12)

    whole, merged, *shards = (fe.PerArm(fe.ThompsonSampling(3, regularization=0.2, seed=0), 4) for _ in range(4))
    whole.update(X, arms, y)
    for shard, part in zip(shards, (y == 1, y != 1), strict=True):
        shard.update(X[part], arms[part], y[part])
    merged.merge(shards[0].statistics() + shards[1].statistics())
    np.testing.assert_allclose(merged.probabilities(X[:20]), whole.probabilities(X[:20]), atol=0.02)


@pytest.mark.parametrize(("noise", "length", "offset"), [(0.3, 0.01, 0), (0.3, 1, 500)])
def test_auto_matches_informed_thompson_sampling_where_a_fixed_ridge_is_far_off(noise, length, offset):
    rows = np.random.default_rng(4).standard_normal((60, 41, 7)) / 7**0.5
    actions, thetas = (np.eye(7), rows[:, 0] + offset) if offset else (length * rows[:, 1:], rows[:, 0] / length)
    ridge = (noise * length) ** 2 / (1 / 7 + offset**2)
    policies = {
        "informed": fe.ThompsonSampling(7, regularization=ridge, scale=noise),
        "default": fe.EnsembleSampling(7),
        "fixed": fe.EnsembleSampling(7, regularization=0.2),
    }
    results = fe.compare(policies, fe.LinearBandit.stack(actions, thetas, noise=noise), horizon=2000, seed=7)
    informed, default, fixed = (result.regret[:, -1].mean() for result in results.values())
    assert default < 1.25 * informed < fixed


def test_with_little_noise_auto_matches_informed_thompson_sampling_that_must_also_learn_the_intercept():
    """Nearly all regret then comes from the one round that each unknown takes."""
    rows = np.random.default_rng(4).standard_normal((60, 41, 8)) / 7**0.5
    rows[:, 0, -1], rows[:, 1:, -1] = 0, 1
    policies = {
        "informed": fe.ThompsonSampling(8, regularization=[7e-4] * 7 + [1e-6], scale=0.01),
        "default": fe.EnsembleSampling(8),
        "fixed": fe.EnsembleSampling(8, regularization=0.2),
    }
    results = fe.compare(policies, fe.LinearBandit.stack(rows[:, 1:], rows[:, 0], noise=0.01), horizon=2000, seed=7)
    informed, default, fixed = (result.regret[:, -1].mean() for result in results.values())
    assert default < 1.15 * informed < fixed


def test_a_given_prior_that_is_too_narrow_for_the_noise_still_explores():
    """A scale from the noise alone has about ten times the informed regret here."""
    informed = fe.ThompsonSampling(10, regularization=0.1, scale=0.1)
    policies = {"informed": informed, "given": fe.EnsembleSampling(10, regularization=1)}
    results = fe.compare(policies, RandomInstances(10, 100, 0.1), horizon=4000, runs=100, seed=7)
    informed, given = (result.regret[:, -1].mean() for result in results.values())
    assert given < 4 * informed


def test_auto_does_not_interpolate_labels():
    pixels, digits = load_digits(return_X_y=True)
    features = fe.KernelFeatures(pixels, size=128, seed=0)(pixels)
    policy = fe.PerArm(fe.EnsembleSampling(128, regularization="auto"), 10)
    result = fe.simulate(policy, fe.DatasetBandit.from_labels(features, digits), horizon=len(digits), runs=6, seed=7)
    assert result.summary()["reward_per_step"] > 0.86
