"""`replay`: a learning policy on a log of decisions."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastens._runtime import Array, check
from fastens.data import Log
from fastens.environments import LogBandit
from fastens.experiments._logs import checked_log, log_parts, warn_unlogged
from fastens.policies import PerArm
from fastens.simulation import Summary, simulate

_OPTIONS = {"runs", "seed", "n_jobs", "executor", "progress", "record", "trace", "delay", "batch", "warm_start"}
_FEW_ROWS = 10
_WASTEFUL_SHARE, _AMPLE_ROWS = 0.05, 1000  # a floor so far below the median probability is named, unless rows are ample


@dataclass(frozen=True, eq=False, repr=False)
class Replay:
    """Cumulative `accepted` rows and their `reward`: a row for each run, a column for each of `steps` (rows read).

    With `trace=True`, `actions` has the position among the arms of the choice on each row, and `rewards` its reward,
    or NaN if the row was rejected.
    """

    name: str
    steps: Array
    accepted: Array
    reward: Array
    actions: Array | None = None
    rewards: Array | None = None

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
    policy: PerArm | Callable[[np.random.Generator], Any],
    log: Log | tuple[ArrayLike | None, ...],
    *,
    floor: float | None = None,
    shuffle: bool = False,
    **options: Any,
) -> Replay:
    """Let a fresh copy of `policy` learn from the logged rows on which it picks the logged arm.

    A matching row is accepted with chance `floor` / probability, so accepted rows have the law of live play.

    Parameters
    ----------
    policy : PerArm, or function
        A function `rng -> object` makes a plain Python policy, with `select(context)` and
        `update(context, arm, reward)`. Its arms are 0, 1, …, for the logged actions in sorted order.
    log : Log or tuple
        From `fastens.data.read_log`, or (contexts, actions, rewards[, probabilities]). With no probabilities,
        logging is taken as uniform.
    floor : float, optional
        The least probability by default; a higher one keeps more rows, at the price of bias.
    shuffle : bool
        Give each run the rows in a new order.
    **options
        The runs, seed, n_jobs, executor, progress, record, trace, delay, batch and warm_start of `simulate`.
        For `delay` and `batch`, only accepted rows are rounds.

    Examples
    --------
    >>> import numpy as np, fastens as fe
    >>> actions = np.arange(1000) % 2
    >>> log = (np.ones((1000, 1)), actions, 1.0 * actions)
    >>> policy = fe.PerArm(fe.EnsembleSampling(1, regularization="auto"), 2)
    >>> fe.replay(policy, log, seed=0).summary()["value"] > 0.9
    True
    """
    if not isinstance(policy, PerArm) and not callable(policy):
        raise TypeError(f"policy must be a PerArm(policy, arms) or a function of rng, not {type(policy).__name__}")
    if unknown := options.keys() - _OPTIONS:
        raise TypeError(f"replay has no option {min(unknown)!r}")
    arms = policy.arms if isinstance(policy, PerArm) else sorted(set(log_parts(log)[1]))
    contexts, logged, rewards, chances = checked_log(log, arms, policy if isinstance(policy, PerArm) else None)
    level = float(chances.min()) if floor is None else check.number(floor, "floor", high=1.0, open_low=True)
    bandit = LogBandit(contexts, logged, rewards, level / chances, len(arms), check.flag(shuffle, "shuffle"))
    _warn_few_rows(chances, level, floor is None)
    warn_unlogged(arms, logged, True)
    result = simulate(policy, bandit, horizon=len(logged), **options)
    accepted = result.diagnostics["accepted"].astype(np.int64)
    return Replay(result.name, result.steps, accepted, result.reward, result.actions, result.rewards)


def _warn_few_rows(chances: Array, floor: float, is_default: bool) -> None:
    """One rare row can set the floor for all."""
    expected, usual = len(chances) * floor, float(np.median(chances))
    is_wasteful = is_default and floor < usual * _WASTEFUL_SHARE and expected < _AMPLE_ROWS
    if expected >= _FEW_ROWS and not is_wasteful:
        return
    message = f"a run accepts only about {expected:.3g} of the log's {len(chances):,} rows, as floor is {floor:.3g}"
    if floor < usual:
        message += f"; a higher floor, up to the median probability {usual:.3g}, keeps more at the price of bias"
    warnings.warn(message, RuntimeWarning, stacklevel=3)
