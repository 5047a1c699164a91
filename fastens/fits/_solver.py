"""The matrix V of a least-squares fit, kept as its inverse while that is accurate and as Cholesky factors after."""

import math
from typing import ClassVar, Literal, get_args

import numpy as np

from fastens._runtime import Array, State, compiled, inlined, outlined, require
from fastens.fits._pending import Pending
from fastens.fits._prior import Prior
from fastens.kernels import simd
from fastens.kernels.factors import (
    apply_rotations,
    divide_by_roots,
    factor_inverse,
    solve_lower,
    solve_upper,
    update_factors,
)
from fastens.kernels.forms import PANEL, inverse_forms, put_column, solve_panel, subtract_squares, symmetric_forms
from fastens.kernels.products import clear, combine, copy, divide, dot, multiply, rescale

SolverName = Literal["auto", "sherman-morrison", "cholesky", "diagonal"]
SOLVERS = get_args(SolverName)
_RISK_LIMIT = 1e7  # of trace(V) · max diag(V⁻¹) · √rows, which follows the relative error in units of 2⁻⁵³
_LARGEST_GROWTH = 1e30


@inlined
def _is_small_risk(condition: float, rows: float) -> bool:
    return condition * condition * (rows + 1.0) <= _RISK_LIMIT * _RISK_LIMIT


