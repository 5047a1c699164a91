"""The steps of the proof: the members' spread, the confidence ellipsoid and the elliptical potential."""

import math
from typing import Any

import numpy as np

from fastens import diagnostics
from fastens.experiments.paper._lab import (
    DELTA,
    DIM,
    LAMBDA,
    Finding,
    Lab,
    Line,
    ball,
    draw_limits,
    draw_range,
    listed,
    span,
    within,
)
from fastens.kernels.random import LAW_VARIANCES, LAWS
from fastens.policies import ConfidenceScale, EnsembleSampling

_BAND, _SPREADS = (1 / 7, 10 / 7), (9 / 100, 5 / 3)


def band(lab: Lab) -> Finding:
    """Theorem 5 and Lemma 8, with every constant of Theorem 1."""
    policy = EnsembleSampling.from_theorem(DIM, horizon=lab.horizon, delta=DELTA, seed=lab.seed)
    size = policy.ensemble_size
    result = lab.play(policy, ball(), thin=25, record=lab.log_steps(12), observe=diagnostics.snapshot)
    singular, spread = result.diagnostics["singular_values"] / math.sqrt(size), result.diagnostics["spread"]
    share = result.diagnostics["optimistic_share"].min()
    # Γ₀ is linear in the initial radius, and λ√d is √λ times √(λd).
    printed = diagnostics.singular_values(policy) * math.sqrt(LAMBDA / size)
    lines = [
        Line(
            f"Theorem 5, m = {size:,}",
            "singular values of Γ/√m in [1/7, 10/7]",
            span(singular),
            within(singular, *_BAND),
        ),
        Line("Lemma 8, the same runs", "R(u) in [9/100, 5/3] on each axis", span(spread), within(spread, *_SPREADS)),
        Line(
            "Proof of Theorem 1, the same runs",
            f"optimistic share ≥ 1/(2m) = {1 / (2 * size):.1e}",
            f"least {share:.2f}",
            share >= 1 / (2 * size),
        ),
        Line(
            "The printed initial radius λ√d is too large",
            "singular values of Γ₀/√m above 10/7",
            span(printed),
            printed.min() > _BAND[1],
        ),
    ]

    def draw(left: Any, right: Any) -> None:
        for ax, values, limits, title, name in (
            (left, singular, _BAND, "Theorem 5", "singular values of Γ / √m"),
            (right, spread, _SPREADS, "Lemma 8", "R(u) on each axis"),
        ):
            draw_range(ax, result.steps, values, f"range over {len(values)} runs")
            draw_limits(ax, limits, "claimed band")
            ax.set(title=f"{title}, m = {size:,}", xscale="log", xlabel="step", ylabel=name, ylim=(0, 2.1))

    return Finding(lines, 2, draw)


def drift(lab: Lab) -> Finding:
    """Claim 11, for three laws of the targets."""
    variances = {law: LAW_VARIANCES[LAWS.index(law)] for law in ("uniform", "ternary", "rademacher")}
    curves = {}
    for law in variances:
        policy = EnsembleSampling.from_theorem(DIM, horizon=lab.horizon, ensemble_size=512, perturbation=law)
        result = lab.play(policy, ball(), thin=8, record=lab.log_steps(20), observe=_spread)
        curves[law] = result.diagnostics["spread"].mean(axis=(0, 2))
    ends = np.array([curve[-1] for curve in curves.values()])
    line = Line(
        "Claim 11: R(u) drifts to E[U²]",
        "within 0.04 of 1/3 (uniform; printed as 2/3), 2/3 (ternary), 1 (±1)",
        listed(ends, ".3f"),
        within(ends - list(variances.values()), -0.04, 0.04),
    )

    def draw(ax: Any) -> None:
        for law, curve in curves.items():
            ax.plot(result.steps, curve, label=law)
        draw_limits(ax, variances.values(), "E[U²]")
        ax.set(title="Claim 11", xscale="log", xlabel="step", ylabel="mean R(u)", ylim=(0, 1.1))

    return Finding([line], 1, draw)


def confidence(lab: Lab) -> Finding:
    """Lemmas 3 and 14, which hold however the actions are chosen."""
    policy = EnsembleSampling(DIM, regularization=LAMBDA, scale=ConfidenceScale(delta=DELTA))
    result = lab.play(policy, ball(), record=lab.log_steps(30), observe=_ellipsoid)
    errors = result.diagnostics["error"]
    covered = (errors <= 1).all(axis=1)
    potentials = result.diagnostics["potential"] / (2 * DIM * np.log1p(result.steps / (DIM * LAMBDA)))
    lines = [
        Line(
            "Lemma 3: the ellipsoid covers θ*",
            f"at every checkpoint in ≥ {1 - DELTA:.0%} of runs",
            f"{covered.sum()} of {covered.size} runs; largest error {errors.max():.2f} β",
            covered.mean() >= 1 - DELTA,
        ),
        Line(
            "Lemma 14: the elliptical potential",
            "at most 2d log(1 + t/(dλ))",
            f"{span(potentials)} of that",
            within(potentials, 0, 1),
        ),
    ]

    def draw(left: Any, right: Any) -> None:
        for ax, values, title, name in (
            (left, errors, "Lemma 3", "estimation error / β"),
            (right, potentials, "Lemma 14", "potential / bound"),
        ):
            draw_range(ax, result.steps, values, f"range over {len(values)} runs")
            draw_limits(ax, [1], "bound")
            ax.set(title=title, xscale="log", xlabel="step", ylabel=name, ylim=(0, None))

    return Finding(lines, 2, draw)


def _spread(policy: Any, environment: Any) -> dict[str, Any]:
    return {"spread": diagnostics.spread(policy, np.eye(DIM))}


def _ellipsoid(policy: Any, environment: Any) -> dict[str, Any]:
    error = diagnostics.estimation_error(policy, environment.theta) / diagnostics.beta(policy, delta=DELTA)
    return {"error": error, "potential": diagnostics.potential(policy)}
