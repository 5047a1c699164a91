"""The scale r_t of a policy's exploration."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from fastens import _checks as check
from fastens._checks import Array
from fastens._jit import inlined
from fastens._state import State, shared
from fastens.policies._ridge import Ridge

_AUTO, _SCHEDULE, _CONFIDENCE = range(3)


@dataclass(frozen=True)
class ConfidenceScale:
    """r_t = multiplier · β_t, with β_t = norm · √λ + noise · √(2 log(1/δ) + log(det V_t / λ^d)).

    β_t is a confidence width if ‖θ*‖ ≤ `norm` and the noise is `noise`-subgaussian.
    """

    _: KW_ONLY
    delta: float = 0.05
    multiplier: float = 1.0
    noise: float = 1.0
    norm: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "delta", check.number(self.delta, "delta", high=1.0, open_low=True))
        for name in ("multiplier", "noise", "norm"):
            object.__setattr__(self, name, check.number(getattr(self, name), name, high=1e50))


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
    prior_width: float
    noise: float
    surprise: float

    def __init__(self, scale: Any, regularization: float, auto_multiplier: float) -> None:
        kind = _AUTO if isinstance(scale, str) else _CONFIDENCE if isinstance(scale, ConfidenceScale) else _SCHEDULE
        beta = scale if kind == _CONFIDENCE else ConfidenceScale(multiplier=auto_multiplier)
        super().__init__(
            kind=kind,
            multiplier=beta.multiplier,
            schedule=shared(np.atleast_1d(scale if kind == _SCHEDULE else 0.0)),
            prior_width=beta.norm * math.sqrt(regularization),
            noise=beta.noise,
            surprise=-2 * math.log(beta.delta),
        )

    @inlined
    def value(self, ridge: Ridge, steps: int, squares: float, mass: float) -> float:
        """r after `steps` rows. The automatic scale takes squares / mass for the variance of the noise."""
        if self.kind == _SCHEDULE:
            return self.schedule[min(steps, self.schedule.size - 1)]
        if self.kind == _CONFIDENCE:
            return self.multiplier * (self.prior_width + self.noise * math.sqrt(self.surprise + ridge.information()))
        return self.multiplier * math.sqrt(squares / mass) if squares > 0.0 and mass > 0.0 else 1.0
