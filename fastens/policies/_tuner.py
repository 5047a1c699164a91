"""Looks at λ as the data grows: to choose it, or to notice that the default is far off."""

import math
from typing import Any, ClassVar

from fastens._runtime import State, inlined, outlined, require
from fastens.fits import DEFAULT_REGULARIZATION, IDENTITY, Evidence, Fit, typical_regularization
from fastens.kernels.products import combine, dot

_NEVER = 2**62
_GROWTH = 0.5  # of the rows, between two looks
_LEAST_MOVE = 1.5  # the factor by which λ must be off before fits and members are rebuilt
_ROWS_FOR_A_LOOK = 1 / 16  # at least, for each arm and feature, since a look costs as much as d rows for each arm
_LONGEST_WAIT = 200  # for each arm and feature, under forgetting
_ROWS_BEFORE_WARNING, _LEAST_ROWS_BEFORE_WARNING = 20, 200  # the first for each arm and feature
_FAR_OFF = 50.0


class Tuner(State):
    saved: ClassVar = {"due": ()}

    is_automatic: int
    due: int  # the number of rows at the next look; 0 until a row gives λ its units
    evidence: Evidence

    def __init__(self, fit: Fit, regularization: Any) -> None:
        is_automatic = isinstance(regularization, str)
        is_default = isinstance(regularization, float) and regularization == DEFAULT_REGULARIZATION
        due = 0 if is_automatic else _LEAST_ROWS_BEFORE_WARNING if is_default and fit.link == IDENTITY else _NEVER
        super().__init__(is_automatic=is_automatic, due=due, evidence=Evidence(fit.dim, surveys=is_automatic))

    def check(self) -> None:
        require(self.due >= 1 - self.is_automatic, "due")

    @outlined
    def begin(self, player: Any, squared_norm: float) -> None:
        """Before the first row that is not zero: in other units, λ might swallow that row whole."""
        if squared_norm > 0.0:
            self.due = 1
            self._move(player, typical_regularization(squared_norm))

    @outlined
    def look(self, player: Any) -> bool:
        """Returns whether the default is far off."""
        steps, first, mass, trace, penalty = player.steps(), player.at(0).fit, 0.0, 0.0, 0.0
        regularization, size = first.prior.regularization, player.count() * first.dim
        if not self.is_automatic and steps < _ROWS_BEFORE_WARNING * size:
            self.due = _ROWS_BEFORE_WARNING * size
            return False
        for arm in range(player.count()):
            fit, deviation = player.at(arm).fit, self.evidence.deviation
            self._find_deviation(player, arm)
            mass, trace = mass + fit.tally.mass, trace + fit.solver.trace
            trace -= regularization * dot(fit.prior.shares, fit.prior.diagonal)
            penalty += regularization * dot(deviation, deviation)
        squared_norm, objective = max(trace, 0.0) / max(mass, 1e-300), player.objective()
        if not self.is_automatic:
            self.due = _NEVER
            is_quiet = penalty / size > _FAR_OFF * max(objective - penalty, 0.0) / max(mass, 1.0)
            return mass > 1.0 and (is_quiet or regularization > _FAR_OFF * typical_regularization(squared_norm))
        wait = _GROWTH * steps if first.forgetting == 1.0 else min(_GROWTH * steps, mass + _LONGEST_WAIT * size)
        self.due = steps + math.ceil(max(wait, _ROWS_FOR_A_LOOK * size))
        if squared_norm > 0.0:
            self.evidence.begin(regularization, squared_norm)
            for arm in range(player.count()):
                if player.at(arm).fit.tally.potential > 0.0:
                    self._find_deviation(player, arm)
                    self.evidence.survey(player.at(arm).fit)
            best = self.evidence.best(first.link, objective, mass)
            if not 1.0 / _LEAST_MOVE < best / regularization < _LEAST_MOVE:
                self._move(player, best)
        return False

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
