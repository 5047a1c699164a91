"""What environments show and pay, read from full traces."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastens as fe
from tests.reference.laws import assert_frequencies, assert_law, assert_white

pytestmark = pytest.mark.filterwarnings("ignore:the default regularization")  # these policies only probe


def trace(policy, environment, horizon, runs=1):
    """Each step's regret and reward, with a row for each run."""
    result = fe.simulate(policy, environment, horizon=horizon, runs=runs, seed=1, record="full")
    return np.diff(result.regret, prepend=0), np.diff(result.reward, prepend=0)


def at_random(dim):
    return fe.Greedy(dim, epsilon=1.0)


@pytest.mark.parametrize(
    ("options", "law"),
    [
        ({"noise": 0.4}, stats.norm(0, 0.4)),
        ({"noise": "gaussian", "noise_scale": 2.0}, stats.norm(0, 2)),
        ({"noise": "bounded", "noise_scale": 0.5}, stats.uniform(-0.5, 1)),
    ],
)
def test_noise_has_its_law_and_is_independent_between_runs(options, law):
    regret, reward = trace(at_random(2), fe.LinearBandit([[1, 0], [0, 1], [1, 1]], [0.2, 0.7], **options), 5000, runs=3)
    assert_allclose(np.unique(regret.round(6)), [0, 0.2, 0.7])
    assert_law(noise := reward - (0.9 - regret), law)
    assert_white(noise.T / law.std())


def test_bernoulli_rewards_have_their_means():
    regret, reward = trace(at_random(2), fe.LinearBandit(np.eye(2), [0.2, 0.7], noise="bernoulli"), 10_000)
    assert_frequencies((2 * (regret > 0.1) + reward)[0].astype(int), [0.15, 0.35, 0.4, 0.1])


def test_a_logistic_link_pays_clicks_and_measures_regret_in_their_chance():
    bandit = fe.LinearBandit(np.eye(3), [*special.logit([0.2, 0.7]), -1e4], link="logistic")
    result = fe.simulate(at_random(3), bandit, horizon=10_000, seed=1, trace=True)
    assert_frequencies((2 * result.actions + result.rewards)[0].astype(int), np.array([8, 2, 3, 7, 10, 0]) / 30)
    assert result.regret[0, -1] == pytest.approx(np.array([0.5, 0, 0.7])[result.actions].sum())


@pytest.mark.parametrize("mean", [1e-3, 0.7, 9.9, 10.1, 47.5, 3e3, 9e5, 1.1e6, 1e15, 1e24])
def test_a_log_link_pays_poisson_counts(mean):
    bandit = fe.LinearBandit([[1.0]], [np.log(mean)], link="log")
    counts = fe.simulate(at_random(1), bandit, horizon=200_000, seed=1, trace=True).rewards[0]
    assert (counts % 1 == 0).all()
    mean = np.exp(bandit.theta[0])
    if mean > 1e7:  # SciPy's own Poisson law is inexact, and the normal one is as good
        assert_law((counts - mean) / np.sqrt(mean), stats.norm())
    else:
        edges = np.unique(stats.poisson.ppf(stats.norm.cdf(np.linspace(-4, 4, 33)), mean))
        assert_frequencies(np.searchsorted(edges, counts), np.diff([0, *stats.poisson.cdf(edges, mean), 1]))


def test_policies_stay_paired_though_counts_take_varying_numbers_of_draws():
    bandit = fe.LinearBandit(np.eye(3), np.log([0.5, 12, 400]), link="log")
    one, other = (
        fe.simulate(fe.Greedy(3, epsilon=epsilon), bandit, horizon=3000, seed=1, trace=True) for epsilon in (1.0, 0.5)
    )
    same = one.actions == other.actions
    assert 0.2 < same.mean() < 0.8
    assert_array_equal(one.rewards[same], other.rewards[same])
    assert one.regret[0, -1] == pytest.approx(np.array([399.5, 388, 0])[one.actions].sum())


