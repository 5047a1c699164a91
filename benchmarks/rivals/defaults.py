"""Rivals left at their defaults. Each plays contexts against a table of each round's rewards, and gives its choices."""

import numba
import numpy as np


@numba.njit(cache=True)
def beta_thompson(contexts, paid, seed):
    """A Beta(1, 1) prior for each arm in each one-hot segment, which is exact for clicks."""
    np.random.seed(seed)  # noqa: NPY002
    counts, chosen = np.ones((contexts.shape[1], paid.shape[1], 2)), np.zeros(len(paid), np.int64)
    for t in range(len(paid)):
        cell, top = counts[contexts[t].argmax()], -1.0
        for arm in range(len(cell)):
            rate = np.random.beta(cell[arm, 1], cell[arm, 0])  # noqa: NPY002
            if rate > top:
                chosen[t], top = arm, rate
        cell[chosen[t], int(paid[t, chosen[t]])] += 1
    return chosen


def vowpal_wabbit(contexts, paid, seed):
    """`--cb_explore`, which is ε-greedy with ε = 0.05."""
    from vowpalwabbit import Workspace

    model, chosen = Workspace(f"--cb_explore {paid.shape[1]} --quiet"), []
    for x, rewards, level in zip(contexts, paid, np.random.default_rng(seed).random(len(paid)), strict=True):
        line = "| " + " ".join(f"x{column}:{value:.6g}" for column, value in enumerate(x.tolist()) if value)
        chances = model.predict(line)
        chosen.append(arm := int(np.searchsorted(np.cumsum(chances)[:-1], level)))
        model.learn(f"{arm + 1}:{-rewards[arm]}:{chances[arm]} {line}")
    model.finish()
    return np.array(chosen)


def bayesian_bandits(contexts, paid, seed):
    """Thompson sampling with a `NormalInverseGammaRegressor` for each arm."""
    from bayesianbandits import Arm, ContextualAgent, NormalInverseGammaRegressor, ThompsonSampling

    arms = [Arm(arm, learner=NormalInverseGammaRegressor()) for arm in range(paid.shape[1])]
    agent, chosen = ContextualAgent(arms, ThompsonSampling(), random_seed=seed), []
    for x, rewards in zip(contexts[:, None], paid, strict=True):
        chosen.append(arm := agent.pull(x)[0])
        agent.update(x, rewards[arm : arm + 1])
    return np.array(chosen)
