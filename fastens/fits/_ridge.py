"""The dense ridge fit that the published algorithms explore around."""

import math
from typing import Any, ClassVar

import numpy as np

from fastens._runtime import Array, State, borrow, compiled, inlined, outlined, require
from fastens.fits._base import Fit, Observation
from fastens.fits._links import IDENTITY, LINKS, REWARD_RANGES, Link, implicit_step, linearise
from fastens.fits._prior import Prior
from fastens.fits._solver import Solver, SolverName
from fastens.fits._summary import Means, RowSummary
from fastens.kernels import random, simd
from fastens.kernels.forms import PANEL
from fastens.kernels.products import clear, combine, copy, dot, replace, rescale

_LEAST_VARIANCE = 1e-290  # of a row that can move the fit
_LEAST_LEFT = 1e-6  # a removal that leaves less of something than this share has lost its digits
_CORRECTION_WEIGHT = 1e-8  # of the row that carries a correction into the summary, whose curvature is then negligible


class _Baseline(State):
    """The fit to a reward that is always 1. With it, θ̂ can be had for rewards less any `centre`."""

    saved: ClassVar = {
        "theta": ("baseline_theta", "dim"),
        "rotated": ("baseline_rotated", "dim"),
        "squares": ("centred_squares",),
    }

    dim: int  # 0 if none is kept
    theta: Array
    rotated: Array
    centre: float
    squares: float  # of the errors, each under the centre of its time


class _LatestRow(State):
    """On a fixed set most rows repeat the one before, and V and the members can then take them at far less cost."""

    saved: ClassVar = {"x": ("row", "dim"), "weight": ("row_weight",), "factor": ("row_factor",)}

    dim: int  # 0 if repeats are not looked for
    x: Array
    weight: float
    factor: float  # by which it was multiplied for V; 0 if a row that is not data has come since

    def check(self) -> None:
        require((self.factor >= 0) & (self.factor <= 2 * np.sqrt(abs(self.weight))), "the factor of the latest row")


