"""How many members are needed in practice, beside Thompson sampling. Other options keep their defaults."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastens import theory
from fastens._runtime import Array
from fastens.environments import RandomInstances
from fastens.experiments.paper._lab import DELTA, DIM, Finding, Lab, Line, ball, cube, draw_limits, listed, ratio
from fastens.policies import EnsembleSampling, ThompsonSampling

_SIZES = (1, 2, 4, 8, 16, 32, 64)
_ADEQUATE = 1.5  # times the mean regret of Thompson sampling


def regret_by_size(lab: Lab) -> Finding:
    """Regret against m, with the sign and without it."""
    problems = {"ball": ball(), "cube, noise 0.3": cube()}
    if lab.catalogues:
        problems |= {"100 arms": RandomInstances(DIM, 100), "100 arms, noise 0.1": RandomInstances(DIM, 100, 0.1)}
    curves, signs = {}, []
    for name, instances in problems.items():
        thompson = lab.play(ThompsonSampling(DIM), instances).regret[:, -1]
        signed, plain = (_regrets(lab, instances, symmetric=symmetric) for symmetric in (True, False))
        curves[name] = np.array([[ratio(regret, thompson) for regret in table] for table in (signed, plain)])
        signs.append([ratio(plain[index], signed[index]) for index in (0, -1)])
    smallest, largest = (np.array([curve[0, index] for curve in curves.values()]) for index in (0, -1))
    sign_smallest, sign_largest = np.swapaxes(signs, 0, 1)
    where = "; ".join(problems)
    lines = [
        Line(
            f"Small ensembles suffice ({where})",
            f"regret at m = {_SIZES[-1]} is at most {_ADEQUATE} × Thompson's",
            _with_errors(largest),
            largest[:, 0].max() <= _ADEQUATE,
        ),
        Line(
            "One member does not (the same problems)",
            "regret at m = 1 is above Thompson's, by 2 s.e.",
            _with_errors(smallest),
            (smallest[:, 0] - 2 * smallest[:, 1]).min() > 1,
        ),
        Line(
            "The sign helps a tiny ensemble",
            "regret without it over regret with it is above 1 at m = 1",
            _with_errors(sign_smallest),
            sign_smallest[:, 0].min() > 1,
        ),
        Line(
            "Remark 9: a larger one can do without the sign",
            f"that ratio is at most {_ADEQUATE} at m = {_SIZES[-1]}",
            _with_errors(sign_largest),
            sign_largest[:, 0].max() <= _ADEQUATE,
        ),
    ]

    def draw(*axes: Any) -> None:
        for ax, (name, curve) in zip(axes, curves.items(), strict=True):
            for (values, errors), label in zip(curve.swapaxes(1, 2), ("with the sign", "without"), strict=True):
                ax.errorbar(_SIZES, values, 2 * errors, marker="o", markersize=4, label=f"{label}, ± 2 s.e.")
            draw_limits(ax, [1], "Thompson sampling")
            ax.set(title=name, xlabel="m", ylabel="regret / Thompson's")
            _log_axes(ax, _SIZES, base=2)

    return Finding(lines, len(curves), draw)


def adequate_size(lab: Lab) -> Finding:
    """The least adequate m on the cube, against d and against T."""
    dims, horizons = [4, 8, 16, 32], [lab.horizon * tenths // 10 for tenths in (1, 3, 10, 30, 100)]
    by_dim = np.concatenate([_least_adequate(lab, cube(dim)) for dim in dims])
    by_horizon = _least_adequate(lab, cube(), stretch=10, thin=2, record=horizons)
    sweeps = [
        ("d", dims, by_dim, [theory.ensemble_size(dim, horizon=lab.horizon, delta=DELTA) for dim in dims]),
        ("T", horizons, by_horizon, [theory.ensemble_size(DIM, horizon=t, delta=DELTA) for t in horizons]),
    ]
    lines = [
        Line(
            f"The least adequate m on the cube, at {name} = {listed(grid)}",
            "at most 1% of Theorem 1's m",
            f"{listed(sizes, '.0f')}; about {name}^{_exponent(grid, sizes):.1f}",
            (100 * sizes <= required).all(),
        )
        for name, grid, sizes, required in sweeps
    ]

    def draw(*axes: Any) -> None:
        for ax, (name, grid, sizes, required) in zip(axes, sweeps, strict=True):
            ax.plot(grid, sizes, "o-", label=f"within {_ADEQUATE} × Thompson's regret")
            ax.plot(grid, required, "k--", linewidth=1, label="Theorem 1")
            ax.set(title="The least adequate m", xlabel=name, ylabel="m")
            _log_axes(ax, grid, base=10)

    return Finding(lines, 2, draw)


def _regrets(lab: Lab, instances: RandomInstances, *, symmetric: bool) -> Array:
    """A row for each size and a column for each run."""
    policies = (EnsembleSampling(DIM, ensemble_size=m, symmetric=symmetric) for m in _SIZES)
    return np.array([lab.play(policy, instances).regret[:, -1] for policy in policies])


def _least_adequate(lab: Lab, instances: RandomInstances, **options: Any) -> Array:
    """The least adequate power of two at each checkpoint; infinite if none up to 512 is."""
    allowed = _ADEQUATE * lab.play(ThompsonSampling(instances.dim), instances, **options).regret.mean(axis=0)
    least = np.full(len(allowed), math.inf)
    for size in (2**power for power in range(10)):
        regret = lab.play(EnsembleSampling(instances.dim, ensemble_size=size), instances, **options).regret
        least[np.isinf(least) & (regret.mean(axis=0) <= allowed)] = size
        if np.isfinite(least).all():
            break
    return least


def _exponent(grid: Sequence[int], sizes: Array) -> float:
    return np.polyfit(np.log(grid), np.log(sizes), 1)[0] if np.isfinite(sizes).all() else math.nan


def _log_axes(ax: Any, grid: Sequence[int], *, base: int) -> None:
    ax.set_xscale("log")
    ax.set_yscale("log", base=base)
    ax.set_xticks(grid, [f"{value:,}" for value in grid])
    ax.yaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()


def _with_errors(ratios: Array) -> str:
    return "; ".join(f"{value:.2f} ± {error:.2f}" for value, error in ratios)
