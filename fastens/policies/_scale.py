"""The scale r_t of a policy's exploration."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastens._runtime import Array, State, check, inlined, shared
from fastens.storage import reduce_by_name

AUTO, SCHEDULE, CONFIDENCE = range(3)

# After n observations, the automatic scale is SPREAD + GROWTH · log⁺(n / (MATURE_ROWS · d)) times the sd of the
# residuals, which is 1 under a link. Under a given Λ its square is at least θ̂ᵀΛθ̂ / d. `_arm_state` has the rule for
# arms, and `benchmarks.quality` measures what each constant is worth.
SPREAD = 0.75
"""The sd of an early draw, as a share of the posterior's. In a short run, exact sampling explores more than pays."""
GROWTH = 0.07
"""Draws that stayed so narrow would leave one long run in a hundred on a wrong action, having underrated the best."""
ARM_SPREAD = 0.66
"""SPREAD for arms, which also explore by NEGLECT and SKEW."""
MATURE_ROWS = 200.0
"""Fits with fewer rows for each feature have such errors that they explore even if they act greedily."""
NEGLECT = 0.45
"""What an arm's spread gains for each factor of e by which its rows fall short of the average."""
BORROWED_ROWS = 8.0
"""An arm's σ̂² starts from this many rows of all arms' errors, so that one that has never paid is not taken as exact."""
SKEW = 1.5
"""How far an unsure arm is raised towards the highest reward, where rewards are like clicks."""


@dataclass(frozen=True)
class ConfidenceScale:
    """A `scale` that is a multiple of the radius β_t of the usual confidence ellipsoid.

    That radius is β_t = norm · √λ + noise · √(2 log(1/δ) + log(det V_t / λ^d)).

    Parameters
    ----------
    delta
        δ, the chance that the ellipsoid fails to hold θ*.
    multiplier
        The scale is this times β_t.
    noise
        The sd of Gaussian noise, or the subgaussian constant of any other.
    norm
        The distance of θ* from the prior mean is taken to be at most this. For a matrix prior, λ is its largest
        eigenvalue.

    Examples
    --------
    >>> import fastens as fe
    >>> fe.LinUCB(3, scale=fe.ConfidenceScale(delta=0.01, noise=0.1)).options["scale"].noise
    0.1
    """

    _: KW_ONLY
    delta: float = 0.05
    multiplier: float = 1.0
    noise: float = 1.0
    norm: float = 1.0

    __reduce_ex__ = reduce_by_name

    def __post_init__(self) -> None:
        object.__setattr__(self, "delta", check.number(self.delta, "delta", high=1.0, open_low=True))
        for name in ("multiplier", "noise", "norm"):
            object.__setattr__(self, name, check.number(getattr(self, name), name, high=1e50))


ScaleLike = Literal["auto"] | float | ArrayLike | ConfidenceScale


def checked_scale(scale: Any) -> str | float | Array | ConfidenceScale:
    if isinstance(scale, ConfidenceScale):
        return scale
    if isinstance(scale, str):
        return check.choice(scale, "scale", ("auto",))
    values = check.floats(scale, "scale", (), (None,))
    if values.size == 0 or values.min() < 0 or isinstance(scale, bool):
        raise ValueError("scale must be 'auto', a ConfidenceScale, or one or more numbers that are not negative")
    return values.copy() if values.ndim else float(values)


class Scale(State):
    kind: int
    multiplier: float
    schedule: Array
    norm: float
    noise: float
    log_risk: float
    spread: float
    growth: float
    arm_spread: float
    mature_rows: float
    neglect: float
    borrowed_rows: float
    skew: float

    def __init__(self, scale: Any, auto_multiplier: float) -> None:
        """`auto_multiplier` gives the exploration's deviations the covariance V⁻¹, or a bonus that explores as much."""
        kind = AUTO if isinstance(scale, str) else CONFIDENCE if isinstance(scale, ConfidenceScale) else SCHEDULE
        beta = scale if kind == CONFIDENCE else ConfidenceScale(multiplier=auto_multiplier)
        super().__init__(
            kind=kind,
            multiplier=beta.multiplier,
            schedule=shared(np.atleast_1d(scale if kind == SCHEDULE else 0.0)),
            norm=beta.norm,
            noise=beta.noise,
            log_risk=-2 * math.log(beta.delta),
            **{"spread": SPREAD, "growth": GROWTH, "arm_spread": ARM_SPREAD, "mature_rows": MATURE_ROWS},
            **{"neglect": NEGLECT, "borrowed_rows": BORROWED_ROWS, "skew": SKEW},
        )

    @inlined
    def radius(self, fit: Any, steps: int) -> float:
        if self.kind == SCHEDULE:
            return self.scheduled(steps)
        if self.kind == CONFIDENCE:
            return self.confidence_width(fit.largest_precision(), fit.information())
        age = fit.observations() / (self.mature_rows * fit.dim)
        spread = self.spread + self.growth * math.log(age) if age > 1.0 else self.spread
        # With little noise, a given prior would be too narrow in σ̂'s units, and actions would never be tried.
        radius = max(spread * math.sqrt(fit.noise_variance()), math.sqrt(fit.prior_variance()))
        return self.multiplier * radius if radius > 0.0 else 1.0

    @inlined
    def scheduled(self, steps: int) -> float:
        return self.schedule[min(steps, self.schedule.size - 1)]

    @inlined
    def confidence_width(self, precision: float, information: float) -> float:
        return self.multiplier * (
            self.norm * math.sqrt(precision) + self.noise * math.sqrt(self.log_risk + information)
        )
