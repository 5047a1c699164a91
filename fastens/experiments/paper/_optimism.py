"""How often a draw is optimistic: Remark 10's open question, and Theorem 17."""

import math
from typing import Any

import numpy as np

from fastens import diagnostics
from fastens.environments import on_sphere
from fastens.experiments.paper._lab import DELTA, DIM, LAMBDA, Finding, Lab, Line, cube, listed
from fastens.policies import ConfidenceScale, EnsembleSampling, ThompsonSampling, deviations_of, root_of

_SIZES = np.array([4, 16, 64, 256, 1024])
_THEOREM_17 = 1 / (16 * math.sqrt(3 * math.pi))


def optimism(lab: Lab) -> Finding:
    """The least share over runs and checkpoints, against m."""

    def least(policy: Any, observe: Any) -> float:
        return lab.play(policy, cube(), thin=8, record=lab.log_steps(8), observe=observe).diagnostics["share"].min()

    theorems = [EnsembleSampling.from_theorem(DIM, horizon=lab.horizon, ensemble_size=m) for m in _SIZES]
    worst = np.array([least(policy, _worst_direction) for policy in theorems])
    actual = [least(policy, _share) for policy in theorems]
    default = [least(EnsembleSampling(DIM, ensemble_size=m), _share) for m in _SIZES]
    confident = ThompsonSampling(DIM, distribution="ball", regularization=LAMBDA, scale=ConfidenceScale(delta=DELTA))
    thompson = least(confident, _share)
    lines = [
        Line(
            "Remark 10 (open): a constant share of members is optimistic",
            f"≥ 1/4 in the worst direction found, once m ≥ 10d; m = {listed(_SIZES)}",
            listed(worst, ".2f"),
            worst[_SIZES >= 10 * DIM].min() >= 1 / 4,
        ),
        Line(
            "Theorem 17: Algorithm 3 is optimistic",
            f"with chance ≥ {_THEOREM_17:.3f}",
            f"least {thompson:.2f}",
            thompson >= _THEOREM_17,
        ),
    ]

    def draw(ax: Any) -> None:
        ax.plot(_SIZES, actual, "o-", label="r = 7β, for the true θ*")
        ax.plot(_SIZES, worst, "o-", label="r = 7β, worst direction found")
        ax.plot(_SIZES, default, "o-", label="default scale, for the true θ*")
        ax.plot(_SIZES, 1 / (2 * _SIZES), "k--", linewidth=1, label="1/(2m)")
        ax.set(title="Remark 10", xscale="log", xlabel="m", ylabel="least optimistic share", ylim=(-0.03, 1.6))
        ax.set_yticks(np.linspace(0, 1, 5))

    return Finding(lines, 1, draw)


def _share(policy: Any, environment: Any) -> dict[str, Any]:
    return {"share": diagnostics.optimistic_share(policy, environment)}


def _worst_direction(policy: Any, environment: Any) -> dict[str, Any]:
    """The proof's quantity: the share of the 2m vectors ±7Γ_j with ⟨±7Γ_j, u⟩ ≥ 1, for the worst unit u.

    A local search finds u, so the true least share may be lower.
    """
    members = 7 * root_of(policy) @ deviations_of(policy).T  # Γ, up to a rotation
    directions, least = on_sphere(np.random.default_rng(0), 8, DIM), 0.5
    for _ in range(10):
        # Reweighted least squares turns each u away from the members that are already nearly orthogonal to it.
        weights = 1 / (1 + (directions @ members) ** 2) ** 2
        directions = np.linalg.eigh(members * weights[:, None] @ members.T)[1][:, :, 0]
        least = min(least, (np.abs(directions @ members) >= 1).mean(axis=1).min() / 2)
    return {"share": least}
