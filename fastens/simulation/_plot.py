"""Plots of results."""

from typing import Any

import numpy as np

from fastens._runtime import check, plot_text, require_extra
from fastens.simulation._summary import standard_error

_MOST_PLOTTED = 2000


def plot(self: Any, ax: Any = None, *, metric: str = "regret") -> Any:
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
