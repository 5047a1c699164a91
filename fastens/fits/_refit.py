"""Building fits anew as their data grows: to choose the prior, to fit a link to all rows, or to keep a window exact.

The automatic prior is Λ = λ · diag(units²), with the units of `_units` and the λ of `_evidence`, and a flat prior on
the intercept. Arms share λ and the units. A refit is due when the rows have doubled or the units are stale. Under a
link, it fits the history by Newton's method, and is also due when a new row shows that the fit has moved far. One
call's rows are always fitted together. Rows that leave the history become a Gaussian around the fit of their time.
"""

import math
from typing import Any, ClassVar

import numpy as np

from fastens._runtime import (
    LIMIT,
    Array,
    State,
    call_kernel,
    inlined,
    kernel_address,
    outlined,
    overwrite,
    require,
    sibling,
)
from fastens.fits._base import Observation
from fastens.fits._evidence import Evidence
from fastens.fits._history import ARM, CURVATURE, STEP, TARGET, TOTAL, WEIGHT, History, rows_kept
from fastens.fits._links import IDENTITY, linearise, loss, mean_and_slope
from fastens.fits._prior import LEAST_REGULARIZATION
from fastens.fits._ridge import RidgeFit
from fastens.fits._summary import Means
from fastens.fits._units import ColumnUnits
from fastens.kernels.products import clear, combine, copy, dot

ANCHOR_ROWS = 0.5
"""Arms, and a fit under a link, have a prior on the intercept that is worth this many rows at the pooled means."""
LABEL_NOISE = 0.025
"""Arms can fit labels exactly with a λ so small that it predicts badly, so this share of their variance is noise."""

NOTHING, EVERY_ARM = -1, -2
_NEVER = 2**62
_ROWS_PER_REFIT = 50  # at least, for each arm and feature, once forgetting or a window has stopped the rows growing
_STALE_ERROR = 0.005  # the product of how far a row's mean and its score may move before their fit's rows are refitted
_PASSES = 32.0  # over a row of the history, which each step earns for such refits
_DEBT = 256.0  # further passes that they may borrow for each row held: rows sorted by outcome need about half of it
_CONVERGED = 1e-3  # a gain in log-likelihood
_MOST_STEPS, _MOST_CHOICES = 100, 12  # Newton steps, and those of them in which the prior may move
NOISE_FLOOR = 1e-14  # of the rewards' sum of squares: an exact fit would leave no scale to explore on
_FORGOTTEN = 1e-15


