"""The outcome of a simulation."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastens._runtime import Array, PathLike, require_extra
from fastens.simulation._plot import plot
from fastens.simulation._summary import Summary, standard_error
from fastens.storage import write_archive


class Result:
    """Cumulative pseudo-`regret` and `reward`, with a row for each run and a column for each of `steps`.

    `diagnostics` maps each name that an observer returned to an array of shape (runs, checkpoints, …).
    With `trace=True`, `actions` and `rewards` have a row for each run and a column for each round; otherwise they
    are None. An action is an index, or a vector of an infinite set. A round with no feedback has the reward NaN.

    Examples
    --------
    >>> import fastens as fe
    >>> bandit = fe.LinearBandit([[1, 0], [0, 1]], theta=[1, 0])
    >>> fe.simulate(fe.Greedy(2), bandit, horizon=10, runs=3, trace=True).actions.shape
    (3, 10)
    """

    actions: Array | None = None
    rewards: Array | None = None

    def __init__(
        self,
        steps: Array,
        regret: Array,
        reward: Array,
        *,
        name: str,
        diagnostics: Mapping[str, Array] | None = None,
        actions: Array | None = None,
        rewards: Array | None = None,
    ) -> None:
        self.steps, self.regret, self.reward = steps, regret, reward
        self.name = name
        self.actions, self.rewards = actions, rewards
        self.diagnostics = dict(diagnostics or {})

    def __repr__(self) -> str:
        return repr(self.summary())

    def summary(self) -> Summary:
        """Figures at the horizon, as a dict that prints as a table. Names ending in _se are standard errors."""
        regret, horizon = self.regret[:, -1], int(self.steps[-1])
        reward = self.reward[:, -1] / horizon
        return Summary(
            policy=self.name,
            runs=len(regret),
            horizon=horizon,
            regret=float(regret.mean()),
            regret_se=float(standard_error(regret)),
            regret_median=float(np.median(regret)),
            regret_max=float(regret.max()),
            reward_per_step=float(reward.mean()),
            reward_per_step_se=float(standard_error(reward)),
        )

    plot = plot

    def to_frame(self) -> Any:
        """A tidy DataFrame with a row for each run and checkpoint, and a column for each scalar diagnostic."""
        runs, points = self.regret.shape
        columns = {"run": np.repeat(np.arange(runs), points), "step": np.tile(self.steps, runs)}
        tables = {name: table for name, table in self.diagnostics.items() if table.ndim == 2}
        tables = {"regret": self.regret, "reward": self.reward} | {
            f"observed_{name}" if name in (*columns, "regret", "reward") else name: table
            for name, table in tables.items()
        }
        return require_extra("pandas", "data").DataFrame(
            columns | {name: table.ravel() for name, table in tables.items()}
        )

    def save(self, path: PathLike) -> None:
        """Write it atomically, for `fastens.load`."""
        write_archive(path, "result", *result_contents(self))


def result_contents(result: Result, prefix: str = "") -> tuple[dict[str, Any], dict[str, Array]]:
    arrays = {"steps": result.steps, "regret": result.regret, "reward": result.reward}
    arrays |= {f"diagnostics.{number}": table for number, table in enumerate(result.diagnostics.values())}
    if result.actions is not None and result.rewards is not None:
        arrays |= {"actions": result.actions, "rewards": result.rewards}
    header = {"name": result.name, "diagnostics": list(result.diagnostics)}
    return header, {prefix + name: array for name, array in arrays.items()}


def result_from_contents(header: Mapping[str, Any], arrays: Mapping[str, Array], prefix: str = "") -> Result:
    steps, regret, reward = (arrays[prefix + name].copy() for name in ("steps", "regret", "reward"))
    names = enumerate(header["diagnostics"])
    diagnostics = {str(name): arrays[f"{prefix}diagnostics.{number}"].copy() for number, name in names}
    if steps.ndim != 1 or steps.dtype.kind != "i" or (np.diff(steps, prepend=0) <= 0).any():
        raise ValueError("steps must be increasing positive integers")
    shapes = {regret.shape, reward.shape, *(table.shape[:2] for table in diagnostics.values())}
    if shapes != {(len(regret), len(steps))} or regret.size == 0:
        raise ValueError("its arrays disagree on the number of runs or checkpoints")
    trace = {name: arrays[prefix + name].copy() for name in ("actions", "rewards") if prefix + "actions" in arrays}
    if any(table.shape[:2] != (len(regret), steps[-1]) for table in trace.values()):
        raise ValueError("its trace disagrees with the number of runs or the horizon")
    return Result(steps, regret, reward, name=str(header["name"]), diagnostics=diagnostics, **trace)
