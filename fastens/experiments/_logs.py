"""Checks a log of decisions, for `replay` and `estimate_value`."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastens._runtime import Array, check, require_extra
from fastens.data import Log
from fastens.features import needs_coding
from fastens.policies import PerArm, column_names

_LEAST_PROBABILITY = 1e-30  # keeps squares of weighted rewards finite


class Decisions(NamedTuple):
    contexts: Array
    logged: Array  # positions among the arms
    rewards: Array
    probabilities: Array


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


def checked_log(log: Any, arms: Sequence[Any], policy: PerArm | None) -> Decisions:
    """With the contexts as the features that `policy` knows."""
    contexts, actions, rewards, chances = log_parts(log)
    names, coding = (None, None) if policy is None else (column_names(policy), policy.coding)
    if isinstance(log, Log):
        if coding is not None and log.coding not in (None, coding):
            raise ValueError(
                "the log's columns are coded otherwise than the policy's; read it with coding=policy.coding"
            )
        if names and names != log.names:
            contexts = require_extra("pandas", "data").DataFrame(contexts, columns=log.names)
    elif coding is not None and needs_coding(contexts, coding):
        contexts = coding(contexts)
    contexts = check.floats(check.align(contexts, "contexts", names)[0], "contexts", (len(actions), None))
    if contexts.size == 0:
        raise ValueError("the log must have at least one row and one column of contexts")
    positions = {arm: position for position, arm in enumerate(arms)}
    logged = np.array([positions.get(action, -1) for action in actions], np.int64)
    if logged[row := logged.argmin()] < 0:
        raise ValueError(f"the action {actions[row]!r} in row {row} is not among the arms")
    rewards = check.floats(rewards, "rewards", logged.shape)
    if chances is None:
        _warn_uneven(np.bincount(logged, minlength=len(arms)))
        chances = np.full(len(logged), 1 / len(arms))
    chances = check.floats(chances, "probabilities", logged.shape)
    require_logged(chances)
    return Decisions(contexts, logged, rewards, chances)


def require_logged(chances: Array) -> None:
    if len(bad := np.argwhere((chances < _LEAST_PROBABILITY) | (chances > 1))):
        raise ValueError(
            f"the probability of a logged action must be above 0 (at least {_LEAST_PROBABILITY:g}) and at most 1, "
            f"but row {bad[0, 0]} has {chances[tuple(bad[0])]} ({len(bad):,} such values)"
        )


def warn_unlogged(arms: Sequence[Any], logged: Array, playable: Any) -> None:
    if len(absent := np.flatnonzero(playable & (np.bincount(logged, minlength=len(arms)) == 0))):
        message = f"the log never shows {len(absent)} of the policy's arms, such as {arms[absent[0]]!r}"
        warnings.warn(f"{message}, so the estimate leaves out their rewards", RuntimeWarning, stacklevel=3)


def _warn_uneven(counts: Array) -> None:
    from scipy.special import chdtrc

    if chdtrc(len(counts) - 1, len(counts) * counts.var() / counts.mean()) < 1e-6 and len(counts) > 1:
        message = f"with no probabilities the log must be uniform, but its arms have {counts.min()} to {counts.max()}"
        warnings.warn(f"{message} rows each, so the estimate is biased", RuntimeWarning, stacklevel=4)
