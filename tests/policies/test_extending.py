"""The manual's own policies get every feature from the base classes."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastens as fe
from fastens.extend import Exploration, Optimist, Policy, compiled
from tests.policies.kinds import play
from tests.reference.laws import assert_frequencies


@pytest.fixture(scope="module")
def manual():
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text("utf-8")
    names = {"__name__": "__main__"}
    for example in re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)[:3]:
        exec(re.split(r"^(?:actions|policy|policies) = ", example, flags=re.M)[0], names)  # the classes alone
    return names


def test_the_bootstrap_adds_signed_residuals(rng, manual):
    policy, x = manual["Bootstrap"](3, size=400, regularization=2.0, prior_mean=0.5, seed=1), rng.standard_normal(3)
    policy.update(x, 4.0, weight=3.0)
    step = np.linalg.solve(2 * np.eye(3) + 3 * np.outer(x, x), 3 * (4 - 0.5 * x.sum()) * x)
    signs = (policy.sample(50) - policy.theta) / step
    assert_allclose(abs(signs), 1)
    assert 10 < (signs[:, 0] > 0).sum() < 40


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Bootstrap", "BestOfK", "RandUCB"])
@pytest.mark.parametrize("per_arm", [False, True])
def test_an_own_policy_serves_saves_and_has_true_chances(rng, tmp_path, manual, name, per_arm):
    policy, X = manual[name](3, forgetting=0.99, seed=1), rng.standard_normal((7, 3))
    policy, subject = (fe.PerArm(policy, 7), X[0]) if per_arm else (policy, fe.FiniteActions(X))
    play(policy, X, 12)
    policy.save(tmp_path / "policy")
    assert play(fe.load(tmp_path / "policy"), X, 30) == play(policy, X, 30)
    chances, choices = policy.probabilities(subject, exclude=[2]), policy.select(subject, exclude=[2], size=20_000)
    if name == "Bootstrap":
        assert_frequencies(choices, chances)
    else:
        assert_allclose(np.bincount(choices, minlength=7) / 20_000, chances, atol=0.04)


@pytest.mark.slow
def test_each_own_policy_plays_the_sets_that_suit_it(manual):
    assert np.linalg.norm(manual["RandUCB"](3).select(fe.Ball(3))) == pytest.approx(1)
    assert set(abs(manual["Bootstrap"](3).select(fe.Box(-1, np.ones(3))))) == {1}
    for name, actions in [("BestOfK", fe.Ball(3)), ("RandUCB", fe.Simplex(3))]:
        with pytest.raises(TypeError, match=f"{name} cannot play"):
            manual[name](3).select(actions)


def test_a_released_subclass_is_given_only_the_options_that_it_takes(tmp_path):
    class Narrow(fe.LinUCB, name="narrow"):
        def __init__(self, dim, *, regularization=1.0, scale=1.0, forgetting=1.0, solver="auto"):
            super().__init__(dim, regularization=regularization, scale=scale, forgetting=forgetting, solver=solver)

    Narrow(3, scale=2.0).save(tmp_path / "policy")
    assert fe.load(tmp_path / "policy").options["scale"] == 2


def test_a_field_may_be_infinite_but_not_hide_a_hook(tmp_path):
    class Keeper(Exploration):
        pass

    class Record(Policy, name="record"):
        def build_exploration(self, fit):
            return Keeper(members=1, best=-np.inf)

    Record(3).save(tmp_path / "policy")
    assert fe.load(tmp_path / "policy").exploration.best == -np.inf
    with pytest.raises(TypeError, match="field start"):
        Exploration(start=1.0)


def test_an_optimist_cannot_replace_the_bonus_that_its_search_assumes():
    class Squared(Optimist):
        @compiled
        def bonus(self, fit, x):
            return fit.variance(x)

    with pytest.raises(TypeError, match="derive from Scorer"):
        Squared()


@pytest.mark.parametrize("law", ["gaussian", "sphere", "cube", "coordinate", "sparse"])
def test_the_laws_of_ensemble_plus_plus_are_isotropic(rng, law):
    X = rng.standard_normal((9, 3))
    root = np.linalg.cholesky(X.T @ X + 0.7 * np.eye(3))
    options = {"regularization": 0.7, "scale": 1.0, "reference": law, "perturbation": law, "ensemble_size": 7}
    draws = np.zeros((1500, 3))
    for seed in range(len(draws)):
        (policy := fe.EnsemblePlusPlus(3, seed=seed, **options)).update(X, np.zeros(9))
        draws[seed] = policy.sample()
    assert_allclose(np.cov((draws @ root).T), np.eye(3), atol=0.25)
    if law == "coordinate":
        assert len(np.unique(policy.sample(500), axis=0)) == 14
        assert_frequencies(policy.select(X, size=5000), policy.probabilities(X))


class Drawn(Exploration):
    @compiled
    def deviate(self, fit, stream, out):
        out[0] = 1.0


class Listed(Exploration):
    @compiled
    def member(self, fit, number, out):
        out[0] = number


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (Listed, {"members": -1}, "members"),
        (Listed, {"members": 2.5}, "members"),
        (Listed, {"members": 2, "symmetric": 2}, "symmetric"),
        (Listed, {}, "the number of members"),
        (Drawn, {"members": 1}, "must define member"),
        (Exploration, {"members": 4}, "must define member"),
    ],
)
def test_members_that_would_give_wrong_chances_are_refused(kind, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kind(**options)


def test_a_misspelt_option_is_not_passed_on():
    class Sized(Policy):
        def __init__(self, dim, *, size=3, **options):
            super().__init__(dim, size=size, **options)

        def build_exploration(self, fit):
            return Listed(members=self.options["size"])

    assert Sized(2, size=5, epsilon=0.1, forgetting=0.9).options["size"] == 5
    with pytest.raises(TypeError, match="'epsilion'"):
        Sized(2, epsilion=0.1)


class Bare(Policy, name="test-bare"):
    def build_exploration(self, fit):
        return Listed(members=self.options.get("size", 2))


def test_a_class_with_no_constructor_refuses_a_misspelt_option():
    with pytest.raises(TypeError, match="'forgeting'"):
        Bare(2, forgeting=0.9)


def test_an_option_that_such_a_class_once_took_still_loads(tmp_path):
    policy = Bare(2, forgetting=0.9, seed=0)
    policy._options["size"] = 5  # as `Bare(2, size=5)` left it in 1.1
    policy.update([1, 2], 3)
    policy.save(tmp_path / "bare.fastens")
    for twin in fe.load(tmp_path / "bare.fastens"), pickle.loads(pickle.dumps(policy)):
        assert (twin.options, twin.exploration.members) == (policy.options, 5)
        assert twin.theta.tolist() == policy.theta.tolist()
