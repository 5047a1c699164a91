"""`replay`: a learning policy on a log of decisions."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastens._runtime import Array, check, require_extra
from fastens.data import Log
from fastens.environments import LogBandit
from fastens.policies import PerArm
from fastens.simulation import Summary, simulate

_LEAST_PROBABILITY = 1e-30  # keeps squares of weighted rewards finite


@dataclass(frozen=True, eq=False, repr=False)
class Replay:
    """Cumulative `accepted` rows and their `reward`: a row for each run, a column for each of `steps` (rows read)."""

    name: str
    steps: Array
    accepted: Array
    reward: Array

    def __repr__(self) -> str:
        return repr(self.summary())

    def summary(self) -> Summary:
        """`value` is the reward per accepted row. Runs share the log, so `value_sd` among them is no standard error."""
        accepted, reward = self.accepted[:, -1], self.reward[:, -1]
        values = reward[accepted > 0] / accepted[accepted > 0]
        return Summary(
            policy=self.name,
            runs=len(accepted),
            rows=int(self.steps[-1]),
            accepted=float(accepted.mean()),
            value=float(reward.sum() / accepted.sum()) if len(values) else math.nan,
            value_sd=float(values.std(ddof=1)) if len(values) > 1 else math.nan,
        )


def replay(
    policy: PerArm, log: Log | tuple[Any, ...], *, floor: float | None = None, shuffle: bool = False, **options: Any
) -> Replay:
    """Let a fresh copy of `policy` learn from the logged rows on which it picks the logged arm.

    `log` comes from `fastens.data.read_log`, or is (contexts, actions, rewards[, probabilities]); with no
    probabilities, logging is taken as uniform. A matching row is accepted with chance `floor` / probability, so
    accepted rows have the law of live play. `floor` is the least probability by default; a higher one keeps more
    rows, at the price of bias. `options` are the runs, seed, n_jobs, executor, progress and record of `simulate`.
    """
    if not isinstance(policy, PerArm):
        raise TypeError(f"policy must be a PerArm(policy, arms), not {type(policy).__name__}")
    if unknown := options.keys() - {"runs", "seed", "n_jobs", "executor", "progress", "record"}:
        raise TypeError(f"replay has no option {min(unknown)!r}")
    contexts, logged, rewards, chances = checked_log(log, policy.arms, policy._names)
    floor = chances.min() if floor is None else check.number(floor, "floor", high=1.0, open_low=True)
    bandit = LogBandit(contexts, logged, rewards, floor / chances, len(policy.arms), check.flag(shuffle, "shuffle"))
    warn_unlogged(policy.arms, logged, True)
    result = simulate(policy, bandit, horizon=len(logged), **options)
    return Replay(result.name, result.steps, result.regret.astype(np.int64), result.reward)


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
    if getattr(log[1], "ndim", 1) != 1:
        raise ValueError(f"actions must hold one label for each row, not have shape {log[1].shape}")
    return log[0], log[1].tolist() if hasattr(log[1], "tolist") else list(log[1]), log[2], (*log, None)[3]


def checked_log(log: Any, arms: Sequence[Any], names: check.Names) -> Decisions:
    contexts, actions, rewards, chances = log_parts(log)
    if names and isinstance(log, Log):
        contexts = require_extra("pandas", "data").DataFrame(contexts, columns=log.names)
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
    if len(bad := np.flatnonzero((chances < _LEAST_PROBABILITY) | (chances > 1))):
        raise ValueError(
            f"the probability of a logged action must be above 0 (at least {_LEAST_PROBABILITY:g}) and at most 1, "
            f"but row {bad[0]} has {chances[bad[0]]} ({len(bad):,} such rows)"
        )
    return Decisions(contexts, logged, rewards, chances)


def warn_unlogged(arms: Sequence[Any], logged: Array, playable: Any) -> None:
    if len(absent := np.flatnonzero(playable & (np.bincount(logged, minlength=len(arms)) == 0))):
        message = f"the log never shows {len(absent)} of the policy's arms, such as {arms[absent[0]]!r}"
        warnings.warn(f"{message}, so the estimate leaves out their rewards", RuntimeWarning, stacklevel=3)


def _warn_uneven(counts: Array) -> None:
    from scipy.special import chdtrc

    if chdtrc(len(counts) - 1, len(counts) * counts.var() / counts.mean()) < 1e-6 and len(counts) > 1:
        message = f"with no probabilities the log must be uniform, but its arms have {counts.min()} to {counts.max()}"
        warnings.warn(f"{message} rows each, so the estimate is biased", RuntimeWarning, stacklevel=4)