@pytest.mark.parametrize(
    ("actions", "best"),
    [(fe.Ball(2, radius=2), 10), (fe.Box([-1, -2], [3, 5]), 17), (fe.Simplex(2), 3), (fe.Ellipsoid([4, 1.25]), 13)],
    ids=str,
)
def test_regret_is_measured_from_the_best_point_of_an_infinite_set(actions, best):
    regret, reward = trace(fe.EnsembleSampling(2), fe.LinearBandit(actions, [3, -4], noise=0), 300)
    assert_allclose(regret + reward, best)
    assert regret[0, -100:].mean() < 0.05 * best


def test_given_sets_come_round_in_order(rng):
    sets, theta = rng.standard_normal((7, 5, 3)), rng.standard_normal(3)
    means, bandit = (sets @ theta)[np.arange(30) % 7], fe.LinearBandit(fe.ChangingActions(sets), theta, noise=0)
    sets[:] = 0
    regret, reward = trace(at_random(3), bandit, 30, runs=2)
    assert_allclose(regret + reward, [means.max(axis=1)] * 2)
    assert (abs(means - reward[..., None]).min(axis=2) < 1e-9).all()


def test_new_sets_on_the_sphere():
    regret, reward = trace(at_random(3), fe.LinearBandit(fe.ChangingActions.sphere(3, 5), [0, 0.6, 0.8], noise=0), 4000)
    assert_law(reward, stats.uniform(-1, 2))
    assert_law(regret + reward, stats.beta(5, 1, -1, 2))  # the best of five


