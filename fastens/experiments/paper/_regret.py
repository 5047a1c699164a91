"""Regret on the ball: its growth, the cost of Theorem 1's constants, and the failure of too few members."""

import math
from typing import Any

import numpy as np

from fastens import theory
from fastens.experiments.paper._lab import DELTA, DIM, Finding, Lab, Line, ball, listed, within
from fastens.policies import EnsembleSampling, ThompsonSampling, deviations_of


def growth(lab: Lab) -> Finding:
    """The slope of log regret in log T, over the last tenfold of a long run."""
    stretch = 30
    policies = {"ensemble sampling": EnsembleSampling(DIM), "Thompson sampling": ThompsonSampling(DIM)}
    tenth = stretch * lab.horizon // 10
    record = [*lab.log_steps(30, stretch), tenth]
    results = [lab.play(policy, ball(), stretch=stretch, thin=8, record=record) for policy in policies.values()]
    steps, means = results[0].steps, [result.regret.mean(axis=0) for result in results]
    slopes = [math.log10(mean[-1] / mean[np.searchsorted(steps, tenth)]) for mean in means]
    line = Line(
        "Regret grows as √T, with the defaults",
        f"exponent in [0.4, 0.6] from T = {tenth:,} to {steps[-1]:,}",
        f"{slopes[0]:.2f} (Thompson: {slopes[1]:.2f})",
        within(slopes[0], 0.4, 0.6),
    )

    def draw(ax: Any) -> None:
        for name, mean in zip(policies, means, strict=True):
            ax.plot(steps, mean, label=name)
        ax.plot(steps, means[0][-1] * np.sqrt(steps / steps[-1]), "k--", linewidth=1, label="∝ √T")
        ax.set(title="Growth on the ball", xscale="log", yscale="log", xlabel="T", ylabel="mean regret")

    return Finding([line], 1, draw)


def constants(lab: Lab) -> Finding:
    """Theorem 1's m and r, together and one at a time. Random play on the ball loses ‖θ*‖ = 1 a step."""
    setting: dict[str, Any] = {"horizon": lab.horizon, "delta": DELTA}
    default = EnsembleSampling(DIM)
    policies = {
        "Theorem 1": EnsembleSampling.from_theorem(DIM, **setting),
        "its r and λ only": EnsembleSampling.from_theorem(DIM, ensemble_size=default.ensemble_size, **setting),
        "its m only": EnsembleSampling(DIM, ensemble_size=theory.ensemble_size(DIM, **setting)),
        "defaults": default,
    }
    results = {name: lab.play(policy, ball(), thin=25, record=50) for name, policy in policies.items()}
    theorem, scale, size, practical = (result.regret[:, -1].mean() / lab.horizon for result in results.values())
    lines = [
        Line(
            "Theorem 1's constants are impractical",
            "at least twice the regret of the defaults",
            f"{theorem:.0%} of random play's regret, against {practical:.0%}",
            theorem >= 2 * practical,
        ),
        Line(
            "The cause is its r, not its m",
            "its r and λ alone double the regret; its m alone does not",
            f"{scale / practical:.1f} and {size / practical:.1f} × the defaults'",
            size < 2 * practical <= scale,
        ),
    ]

    def draw(ax: Any) -> None:
        for name, result in results.items():
            ax.plot(result.steps, result.regret.mean(axis=0), label=name)
        ax.plot([0, lab.horizon], [0, lab.horizon], "k--", linewidth=1, label="random play")
        ax.set(title="The constants of Theorem 1", xlabel="step", ylabel="mean regret")

    return Finding(lines, 1, draw)


def failure(lab: Lab) -> Finding:
    """In exact arithmetic, actions on the ball never leave the span of the m initial members.

    That span is unstable, so rounding errors grow out of it. A large λ keeps them small over the horizon.
    """
    half = DIM // 2
    results = {}
    for size, regularization in ((half, 100), (4 * DIM, 100), (half, 1)):
        policy = EnsembleSampling.lu_van_roy(DIM, ensemble_size=size, prior_variance=1 / regularization)
        observe = _distance_from_span if size == half else None
        results[f"m = {size}, λ = {regularization}"] = lab.play(
            policy, ball(), stretch=2, thin=2, record=lab.log_steps(20, 2), observe=observe
        )
    stuck = [np.mean(result.regret[:, -1] >= result.steps[-1] / 4) for result in results.values()]
    distances = {
        name: np.median(result.diagnostics["distance"], axis=0)
        for name, result in results.items()
        if result.diagnostics
    }
    escape = distances[f"m = {half}, λ = 1"]
    lines = [
        Line(
            "Gaussian ensembles with m ≤ d/2 fail (no sign, λ = 100)",
            "R(T) ≥ T/4 in at least half of runs at m = d/2, and not at m = 4d",
            listed(stuck[:2], ".0%"),
            stuck[1] < 1 / 2 <= stuck[0],
        ),
        Line(
            "Rounding hides that failure at λ = 1",
            "θ̂ starts within 1e-12 of the members' span and ends over 1e-3 from it",
            f"{escape[0]:.0e} to {escape[-1]:.0e}; R(T) ≥ T/4 in {stuck[2]:.0%}",
            escape[0] < 1e-12 and escape[-1] > 1e-3,
        ),
    ]

    def draw(left: Any, right: Any) -> None:
        for name, result in results.items():
            (curve,) = left.plot(result.steps, np.median(result.regret, axis=0) / result.steps, label=name)
            if name in distances:
                right.plot(result.steps, distances[name], label=name, color=curve.get_color())
        left.axhline(1 / 4, color="black", linestyle="--", linewidth=1, label="1/4")
        left.set(title="Too few members", xscale="log", xlabel="T", ylabel="median R(T) / T", ylim=(0, None))
        right.set(title="Rounding escapes the span", xscale="log", yscale="log", xlabel="T")
        right.set(ylabel="median distance of θ̂ from the span")

    return Finding(lines, 2, draw)


def _distance_from_span(policy: Any, environment: Any) -> dict[str, Any]:
    basis = np.linalg.qr(deviations_of(policy).T)[0]
    return {"distance": np.linalg.norm(policy.theta - basis @ (basis.T @ policy.theta))}
