"""`estimate_value`: the mean reward of a fixed policy, from a log of another's decisions."""

import copy
import math
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastens._runtime import Array, check
from fastens.data import Log
from fastens.experiments._logs import Decisions, checked_log, log_parts, require_logged, warn_unlogged
from fastens.policies import Greedy, PerArm, has_exact_probabilities
from fastens.simulation import Summary, standard_error

_FOLDS = 5
_AMPLE_ROWS, _FEW_SHARE = 100, 0.1  # an effective sample below both gives a warning
_DRAWS = 32  # for each row, where a policy's probabilities are not exact
_CHUNK = 256  # rows between two chances to answer Ctrl-C


def estimate_value(
    target: PerArm | ArrayLike,
    log: Log | tuple[ArrayLike | None, ...],
    *,
    predictions: ArrayLike | None = None,
    confidence: float = 0.95,
) -> Summary:
    """The "ips", "snips" (self-normalised) and "dr" (doubly robust) estimates of the reward per row.

    Each is a dict with `value`, `se`, the interval `low` to `high`, and the effective sample size `ess`.

    Parameters
    ----------
    target : PerArm or array_like
        A `PerArm` that has not learnt from these rows, or its probabilities: one row, or one for each of the log's.
        A frame's columns name the arms; an array's are the logged actions in sorted order, or else 0, 1, ….
    log : Log or tuple
        As for `replay`. A recommender's log is the pair (rewards, probabilities), of shape (n,) or (n, slots).
        Then `target` has that shape too and holds the chance of each logged choice, and there is no "dr".
    predictions : array_like, optional
        An (n, K) table of expected rewards for "dr". By default, from ridge regressions that have not seen the row.
    confidence : float
        Of the intervals.

    Examples
    --------
    >>> import fastens as fe
    >>> clicks, logged, target = [1, 0, 0, 1], [0.5, 0.5, 0.5, 0.5], [0.75, 0.25, 0.25, 0.75]
    >>> fe.estimate_value(target, (clicks, logged))["ips"]["value"]
    0.75
    """
    confidence = check.number(confidence, "confidence", high=1 - 1e-12, open_low=True)
    if isinstance(log, tuple) and len(log) == 2:
        if isinstance(target, PerArm) or predictions is not None:
            raise TypeError("a PerArm or predictions need a log of (contexts, actions, rewards[, probabilities])")
        return _estimates(*_weighted_slots(target, *log), {}, confidence)
    if isinstance(target, PerArm):
        arms = target.arms
        decisions = checked_log(log, arms, target)
        check.require_shape(decisions.contexts, "contexts", (None, target.dim))
        chances = _policy_chances(target, decisions.contexts)
    else:
        table = check.numeric(target, "target, if not a PerArm,")
        check.require_shape(table, "target", (None,), (None, None))
        arms = _table_arms(target, table.shape[-1], log_parts(log)[1])
        decisions = checked_log(log, arms, None)
        chances = _checked_chances(table, len(decisions.logged))
    warn_unlogged(arms, decisions.logged, chances.any(axis=0))
    means = _cross_fitted(decisions, len(arms)) if predictions is None else _by_arm(predictions, arms, len(chances))
    taken, rewards = (np.arange(len(chances)), decisions.logged), decisions.rewards
    weights = chances[taken] / decisions.probabilities
    robust = np.einsum("ij,ij->i", chances, means) + weights * (rewards - means[taken])
    return _estimates(weights[:, None], rewards[:, None], {"dr": robust}, confidence)


def _weighted_slots(
    target: ArrayLike, rewards: ArrayLike | None, probabilities: ArrayLike | None
) -> tuple[Array, Array]:
    """Weights and rewards, with a column for each slot."""
    paid = check.floats(rewards, "rewards", (None,), (None, None))
    logged, wanted = (
        check.floats(probabilities, "probabilities", paid.shape),
        check.floats(target, "target", paid.shape),
    )
    if paid.size == 0:
        raise ValueError("the log must have at least one row and one slot")
    require_logged(logged)
    if len(bad := np.argwhere((wanted < 0) | (wanted > 1))):
        raise ValueError(f"target must hold chances from 0 to 1, but row {bad[0, 0]} has {wanted[tuple(bad[0])]}")
    return (wanted / logged).reshape(len(paid), -1), paid.reshape(len(paid), -1)