@pytest.mark.parametrize(("dim", "count"), [(1, 3), (2, 17), (8, 5), (10, 100), (35, 2)])
def test_new_actions_are_independent_and_uniform_on_the_sphere(rng, dim, count):
    sets = []

    class Watcher:
        def select(self, actions):
            sets.append(actions)
            return 0

        def update(self, x, reward):
            assert_array_equal(x, sets[-1][0])

    fe.simulate(
        lambda _: Watcher(), fe.LinearBandit(fe.ChangingActions.sphere(dim, count), [1] * dim), horizon=1500, seed=1
    )
    rows = np.concatenate(sets)
    assert_allclose(np.linalg.norm(rows, axis=1), 1, rtol=1e-14)
    normals = rows * np.sqrt(rng.chisquare(dim, (len(rows), 1)))
    assert_law(normals, stats.norm())
    assert_white(normals.ravel()[: normals.size // 40 * 40].reshape(-1, 40))


def test_subsets_are_uniform_and_repeat_no_row():
    actions = fe.ChangingActions.subsets(np.arange(5)[:, None], 3)
    best = sum(trace(at_random(1), fe.LinearBandit(actions, [1], noise=0), 4000))[0]
    assert_frequencies(best.astype(int), [0, 0, 0.1, 0.3, 0.6])


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_pass_over_a_dataset_shows_every_row_once(shuffle):
    table = np.arange(9)[:, None] - np.array([0.25, 0, 0.5])
    regret, reward = trace(fe.PerArm(at_random(2), 3), fe.DatasetBandit(np.ones((9, 2)), table, shuffle=shuffle), 9000)
    passes = (regret + reward).reshape(-1, 9).astype(int)
    assert_array_equal(np.sort(passes) if shuffle else passes, [np.arange(9)] * 1000)
    assert_frequencies((4 * regret[0]).astype(int), [1 / 3] * 3)
    if shuffle:
        assert_frequencies((passes[1:, 0] - passes[:-1, 0]) % 9, [1 / 9] * 9)


def test_labels_become_arms_that_can_be_learnt(rng):
    classes = rng.integers(3, size=200)
    bandit = fe.DatasetBandit.from_labels(np.eye(4)[classes], np.array(["c", "a", "b"])[classes])
    regret, reward = trace(fe.PerArm(fe.EnsembleSampling(4), 3), bandit, 600)
    assert (len(bandit), bandit.dim, bandit.arms) == (200, 4, 3)
    assert_array_equal(regret + reward, 1)
    assert reward[0, -200:].mean() > 0.95


@pytest.mark.parametrize(("library", "build"), [("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "table")])
def test_frames_of_any_library_play_as_their_arrays(library, build):
    frame, policy = getattr(pytest.importorskip(library), build), fe.PerArm(fe.EnsembleSampling(3), 3)
    columns = {"a": [0.5, 2, -1], "b": [1, 0, 7], "c": [True, False, True]}
    array, labels = np.array(list(columns.values())).T, ["y", "z", "x"]
    for given, plain in (
        (fe.DatasetBandit(frame(columns), frame(columns)), fe.DatasetBandit(array, array)),
        (
            fe.DatasetBandit.from_labels(frame(columns), frame({"y": labels})["y"]),
            fe.DatasetBandit.from_labels(array, labels),
        ),
    ):
        assert_array_equal(trace(policy, given, 30), trace(policy, plain, 30))
    with pytest.raises(ValueError, match="no label in row 1"):
        fe.DatasetBandit.from_labels(array, frame({"y": ["a", None, "b"]})["y"])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fe.LinearBandit(np.eye(2), [1, 2, 3]), "theta must have shape"),
        (lambda: fe.LinearBandit(np.zeros((0, 2)), [1, 2]), "actions"),
        (lambda: fe.LinearBandit(np.eye(2), [1, 2], noise=-1), "noise"),
        (lambda: fe.LinearBandit(np.eye(2), [1, 2], noise="cauchy"), "noise"),
        (lambda: fe.LinearBandit(1e80 * np.eye(2), [1e80, 2]), "below"),
        (lambda: fe.LinearBandit(np.eye(2), [0.5, 1.1], noise="bernoulli"), "means in"),
        (lambda: fe.LinearBandit(fe.Ball(2), [0.1, 0.1], noise="bernoulli"), "means in"),
        (lambda: fe.LinearBandit(fe.ChangingActions.sphere(2, 3), [0.1, 0.1], noise="bernoulli"), "means in"),
        (lambda: fe.LinearBandit(np.eye(2), [1, 2], link="probit"), "link must be one of"),
        (lambda: fe.LinearBandit(np.eye(2), [1, 2], link="logistic", noise=0.5), "takes no noise"),
        (lambda: fe.LinearBandit(np.eye(2), [1, 300], link="log"), r"exp\(300\)"),
        (lambda: fe.LinearBandit(np.eye(2), np.eye(2)), "theta must have shape"),
        (lambda: fe.LinearBandit(np.eye(2), np.eye(2), changes=[3, 9]), r"theta must have shape \(3, 2\)"),
        (lambda: fe.LinearBandit(np.eye(2), np.eye(2), changes=[0]), "counted from 1"),
        (lambda: fe.LinearBandit(np.eye(2), np.eye(2), changes=[2.5]), "whole rounds"),
        (lambda: fe.LinearBandit(np.eye(2), np.ones((3, 2)), changes=[4, 4]), "increasing"),
        (lambda: fe.LinearBandit(np.eye(2), [[0, 1], [0, 2]], changes=[4], noise="bernoulli"), "means in"),
        (lambda: fe.LinearBandit(np.array([[1, np.nan]]), [1, 2]), "actions.*finite"),
        (lambda: fe.ChangingActions.subsets(np.eye(3), 4), "count must be at most 3"),
        (lambda: fe.DatasetBandit(np.eye(3), np.eye(2)), "rewards must have shape"),
        (lambda: fe.DatasetBandit(np.eye(2), [[1, 0], [np.nan, 0]]), "rewards .* row 1"),
        (lambda: fe.DatasetBandit.from_labels(np.eye(2), [1, np.nan]), "no label in row 1"),
        (lambda: fe.DatasetBandit.from_labels(np.eye(2), ["a", np.nan]), "no label in row 1"),
        (lambda: fe.DatasetBandit.from_labels(np.eye(2), ["a", None]), "no label in row 1"),
    ],
)
def test_bad_environments_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
