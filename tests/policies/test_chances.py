"""Logged probabilities are those with which choices are made."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastens as fe
from tests.policies.kinds import KINDS, trained
from tests.reference.algorithms import on_sphere
from tests.reference.laws import assert_frequencies


def slot_shares(scores, slate):
    """For each slot, the mean over rows of `scores` of the chance that its action lands there, with ties shuffled."""
    marks, slots = scores[:, slate, None], np.arange(len(slate))
    above, level = (scores[:, None] > marks).sum(axis=2), (scores[:, None] >= marks).sum(axis=2)
    return (((above <= slots) & (slots < level)) / (level - above)).mean(axis=0)


@pytest.mark.parametrize(("count", "k"), [(9, 1), (40, 19), (700, 3), (700, 20), (9000, 1), (9000, 4)])
@pytest.mark.parametrize("repeats", [1, 2, 7])
def test_an_ensembles_slot_chances_are_its_members_votes(rng, count, k, repeats):
    policy, rows = trained(fe.EnsembleSampling, rng, ensemble_size=21, epsilon=0.25), rng.standard_normal((count, 3))
    copies = np.arange(count) // repeats
    scores, catalogue = (policy.members() @ rows.T)[:, copies], fe.FiniteActions(rows[copies])
    twin = copy.deepcopy(policy)
    slates, chances = policy.rank(catalogue, k, size=12, return_probabilities=True)
    assert_array_equal(slates, twin.rank(catalogue, k, size=12))
    assert_allclose(chances, [0.75 * slot_shares(scores, slate) + 0.25 / count for slate in slates])
    assert_allclose(policy.probabilities(catalogue)[slates[:, 0]], chances[:, 0])


@pytest.mark.parametrize("rows", ["unit", "integers", "outlier", "constant"])
@pytest.mark.parametrize(("members", "learnt", "dim"), [(3, 40, 5), (150, 0, 5), (150, 3000, 5), (40, 300, 130)])
def test_chances_on_a_large_catalogue_are_those_of_a_full_count(rng, rows, members, learnt, dim):
    """Over several parts of the catalogue and groups of voters, with filters, contexts and changes."""
    count = 17_000 if dim == 5 else 4500
    X = rng.integers(-2, 3, (count, dim)) * 1.0 if rows == "integers" else on_sphere(rng, count, dim)
    X[7] *= 1e20 if rows == "outlier" else 1
    X[:] = X[0] if rows == "constant" else X
    policy, seen = (
        fe.EnsembleSampling(dim, ensemble_size=members, regularization=1, seed=0),
        on_sphere(rng, learnt, dim),
    )
    policy.update(seen, seen[:, 0] + 0.3 * rng.standard_normal(learnt))
    catalogue, allowed = fe.FiniteActions(X), np.ones(count, bool)
    for context in (np.ones(dim), np.ones(dim), rng.choice([-1.0, 2.0], dim)):
        allowed[exclude := rng.integers(count, size=300)] = False
        distinct, copies = np.unique(X, axis=0, return_inverse=True)
        scores = np.where(allowed, (policy.members() * context @ distinct.T)[:, copies.ravel()], -np.inf)
        request = {"exclude": exclude, "context": context}
        slate, chances = policy.rank(catalogue, 18, return_probabilities=True, **request)
        assert_allclose(chances, slot_shares(scores, slate))
        is_best = scores == scores.max(axis=1, keepdims=True)
        shares = (is_best / is_best.sum(axis=1, keepdims=True)).mean(axis=0)
        assert_allclose(policy.probabilities(catalogue, **request), shares, atol=1e-12)
        X[slate[0]], allowed[exclude] = X[slate[5]], True
        catalogue.replace(slate[0], X[slate[0]])


@pytest.mark.parametrize("kind", ["ensemble", "gaussian", "linucb", "greedy"])
@pytest.mark.parametrize("per_arm", [False, True])
def test_exact_chances_are_the_frequencies_in_each_slot(rng, kind, per_arm):
    policy, X = KINDS[kind](3, seed=1, epsilon=0.3), rng.standard_normal((7, 3))
    policy, subject, arms = (fe.PerArm(policy, 7), X[0], [np.arange(7) % 4]) if per_arm else (policy, X, [])
    policy.update(X, *arms, rng.standard_normal(7))
    slates, chances = policy.rank(subject, 3, exclude=[6], size=6000, return_probabilities=True)
    for slot in range(3):
        table = np.zeros(6)
        table[slates[:, slot]] = chances[:, slot]
        assert_allclose(table[slates[:, slot]], chances[:, slot])
        assert table.sum() == pytest.approx(1)
        assert_frequencies(slates[:, slot], table)


@pytest.mark.parametrize("per_arm", [False, True])
def test_estimated_chances_give_unbiased_weights(rng, per_arm):
    """Each action's weights average 1, rare and repeated actions' too."""
    policy, X = fe.ThompsonSampling(3, seed=1, epsilon=0.2), rng.standard_normal((4, 3))[[0, 1, 2, 3, 3]]
    policy, subject, arms = (fe.PerArm(policy, 5), X[0], [np.arange(5) % 3]) if per_arm else (policy, X, [])
    policy.update(X, *arms, rng.standard_normal(5))
    slates, chances = policy.rank(subject, 2, size=3000, return_probabilities=True)
    weights = (slates[:, :, None] == np.arange(5)) / chances[:, :, None]
    assert (abs(weights.mean(axis=0) - 1) < 4 * weights.std(axis=0) / np.sqrt(3000)).all()


def test_an_estimate_counts_its_own_draw(rng):
    policy, rows = fe.ThompsonSampling(40, regularization=0.2, seed=1), rng.standard_normal((5000, 40))
    catalogue = fe.FiniteActions(np.vstack([rows, rows]) / np.linalg.norm(rows[0]))
    chances = policy.select(catalogue, size=12, return_probabilities=True)[1]
    assert chances.min() == 0.5 / 1024  # half a vote, as each action has a twin


@pytest.mark.parametrize("kind", ["ensemble", "linucb"])
def test_epsilon_makes_the_whole_slate_uniform(rng, kind):
    slates = trained(KINDS[kind], rng, epsilon=1).rank(rng.standard_normal((5, 3)), 2, exclude=[4], size=6000)
    assert_frequencies(4 * slates[:, 0] + slates[:, 1], (1 - np.eye(4)).ravel() / 12)


def test_chances_follow_learning(rng):
    policy, X = trained(KINDS["ensemble"], rng), rng.standard_normal((9, 3))
    for learn in (lambda: policy.update(X[0], 9.0), lambda: policy.merge(policy.statistics()), lambda: None):
        assert_allclose(policy.probabilities(X), np.bincount((policy.members() @ X.T).argmax(axis=1), minlength=9) / 22)
        learn()


@pytest.mark.parametrize("options", [{}, {"algorithm": 2}, {"perturbation": "gaussian"}, {"forgetting": 0.9}], ids=str)
def test_votes_under_the_factors_are_those_of_the_members(rng, options):
    policy = fe.EnsembleSampling(6, ensemble_size=37, scale=3.0, solver="cholesky", seed=0, **options)
    policy.update(rng.standard_normal((20, 6)), rng.standard_normal(20))
    X = rng.standard_normal((11, 6))
    votes = np.bincount((policy.members() @ X.T).argmax(axis=1), minlength=11)
    assert policy.probabilities(X) == pytest.approx(votes / 74)
