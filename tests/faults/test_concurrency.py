import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import fastens as fe

FEATURES = np.random.default_rng(0).standard_normal((5000, 6))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_a_pool_started_after_a_simulation_gives_the_same_numbers(method):
    bandit = fe.LinearBandit(FEATURES, FEATURES[0])
    job = partial(fe.simulate, fe.EnsembleSampling(6), bandit, horizon=200, runs=4, seed=0, n_jobs=2)
    expected = job().regret
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        for future in [pool.submit(job), pool.submit(job)]:
            np.testing.assert_array_equal(future.result(timeout=300).regret, expected)


def play(policy, catalogue):
    choices = []
    for _ in range(2000):
        choices.append(policy.select(catalogue))
        policy.update(FEATURES[choices[-1]], FEATURES[choices[-1], 0])
    return choices


def test_threads_with_a_policy_each_share_a_catalogue():
    catalogue = fe.FiniteActions(FEATURES)

    def work(seed):
        return play(fe.EnsembleSampling(6, seed=seed), catalogue), [catalogue.argmax(q) for q in FEATURES[seed::20]]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [work(seed) for seed in range(4)]


def test_threads_on_one_policy_lose_no_update():
    policy, catalogue = fe.EnsembleSampling(6, regularization=2.0, seed=0), fe.FiniteActions(FEATURES)
    with ThreadPoolExecutor(4) as pool:
        rows = FEATURES[np.concatenate(list(pool.map(play, [policy] * 4, [catalogue] * 4)))]
    assert policy.steps == 8000
    np.testing.assert_allclose(
        policy.theta, np.linalg.solve(2 * np.eye(6) + rows.T @ rows, rows.T @ rows[:, 0]), atol=1e-8
    )
