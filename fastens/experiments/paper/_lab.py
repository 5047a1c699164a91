"""What the experiments share: their size, a way to play, and the form of a finding."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastens._runtime import Array
from fastens.actions import Ball, Box
from fastens.environments import RandomInstances
from fastens.simulation import Result, simulate, standard_error

DIM, DELTA, LAMBDA = 10, 0.05, 5.0


class Line(NamedTuple):
    """A row of the table."""

    claim: str
    prediction: str
    measurement: str
    holds: bool


class Finding(NamedTuple):
    """An experiment's lines, and a function that draws its `panels` axes."""

    lines: list[Line]
    panels: int
    draw: Callable[..., None]


@dataclass(frozen=True)
class Lab:
    """With one seed, every policy meets the same instances and the same noise."""

    seed: int
    horizon: int
    runs: int
    catalogues: bool  # whether to play random arms too, which compile separately from closed-form sets

    def play(self, policy: Any, instances: Any, *, stretch: int = 1, thin: int = 1, **options: Any) -> Result:
        """Play `stretch` times the usual horizon, in one `thin`-th of the usual runs."""
        size: dict[str, Any] = {"horizon": stretch * self.horizon, "runs": max(2, self.runs // thin), "record": 1}
        return simulate(policy, instances, seed=self.seed, progress=False, **size | options)

    def log_steps(self, count: int, stretch: int = 1) -> Array:
        return np.geomspace(1, stretch * self.horizon, count).round()


def ball(dim: int = DIM) -> RandomInstances:
    return RandomInstances(dim, Ball(dim))


def cube(dim: int = DIM) -> RandomInstances:
    """A finite problem: only the 2^d corners, of norm 1, are played. Low noise makes a lock on a wrong one show."""
    corner = np.full(dim, 1 / math.sqrt(dim))
    return RandomInstances(dim, Box(-corner, corner), noise=0.3)


def ratio(samples: Array, baseline: Array) -> tuple[float, float]:
    """The ratio of the means of paired samples, and its standard error."""
    value = samples.mean() / baseline.mean()
    return value, standard_error(samples - value * baseline) / baseline.mean()


def within(values: Any, low: float, high: float) -> bool:
    """False for NaN, as every check must be."""
    return bool(low <= np.min(values) and np.max(values) <= high)


def span(values: Array) -> str:
    return f"{values.min():.2f} to {values.max():.2f}"


def listed(values: Iterable[Any], form: str = "") -> str:
    return ", ".join(format(value, form) for value in values)


def draw_range(ax: Any, steps: Array, values: Array, label: str) -> None:
    """Shade from the least to the greatest of an array of shape (runs, steps, …)."""
    table = np.moveaxis(values, 1, 0).reshape(len(steps), -1)
    ax.fill_between(steps, table.min(axis=1), table.max(axis=1), alpha=0.6, label=label)


def draw_limits(ax: Any, limits: Iterable[float], label: str) -> None:
    for number, limit in enumerate(limits):
        ax.axhline(limit, color="black", linestyle="--", linewidth=1, label=None if number else label)
