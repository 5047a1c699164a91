"""Delays, batches, changes, traces and warm starts, against a plain loop over `select` and `update`."""

import copy
import pickle
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastens as fe
from fastens.environments import LogBandit
from tests.policies.kinds import KINDS, fingerprint, trained
from tests.reference.algorithms import on_sphere

ENSEMBLE, HORIZON = KINDS["ensemble"], 90
every_lag = pytest.mark.parametrize(("delay", "batch"), [(0, 1), (1, 1), (7, 1), (0, 6), (4, 9), (11, 5), (10**15, 1)])


class Post:
    """Each round's observation goes in; those that have arrived come out."""

    def __init__(self, delay, batch):
        self.delay, self.batch, self.round, self.queue = delay, batch, 0, deque()

    def __call__(self, *observation):
        self.round += 1
        self.queue.append((self.round + self.delay, observation))
        while self.round % self.batch == 0 and self.queue and self.queue[0][0] <= self.round:
            yield self.queue.popleft()[1]


@every_lag
@pytest.mark.parametrize("changing", [False, True], ids=["fixed", "changing"])
def test_late_rewards_and_changes_are_a_plain_loop(rng, delay, batch, changing):
    sets, thetas, changes = rng.standard_normal((7 if changing else 1, 23, 3)), on_sphere(rng, 4, 3), [2, 30, 31]
    bandit = fe.LinearBandit(fe.ChangingActions(sets) if changing else sets[0], thetas, changes=changes, noise=0)
    result = fe.simulate(ENSEMBLE(3), bandit, horizon=HORIZON, seed=9, delay=delay, batch=batch, trace=True)
    policy, post, regret = ENSEMBLE(3, seed=9), Post(delay, batch), 0
    for t in range(1, HORIZON + 1):
        actions, theta = sets[(t - 1) % len(sets)], thetas[sum(t >= change for change in changes)]
        index, means = policy.select(actions), actions @ theta
        regret += means.max() - means[index]
        assert (index, means[index], regret) == pytest.approx(
            (result.actions[0, t - 1], result.rewards[0, t - 1], result.regret[0, t - 1])
        )
        for x, reward in post(actions[index], means[index]):
            policy.update(x, reward)


@every_lag
def test_late_rewards_for_each_arm_are_a_plain_loop(rng, delay, batch):
    X, table, policy = rng.standard_normal((HORIZON, 3)), rng.random((HORIZON, 4)), fe.PerArm(ENSEMBLE(3, seed=9), 4)
    bandit, post = fe.DatasetBandit(X, table, shuffle=False), Post(delay, batch)
    result = fe.simulate(policy, bandit, horizon=HORIZON, seed=9, delay=delay, batch=batch, trace=True)
    for x, rewards, traced in zip(X, table, result.actions[0], strict=True):
        arm = policy.select(x)
        assert arm == traced
        for observation in post(x, arm, rewards[arm]):
            policy.update(*observation)


def test_each_run_starts_with_no_rewards_waiting(rng):
    bandit, options = fe.LinearBandit(on_sphere(rng, 23, 3), on_sphere(rng, 3)), {"seed": 1, "delay": 5, "batch": 4}
    options |= {"horizon": 14, "runs": 30, "n_jobs": 1, "record": "full"}
    observed = fe.simulate(ENSEMBLE(3), bandit, observe=lambda policy, _: {"seen": policy.steps}, **options)
    assert_array_equal(observed.diagnostics["seen"], [[0] * 7 + [3] * 4 + [7] * 3] * 30)
    assert_array_equal(observed.reward, fe.simulate(ENSEMBLE(3), bandit, **options).reward)


def test_replay_counts_a_delay_in_accepted_rows(rng):
    log = LogBandit(rng.random((200, 3)), rng.integers(4, size=200), rng.random(200), np.ones(200), 4, False)
    options = {"horizon": 200, "seed": 1, "delay": 6, "observe": lambda policy, _: {"seen": policy.steps}}
    result = fe.simulate(fe.PerArm(ENSEMBLE(3), 4), log, **options)
    assert_array_equal(result.diagnostics["seen"], (result.diagnostics["accepted"] - 6).clip(0))
    assert 20 < result.diagnostics["accepted"][0, -1] < 90
    assert not result.regret.any()


@pytest.mark.parametrize("actions", [np.eye(3), fe.Ball(3)], ids=["finite", "infinite"])
def test_a_trace_explains_the_totals_and_is_kept(rng, tmp_path, actions):
    bandit, options = fe.LinearBandit(actions, [0.6, 0, 0.8]), {"horizon": 40, "runs": 5, "seed": 1}
    both = fe.compare({"a": ENSEMBLE(3), "b": ENSEMBLE(3, scale=3.0)}, bandit, trace=True, **options)
    result, plain, finite = both["a"], fe.simulate(ENSEMBLE(3), bandit, **options), isinstance(actions, np.ndarray)
    assert plain.actions is plain.rewards is None
    assert_array_equal(plain.regret, result.regret)
    assert_allclose(result.rewards.cumsum(axis=1), result.reward)
    means = (actions[result.actions] if finite else result.actions) @ bandit.theta
    assert_allclose(((0.8 if finite else 1) - means).cumsum(axis=1), result.regret, atol=1e-9)
    result.save(tmp_path / "one")
    both.save(tmp_path / "both")
    with ThreadPoolExecutor(2) as pool:
        remote = fe.simulate(ENSEMBLE(3), bandit, trace=True, executor=pool, **options)
    for again in (
        fe.load(tmp_path / "one"),
        fe.load(tmp_path / "both")["a"],
        pickle.loads(pickle.dumps(result)),
        remote,
    ):
        assert_array_equal(again.actions, result.actions, strict=True)
        assert_array_equal(again.rewards, result.rewards, strict=True)