class Solver(State):
    """With `pending`, `matrix` holds V⁻¹; once `factored`, the U of V = Uᵀ diag(pivots) U.

    Vectors and both sides of the matrix are padded to a multiple of four, as if by features that are always 0.
    """

    saved: ClassVar = {
        "matrix": ("inverse_or_factor", "dim", "dim"),
        "pivots": ("pivots", "dim"),
        "pending": ("",),
        "factored": ("is_factored",),
        "unsafe": ("is_unsafe",),
        "trace": ("trace",),
        "widest": ("widest",),
        "log_det": ("log_det",),
        "growth": ("det_factor",),
    }

    dim: int
    forced: int  # to keep the inverse
    starts_factored: int
    factored: int
    unsafe: int
    matrix: Array
    pivots: Array
    pending: Pending
    units: Array  # in which the columns are measured for `trace` and `widest`, squared and inverted
    trace: float
    widest: float  # at least the largest diagonal entry of V⁻¹; both only for as long as they decide anything
    log_det: float  # log(det V / det Λ) is this plus log(growth), which spares a logarithm in each step
    growth: float
    variance: float  # xᵀV⁻¹x for the last row, before it was added
    shrink: float  # 1 / (1 ± variance)
    gain: Array  # ±V⁻¹x for the last row, after it was added to the inverse
    rotations: Array  # the rotations that added it to the factors
    work: Array
    spare: Array  # for the factors of an inverse that is forced, if draws need them

    def __init__(self, prior: Prior, name: SolverName, *, defers: bool, draws: bool) -> None:
        dim, forced, root = prior.dim, name == "sherman-morrison", prior.root()
        inverse_root = np.linalg.inv(root) if len(prior.rows) else np.diag(1 / root.diagonal())
        inverse = inverse_root @ inverse_root.T if len(prior.rows) else np.square(inverse_root)
        trace, widest = float(np.square(root).sum()), float(inverse.diagonal().max())
        factored = name == "cholesky" or (not forced and (draws or trace * widest > _RISK_LIMIT))
        size = simd.padded(dim)
        matrix, pivots = np.eye(size), np.ones(size)
        matrix[:dim, :dim] = root / root.diagonal()[:, None] if factored else (inverse + inverse.T) / 2
        pivots[:dim] = root.diagonal() ** 2
        super().__init__(
            **{"dim": dim, "forced": forced, "starts_factored": factored, "factored": factored, "unsafe": 0},
            **{"trace": trace, "widest": widest, "log_det": 0.0, "growth": 1.0, "variance": 0.0, "shrink": 1.0},
            gain=np.zeros(size),
            work=np.zeros(size),
            units=np.ones(size),
            pivots=pivots,
            rotations=np.zeros((3, size)),
            pending=Pending(dim, defers=defers and name == "auto" and not factored),
            spare=np.zeros((size * (draws and forced), size)),
            matrix=matrix,
        )

    def check(self) -> None:
        require(np.isin(self.factored, (0, 1)), "factored")
        require(np.isin(self.unsafe, (0, 1)), "unsafe")
        require(self.pivots > 0, "pivots")
        require(np.minimum(self.growth, self.trace) > 0, "growth or trace")
        require((np.diagonal(self.matrix, axis1=-2, axis2=-1) > 0).all(axis=-1) | (self.unsafe == 1), "matrix")
        try:
            np.linalg.cholesky(self.pending.subtracted_from(self.matrix)[np.equal(self.factored + self.unsafe, 0)])
        except np.linalg.LinAlgError:
            raise ValueError("matrix is not positive definite") from None

    @outlined
    def reset(self, prior: Prior) -> None:
        """V = Λ."""
        matrix = self.matrix
        self.factored = self.starts_factored or len(prior.rows) > 0
        self.unsafe = 0
        self.pending.clear()
        self.trace = self.widest = self.log_det = 0.0
        self.growth = 1.0
        self.take_units(prior)
        for j in range(self.dim):
            self.pivots[j] = precision = prior.diagonal[j] ** 2
            clear(matrix[j])
            prior.add_row(j, 1.0 / prior.diagonal[j], matrix[j])
            matrix[j, j] = 1.0 if self.factored else 1.0 / precision
            self.trace += precision * self.units[j]
        self.measure()

    @compiled
    def take_units(self, prior: Prior) -> None:
        """A prior that is chosen from the data gives each column's unit, which then has no say in `is_safe`."""
        for j in range(prior.chosen):
            self.units[j] = 1.0 / prior.diagonal[j] ** 2

    @inlined
    def squared_norm(self, row: Array) -> float:
        total = zero = simd.splat(0.0, 4)
        for j in range(0, row.size, 4):
            part = simd.load(zero, row, j)
            total = simd.multiply_add(simd.multiply(part, part), simd.load(zero, self.units, j), total)
        return simd.total(total)

    @compiled
    def is_safe(self, squares: float, rows: float) -> bool:
        """Whether V⁻¹ would stay accurate through a row of this squared norm."""
        if not _is_small_risk((self.trace + squares) * self.widest, rows):
            self.measure()
        return _is_small_risk((self.trace + squares) * self.widest, rows)

    @outlined
    def measure(self) -> None:
        self.pending.close(self.matrix)  # the heavier a waiting row grows, the more digits its subtraction cancels
        self.widest = 0.0
        for j in range(self.dim):
            self.widest = max(self.widest, self.matrix[j, j] / self.units[j])

    @inlined
    def must_factor(self, row: Array, rows: float) -> bool:
        """Call it before each `add`."""
        if self.factored or self.unsafe:
            return False
        squares = self.squared_norm(row)
        if self.is_safe(squares, rows):
            self.trace += squares
            return False
        self.unsafe = self.forced
        return not self.forced

    @outlined
    def factor(self) -> None:
        """Move from V⁻¹ to the factors, for good. Each solution must then be `rotate`d."""
        self.pending.settle(self.matrix)
        factor_inverse(self.matrix, self.pivots, self.work)
        self.factored = 1

    @inlined
    def rotate(self, solution: Array, rotated: Array) -> None:
        multiply(self.matrix, solution, rotated)

    @compiled
    def add(self, row: Array, sign: float, ratio: float) -> None:
        """V += sign · row rowᵀ, for a row that is `ratio` times the last unless that is 0. Solutions must `follow`."""
        if self.factored:
            variance = self._rotate_in(row, sign)
        else:
            variance = self.pending.add(self.matrix, row, sign, ratio, self.gain)
        growth = 1.0 + sign * variance
        self.variance, self.shrink = variance, 1.0 / growth
        if sign < 0.0 and not self.factored:
            self.trace = max(self.trace - self.squared_norm(row), 1e-9 * self.trace)
            self.widest /= growth
        self.growth *= growth
        if not 1.0 / _LARGEST_GROWTH < self.growth < _LARGEST_GROWTH:
            self.log_det += math.log(self.growth)
            self.growth = 1.0

    @outlined
    def _rotate_in(self, row: Array, sign: float) -> float:
        copy(self.work, row)
        return update_factors(self.matrix, self.pivots, self.work, sign, self.rotations, self.work[:0])

    @compiled
    def follow(self, solution: Array, rotated: Array, row: Array, target: float) -> float:
        """Refit to the last row. Returns its residual: the least sum of squares gains `shrink` times its square.

        Once V is factored only `rotated` moves, and the solution is to be had from it by `substitute`.
        """
        if self.factored:
            residual = apply_rotations(self.rotations, rotated, target)
        else:
            residual = target - dot(row, solution)
            combine(solution, residual, self.gain, solution)
        return residual

    @outlined
    def discount(self, factor: float) -> None:
        """V *= factor, which leaves solutions as they are."""
        if self.factored:
            for j in range(self.dim):
                self.pivots[j] *= factor
        else:
            self.pending.rescale(self.matrix, 1.0 / factor)
            if not self.unsafe:
                self.trace, self.widest = self.trace * factor, self.widest / factor
        self.log_det += self.dim * math.log(factor)

    @inlined
    def information(self) -> float:
        """log(det V / det Λ)."""
        return max(self.log_det + math.log(self.growth), 0.0)

    @outlined
    def substitute(self, x: Array, y: Array) -> None:
        """Multiply two vectors by U⁻¹ in one pass. They may be one array."""
        solve_upper(self.matrix, x, y)

    @outlined
    def solve_halfway(self, vector: Array, out: Array) -> None:
        """out = D⁻¹U⁻ᵀ vector."""
        copy(out, vector)
        solve_lower(self.matrix, out)
        divide(out, self.pivots)

    @compiled
    def solve(self, vector: Array, out: Array) -> None:
        """out = V⁻¹ vector, where `out` is another array."""
        if self.factored:
            self.solve_halfway(vector, out)
            self.substitute(out, out)
        else:
            self.pending.multiply(self.matrix, vector, out)

    @outlined
    def solve_rows(self, rows: Array, panel: Array) -> None:
        """Multiply each row by a factored V⁻¹, in place. `panel` is scratch, with a spare row."""
        for first in range(0, len(rows), PANEL):
            for lane in range(PANEL):
                put_column(panel, lane, rows[min(first + lane, len(rows) - 1)])
            solve_panel(self.matrix, self.pivots, panel, panel[-1])
            for lane in range(min(PANEL, len(rows) - first)):
                for j in range(rows.shape[1]):
                    rows[first + lane, j] = panel[j, lane]

    @compiled
    def variance_of(self, x: Array) -> float:
        work = self.work
        if not self.factored:
            self.solve(x, work)
            return max(dot(x, work), 0.0)
        self.solve_halfway(x, work)
        total = 0.0
        for j in range(self.dim):
            total += work[j] * (work[j] * self.pivots[j])
        return total

    @inlined
    def variances_of(self, panel: Array, out: Array) -> None:
        """For each column of a panel, which it uses up."""
        if self.factored:
            inverse_forms(self.matrix, self.pivots, panel, out)
        else:
            pending = self.pending
            symmetric_forms(self.matrix, panel, out)
            for k in range(pending.count):
                subtract_squares(1.0, pending.rows[k], panel, out)
            subtract_squares(pending.coefficient(), pending.direction, panel, out)

    @inlined
    def colour(self, white: Array) -> None:
        """Multiply by a root of V⁻¹, so that covariance I becomes V⁻¹."""
        if self.factored:
            divide_by_roots(white, self.pivots)
            self.substitute(white, white)
        else:
            self._colour_by_inverse(white)

    @outlined
    def _colour_by_inverse(self, white: Array) -> None:
        if len(self.spare) == 0:
            raise ValueError("to draw from the fit, an exploration must set needs_factors = True")
        self._factor_into(self.spare)
        divide_by_roots(white, self.gain)
        solve_upper(self.spare, white, white)

    @outlined
    def write_inverse(self, out: Array) -> None:
        if not self.factored:
            self.pending.write(self.matrix, out)
            return
        for j in range(len(out)):
            clear(self.work)
            self.work[j] = 1.0
            self.solve(self.work, out[j])

    @outlined
    def write_root(self, out: Array) -> None:
        """The upper triangular R with V = RᵀR."""
        unit, pivots = self.matrix, self.pivots
        if not self.factored:
            self._factor_into(out)
            unit, pivots = out, self.gain
        for j in range(len(out)):
            rescale(out[j], math.sqrt(pivots[j]), unit[j])

    @outlined
    def _factor_into(self, unit: Array) -> None:
        """The pivots go to `gain`, so this must not come between `add` and those who follow it."""
        self.write_inverse(unit)
        factor_inverse(unit, self.gain, self.work)
