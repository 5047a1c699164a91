"""How far each arm of a `PerArm` explores. docs/policies.md gives the automatic rules and their reasons."""

import math
from typing import Any

from fastens._runtime import inlined
from fastens.fits import IDENTITY
from fastens.kernels import simd
from fastens.policies._scale import AUTO, CONFIDENCE, Scale

_PLAIN, _LINKED, _TWO_VALUED, _NOISY = range(4)

# c = spread + slope · doublings of neglect. Both move from their first value to their second as the policy matures.
_SPREADS, _SLOPES = (0.04, 0.85), (0.12, 0.01)
_YOUTH, _DOUBLINGS_TO_MATURE = 4.0, 8.0  # of the rows for each arm and feature
_BORROWED_ROWS, _DEFICIT_ROWS = 16.0, 4.0
_UNSEEN_ERRORS = 0.5  # of the typical size, which rows like this context may not yet have shown
_OVERSHOOT = 0.06  # lets a draw pass the two values seen, as an untried arm may pay a third
_LARGEST_DRAW = 1e40  # whose square, times any reward, is finite


@inlined
def _rough_log2(values: Any) -> Any:
    """Exact at powers of 2 and straight between them: the bits of a positive float, read as a fixed-point number."""
    bits = simd.shift_right(simd.reinterpret(simd.splat(0, 8), values), 11)
    shifted = simd.reinterpret(values, simd.add(bits, (1023 + 52) << 52))  # 2⁵² + bits
    return simd.multiply_add(shifted, 2.0**-41, -(2048.0 + 1023.0))


class ArmScale(Scale):
    """Its methods take vectors of eight. A bonus is a draw of ⟨x, deviation⟩, so its square estimates xᵀV⁻¹x."""

    # What all arms share in a round:
    rule: int
    spread: float
    slope: float
    age: float  # the rows for each arm and feature, in youths
    log_fair_mass: float
    unit: float  # gives a bonus the variance 1/n after n rows like x, whatever their weights
    borrowed_squares: float
    unseen_square: float
    lowest: float  # reward, less the centre
    span: float

    def __init__(self, scale: Any, auto_multiplier: float) -> None:
        numbers = {name: kind(0) for name, kind in ArmScale.__annotations__.items()}
        super().__init__(scale, auto_multiplier, **numbers)

    @inlined
    def begin_round(self, stack: Any) -> None:
        fit, squares, mass = stack.at(0).fit, stack.pooled_squares(), stack.pooled_mass()
        self.rule, self.spread, self.slope = _PLAIN, 1.0, 0.0
        if self.kind != AUTO:
            self.spread = self._prior_width(fit) if self.kind == CONFIDENCE else self._scheduled(stack.steps)
            return
        if not mass > 0.0 or (fit.link == IDENTITY and not squares > 0.0):
            return
        self.lowest, self.span = stack.lowest - stack.origin - stack.centre(), stack.highest - stack.lowest
        is_two_valued = self.span > 1e-300 and not stack.has_between
        self.rule = _LINKED if fit.link != IDENTITY else _TWO_VALUED if is_two_valued else _NOISY
        self.log_fair_mass = math.log2(max(mass / stack.count, 1.0))
        self.age = mass / (_YOUTH * stack.count * fit.dim)
        maturity = min(max(self.log_fair_mass - math.log2(_YOUTH * fit.dim), 0.0) / _DOUBLINGS_TO_MATURE, 1.0)
        self.spread = _SPREADS[0] + maturity * (_SPREADS[1] - _SPREADS[0])
        self.slope = _SLOPES[0] + maturity * (_SLOPES[1] - _SLOPES[0])
        self.unit = self.multiplier * math.sqrt(stack.mean_weight())
        self.borrowed_squares = _BORROWED_ROWS * squares / mass
        self.unseen_square = _UNSEEN_ERRORS * stack.typical_square

    @inlined
    def spreads(self, log_masses: Any, informations: Any) -> Any:
        """Each arm's r or, automatically, its c before the context is known: more if it is short of rows."""
        if self.kind == CONFIDENCE:
            widths = simd.multiply_add(self.noise, simd.sqrt(simd.add(informations, self.surprise)), self.spread)
            return simd.multiply(self.multiplier, widths)
        neglect = simd.maximum(simd.multiply_add(-1.0, log_masses, self.log_fair_mass), 0.0)
        return simd.multiply_add(self.slope, neglect, self.spread)

    @inlined
    def needs_variances(self) -> bool:
        return self.rule == _NOISY

    @inlined
    def variances(self, means: Any, squares: Any, masses: Any) -> Any:
        """Each arm's σ̂². It starts from that of all arms, so that one which has never paid is not taken to be exact.

        Its deficit from the mean reward counts as noise too, because an arm that was dropped may have been unlucky.
        """
        deficits = simd.minimum(means, 0.0)
        squares = simd.multiply_add(simd.multiply(_DEFICIT_ROWS, deficits), deficits, squares)
        return simd.divide(simd.add(squares, self.borrowed_squares), simd.add(masses, _BORROWED_ROWS))

    @inlined
    def scores(self, means: Any, spreads: Any, variances: Any, bonuses: Any) -> Any:
        """An arm that is short of rows like this context explores more, however busy it is elsewhere."""
        if self.rule == _PLAIN:
            return simd.multiply_add(spreads, bonuses, means)
        draws = simd.maximum(simd.minimum(simd.multiply(self.unit, bonuses), _LARGEST_DRAW), -_LARGEST_DRAW)
        rarities = simd.minimum(simd.multiply(draws, draws), 1.0)
        neglect = _rough_log2(simd.maximum(simd.multiply(self.age, rarities), 1.0))
        spreads = simd.multiply_add(self.slope, neglect, spreads)
        if self.rule == _TWO_VALUED:
            return self._wilson_scores(means, simd.multiply(spreads, draws))
        if self.rule == _NOISY:
            spreads = simd.multiply(spreads, simd.sqrt(simd.multiply_add(self.unseen_square, rarities, variances)))
        return simd.multiply_add(simd.multiply(self.multiplier, spreads), bonuses, means)

    @inlined
    def _wilson_scores(self, means: Any, draws: Any) -> Any:
        """The rate q with q − p = draw · √(q(1 − q)), for the fitted rate p: the noise is that of the rate drawn."""
        rates = simd.multiply(simd.add(means, -self.lowest), 1.0 / self.span)
        leans = simd.multiply_add(-1.0, simd.minimum(simd.maximum(rates, 0.0), 1.0), 0.5)
        totals = simd.multiply_add(draws, draws, 1.0)
        variances = simd.multiply_add(simd.multiply(-1.0, leans), leans, simd.multiply(0.25, totals))
        shifts = simd.divide(simd.multiply_add(draws, leans, simd.sqrt(variances)), totals)
        shifts = simd.multiply_add(_OVERSHOOT, simd.absolute(draws), shifts)
        return simd.multiply_add(simd.multiply(self.span, draws), shifts, means)