@pytest.mark.parametrize("per_arm", [False, True])
def test_a_warm_start_continues_from_what_was_learnt(rng, per_arm):
    if per_arm:
        policy, bandit = fe.PerArm(ENSEMBLE(3, seed=2), 4), fe.DatasetBandit(rng.random((9, 3)), rng.random((9, 4)))
        policy.update(rng.random((8, 3)), np.arange(8) % 4, rng.random(8))
    else:
        policy, bandit = trained(ENSEMBLE, rng), fe.LinearBandit(on_sphere(rng, 23, 3), on_sphere(rng, 3))
    before, probe = fingerprint(policy), np.array([0.3, -1, 2])
    options = {"horizon": 20, "runs": 12, "seed": 1, "n_jobs": 1, "warm_start": True, "trace": True, "delay": 1}
    result = fe.simulate(policy, bandit, observe=lambda p, _: {"n": p.steps, "y": p.predict(probe)}, **options)
    assert fingerprint(policy) == before
    assert_array_equal(result.diagnostics["n"], [8 + np.arange(20)] * 12)
    assert_allclose(result.diagnostics["y"][:, 0], [policy.predict(probe)] * 12)
    assert len(np.unique(result.actions, axis=0)) == 12
    assert_array_equal(fe.simulate(policy, bandit, **options).actions, result.actions)
    if not per_arm:
        by_hand = copy.deepcopy(policy)
        by_hand.update(bandit.actions.features[result.actions[-1, :-1]], result.rewards[-1, :-1])
        assert result.diagnostics["y"][-1, -1] == pytest.approx(by_hand.predict(probe))


def test_a_warm_start_refuses_columns_in_another_order():
    frame, policy = pytest.importorskip("polars").DataFrame(np.eye(3), ["a", "b", "c"]), ENSEMBLE(3)
    policy.update(frame, [1, 2, 3])
    fe.simulate(policy, fe.LinearBandit(frame, [1, 2, 3]), horizon=5, warm_start=True)
    with pytest.raises(ValueError, match=r"environment has \('c', 'a', 'b'\)"):
        fe.simulate(policy, fe.LinearBandit(frame["c", "a", "b"], [1, 2, 3]), horizon=5, warm_start=True)


@pytest.mark.parametrize("link", ["logistic", "log"])
def test_a_policy_with_a_link_learns_from_its_bandit_and_refuses_other_rewards(rng, link):
    actions, thetas = on_sphere(rng, 23, 3), 2 * on_sphere(rng, 8, 3)
    result = fe.simulate(
        ENSEMBLE(3, link=link), fe.LinearBandit.stack(actions, thetas, link=link), horizon=3000, seed=1, record=10
    )
    assert np.diff(result.regret.mean(axis=0))[-1] < 0.2 * result.regret[:, 0].mean()
    turning = fe.LinearBandit([[1, 0, 0]], [[0.5, 0, 0], [-0.25, 0, 0]], changes=[6], noise=0)
    with pytest.raises(ValueError, match=r"(?s)range of the policy's link.*run 0, round 8$"):
        fe.simulate(ENSEMBLE(3, link=link), turning, horizon=9, delay=2)


def test_a_warm_start_refuses_arms_in_another_order():
    bandit = fe.DatasetBandit.from_labels(np.eye(3), ["b", "c", "a"])
    with pytest.raises(ValueError, match=r"in the order \['a', 'b', 'c'\]"):
        fe.simulate(fe.PerArm(ENSEMBLE(3), ["b", "c", "a"]), bandit, horizon=5, warm_start=True)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"delay": -1}, ValueError, "delay"),
        ({"delay": 0.5}, TypeError, "delay"),
        ({"batch": 0}, ValueError, "batch"),
        ({"trace": "yes"}, TypeError, "trace"),
        ({"warm_start": 1}, TypeError, "warm_start"),
        ({"trace": True, "horizon": 10**12, "runs": 5}, ValueError, r"trace of 5 runs .* 8e\+04 GB"),
        ({"delay": 10**12, "horizon": 10**13}, ValueError, r"delay=1000000000000 .* 4.8e\+04 GB"),
        ({"batch": 10**12, "horizon": 10**13}, ValueError, "batch=1000000000000 .* GB"),
    ],
)
@pytest.mark.parametrize("as_function", [False, True])
def test_bad_options_are_refused_before_the_run(options, error, message, as_function):
    bandit = fe.LinearBandit(np.eye(3), [1, 2, 3])
    with pytest.raises(error, match=message):
        fe.simulate(ENSEMBLE(3), (lambda _: bandit) if as_function else bandit, **{"horizon": 10} | options)
