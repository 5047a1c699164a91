"""The scale r_t of a policy's exploration."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastens._runtime import Array, State, check, inlined, shared
from fastens.fits import IDENTITY, LOGISTIC, Fit
from fastens.kernels import simd

_AUTO, _SCHEDULE, _CONFIDENCE = range(3)

# The automatic scale draws with covariance (cσ̂)² V⁻¹; docs/policies.md gives the rules for c and σ̂.
_SPREAD, _SPREAD_FOR_REPEATS = 0.64, 0.08
_FAINT_SIGNAL, _GREATEST_CLARITY = 5.0, 6.0  # on a logarithmic scale
_LOGISTIC_SPREAD, _POISSON_SPREAD = 0.7, 1.0
_ARM_SPREAD, _SPREAD_FOR_AGE, _GREATEST_ARM_SPREAD, _SPREAD_FOR_NEGLECT = 0.2, 0.1, 0.7, 0.3
_YOUTH = 4.0  # rows for each arm and feature
_BORROWED_ROWS, _BORROWED_RARE_ROWS, _DEFICIT_ROWS = 16.0, 2.0, 4.0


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
    # What all arms share in a round:
    spread: float
    log_fair_mass: float
    borrowed_squares: float  # 0 where σ̂ plays no part

    def __init__(self, scale: Any, auto_multiplier: float) -> None:
        kind = _AUTO if isinstance(scale, str) else _CONFIDENCE if isinstance(scale, ConfidenceScale) else _SCHEDULE
        beta = scale if kind == _CONFIDENCE else ConfidenceScale(multiplier=auto_multiplier)
        super().__init__(
            kind=kind,
            multiplier=beta.multiplier,
            schedule=shared(np.atleast_1d(scale if kind == _SCHEDULE else 0.0)),
            norm=beta.norm,
            noise=beta.noise,
            surprise=-2 * math.log(beta.delta),
            **dict.fromkeys(("spread", "log_fair_mass", "borrowed_squares"), 0.0),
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
        if self.kind == _SCHEDULE:
            return self._scheduled(fit.steps)
        if self.kind == _CONFIDENCE:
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

    @inlined
    def begin_round(self, stack: Any) -> None:
        """Work out what `of_arms` needs from all arms together."""
        fit = stack.at(0).fit
        if self.kind != _AUTO:
            self.spread = self._scheduled(stack.steps) if self.kind == _SCHEDULE else self._prior_width(fit)
            return
        squares, mass = stack.pooled_squares(), stack.pooled_mass()
        age = math.log(max(mass / (_YOUTH * stack.count * fit.dim), 1.0))
        self.spread = min(_ARM_SPREAD + _SPREAD_FOR_AGE * age, _GREATEST_ARM_SPREAD)
        self.log_fair_mass = math.log(max(mass / stack.count, 1.0))
        self.borrowed_squares = 0.0
        if squares > 0.0 and mass > 0.0:
            self.borrowed_squares = max(_BORROWED_ROWS * squares / mass, _BORROWED_RARE_ROWS * stack.typical_square)
        elif fit.link == IDENTITY:
            self.spread, self.log_fair_mass = 1.0 / self.multiplier, 0.0

    @inlined
    def of_arms(self, means: Any, squares: Any, masses: Any, log_masses: Any, informations: Any) -> Any:
        """For a vector of arms. Automatically: explore more for an arm that has had less than its share of rows.

        An arm's noise starts from that of all arms, so that one which has never paid is not taken to be exact. Its
        deficit from the mean reward counts as noise too, because an arm that was dropped may have been unlucky.
        """
        if self.kind == _SCHEDULE:
            return simd.add(simd.multiply(0.0, masses), self.spread)
        if self.kind == _CONFIDENCE:
            widths = simd.multiply_add(self.noise, simd.sqrt(simd.add(informations, self.surprise)), self.spread)
            return simd.multiply(self.multiplier, widths)
        neglect = simd.maximum(simd.multiply_add(-1.0, log_masses, self.log_fair_mass), 0.0)
        spreads = simd.multiply(self.multiplier, simd.multiply_add(_SPREAD_FOR_NEGLECT, neglect, self.spread))
        if self.borrowed_squares == 0.0:
            return spreads
        deficits = simd.minimum(means, 0.0)
        squares = simd.multiply_add(simd.multiply(_DEFICIT_ROWS, deficits), deficits, squares)
        variances = simd.divide(simd.add(squares, self.borrowed_squares), simd.add(masses, _BORROWED_ROWS))
        return simd.multiply(spreads, simd.sqrt(variances))
