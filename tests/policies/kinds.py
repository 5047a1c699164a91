"""One policy of every kind, for the tests that all must pass."""

import pickle
from functools import partial

import numpy as np
import pytest

import fastens as fe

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
