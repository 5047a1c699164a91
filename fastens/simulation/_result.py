"""The outcome of a simulation."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from fastens._runtime import Array, PathLike, check, plot_text, require_extra
from fastens.simulation._summary import Summary, standard_error
from fastens.storage import write_archive

_MOST_PLOTTED = 2000


class Result:
    """Cumulative pseudo-`regret` and `reward`, with a row for each run and a column for each of `steps`.

    `diagnostics` maps each name that an observer returned to an array of shape (runs, checkpoints, …).
    """

    def __init__(
        self,
        steps: Array,
        regret: Array,
        reward: Array,
        *,
        name: str,
        diagnostics: Mapping[str, Array] | None = None,
    ) -> None:
        self.steps, self.regret, self.reward = steps, regret, reward
        self.name = name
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

    def plot(self, ax: Any = None, *, metric: str = "regret") -> Any:
        """Draw the mean over runs with a band of two standard errors, and return the axes.

        `metric` is "regret" (cumulative) or "reward" (the average so far).
        """
        is_regret = check.choice(metric, "metric", ("regret", "reward")) == "regret"
        if ax is None:
            ax = require_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
        shown = np.unique(np.linspace(0, len(self.steps) - 1, _MOST_PLOTTED).astype(int))
        steps = self.steps[shown]
        curves = self.regret[:, shown] if is_regret else self.reward[:, shown] / steps
        if is_regret:
            steps, curves = np.append(0, steps), np.pad(curves, ((0, 0), (1, 0)))
        mean, band = curves.mean(axis=0), 2 * standard_error(curves)
        (line,) = ax.plot(steps, mean, label=plot_text(self.name))
        ax.fill_between(steps, mean - band, mean + band, color=line.get_color(), alpha=0.2, linewidth=0)
        ax.set(xlabel="step", ylabel="cumulative regret" if is_regret else "average reward so far")
        ax.legend(title=f"mean of {len(curves)} runs ± 2 s.e." if len(curves) > 1 else None)
        return ax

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
        write_archive(path, "result", *self._contents())

    def _contents(self, prefix: str = "") -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = {"steps": self.steps, "regret": self.regret, "reward": self.reward}
        arrays |= {f"diagnostics.{number}": table for number, table in enumerate(self.diagnostics.values())}
        header = {"name": self.name, "diagnostics": list(self.diagnostics)}
        return header, {prefix + name: array for name, array in arrays.items()}

    @classmethod
    def _from_contents(cls, header: Mapping[str, Any], arrays: Mapping[str, Array], prefix: str = "") -> Self:
        steps, regret, reward = (arrays[prefix + name].copy() for name in ("steps", "regret", "reward"))
        names = enumerate(header["diagnostics"])
        diagnostics = {str(name): arrays[f"{prefix}diagnostics.{number}"].copy() for number, name in names}
        if steps.ndim != 1 or steps.dtype.kind != "i" or (np.diff(steps, prepend=0) <= 0).any():
            raise ValueError("steps must be increasing positive integers")
        shapes = {regret.shape, reward.shape, *(table.shape[:2] for table in diagnostics.values())}
        if shapes != {(len(regret), len(steps))} or regret.size == 0:
            raise ValueError("its arrays disagree on the number of runs or checkpoints")
        return cls(steps, regret, reward, name=str(header["name"]), diagnostics=diagnostics)