class RidgeFit(Fit):
    """V = Λ + Σ xxᵀ and θ̂ = V⁻¹(Λ · prior mean + Σ yx).

    With an intercept, x and y are taken less their means. Under a link, each row is the squared error that stands for
    its log-likelihood near the fit. A `Refitter` rebuilds it from `data` when the prior or those linearisations move.
    """

    saved: ClassVar = {
        "theta": ("theta", "dim"),
        "rotated": ("rotated_theta", "dim"),
        "steps": ("row_count",),
        "clock": ("discounted_to",),
        "mass": ("effective_count",),
        "weight": ("weight",),
        "squares": ("squares",),
        "prior_squares": ("prior_squares",),
        "potential": ("potential",),
        "anchor_weight": ("intercept_precision",),
        "reference": ("refit_theta", "linked_dim"),
        "reference_intercept": ("refit_intercept",),
        "centre": ("centre.",),
        "data": ("data.",),
        "folded": ("folded.",),
        "latest": ("latest.",),
        **dict.fromkeys(("solver", "prior", "baseline"), ("",)),
    }

    theta: Array
    rotated: Array  # Uθ̂, once V is factored
    least_reward: float
    greatest_reward: float
    forgetting: float
    clock: int  # the policy's step up to which forgetting has been applied
    has_intercept: int
    has_baseline: int
    anchor_weight: float  # the precision of the intercept's prior
    centre: Means  # of the rows and of that prior, which is a row too; zeros without an intercept
    # Sums over the rows, which are forgotten with them but for `potential`:
    mass: float  # the number of rows of positive weight
    weight: float
    squares: float  # Σ e² / (1 + xᵀV⁻¹x), over residuals e taken before each update
    prior_squares: float  # the same over restored rows of the prior
    potential: float  # Σ xᵀV⁻¹x, each taken before its update
    solver: Solver
    prior: Prior
    baseline: _Baseline
    latest: _LatestRow
    data: RowSummary  # all rows; with a history, as of the last refit
    has_history: int
    folded: RowSummary  # the rows that the history does not hold
    last_row: int  # its latest in the history, or −1
    linked_dim: int  # d under a link, and otherwise 0
    reference: Array  # θ̂ at the last refit
    reference_intercept: float
    work: Array

    def __init__(
        self,
        prior: Prior,
        solver: SolverName,
        link: Link,
        forgetting: float,
        *,
        draws: bool = False,
        has_window: bool = False,
        is_arm: bool = False,
        has_baseline: bool = False,
        is_rebuilt: bool = False,
        **fields: Any,
    ) -> None:
        dim, number, has_history = prior.dim, LINKS.index(link), link != "identity" or has_window
        defers = forgetting == 1 and not (is_arm or has_window)
        matrices, latest_dim = Solver(prior, solver, defers=defers, draws=draws), dim * (defers and not has_history)
        anchor_weight = float(prior.chosen > 0 and (is_arm or number != IDENTITY))  # until the first refit
        solution = np.zeros(simd.padded(dim * has_baseline))
        super().__init__(
            **{"dim": dim, "steps": 0, "clock": 0, "link": number, "forgetting": forgetting, "last_row": -1},
            **dict(zip(("least_reward", "greatest_reward"), REWARD_RANGES[number], strict=True)),
            **dict.fromkeys(("mass", "weight", "squares", "prior_squares", "potential"), 0.0),
            **{"has_intercept": prior.chosen > 0, "anchor_weight": anchor_weight, "has_history": has_history},
            **{"linked_dim": dim * (number != IDENTITY), "reference_intercept": 0.0, "reference": prior.mean},
            has_baseline=has_baseline,
            theta=prior.mean,
            work=np.zeros_like(prior.mean),
            rotated=matrices.matrix @ prior.mean * matrices.factored,
            centre=Means(dim, anchor_weight),
            baseline=_Baseline(dim=dim * has_baseline, centre=0.0, squares=0.0, theta=solution, rotated=solution),
            latest=_LatestRow(dim=latest_dim, x=np.zeros(simd.padded(latest_dim)), weight=0.0, factor=0.0),
            prior=prior,
            solver=matrices,
            data=RowSummary(dim, keeps_root=prior.chosen > 0 or has_history or is_rebuilt),
            folded=RowSummary(dim * has_history, keeps_root=has_history),
            **fields,
        )

    def check(self) -> None:
        require((self.steps >= 0) & (self.steps < 2**62) & (self.clock >= 0), "the count of rows")
        require(np.minimum(self.mass, self.squares) >= 0, "the effective count or the squares")
        require(np.minimum(self.weight, self.anchor_weight) >= 0, "a weight")
        require(self.solver.factored | (1 - self.solver.starts_factored), "is_factored")

    # What explorations and searches read.

    @inlined
    def score(self, x: Array) -> float:
        total = zero = simd.splat(0.0, 4)
        for j in range(0, x.size, 4):
            centred = simd.multiply_add(-1.0, simd.load(zero, self.centre.row, j), simd.load(zero, x, j))
            total = simd.multiply_add(centred, simd.load(zero, self.theta, j), total)
        return simd.total(total) + self.centre.target

    @inlined
    def intercept(self) -> float:
        return self.centre.target - dot(self.centre.row, self.theta)

    @inlined
    def mean_row(self) -> Array:
        """Where the score's error is independent of θ̂'s; zeros without an intercept."""
        return self.centre.row

    @inlined
    def intercept_variance(self) -> float:
        """Of the score at `mean_row`. Before any row, it is taken to be that of one."""
        return 1.0 / self.centre.weight if self.centre.weight > _LEAST_VARIANCE else float(self.has_intercept)

    @compiled
    def variance(self, x: Array) -> float:
        combine(self.work, -1.0, self.centre.row, x)
        return self.solver.variance_of(self.work) + self.intercept_variance()

    @compiled
    def variances(self, panel: Array, out: Array) -> None:
        """`variance` for each column of a panel, which it uses up."""
        zero = simd.splat(0.0, PANEL)
        for j in range(self.dim * self.has_intercept):
            simd.store(panel, (j, 0), simd.add(simd.load(zero, panel, (j, 0)), -self.centre.row[j]))
        self.solver.variances_of(panel, out)
        simd.store(out, 0, simd.add(simd.load(zero, out, 0), self.intercept_variance()))

    @inlined
    def solve(self, vector: Array, out: Array) -> None:
        self.solver.solve(vector, out)

    @inlined
    def solve_rows(self, rows: Array, panel: Array) -> None:
        """Multiply each row by V⁻¹, in place. `panel` is scratch, with a spare row."""
        if self.solver.factored:
            self.solver.solve_rows(rows, panel)
        if not self.solver.factored:
            for number in range(len(rows)):
                copy(self.work, rows[number])
                self.solve(self.work, rows[number])

    @inlined
    def draw(self, stream: Array, out: Array) -> None:
        random.draw_normals(stream, out, self.dim)
        self.colour(out)

    @inlined
    def colour(self, white: Array) -> None:
        """Multiply by a root of V⁻¹, so that the covariance I becomes V⁻¹."""
        self.solver.colour(white)

    @inlined
    def colour_by_prior(self, white: Array) -> None:
        """Multiply by a root of Λ."""
        self.prior.colour(white)

    @inlined
    def write_inverse(self, out: Array) -> None:
        self.solver.write_inverse(out)

    @inlined
    def write_root(self, out: Array) -> None:
        """The upper triangular R with V = RᵀR."""
        self.solver.write_root(out)

    @inlined
    def is_factored(self) -> bool:
        """Whether V is kept as factors, because its inverse would be inaccurate or draws need them."""
        return self.solver.factored == 1

    @inlined
    def is_unsafe(self) -> bool:
        """Whether an inverse that was forced has left its safe range."""
        return self.solver.unsafe == 1

    @inlined
    def gain(self) -> Array:
        """V⁻¹ times the last row, unless V is factored."""
        return self.solver.gain

    @outlined
    def multiply(self, vector: Array) -> None:
        """Multiply by a factored V, in place."""
        unit, rotated = self.solver.matrix, self.work
        self.solver.rotate(vector, rotated)
        clear(vector)
        for j in range(self.dim):
            combine(vector, self.solver.pivots[j] * rotated[j], unit[j], vector)

    @inlined
    def information(self) -> float:
        """log(det V / det Λ)."""
        return self.solver.information()

    @inlined
    def largest_precision(self) -> float:
        """The largest eigenvalue of Λ."""
        return self.prior.largest

    @inlined
    def residual_squares(self) -> float:
        return self.baseline.squares if self.baseline.dim else self.squares

    @inlined
    def noise_variance(self) -> float:
        return 1.0 if self.link != IDENTITY else self.residual_squares() / max(self.mass - self.has_intercept, 1.0)

    @inlined
    def observations(self) -> float:
        """How many it remembers. Under a link, one counts for its curvature, up to 1, as rare clicks say little."""
        return self.mass if self.link == IDENTITY else min(self.weight, self.data.means.weight)

    @inlined
    def prior_variance(self) -> float:
        """The σ² at which a given prior N(mean, σ²Λ⁻¹) is as wide as θ̂ is far from it; 0 if the prior is chosen."""
        return (
            0.0 if self.has_intercept or self.link != IDENTITY else self.prior.penalty(self.theta, self.work) / self.dim
        )

    @inlined
    def centre_on(self, reward: float) -> None:
        """Measure errors from now on as if this had been taken from every reward."""
        self.baseline.centre = reward

    @inlined
    def baseline_theta(self) -> Array:
        """What θ̂ would be if every reward had been 1; empty unless it `has_baseline`."""
        return self.baseline.theta

    # Learning. One of the `describe` methods comes first, then `prepare`, and then `update`.

    @compiled
    def describe(self, seen: Observation, x: Array, reward: float, weight: float) -> tuple[float, float]:
        """A row of data. Returns the target and the weight of the squared error that stands for it."""
        score, target, curvature = self.score(x), reward, weight
        seen.residual = reward - score
        if self.link != IDENTITY:
            target, curvature = self._linearise(seen, x, score, reward, weight)
        latest, before = self.latest, self.latest.factor
        factor = self._describe(seen, x, 1.0, target, curvature)
        if latest.dim:
            if replace(latest.x, x) and weight == latest.weight and before > 0.0:
                # The mean has moved towards x, so x less the mean is shorter than it was, along the same line.
                seen._ratio = before * factor / weight if self.has_intercept else 1.0
            latest.weight, latest.factor = weight, factor
        seen.reward, seen.weight = reward, weight
        if not self.has_history:
            self.data.add(x, 1.0, reward, weight)
        self.steps += 1
        self.mass += weight > 0.0
        self.weight += weight
        return target, curvature

    @outlined
    def _linearise(
        self, seen: Observation, x: Array, score: float, reward: float, weight: float
    ) -> tuple[float, float]:
        """At the score that the row is about to move the fit to, so that no step overshoots."""
        seen.residual = reward - self.mean(x)
        shift = implicit_step(self.link, score, max(weight * self.variance(x), _LEAST_VARIANCE), reward)
        return linearise(self.link, score + shift, weight * reward, weight)

    @outlined
    def describe_merged(self, seen: Observation, x: Array, constant: float, target: float, noise: float) -> None:
        """A made-up row, of several that have the sums of real ones. `count_merged` comes before the first."""
        self._describe(seen, x, constant, target, 1.0)
        seen.reward, seen.weight, seen.residual = target, 1.0, noise
        (self.folded if self.has_history else self.data).add(x, constant, target, 1.0)

    @inlined
    def count_merged(self, steps: int, mass: float, weight: float) -> None:
        self.steps, self.mass, self.weight = self.steps + steps, self.mass + mass, self.weight + weight

    @outlined
    def describe_prior(self, seen: Observation, share: float) -> None:
        """This share of the row of the prior whose turn it is to be restored. A negative one is taken away."""
        prior, row = self.prior, seen._scratch
        reward = prior.write_row(prior.turn, abs(share), row)
        prior.shares[prior.turn] += share
        prior.turn = (prior.turn + 1) % self.dim
        self._describe(seen, row, 0.0, reward, 1.0)
        seen.reward, seen.weight, seen.residual, seen.is_prior = reward, 1.0, reward - dot(row, self.theta), 1

    @inlined
    def _describe(self, seen: Observation, x: Array, constant: float, target: float, weight: float) -> float:
        """Move the means, and set the row that V is to take. Returns the factor that `weight` becomes in it."""
        source = x
        if self.has_intercept:
            source = seen._scratch
            target, weight = self.centre.add(x, constant, target, weight, source)
        factor = 1.0
        if weight != 1.0:
            factor = math.sqrt(abs(weight))
            rescale(seen._scratch, factor, source)
            source = seen._scratch
        borrow(seen, "x", x)
        borrow(seen, "row", source)
        seen._target, seen._constant, seen.is_prior = factor * target, factor * constant, 0
        seen._ratio = self.latest.factor = 0.0
        return factor

    @inlined
    def prepare(self, seen: Observation) -> bool:
        """Returns whether V has had to be factored for this row."""
        if not self.solver.must_factor(seen.row, self.mass):
            return False
        self.factor()
        return True

    @outlined
    def factor(self) -> None:
        self.solver.factor()
        self._rotate()

    @outlined
    def _rotate(self) -> None:
        self.solver.rotate(self.theta, self.rotated)
        if self.baseline.dim:
            self.solver.rotate(self.baseline.theta, self.baseline.rotated)

    @inlined
    def update(self, seen: Observation) -> None:
        self._add(seen, 1.0)
        if not seen.is_prior:
            self.potential += self.solver.variance

    @outlined
    def _add(self, seen: Observation, sign: float) -> None:
        solver, baseline = self.solver, self.baseline
        solver.add(seen.row, sign, seen._ratio)
        error, share = solver.follow(self.theta, self.rotated, seen.row, seen._target), sign * solver.shrink
        if seen.is_prior:
            self.prior_squares += share * error * error
        else:
            self.squares += share * error * error
        if baseline.dim:
            error -= baseline.centre * solver.follow(baseline.theta, baseline.rotated, seen.row, seen._constant)
            baseline.squares = max(baseline.squares + share * error * error * (1 - seen.is_prior), 0.0)
        if solver.factored:
            copy(self.theta, self.rotated)
            copy(baseline.theta, baseline.rotated)
            solver.substitute(self.theta, baseline.theta if baseline.dim else self.theta)

    @outlined
    def remove(self, seen: Observation, x: Array, target: float, curvature: float, weight: float, mass: float) -> bool:
        """Take back a row. False if too few digits would be left, and the fit must be rebuilt."""
        self.mass, self.weight = max(self.mass - mass, 0.0), max(self.weight - weight, 0.0)
        if not curvature * self.variance(x) < 1.0 - _LEAST_LEFT:
            return False
        squares = self.squares
        self._describe(seen, x, 1.0, target, -curvature)
        self._add(seen, -1.0)
        return self.squares >= _LEAST_LEFT * squares

    @outlined
    def correct(self, seen: Observation, x: Array, old: float, new: float, weight: float) -> bool:
        """Replace the reward of a row that was learnt, leaving V as it is. False if the fit must be rebuilt instead."""
        change, score, direction, baseline = weight * (new - old), self.score(x), seen._scratch, self.baseline
        shift = change * self.variance(x)
        if self.link != IDENTITY and abs(shift) > 1.0:  # a link's curvature does not hold so far
            return False
        squares = change * (new + old - 2.0 * score - shift)
        combine(self.work, -1.0, self.centre.row, x)
        self.solve(self.work, direction)
        if baseline.dim:
            offset = baseline.centre * (1.0 - dot(x, baseline.theta))
            baseline.squares = max(baseline.squares + squares - 2.0 * change * offset, 0.0)
        combine(self.theta, change, direction, self.theta)
        if self.solver.factored:
            self.solver.rotate(direction, self.work)
            combine(self.rotated, change, self.work, self.rotated)
        self.centre.target += change * self.intercept_variance()
        self.squares = max(self.squares + squares, 0.0)
        if self.data.size and not self.has_history:
            self.data.add(x, 1.0, old + (new - old) / _CORRECTION_WEIGHT, _CORRECTION_WEIGHT * weight)
            self.data.unexplained -= change * (new - old) * (1.0 / _CORRECTION_WEIGHT - 1.0)
        elif self.data.means.weight > 0.0:
            self.data.means.target += change / self.data.means.weight
        return True

    @outlined
    def discount(self, factor: float) -> None:
        """The prior's rows lose weight too, until `describe_prior` restores them."""
        self.solver.discount(factor)
        (self.folded if self.has_history else self.data).discount(factor)
        rescale(self.prior.shares, factor, self.prior.shares)
        self.centre.weight = max(factor * self.centre.weight, self.anchor_weight)
        self.mass, self.weight = factor * self.mass, factor * self.weight
        self.squares, self.prior_squares = factor * self.squares, factor * self.prior_squares
        self.baseline.squares *= factor

    @inlined
    def rows_to_restore(self, steps: int) -> int:
        """Of the prior, after forgetting for this many steps, so that each has its turn within a half-life."""
        return int(min(math.ceil(float(steps) * self.dim / self.prior.half_life), self.dim))

    @outlined
    def level_prior(self, seen: Observation) -> None:
        """Give each row of the prior a share of exactly 1 in a factored V."""
        for _ in range(self.dim):
            share = 1.0 - self.prior.shares[self.prior.turn]
            self.describe_prior(seen, share)
            self._add(seen, math.copysign(1.0, share))

    @outlined
    def rebuild(self, seen: Observation, anchor: Means, least_squares: float) -> None:
        """Start again from the prior, with `anchor` as that of the intercept, and learn from a flushed `data`."""
        prior, data, centre = self.prior, self.data, self.centre
        self.solver.reset(prior)
        copy(self.theta, prior.mean)
        clear(self.baseline.theta)
        self._rotate()
        for j in range(self.dim):
            prior.shares[j] = 1.0
        if self.has_intercept:
            copy(centre.row, anchor.row)
            centre.target, centre.weight, self.anchor_weight = anchor.target, anchor.weight, anchor.weight
            if not anchor.weight > 0.0:  # so that the mean is copied exactly
                clear(centre.row)
                centre.target = 0.0
        self.squares = self.baseline.squares = max(data.unexplained, 0.0) + least_squares
        self.prior_squares = 0.0
        for k in range(-1, self.dim):
            if k < 0:
                self._describe(seen, data.means.row, 1.0, data.means.target, data.means.weight)
            else:
                self._describe(seen, data.root[k], 0.0, data.targets[k], 1.0)
            if self.solver.squared_norm(seen.row) == 0.0:
                self.squares += seen._target**2
                continue
            self.prepare(seen)
            self._add(seen, 1.0)
        copy(self.reference, self.theta)
        self.reference_intercept = self.intercept()

    @outlined
    def move_to(self, theta: Array, intercept: float) -> None:
        """Put the mean somewhere else, and leave V as it is."""
        copy(self.theta, theta)
        self._rotate()
        self.centre.target = intercept + dot(self.centre.row, theta)

    @inlined
    def settle(self) -> int:
        """Bring the saved fields up to date. Returns a number that settles their shapes."""
        if self.solver.pending.is_stale:
            self.solver.pending.mirror(self.solver.matrix)
        return self.solver.pending.count

    @compiled
    def resume(self) -> None:
        """Rebuild what follows from the saved fields, or from a prior that has been chosen anew."""
        prior = self.prior
        self.solver.take_units(prior)
        for j in range(prior.chosen):
            prior.largest = max(prior.largest * (j > 0), prior.diagonal[j] ** 2)

    # For Python.

    def root(self) -> Array:
        """The upper triangular R with V = RᵀR."""
        self.write_root(out := np.zeros_like(self.solver.matrix))
        return out[: self.dim, : self.dim]

    def covariance(self) -> Array:
        self.write_inverse(inverse := np.zeros_like(self.solver.matrix))
        return (inverse + inverse.T)[: self.dim, : self.dim] / 2

    def prior_precisions(self) -> Array:
        """The diagonal of a diagonal Λ."""
        return self.prior.diagonal[: self.dim] ** 2

    def data_rows(self) -> tuple[Array, Array, float]:
        """Rows (x, 1, y) to add and to take away, which give the data's Gram matrix, and the least prior among them.

        Under a link, that leaves out the rows of the history.
        """
        dim, data, prior = self.dim, self.data if self.link == IDENTITY else self.folded, self.prior
        mean = math.sqrt(data.means.weight) * np.r_[data.means.row[:dim], 1.0, data.means.target]
        last = np.eye(1, dim + 2, dim + 1)
        if data.size:
            rest = math.sqrt(abs(data.unexplained)) * last
            added = np.vstack([mean, np.insert(data.centred_rows(), dim, 0.0, axis=1), rest * (data.unexplained > 0)])
            return added, rest * (data.unexplained < 0), 0.0
        root, held = self.root(), np.sqrt(prior.shares[:dim, None]) * prior.root()
        # With factors, a product with θ̂ would cancel what `rotated` has kept.
        is_factored, zeros = self.solver.factored, np.zeros(dim)
        targets = np.sqrt(self.solver.pivots[:dim]) * self.rotated[:dim] if is_factored else root @ self.theta[:dim]
        rest = math.sqrt(max(self.squares + self.prior_squares, 0.0)) * last
        added = np.vstack([np.column_stack([root, zeros, targets]), rest, mean])
        taken = np.vstack([np.column_stack([held, zeros, held @ prior.mean[:dim]]), mean * (np.arange(dim + 2) != dim)])
        return added, taken, float(np.square(held.diagonal()).min())
