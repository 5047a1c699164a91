"""Checks a log of decisions, and that it can answer what `replay` or `estimate_value` asks of it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastens._runtime import Array, check, require_extra
from fastens.data import Log
from fastens.features import label_positions, needs_coding
from fastens.fits import copied_table, is_sparse
from fastens.policies import PerArm, column_names, keeps_sparse

_LEAST_PROBABILITY = 1e-30  # keeps squares of weighted rewards finite
_TOLERANCE = 0.02  # of the mean weight, for probabilities that were rounded or estimated
_STANDARD_ERRORS, _SIGNIFICANCE = 5, 1e-6  # what counts as beyond chance, for weights and for counts
_REMEDY = "log with a policy that can take every action, such as one with an epsilon"


def log_parts(log: Any) -> tuple[Any, list[Any], Any, Any]:
    if isinstance(log, Log):
        log = (log.contexts, log.actions, log.rewards, log.probabilities)
    if not isinstance(log, tuple) or len(log) not in (3, 4):
        raise TypeError("log must come from read_log, or be a tuple (contexts, actions, rewards[, probabilities])")
    actions = log[1]
    if len(shape := getattr(actions, "shape", (None,))) != 1:
        raise ValueError(f"actions must hold one label for each row, not have shape {shape}")
    if hasattr(actions, "__array__"):  # an array, or a column of any library
        actions = actions.tolist() if hasattr(actions, "tolist") else np.asarray(actions).tolist()
    return log[0], list(actions), log[2], (*log, None)[3]


def checked_log(log: Any, arms: Sequence[Any], policy: PerArm | None) -> tuple[Array, Array, Array, Array]:
    """Contexts as the features that `policy` knows, actions as positions among `arms`, rewards and probabilities."""
    contexts, actions, rewards, probabilities = log_parts(log)
    names, coding = (None, None) if policy is None else (column_names(policy), policy.coding)
    if contexts is None:
        contexts = np.ones((len(actions), 1))
    elif isinstance(log, Log):
        if coding is not None and log.coding not in (None, coding):
            raise ValueError(
                "the log's columns are coded otherwise than the policy's; read it with coding=policy.coding"
            )
        if names and names != log.names:
            contexts = require_extra("pandas", "data").DataFrame(contexts, columns=log.names)
    elif coding is not None and needs_coding(contexts, coding):
        contexts = coding(contexts)
    if policy is not None and keeps_sparse(policy) and is_sparse(contexts):
        contexts = copied_table(contexts, "contexts", len(actions))
    else:
        contexts = check.floats(check.align(contexts, "contexts", names)[0], "contexts", (len(actions), None))
    if 0 in contexts.shape:
        raise ValueError("the log must have at least one row and one column of contexts")
    positions = label_positions(arms)
    logged = np.array([positions.get(action, -1) for action in actions], np.int64)
    if logged[row := logged.argmin()] < 0:
        problem = "could be several arms; read it as text" if actions[row] in positions else "is not among the arms"
        raise ValueError(f"the action {actions[row]!r} in row {row} {problem}")
    rewards = check.floats(rewards, "rewards", logged.shape)
    if probabilities is None:
        if shortage := _shortage(contexts, logged, arms, 1 / len(arms)):
            raise ValueError(f"with no probabilities the log must be uniform, but {shortage}; give its probabilities")
        probabilities = np.full(len(logged), 1 / len(arms))
    probabilities = check.floats(probabilities, "probabilities", logged.shape)
    require_positive(probabilities)
    return contexts, logged, rewards, probabilities


def require_positive(probabilities: Array) -> None:
    if len(bad := np.argwhere((probabilities < _LEAST_PROBABILITY) | (probabilities > 1))):
        raise ValueError(
            f"the probability of a logged action must be above 0 (at least {_LEAST_PROBABILITY:g}) and at most 1, "
            f"but row {bad[0, 0]} has {probabilities[tuple(bad[0])]} ({len(bad):,} such values)"
        )


def importance_weights(target: Array, logging: Array) -> Array:
    """The ratios of two policies' probabilities of the logged actions, with a column for each slot.

    They have the mean 1 if the logger could take all that the target takes. A log that shows otherwise is refused.
    """
    weights, is_certain = target / logging, logging == 1
    if (unseen := np.mean(is_certain * (1 - target), axis=0).max()) > _TOLERANCE:
        raise ValueError(
            f"the log cannot evaluate this policy: {is_certain.any(axis=1).sum():,} of its {len(logging):,} rows have "
            f"the probability 1, so it says nothing of {unseen:.0%} or more of the policy's choices; {_REMEDY}"
        )
    # Rare large weights are often too few by chance, so the spread allows for two more of the largest.
    squares, means = (weights - 1) ** 2, weights.mean(axis=0)
    errors = np.sqrt(squares.sum(axis=0) + 2 * squares.max(axis=0)) / len(weights)
    if len(biased := means[np.abs(means - 1) > _TOLERANCE + _STANDARD_ERRORS * errors]):
        lack = f", or it lacks actions that the policy takes; {_REMEDY}. If it had one, raise it or log more rows"
        cause = lack if biased[0] < 1 else ""
        raise ValueError(
            f"the log cannot evaluate this policy: the weights average {biased[0]:.3g} and not 1, so its "
            f"probabilities are wrong{cause}"
        )
    return weights


def require_every_arm(contexts: Array, logged: Array, probabilities: Array, arms: Sequence[Any]) -> None:
    """A policy that learns may take any arm in any context, so the logger must have been able to."""
    importance_weights(np.full((len(logged), 1), 1 / len(arms)), probabilities[:, None])
    if shortage := _shortage(contexts, logged, arms, least := probabilities.min()):
        raise ValueError(
            f"the log cannot evaluate this policy: {shortage}, too few for its least probability, {least:.3g}; "
            f"leave out any context recorded after the decision, or {_REMEDY}"
        )


def _shortage(contexts: Array, logged: Array, arms: Sequence[Any], least: float) -> str | None:
    """Describes an arm too rare for the probability `least`, in all rows or on one side of a column's mean."""
    from scipy.special import bdtr

    total = np.bincount(logged, minlength=len(arms))
    level = _SIGNIFICANCE / (len(arms) * (2 * contexts.shape[1] + 1))

    def describe(counts: Array, rows: str) -> str | None:
        if bdtr(counts.min(), counts.sum(), least) >= level:
            return None
        return f"the arm {arms[int(counts.argmin())]!r} has {counts.min():,} of the {counts.sum():,} {rows}"

    found = describe(total, "rows")
    fewest = math.log(level) / math.log1p(-least) if least < 1 else 1  # rows in which a missing arm is beyond chance
    for j, high in _high_counts(contexts, logged, total, fewest):
        found = found or describe(high, f"rows where context {j} is high")
        found = found or describe(total - high, f"rows where context {j} is low")
    return found


def _high_counts(contexts: Any, logged: Array, total: Array, fewest: float) -> Iterator[tuple[int, Array]]:
    """For each column, each arm's rows above its mean. Sparse columns with under `fewest` values are left out."""
    if not is_sparse(contexts):
        for j, column in enumerate(contexts.T):
            yield j, np.bincount(logged[column > column.mean()], minlength=len(total))
        return
    order, arms = np.argsort(contexts.indices), np.repeat(logged, np.diff(contexts.indptr))
    columns, starts, counts = np.unique(contexts.indices[order], return_index=True, return_counts=True)
    for i in np.flatnonzero(counts >= fewest):
        places = order[starts[i] : starts[i] + counts[i]]
        mean = (values := contexts.data[places]).sum() / len(logged)
        apart = np.bincount(arms[places[values > mean if mean >= 0 else values <= mean]], minlength=len(total))
        yield columns[i], apart if mean >= 0 else total - apart  # `apart` is the side that has no zeros