class Refitter(State):
    """It serves `count` fits, which lie `stride` bytes apart from the first. They share one prior and one history."""

    saved: ClassVar = {
        "due": ("next_refit",),
        "earliest": ("earliest_refit",),
        "credit": ("refit_credit",),
        "wants_offer": ("wants_offer",),
        "columns": ("",),
        "anchor": ("intercept_prior.",),
        "history": ("history.",),
    }

    count: int
    stride: int
    is_auto: int
    is_arms: int
    is_centred: int  # whether the intercept's prior is at the pooled mean reward, and not at 0
    window: int
    anchor_rows: float
    label_noise: float
    due: int  # the step of the next refit
    earliest: int  # the step from which a column that has outgrown its unit brings it forward
    credit: float
    wants_offer: int  # whether the next actions offered are to be measured
    subject: int  # the arm that is being refitted, or EVERY_ARM
    changed: int  # an arm that `record` has taken an expired row from, or NOTHING
    routine: int  # the address of `_refit_linear` or `_refit_linked`; only a policy that needs one compiles it
    recorder: int  # likewise of `_keep`
    columns: ColumnUnits
    history: History
    evidence: Evidence
    anchor: Means
    seen: Observation
    units: Array
    start: Array  # θ̂ before a Newton step
    trial: Array
    matrix: Array  # scratch, which others may use between refits

    def __init__(self, fit: RidgeFit, window: int | None, *, is_arms: bool, is_centred: bool) -> None:
        dim, is_auto, is_linked = fit.dim, bool(fit.has_intercept), fit.link != IDENTITY
        refits, vector = fit.data.size > 0, np.zeros_like(fit.theta)
        super().__init__(
            **{"count": 1, "stride": 0, "is_auto": is_auto, "is_arms": is_arms, "is_centred": is_centred},
            **{"window": window or 0, "anchor_rows": ANCHOR_ROWS, "label_noise": LABEL_NOISE, "credit": 0.0},
            **{"due": 1 if refits else _NEVER, "earliest": 0, "wants_offer": is_auto and not is_arms},
            **{"subject": NOTHING, "changed": NOTHING, "routine": 0, "recorder": 0},
            **dict.fromkeys(("units", "start", "trial"), vector),
            columns=ColumnUnits(dim, is_auto=is_auto),
            history=History(dim, window or rows_kept(dim) * is_linked),
            evidence=Evidence(dim * is_auto),
            anchor=Means(dim, fit.anchor_weight),
            seen=Observation(dim),
            matrix=np.zeros((vector.size * refits, vector.size)),
        )
        kinds = self._numba_type_, fit._numba_type_
        if refits:
            self.routine = kernel_address(Refitter._refit_linked if is_linked else Refitter._refit_linear, *kinds)
        if fit.has_history:
            self.recorder = kernel_address(Refitter._keep, *kinds)

    def check(self) -> None:
        history = self.history
        require(self.due >= (0 if self.routine else _NEVER), "the step of the next refit")
        require(self.wants_offer in (0, self.is_auto), "wants_offer")
        require(
            self.columns.units_are_stale in (0, self.is_auto), "units_are_stale"
        )  # there may be no `routine` to call
        require(history.stop <= (self.window or history.stop), "the count of recent rows")
        require(history.places[: history.stop, ARM].view(np.uint64) < self.count, "the arm of a recent row")

    def detach(self, fits: RidgeFit, extra_rows: int = 0) -> None:
        """Give a copy of a refitter a history of its own, with room for a call that is to be fitted jointly."""
        old = self.history
        history = History(old.dim, old.kept, 0 if self.window or extra_rows < old.kept else extra_rows)
        history.assign(old, NOTHING)
        self.history = history
        self.chain(fits)

    def has_history(self) -> bool:
        return self.recorder != 0

    @inlined
    def refits(self) -> bool:
        """Whether it ever builds a fit anew."""
        return self.routine != 0

    @outlined
    def assign(self, other: Any, fits: RidgeFit) -> None:
        """Take what another has learnt. `fits` must have done so already."""
        self.due, self.earliest, self.credit = other.due, other.earliest, other.credit
        self.wants_offer = other.wants_offer
        overwrite(self.columns, other.columns)
        overwrite(self.anchor, other.anchor)
        self.history.assign(other.history, NOTHING)
        self.chain(fits)

    @inlined
    def _at(self, fits: RidgeFit, arm: int) -> RidgeFit:
        return sibling(fits, arm * self.stride)

    @outlined
    def chain(self, fits: RidgeFit) -> None:
        """After rows of the history have moved."""
        history = self.history
        for arm in range(self.count if history.kept else 0):
            self._at(fits, arm).last_row = -1
        for row in range(history.stop):
            fit = self._at(fits, history.places[row, ARM])
            history.previous[row], fit.last_row = fit.last_row, row

    @outlined
    def compact(self, fits: RidgeFit, removed: int) -> None:
        """Drop the rows that have left the history, and those of a `removed` arm."""
        self.history.assign(self.history, removed)
        self.chain(fits)

    # A step is `record`, then `refit` if that asks for it, and last `make_room`.

    @inlined
    def record(self, fits: RidgeFit, arm: int, x: Array, outcome: tuple[float, float, float, float], steps: int) -> int:
        """A row that a fit has just learnt. Returns the arm to refit now, or NOTHING or EVERY_ARM."""
        stale = NOTHING
        if outcome[WEIGHT] > 0.0:
            self.columns.note(x)
        if self.recorder:
            self.history.append(self._at(fits, arm), arm, x, outcome, steps)
            call_kernel(self.recorder, (self, fits))
            stale = self.subject
        is_due = steps >= self.due or (self.columns.units_are_stale and steps >= self.earliest)
        return EVERY_ARM if is_due else stale

    @outlined
    def _keep(self, fits: RidgeFit) -> None:
        """Let the oldest row leave a window, and see whether the newest shows its fit's linearisations to be stale."""
        history, self.subject, self.changed = self.history, NOTHING, NOTHING
        arm, x = history.places[history.stop - 1, ARM], history.rows[history.stop - 1]
        fit = self._at(fits, arm)
        if fit.link != IDENTITY:
            self.credit += _PASSES
            now, then = fit.score(x), dot(x, fit.reference) + fit.reference_intercept
            mean, old_mean = mean_and_slope(fit.link, now)[0], mean_and_slope(fit.link, then)[0]
            can_pay = self.credit + _DEBT * min(history.stop - history.start, self.count * fit.mass) > 0.0
            if can_pay and (mean - old_mean) * (now - then) > _STALE_ERROR * max(mean, 1.0):
                self.subject = arm
        if history.places[history.stop - 1, STEP] - history.places[history.start, STEP] >= self.window > 0:
            row, outcome = history.start, history.outcomes[history.start]
            self.changed, history.start = history.places[row, ARM], row + 1
            fit = self._at(fits, self.changed)
            share = history.share_left(fit, row)
            weights = share * outcome[CURVATURE], share * outcome[WEIGHT], share * (outcome[WEIGHT] > 0.0)
            if not fit.remove(self.seen, history.rows[row], outcome[TARGET], weights[0], weights[1], weights[2]):
                self.subject = self.changed if self.subject in (NOTHING, self.changed) else EVERY_ARM

    @inlined
    def refit(self, fits: RidgeFit, subject: int, steps: int) -> None:
        """Rebuild one arm under the present prior, or EVERY_ARM under a new one."""
        self.subject = subject
        call_kernel(self.routine, (self, fits))
        if subject == EVERY_ARM:
            size, mass = self.count * fits.dim, self._pooled_mass(fits)
            self.due = steps + math.ceil(min(steps, max(mass, _ROWS_PER_REFIT * size)))  # when the rows have doubled
            self.earliest, self.wants_offer = steps + size, self.is_auto and not self.is_arms

    @inlined
    def note_correction(self, mass: float, before: float, after: float) -> None:
        """One that changes a share of a fit's squared errors says as much about the prior as that share of its rows."""
        if self.is_auto and max(before, after) > 0.0:
            self.due = max(self.due - math.ceil(mass * abs(after - before) / max(before, after)), 0)

    @inlined
    def owes_refit(self, fits: RidgeFit, rows: int) -> bool:
        """Whether a call of this many rows has earned a fit of all of them together."""
        return fits.link != IDENTITY and rows > 1 and rows * _PASSES >= self.history.stop - self.history.start

    @inlined
    def make_room(self, fits: RidgeFit) -> None:
        """It comes last, because it alone overwrites rows, and a hook that raises must leave them as they were."""
        if self.recorder and self.history.is_full():
            self.fold(fits)

    @inlined
    def shrink(self, fits: RidgeFit) -> None:
        """After a call for which the history was given more room."""
        if self.history.stop >= self.history.usual_room:
            self.fold(fits)

    @outlined
    def fold(self, fits: RidgeFit) -> None:
        """Rows that the history need not keep become their linearisations for good."""
        history = self.history
        for row in range(history.start, history.stop - history.kept):
            fit = self._at(fits, history.places[row, ARM])
            self._linearise_row(fit, row)
            weight = history.share_left(fit, row) * history.outcomes[row, CURVATURE]
            fit.folded.add(history.rows[row], 1.0, history.outcomes[row, TARGET], weight)
        history.start = max(history.start, history.stop - history.kept)
        self.compact(fits, NOTHING)

    @inlined
    def _subjects(self) -> Any:
        return range(self.count) if self.subject == EVERY_ARM else range(self.subject, self.subject + 1)

    @outlined
    def _refit_linear(self, fits: RidgeFit) -> None:
        for arm in self._subjects():
            self.summarise(self._at(fits, arm))
        least_squares = self._choose_prior(fits) if self.is_auto and self.subject == EVERY_ARM else 0.0
        for arm in self._subjects():
            self._at(fits, arm).rebuild(self.seen, self.anchor, least_squares / self.count)

    @outlined
    def _refit_linked(self, fits: RidgeFit) -> None:
        """Newton's method. The prior is chosen again from each step's linearisations, until the fits stop moving."""
        if self.is_auto and self.history.stop <= 2:
            for arm in self._subjects():
                fit = self._at(fits, arm)  # its step was taken before the columns had units, and must leave no trace
                fit.move_to(fit.reference, fit.reference_intercept)
        for step in range(_MOST_STEPS):
            for arm in self._subjects():
                self.credit -= self.summarise(self._at(fits, arm)) + fits.dim  # rebuilding takes d rows
            if self.is_auto and self.subject == EVERY_ARM and step < _MOST_CHOICES:
                self._choose_prior(fits)
            gain = 0.0
            for arm in self._subjects():
                gain = max(gain, self._newton_step(self._at(fits, arm)))
            if not gain > _CONVERGED:
                return

    @outlined
    def summarise(self, fit: RidgeFit) -> int:
        """Bring a fit's `data` up to date. Returns the number of rows of the history that it read."""
        history, row, count = self.history, fit.last_row, 0
        if fit.has_history:
            fit.folded.flush()
            overwrite(fit.data, fit.folded)
        while row >= history.start:
            share = history.share_left(fit, row)
            if share < _FORGOTTEN:
                break
            self._linearise_row(fit, row)
            outcome = history.outcomes[row]
            fit.data.add(history.rows[row], 1.0, outcome[TARGET], share * outcome[CURVATURE])
            row, count = history.previous[row], count + 1
        fit.data.flush()
        return count

    @inlined
    def _linearise_row(self, fit: RidgeFit, row: int) -> None:
        outcome = self.history.outcomes[row]
        if fit.link != IDENTITY:
            score = fit.score(self.history.rows[row])
            outcome[TARGET], outcome[CURVATURE] = linearise(fit.link, score, outcome[TOTAL], outcome[WEIGHT])

    @outlined
    def _newton_step(self, fit: RidgeFit) -> float:
        """It is halved until the loss falls. Returns by how much, or infinity if it was not taken whole."""
        start, trial, intercept = self.start, self.trial, fit.intercept()
        copy(start, fit.theta)
        fit.rebuild(self.seen, self.anchor, 0.0)
        before, change, length = self._loss(fit, start, intercept), fit.intercept() - intercept, 1.0
        slack = 1e-12 * abs(before) + 1e-9  # what rounding may add to the sum
        after = self._loss(fit, fit.theta, intercept + change)
        if after <= before + slack:
            return before - after - slack
        while length > 0.0 and not after <= before + slack:
            length = 0.5 * length if length > 1e-30 else 0.0
            combine(trial, -1.0, start, fit.theta)
            combine(trial, length, trial, start)
            after = self._loss(fit, trial, intercept + length * change)
        fit.move_to(trial, intercept + length * change)
        return math.inf if length else 0.0

    @outlined
    def _loss(self, fit: RidgeFit, theta: Array, intercept: float) -> float:
        """The negative logarithm of the posterior, up to a constant."""
        history, anchor, row = self.history, self.anchor, fit.last_row
        squares = fit.prior.penalty(theta, self.units) + fit.folded.squared_error(theta, intercept)
        total = 0.5 * (squares + anchor.weight * (dot(anchor.row, theta) + intercept - anchor.target) ** 2)
        while row >= history.start:
            share = history.share_left(fit, row)
            if share < _FORGOTTEN:
                break
            score, outcome = dot(history.rows[row], theta) + intercept, history.outcomes[row]
            total += share * loss(fit.link, score, outcome[TOTAL], outcome[WEIGHT])
            row = history.previous[row]
        return total

    @outlined
    def _pooled_mass(self, fits: RidgeFit) -> float:
        total = 0.0
        for arm in range(self.count):
            total += self._at(fits, arm).mass
        return total

    @outlined
    def _pool(self, fits: RidgeFit, variances: Array) -> float:
        """Set `anchor` to the means of all rows, and write their variances. Returns the targets' sum of squares."""
        pooled, offset, squares = self.anchor, self.trial, 0.0
        clear(variances)
        clear(pooled.row)
        pooled.weight = pooled.target = 0.0
        for arm in range(self.count):
            data = self._at(fits, arm).data
            excess, weight = pooled.add(data.means.row, 1.0, data.means.target, data.means.weight, offset)
            squares += weight * excess**2 + dot(data.targets, data.targets) + data.unexplained
            for k in range(data.size):
                variances[k] += weight * offset[k] ** 2
                for j in range(k, data.size):
                    variances[j] += data.root[k, j] ** 2
        for j in range(fits.dim):
            variances[j] /= pooled.weight if pooled.weight > 0.0 else 1.0
        return max(squares, 0.0)

    @outlined
    def _choose_prior(self, fits: RidgeFit) -> float:
        """Λ = λ · diag(units²), and the intercept's prior. Returns the least sum of squares to assume."""
        anchor, units, is_linked = self.anchor, self.units, fits.link != IDENTITY
        squares, mass, weight, freedom = self._pool(fits, self.start), 0.0, 0.0, 0.0
        for arm in range(self.count):
            fit = self._at(fits, arm)
            mass, weight, freedom = mass + fit.mass, weight + fit.weight, freedom + max(fit.mass - 1.0, 0.0)
        # Weights are counts under a link. Without one they are precisions, whose unit must not matter.
        row_weight = 1.0 if is_linked or not weight > 0.0 < mass else min(weight / mass, LIMIT)
        self.columns.take_units(self.start, max(mass, weight) if is_linked else mass, units)
        for j in range(fits.dim):
            units[j] = min(max(units[j] * math.sqrt(row_weight), 1e-120), 1e120)
        self.evidence.begin()
        for arm in range(self.count):
            if self._at(fits, arm).steps:
                self.evidence.add(self._at(fits, arm).data, fits.prior.mean, units, self.matrix)
        assumed = least_squares = NOISE_FLOOR * squares
        if self.is_arms and anchor.weight > 0.0:  # the power leaves rewards that are not like labels alone
            assumed += (
                self.label_noise * squares * self.columns.two_valuedness(anchor.target, squares / anchor.weight) ** 4
            )
        root = math.sqrt(self.evidence.choose(freedom, assumed, is_linked))
        for arm in range(self.count):
            fit = self._at(fits, arm)
            for j in range(fit.dim):
                fit.prior.diagonal[j] = max(root * units[j], math.sqrt(LEAST_REGULARIZATION))
            fit.resume()
        if is_linked:  # rewards that are all 0 would otherwise drag the anchor down without end
            anchor.target *= anchor.weight / (anchor.weight + self.anchor_rows)
        if not self.is_centred:
            anchor.target = dot(anchor.row, fits.prior.mean)
        anchor.weight = self.anchor_rows * row_weight if is_linked or self.is_arms else 0.0
        return least_squares

    @outlined
    def adopt(self, fit: RidgeFit, sibling_fit: RidgeFit) -> None:
        """Give a blank fit the prior of the others."""
        if self.is_auto:
            copy(fit.prior.diagonal, sibling_fit.prior.diagonal)
            fit.resume()
            fit.rebuild(self.seen, self.anchor, 0.0)
