"""One policy of every kind, for the tests that all must pass."""

import pickle
from functools import partial

import numpy as np
import pytest
from scipy.linalg import solve_triangular

import fastens as fe
from tests.reference.links import CURVES, newton_fit
from tests.reference.ridge import RidgeFit, root_of

KINDS = {
    "ensemble": partial(fe.EnsembleSampling, ensemble_size=11, perturbation="uniform"),
    "gaussian": partial(fe.EnsembleSampling, ensemble_size=45, perturbation="gaussian", symmetric=False),
    "algorithm2": partial(fe.EnsembleSampling, ensemble_size=9, perturbation="ternary", algorithm=2),
    "thompson": fe.ThompsonSampling,
    "ensemble++": partial(fe.EnsemblePlusPlus, ensemble_size=6),
    "linucb": fe.LinUCB,
    "greedy": partial(fe.Greedy, epsilon=0.2),
}
every_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


def fingerprint(policy):
    """Everything that decides what a policy does next."""
    assert policy.state is not None  # the state is built on first use
    return pickle.dumps(policy)


def play(policy, actions, rounds):
    """The choices in some rounds, with rewards that depend only on the choice and the step."""
    features, choices = getattr(actions, "features", actions), []
    for _ in range(rounds):
        if isinstance(policy, fe.PerArm):
            x = features[policy.steps % len(features)]
            choices.append(policy.select(x))
            policy.update(x, choices[-1], np.sin(policy.steps) + x[policy.arms.index(choices[-1]) % len(x)])
        else:
            choices.append(policy.select(actions))
            policy.update(features[choices[-1]], np.sin(policy.steps) + 0.3 * features[choices[-1], 0])
    return choices


def trained(make, rng, dim=3, **options):
    policy = make(dim, **{"regularization": 0.7, "seed": 5} | options)
    policy.update(rng.standard_normal((8, dim)), rng.standard_normal(8))
    return policy


def chosen_prior(policy):
    """Under "auto": the diagonal of Λ, and the row, target and weight that are the intercept's prior, if it has one."""
    state = policy.state.state
    anchor = state.refitter.anchor
    return state.posteriors(0).fit.prior_precisions(), anchor.row[: policy.dim], anchor.target, anchor.weight


def ridge_fit(policy, X, y, weights=1.0):
    """The fit of these rows under the prior that a policy, or each of its arms, now has."""
    weights, design = np.broadcast_to(weights, len(X)), getattr(policy, "_policy", policy)
    if not isinstance(design.options["regularization"], str):
        return RidgeFit(X, y, design.regularization, weights)
    if design is policy:
        return RidgeFit(X, y, policy.regularization, weights, intercept=True)
    precisions, row, target, weight = chosen_prior(policy)
    return RidgeFit(np.vstack([X, row]), np.append(y, target), precisions, np.append(weights, weight), intercept=True)


def linked_means(policy, link, X, y, weights, probes):
    """The same under a link, as the mean rewards of `probes`."""
    return CURVES[link][0](linked_scores(policy, link, X, y, weights, probes))


def linked_scores(policy, link, X, y, weights, probes):
    design, target = getattr(policy, "_policy", policy), 0.0
    if isinstance(design.options["regularization"], str):
        precisions, row, target, weight = chosen_prior(policy)
        X, probes = (np.column_stack([rows - row, np.ones(len(rows))]) for rows in (X, probes))
        root = np.diag(np.sqrt(np.append(precisions, weight)))
    else:
        root = root_of(design.regularization, policy.dim).astype(float)
    X, probes = (solve_triangular(root, rows.T, trans="T").T for rows in (X, probes))
    return probes @ newton_fit(link, X, y, weights, np.eye(len(root)), target * root[:, -1])[0]
