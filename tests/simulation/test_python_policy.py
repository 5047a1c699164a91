"""Plain Python policies meet what compiled ones meet."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastens as fe
from tests.policies.kinds import KINDS
from tests.reference.algorithms import on_sphere

ENSEMBLE = KINDS["ensemble"]
PROBLEMS = {
    "instances": lambda rng: fe.LinearBandit(on_sphere(rng, 23, 3), on_sphere(rng, 2, 3), changes=[20], link="log"),
    "catalogue": lambda rng: fe.LinearBandit(fe.FiniteActions(on_sphere(rng, 23, 3)), on_sphere(rng, 3)),
    "changing": lambda rng: fe.LinearBandit(fe.ChangingActions.sphere(3, 6), on_sphere(rng, 3)),
    "infinite": lambda rng: fe.LinearBandit(fe.Ball(3), on_sphere(rng, 3)),
    "contexts": lambda rng: fe.DatasetBandit(rng.random((9, 3)), rng.random((9, 4))),
}


class Random:
    def __init__(self, rng):
        self.rng, self.seen = rng, 0

    def select(self, actions):
        return self.rng.integers(len(actions))

    def update(self, x, reward):
        self.seen += 1


@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_policy_stepped_from_python_repeats_its_compiled_run(problem):
    """Run 0 of a seed has the streams of a policy with that seed."""

    def make(_):
        return fe.PerArm(ENSEMBLE(3, seed=9), 4) if problem == "contexts" else ENSEMBLE(3, seed=9)

    options = {"horizon": 50, "seed": 9, "delay": 3, "batch": 2, "trace": True, "record": 7}
    results = fe.compare({"compiled": make(None), "plain": make}, PROBLEMS[problem], **options)
    for name in ("actions", "rewards", "regret", "reward"):
        compiled, plain = (getattr(result, name) for result in results.values())
        assert (compiled.shape, compiled.dtype) == (plain.shape, plain.dtype)
        assert_allclose(compiled, plain, atol=1e-9)


def test_every_run_has_the_same_instance_and_noise_and_a_generator_of_its_own(rng):
    actions, thetas = rng.standard_normal((5, 23, 3)), rng.standard_normal((5, 3))
    stack, options = fe.LinearBandit.stack(actions, thetas), {"horizon": 30, "seed": 1, "trace": True}
    plain = fe.simulate(Random, stack, observe=lambda policy, _: {"seen": policy.seen}, **options)
    means = np.einsum("rkd,rd->rk", actions, thetas)
    noises = [
        r.rewards - np.take_along_axis(means, r.actions, 1) for r in (plain, fe.simulate(ENSEMBLE(3), stack, **options))
    ]
    assert_allclose(*noises, atol=1e-12)
    assert plain.name == "Random"
    assert len(np.unique(plain.actions, axis=0)) == 5
    assert_array_equal(plain.diagnostics["seen"], [plain.steps] * 5)
    assert_array_equal(fe.simulate(Random, stack, runs=2, **options).actions, plain.actions[:2])


def test_it_is_not_shown_discarded_actions():
    catalogue = fe.FiniteActions(np.arange(18).reshape(6, 3))
    catalogue.discard([0, 3, 5])
    result = fe.simulate(Random, fe.LinearBandit(catalogue, [1, 0, 0], noise=0), horizon=60, seed=1, trace=True)
    assert set(result.actions[0]) == {1, 2, 4}
    assert_array_equal(result.rewards, 3 * result.actions)
    assert result.regret[0, -1] == (12 - result.rewards).sum()


@pytest.mark.parametrize(
    ("problem", "choice", "error", "message"),
    [
        ("instances", 23, ValueError, "index that select returns must be at most 22"),
        ("changing", -1, ValueError, "at least 0"),
        ("contexts", 1.0, TypeError, "must be an integer"),
        ("infinite", [1, 0], ValueError, "action that select returns must have shape"),
        ("infinite", [1, np.nan, 0], ValueError, "must be finite"),
    ],
)
def test_a_bad_choice_is_named(problem, choice, error, message):
    stubborn = type("Stubborn", (Random,), {"select": lambda *_: choice})
    with pytest.raises(error, match=f"(?s){message}.*in run 0, round 1"):
        fe.simulate(stubborn, PROBLEMS[problem], horizon=3)


def test_its_error_comes_back_with_the_run_and_round():
    calls = itertools.count(1)

    class Failing(Random):
        def update(self, x, reward):
            return {}["its own"] if next(calls) == 27 else None

    with pytest.raises(KeyError, match=r"(?s)its own.*in run 2, round 7$"):
        fe.simulate(Failing, PROBLEMS["instances"], horizon=10, runs=4)
    with pytest.raises(TypeError, match="object with select and update, not int"):
        fe.simulate(lambda _: 3, PROBLEMS["instances"], horizon=10)


def test_ctrl_c_stops_it(interrupt):
    fe.simulate(Random, PROBLEMS["instances"], horizon=1)
    assert interrupt(lambda: fe.simulate(Random, PROBLEMS["instances"], horizon=10**8, progress=False)) < 1
