"""The scale r_t of a policy's exploration."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from fastens._runtime import Array, State, check, inlined, shared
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
    """The constants of the automatic rules are tuned; benchmarks/quality.py judges them on other seeds."""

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
    def _given(self, ridge: Ridge, steps: int) -> float:
        if self.kind == _SCHEDULE:
            return self.schedule[min(steps, self.schedule.size - 1)]
        return self.multiplier * (self.prior_width + self.noise * math.sqrt(self.surprise + ridge.information()))

    @inlined
    def of_model(self, ridge: Ridge) -> float:
        """Automatically: explore little while choices vary, and more when one action is repeated.

        Repetition is when a run may have locked onto a wrong action, and that costs the more, beside the
        regret of an ordinary run, the further rewards stand out from the noise.
        """
        if self.kind != _AUTO:
            return self._given(ridge, ridge.steps)
        variance = ridge.squares / ridge.mass
        if not variance > 0.0:
            return 1.0
        # If the last action has had a share s of all rows, then rows · xᵀV⁻¹x is about 1 / s.
        share = 1.0 / max(ridge.mass * ridge.last_variance, 1.0)
        signal = (ridge.energy - ridge.squares) / variance
        clarity = min(max(math.log(max(signal, 1.0)) - 5.0, 0.0), 6.0)
        return self.multiplier * (0.64 + 0.08 * share * clarity) * math.sqrt(variance)

    @inlined
    def of_arm(
        self, ridge: Ridge, steps: int, squares: float, deficit: float, pooled: float, fair_mass: float
    ) -> float:
        """Automatically: explore little, and more for an arm that has had less than its fair share of rows.

        The arm's variance starts from the `pooled` one of all arms. Its `deficit` from the mean reward counts
        as noise too, because an arm that was dropped after a few rows may have been unlucky.
        """
        if self.kind != _AUTO:
            return self._given(ridge, steps)
        if not pooled > 0.0:
            return 1.0
        variance = (squares + 16.0 * pooled + 4.0 * deficit * deficit) / (ridge.mass + 16.0)
        neglect = math.log(fair_mass / (ridge.mass + 1.0)) if fair_mass > ridge.mass + 1.0 else 0.0
        return self.multiplier * (0.2 + 0.4 * neglect) * math.sqrt(variance)
