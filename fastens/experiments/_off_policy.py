"""`estimate_value`: the mean reward of a fixed policy, from a log of another's decisions."""

import copy
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastens._runtime import Array, check, rows
from fastens.data import Log
from fastens.experiments._replay import Decisions, checked_log, log_parts, warn_unlogged
from fastens.policies import Greedy, PerArm
from fastens.simulation import Summary, standard_error

_FOLDS = 5
_DRAWS = 32  # for each row, where a policy's probabilities are not exact
_CHUNK = 256  # rows between two chances to answer Ctrl-C


def estimate_value(
    target: Any, log: Log | tuple[Any, ...], *, predictions: Any = None, confidence: float = 0.95
) -> Summary:
    """The "ips", "snips" (self-normalised) and "dr" (doubly robust) estimates of the reward per row.

    Each is a dict with `value`, `se`, the interval `low` to `high`, and the effective sample size `ess`.
    `target` is a `PerArm` that has not learnt from these rows, or its probabilities: one row, or one for each of
    the log's. A DataFrame's columns name the arms; an array's are the logged actions in sorted order, or else
    0, 1, …. `log` is as for `replay`. `predictions` is an (n, K) table of expected rewards for "dr", by default
    from ridge regressions that have not seen the row that they predict.
    """
    confidence = check.number(confidence, "confidence", high=1 - 1e-12, open_low=True)
    if isinstance(target, PerArm):
        arms = target.arms
        decisions = checked_log(log, arms, target._names)
        check.require_shape(decisions.contexts, "contexts", (None, target.dim))
        chances = _policy_chances(target, decisions.contexts)
    else:
        table = check.numeric(target, "target, if not a PerArm,")
        check.require_shape(table, "target", (None,), (None, None))
        arms = _table_arms(target, table.shape[-1], log_parts(log)[1])
        decisions = checked_log(log, arms, None)
        chances = _checked_chances(table, len(decisions.logged))
    warn_unlogged(arms, decisions.logged, chances.any(axis=0))
    if predictions is None:
        predictions = _cross_fitted(decisions, len(arms))
    elif hasattr(predictions, "columns"):
        if set(predictions.columns) != set(arms):
            raise ValueError("the columns of predictions must be the arms")
        predictions = predictions[arms]
    predictions = check.floats(predictions, "predictions", chances.shape)

    taken, rewards = (np.arange(len(chances)), decisions.logged), decisions.rewards
    weights = chances[taken] / decisions.probabilities
    if weights.any() and abs(weights.mean() - 1) > 0.05 + 5 * standard_error(weights):
        message = f"the weights average {weights.mean():.3g} and not 1: the logged probabilities are wrong"
        warnings.warn(f"{message}, or the log lacks actions that the target takes", RuntimeWarning, stacklevel=2)
    shares = weights / weights.mean() if weights.any() else np.full(len(weights), math.nan)
    normalised = np.mean(shares * rewards)
    terms = {
        "ips": weights * rewards,
        "snips": normalised + shares * (rewards - normalised),  # linearised, for its standard error
        "dr": np.einsum("ij,ij->i", chances, predictions) + weights * (rewards - predictions[taken]),
    }
    ess = float(len(shares) / np.mean(shares**2)) if weights.any() else 0.0
    return Summary({name: {"estimator": name, **_interval(terms[name], ess, confidence)} for name in terms})


def _interval(terms: Array, ess: float, confidence: float) -> dict[str, float]:
    """Student's interval on the effective rows. Terms that never vary, as with no click, say nothing of the error."""
    from scipy.special import stdtrit

    value = float(terms.mean())
    se = float(standard_error(terms)) if ess >= 2 and np.ptp(terms) > 0 else math.nan
    margin = se * float(stdtrit(max(ess - 1, 1), (1 + confidence) / 2))
    return {"value": value, "se": se, "low": value - margin, "high": value + margin, "ess": ess}


def _table_arms(target: Any, count: int, actions: Sequence[Any]) -> list[Any]:
    if hasattr(target, "iloc"):
        arms = list(target.columns if target.ndim == 2 else target.index)
        if len(set(arms)) < count:
            raise ValueError("target names an arm twice")
        return arms
    seen = set(actions)
    if len(seen) != count and not seen <= set(range(count)):
        raise ValueError(f"target has {count} columns for {len(seen)} logged actions; name them with a DataFrame")
    return sorted(seen) if len(seen) == count else list(range(count))


def _checked_chances(table: Array, count: int) -> Array:
    arms = table.shape[-1]
    table = np.atleast_2d(check.floats(table, "target", (arms,), (1, arms), (count, arms)))
    totals = table.sum(axis=1)
    if len(bad := np.flatnonzero((table < 0).any(axis=1) | (np.abs(totals - 1) > 0.002))):  # leaves room for rounding
        raise ValueError(
            f"target must hold probabilities that add up to 1, but row {bad[0]} adds up to {totals[bad[0]]:g} "
            f"and its least is {table[bad[0]].min():g}"
        )
    return np.broadcast_to(table / totals[:, None], (count, arms))


def _policy_chances(policy: PerArm, contexts: Array) -> Array:
    """Shares of a few draws are unbiased, and their noise counts towards the standard errors."""
    check.require_memory(16 * len(contexts) * len(policy.arms), "a table of the log's rows and arms")
    policy, chances = copy.deepcopy(policy), np.zeros((len(contexts), len(policy.arms)))
    exact = rows(policy.state.models, 0).variants() > 0
    for start in range(0, len(contexts), _CHUNK):
        part, out = contexts[start : start + _CHUNK], chances[start : start + _CHUNK]
        if exact:
            out[:] = policy.probabilities(part)
        for _ in range(0 if exact else _DRAWS):
            out[np.arange(len(part)), policy._rank(part, 1, None)[:, 0]] += 1 / _DRAWS
    return chances


def _cross_fitted(decisions: Decisions, arms: int) -> Array:
    contexts, logged, rewards, _ = decisions
    check.require_memory(16 * len(logged) * arms, "a table of the log's rows and arms")
    folds, predictions = np.random.default_rng(0).permutation(len(logged)) % _FOLDS, np.zeros((len(logged), arms))
    for fold in range(_FOLDS):
        model, held = PerArm(Greedy(contexts.shape[1], regularization=1.0), arms, center=True), folds == fold
        model.update(contexts[~held], logged[~held].tolist(), rewards[~held])
        predictions[held] = model.predict(contexts[held])
    return predictions
