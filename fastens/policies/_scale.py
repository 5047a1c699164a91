"""The scale r_t of a policy's exploration."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastens._runtime import Array, State, check, inlined, shared
from fastens.fits import IDENTITY, LOGISTIC, Fit

AUTO, SCHEDULE, CONFIDENCE = range(3)

# The automatic scale draws with covariance (cσ̂)² V⁻¹; docs/policies.md gives the rules for c and σ̂.
_SPREAD, _SPREAD_FOR_REPEATS = 0.64, 0.08
_FAINT_SIGNAL, _GREATEST_CLARITY = 5.0, 6.0  # on a logarithmic scale
TUNED_SHARE = 0.9  # of c, where λ is chosen from the data and so needs less allowance for being wrong
_LOGISTIC_SPREAD, _POISSON_SPREAD = 0.7, 1.0


@dataclass(frozen=True)
class ConfidenceScale:
    """r_t = multiplier · β_t, with β_t = norm · √λ + noise · √(2 log(1/δ) + log(det V_t / λ^d)).

    Parameters
    ----------
    delta
        β_t is a confidence width that fails with this chance.
    multiplier
        The multiple of it to use.
    noise
        The noise is taken to be this subgaussian.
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
    surprise: float

    def __init__(self, scale: Any, auto_multiplier: float, **fields: Any) -> None:
        kind = AUTO if isinstance(scale, str) else CONFIDENCE if isinstance(scale, ConfidenceScale) else SCHEDULE
        beta = scale if kind == CONFIDENCE else ConfidenceScale(multiplier=auto_multiplier)
        super().__init__(
            kind=kind,
            multiplier=beta.multiplier,
            schedule=shared(np.atleast_1d(scale if kind == SCHEDULE else 0.0)),
            norm=beta.norm,
            noise=beta.noise,
            surprise=-2 * math.log(beta.delta),
            **fields,
        )

    @inlined
    def _scheduled(self, steps: int) -> float:
        return self.schedule[min(steps, self.schedule.size - 1)]

    @inlined
    def _prior_width(self, fit: Fit) -> float:
        return self.norm * math.sqrt(fit.prior.regularization)

    @inlined
    def of_fit(self, fit: Fit) -> float:
        """Automatically: explore little while choices vary, and more when one action is repeated.

        Repetition is when a run may have locked onto a wrong action, and that costs the more, beside the
        regret of an ordinary run, the further rewards stand out from the noise.
        """
        if self.kind == SCHEDULE:
            return self._scheduled(fit.steps)
        if self.kind == CONFIDENCE:
            width = self.noise * math.sqrt(self.surprise + fit.solver.information())
            return self.multiplier * (self._prior_width(fit) + width)
        if fit.link != IDENTITY:
            return self.multiplier * (_LOGISTIC_SPREAD if fit.link == LOGISTIC else _POISSON_SPREAD)
        tally = fit.tally
        variance = tally.squares / tally.mass
        if not variance > 0.0:
            return 1.0
        # If the last action has had a share s of all rows, then rows · xᵀV⁻¹x is about 1 / s.
        share = 1.0 / max(tally.mass * fit.solver.variance, 1.0)
        signal = (tally.energy - tally.squares) / variance
        clarity = min(max(math.log(max(signal, 1.0)) - _FAINT_SIGNAL, 0.0), _GREATEST_CLARITY)
        return self.multiplier * (_SPREAD + _SPREAD_FOR_REPEATS * share * clarity) * math.sqrt(variance)
