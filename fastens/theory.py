"""The quantities and explicit bounds of Janz, Litvak and Szepesvári (NeurIPS 2024).

They assume that actions and θ* lie in the unit ball and that the noise is 1-subgaussian. Here `dim` is d,
`horizon` is T, `regularization` is λ, and `delta` is the confidence parameter δ. With s = 4T/λ + 1, the bounds use
B(T) = 2 √(2Td log(1 + T/(dλ))) + √(2s log(√s / δ)).
"""

import math
from typing import Any

import numpy as np

from fastens._runtime import check

__all__ = [
    "beta",
    "beta_bound",
    "ensemble_regret_bound",
    "ensemble_size",
    "master_regret_bound",
    "thompson_regret_bound",
]


def beta(
    log_det_ratio: Any, *, delta: float, regularization: float = 5.0, noise: float = 1.0, norm: float = 1.0
) -> Any:
    """β_t = norm · √λ + noise · √(2 log(1/δ) + log(det V_t / λ^d)), for one value of that logarithm or an array."""
    information = check.floats(log_det_ratio, "log_det_ratio", (), (None,), (None, None))
    if (information < 0).any():
        raise ValueError("log_det_ratio must not be negative")
    surprise = -2 * math.log(check.number(delta, "delta", high=1.0, open_low=True))
    prior_width = check.number(norm, "norm") * math.sqrt(check.number(regularization, "regularization", low=1e-50))
    width = prior_width + check.number(noise, "noise") * np.sqrt(surprise + information)
    return width if information.ndim else float(width)


def beta_bound(dim: int, *, horizon: int, delta: float, regularization: float = 5.0) -> float:
    """β̃_T, which bounds β_0, …, β_T whatever the actions."""
    return beta(_information_bound(dim, horizon, regularization), delta=delta, regularization=regularization)


def ensemble_size(dim: int, *, horizon: int, delta: float, regularization: float = 5.0) -> int:
    """The least m that Theorem 1 admits: 400 log(NT/δ), with N = (134 √(1 + T/λ))^d. It needs λ ≥ 5."""
    dim, horizon = check.integer(dim, "dim"), check.integer(horizon, "horizon")
    ratio = horizon / check.number(regularization, "regularization", low=5.0)
    log_net = dim * (math.log(134) + math.log1p(ratio) / 2)
    return math.ceil(
        400 * (log_net + math.log(horizon) - math.log(check.number(delta, "delta", high=1, open_low=True)))
    )


def master_regret_bound(
    dim: int, *, horizon: int, delta: float, width: float, optimism: float, regularization: float = 5.0
) -> float:
    """Theorem 2: regret is at most 2 (b/p) B(T), with probability 1 − 3δ. It needs λ ≥ 1.

    `width` is b, that of the ellipsoid that holds every draw, and `optimism` is p, the least chance of an
    optimistic draw inside it.
    """
    information = _information_bound(dim, horizon, check.number(regularization, "regularization", low=1.0))
    spread = 4 * horizon / regularization + 1
    surprise = math.log(spread) / 2 - math.log(check.number(delta, "delta", high=1.0, open_low=True))
    summed_widths = 2 * math.sqrt(2 * horizon * information) + math.sqrt(2 * spread * surprise)
    return 2 * check.number(width, "width") / check.number(optimism, "optimism", high=1, open_low=True) * summed_widths


def ensemble_regret_bound(dim: int, *, horizon: int, delta: float, regularization: float = 5.0) -> float:
    """Theorem 1 at its least m, with the constants of its proof: 40 m^(3/2) β̃_T B(T)."""
    setting: dict[str, Any] = {"horizon": horizon, "delta": delta, "regularization": regularization}
    size = ensemble_size(dim, **setting)
    width = 10 * math.sqrt(size) * beta_bound(dim, **setting)
    return master_regret_bound(dim, width=width, optimism=1 / (2 * size), **setting)


def thompson_regret_bound(dim: int, *, horizon: int, delta: float, regularization: float = 5.0) -> float:
    """Theorem 17 for Algorithm 3, with the constants of its proof: 32 √(3πd) β̃_T B(T). It needs d ≥ 2."""
    setting: dict[str, Any] = {"horizon": horizon, "delta": delta, "regularization": regularization}
    width = math.sqrt(check.integer(dim, "dim", low=2)) * beta_bound(dim, **setting)
    return master_regret_bound(dim, width=width, optimism=1 / (16 * math.sqrt(3 * math.pi)), **setting)


def _information_bound(dim: int, horizon: int, regularization: float) -> float:
    dim, horizon = check.integer(dim, "dim"), check.integer(horizon, "horizon")
    return dim * math.log1p(horizon / (dim * check.number(regularization, "regularization", low=1e-50)))