def _estimates(weights: Array, rewards: Array, others: dict[str, Array], confidence: float) -> Summary:
    """Rows are independent and their slots are not, so a row's slots add up to one term."""
    means, totals = weights.mean(axis=0), weights.mean(axis=1)
    ess = float(len(totals) / np.mean((totals / totals.mean()) ** 2)) if totals.any() else 0.0
    _warn_weights(totals, ess)
    shares = weights / np.where(means > 0, means, math.nan)
    normalised = np.mean(shares * rewards, axis=0)
    terms = {
        "ips": (weights * rewards).sum(axis=1),
        "snips": (normalised + shares * (rewards - normalised)).sum(axis=1),  # linearised, for its standard error
    } | others
    return Summary({name: {"estimator": name, **_interval(terms[name], ess, confidence)} for name in terms})


def _warn_weights(weights: Array, ess: float) -> None:
    if weights.any() and abs(weights.mean() - 1) > 0.05 + 5 * standard_error(weights):
        message = f"the weights average {weights.mean():.3g} and not 1: the logged probabilities are wrong"
        warnings.warn(f"{message}, or the log lacks actions that the target takes", RuntimeWarning, stacklevel=4)
    if ess < min(_AMPLE_ROWS, _FEW_SHARE * len(weights)):
        message = f"a few weights carry the estimate: the log's {len(weights):,} rows count as {ess:.3g} (ess)"
        message += f", and row {weights.argmax()} has the weight {weights.max():.3g}" if weights.any() else ""
        warnings.warn(f"{message}; the intervals may be too narrow", RuntimeWarning, stacklevel=4)


def _interval(terms: Array, ess: float, confidence: float) -> dict[str, float]:
    """Student's interval on the effective rows. Terms that never vary, as with no click, say nothing of the error."""
    from scipy.special import stdtrit

    value = float(terms.mean())
    se = float(standard_error(terms)) if ess >= 2 and np.ptp(terms) > 0 else math.nan
    margin = se * float(stdtrit(max(ess - 1, 1), (1 + confidence) / 2))
    return {"value": value, "se": se, "low": value - margin, "high": value + margin, "ess": ess}


def _named_arms(table: Any, known: Collection[Any]) -> list[Any] | None:
    """The arms that a frame's columns name. Most libraries' names are text, so "7" may name the arm 7."""
    labels, by_text = check.column_labels(table), {str(arm): arm for arm in known}
    return None if labels is None else [label if label in known else by_text.get(label, label) for label in labels]


def _by_arm(predictions: ArrayLike, arms: Sequence[Any], count: int) -> Array:
    named = _named_arms(predictions, set(arms))
    if named is not None and set(named) != set(arms):
        raise ValueError("the columns of predictions must be the arms")
    columns = {arm: column for column, arm in enumerate(named or arms)}
    return check.floats(predictions, "predictions", (count, len(arms)))[:, [columns[arm] for arm in arms]]


def _table_arms(target: ArrayLike, count: int, actions: Sequence[Any]) -> list[Any]:
    seen = set(actions)
    if (arms := _named_arms(target, seen)) is not None:
        if len(set(arms)) < count:
            raise ValueError("target names an arm twice")
        return arms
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
    exact = has_exact_probabilities(policy)
    positions = {arm: position for position, arm in enumerate(policy.arms)}
    for start in range(0, len(contexts), _CHUNK):
        part, out = contexts[start : start + _CHUNK], chances[start : start + _CHUNK]
        if exact:
            out[:] = policy.probabilities(part)
        for _ in range(0 if exact else _DRAWS):
            out[np.arange(len(part)), [positions[arm] for arm in policy.select(part).tolist()]] += 1 / _DRAWS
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
