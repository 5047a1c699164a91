"""Looks at λ as the data grows: to choose it, or to notice that the default is far off."""

import math
from typing import Any, ClassVar

from fastens._runtime import REAL, Array, State, call_kernel, inlined, kernel_address, outlined, require
from fastens.fits import DEFAULT_REGULARIZATION, IDENTITY, Evidence, Fit, typical_regularization
from fastens.kernels.products import clear, combine, dot

_NEVER = 2**62
_GROWTH, _SETTLED_GROWTH = 0.5, 2.0  # of the rows between two looks; the second once a look has left λ as it was
_ROWS_TO_SETTLE = 4  # at least, for each arm and feature
_LEAST_MOVE = 2.0  # the factor by which λ must be off before fits and members are rebuilt
_ROWS_FOR_A_LOOK = 1 / 4  # at least, for each arm and feature, since a look costs as much as d rows for each arm
_LONGEST_WAIT = 200  # for each arm and feature, under forgetting
_ROWS_BEFORE_WARNING, _LEAST_ROWS_BEFORE_WARNING = 20, 200  # the first for each arm and feature
_FAR_OFF = 50.0
_TELLING_SHARE = 0.25  # of a context's squared norm: the rest is taken to be common to all, and tells no arms apart


@inlined
def _telling(player: Any, squared_norm: float) -> float:
    return squared_norm * (_TELLING_SHARE if player.count() > 1 else 1.0)


@outlined
def _directions_of(fit: Fit, axis: Array) -> float:
    """Apart from the player, so that all policies share its code."""
    total = 0.0
    for j in range(fit.dim):
        clear(axis)
        axis[j] = 1.0
        total += 1.0 - fit.prior.regularization * fit.prior.shares[j] * fit.variance(axis)
    return total


class Tuner(State):
    saved: ClassVar = {"due": ()}

    is_automatic: int
    due: int  # the number of rows at the next look; 0 until a row gives λ its units
    beginner: int  # the address of `_begin`
    chooser: int  # and of `_choose`
    evidence: Evidence

    def __init__(self, fit: Fit, regularization: Any) -> None:
        is_automatic = isinstance(regularization, str)
        is_default = isinstance(regularization, float) and regularization == DEFAULT_REGULARIZATION
        due = 0 if is_automatic else _LEAST_ROWS_BEFORE_WARNING if is_default and fit.link == IDENTITY else _NEVER
        evidence = Evidence(fit.dim, surveys=is_automatic)
        super().__init__(is_automatic=is_automatic, due=due, beginner=0, chooser=0, evidence=evidence)

    def check(self) -> None:
        require(self.due >= 1 - self.is_automatic, "due")

    def bind(self, player: Any) -> None:
        """Only a policy that chooses λ compiles the code for it."""
        if self.is_automatic:
            kinds = self._numba_type_, player._numba_type_
            self.beginner = kernel_address(Tuner._begin, *kinds, REAL)
            self.chooser = kernel_address(Tuner._choose, *kinds)

    @inlined
    def begin(self, player: Any, squared_norm: float) -> None:
        """Before the first row that is not zero: in other units, λ might swallow that row whole."""
        if squared_norm > 0.0:
            call_kernel(self.beginner, (self, player, squared_norm))

    @outlined
    def _begin(self, player: Any, squared_norm: float) -> None:
        self.due = 1
        self._move(player, typical_regularization(_telling(player, squared_norm)))

    @outlined
    def look(self, player: Any) -> bool:
        """Returns whether the default is far off."""
        if self.is_automatic:
            call_kernel(self.chooser, (self, player))
            return False
        self.due = _ROWS_BEFORE_WARNING * player.count() * player.at(0).fit.dim
        if player.steps() < self.due:
            return False
        self.due, regularization = _NEVER, player.at(0).fit.prior.regularization
        mass, squared_norm, penalty = self._sums(player)
        squares = max(player.objective() - penalty, 0.0)
        is_quiet = penalty > _FAR_OFF * self._fitted_directions(player) * squares / max(mass, 1.0)
        return mass > 1.0 and (is_quiet or regularization > _FAR_OFF * typical_regularization(squared_norm))

    @outlined
    def _choose(self, player: Any) -> None:
        steps, first, growth = player.steps(), player.at(0).fit, _GROWTH
        regularization, size = first.prior.regularization, player.count() * first.dim
        mass, squared_norm, _ = self._sums(player)
        if squared_norm > 0.0:
            self.evidence.begin(regularization, _telling(player, squared_norm))
            for arm in range(player.count()):
                if player.at(arm).fit.tally.potential > 0.0:
                    self._find_deviation(player, arm)
                    self.evidence.survey(player.at(arm).fit)
            best = self.evidence.best(first.link, player.objective(), mass, player.least_variance())
            if not 1.0 / _LEAST_MOVE < best / regularization < _LEAST_MOVE:
                self._move(player, best)
            elif mass > _ROWS_TO_SETTLE * size:
                growth = _SETTLED_GROWTH
        wait = growth * steps if first.forgetting == 1.0 else min(growth * steps, mass + _LONGEST_WAIT * size)
        self.due = steps + math.ceil(max(wait, _ROWS_FOR_A_LOOK * size))

    @inlined
    def _sums(self, player: Any) -> tuple[float, float, float]:
        """Over all arms: the number of rows, their mean squared norm, and the prior's penalty."""
        regularization, mass, trace, penalty = player.at(0).fit.prior.regularization, 0.0, 0.0, 0.0
        for arm in range(player.count()):
            fit, deviation = player.at(arm).fit, self.evidence.deviation
            self._find_deviation(player, arm)
            mass, trace = mass + fit.tally.mass, trace + fit.solver.trace
            trace -= regularization * dot(fit.prior.shares, fit.prior.diagonal)
            penalty += regularization * dot(deviation, deviation)
        return mass, max(trace, 0.0) / max(mass, 1e-300), penalty

    @inlined
    def _fitted_directions(self, player: Any) -> float:
        """How many of them rows have settled, and not the prior: few, where λ has locked a run onto one action."""
        total = 0.0
        for arm in range(player.count()):
            total += _directions_of(player.at(arm).fit, self.evidence.deviation)
        return max(total, 1.0)

    @inlined
    def _find_deviation(self, player: Any, arm: int) -> None:
        learner, out = player.at(arm), self.evidence.deviation
        combine(out, -1.0, learner.fit.prior.mean, learner.fit.theta)
        if learner.baseline.dim:
            combine(out, -player.centre(), learner.baseline.theta, out)

    @outlined
    def _move(self, player: Any, regularization: float) -> None:
        for arm in range(player.count()):
            player.at(arm).move_regularization(regularization, self.evidence.matrix)
        player.refresh()
