"""The ridge regression that every policy shares."""

import math

import numpy as np

from fastens._runtime import Array, State, compiled, inlined, outlined, require
from fastens.kernels.products import combine, divide, dot, multiply, rescale, rescale_rows
from fastens.kernels.rank_one import (
    factor_inverse,
    multiply_symmetric,
    solve_lower,
    solve_upper,
    update_factors,
    update_inverse,
)
from fastens.kernels.simd import padded
from fastens.policies._pending import PENDING_FROM_DIM, Pending

SOLVERS = ("auto", "sherman-morrison", "cholesky")
_RISK_LIMIT = 1e7  # of trace(V) · max diag(V⁻¹) · √rows, which follows the relative error in units of 2⁻⁵³
_START_AT_ZERO = (
    *("log_det", "potential", "last_variance"),
    *("mass", "energy", "squares", "offset_products", "offset_squares"),
)


class Ridge(State):
    """V = λI + Σ xxᵀ and θ̂. With `pending`, `matrix` holds V⁻¹; once `factored`, the U of V = Uᵀ diag(pivots) U.

    Vectors and both sides of the matrix are padded to a multiple of four, as if by features that are always 0.
    """

    saved = (
        *("factored", "unsafe", "steps", "matrix", "pending", "pivots", "rotated", "theta", "offset_fit"),
        *("trace", "widest", "growth", *_START_AT_ZERO),
    )

    dim: int
    regularization: float
    forgetting: float
    refreshed: int  # how many coordinates get their share of the ridge back in each step
    forced: int
    tracks_gain: int
    factored: int
    unsafe: int
    steps: int
    matrix: Array
    pending: Pending
    pivots: Array
    rotated: Array  # U theta and U offset_fit
    residuals: Array  # of those two fits
    theta: Array
    trace: float
    widest: float  # at least the largest diagonal entry of V⁻¹
    log_det: float  # log(det V / λ^d) is this plus log(growth), which spares a logarithm in each step
    growth: float
    potential: float  # Σ xᵀV⁻¹x, each taken before its update
    mass: float  # the discounted number of rows
    energy: float  # Σ y²
    squares: float  # Σ e² / (1 + xᵀV⁻¹x) over residuals e taken before each update
    offset_fit: Array  # θ̂ for a reward that is always 1, with which rewards can be centred afterwards
    offset_products: float
    offset_squares: float
    gain: Array  # V⁻¹x for the last row, after its update
    last_variance: float
    work: Array

    def __init__(self, dim: int, regularization: float, forgetting: float, solver: str, *, per_arm: bool) -> None:
        size, factored = padded(dim), solver == "cholesky"
        zeros, real = np.zeros(size), np.arange(size) < dim
        # A coordinate waits at most one half-life for its share.
        period = max(1, min(dim, int(math.log(0.5) / math.log(forgetting)))) if forgetting < 1 else 0
        defers = dim >= PENDING_FROM_DIM and solver == "auto" and forgetting == 1 and not per_arm
        super().__init__(
            dim=dim,
            regularization=regularization,
            forgetting=forgetting,
            refreshed=-(-dim // period) if period else 0,
            forced=solver == "sherman-morrison",
            tracks_gain=per_arm,
            factored=factored,
            unsafe=0,
            steps=0,
            trace=dim * regularization,
            widest=1 / regularization,
            growth=1.0,
            **dict.fromkeys(_START_AT_ZERO, 0.0),
            theta=zeros,
            offset_fit=np.zeros(size if per_arm else 0),
            gain=zeros,
            work=zeros,
            rotated=np.zeros((1 + per_arm, size)),
            residuals=np.zeros(2),
            pivots=np.where(real, regularization, 1.0),
            pending=Pending(size * defers),
            matrix=np.diag(np.where(real & (not factored), 1 / regularization, 1.0)),
        )

    def check(self) -> None:
        require(np.isin(self.factored, (0, 1)), "factored")
        require(np.isin(self.unsafe, (0, 1)), "unsafe")
        require(self.theta[..., np.max(self.dim) :] == 0, "the padding of theta")
        require(np.logical_and(self.steps >= 0, self.steps < 2**62), "steps")
        require(self.pivots > 0, "pivots")
        require(np.minimum(self.mass, self.squares) >= 0, "mass or squares")
        require(np.minimum(self.growth, self.trace) > 0, "growth or trace")
        require((np.diagonal(self.matrix, axis1=-2, axis2=-1) > 0).all(axis=-1) | (self.unsafe == 1), "matrix")

    def root(self) -> Array:
        """The upper triangular R with V = RᵀR."""
        ridge = self.copy()
        ridge.factor()
        return (np.sqrt(ridge.pivots)[:, None] * ridge.matrix)[: self.dim, : self.dim]

    @outlined
    def factor(self) -> None:
        """Move from V⁻¹ to Cholesky factors, for good."""
        if not self.factored:
            self.pending.settle(self.matrix)
            factor_inverse(self.matrix, self.pivots, self.work)
            for fit in range(len(self.rotated)):
                multiply(self.matrix, self.offset_fit if fit else self.theta, self.rotated[fit])
            self.factored = 1

    @compiled
    def inverse_is_safe(self, squared_norm: float) -> bool:
        """Whether V⁻¹ would stay accurate through rows with this total squared norm."""
        trace = self.trace + squared_norm
        if (trace * self.widest) ** 2 * (self.mass + 1.0) <= _RISK_LIMIT**2:
            return True
        self.widest = 0.0
        for j in range(self.dim):
            self.widest = max(self.widest, self.matrix[j, j])
        return (trace * self.widest) ** 2 * (self.mass + 1.0) <= _RISK_LIMIT**2

    @compiled
    def update(self, x: Array, reward: float, root_weight: float) -> None:
        """Add a row and its reward, both already multiplied by `root_weight`, which is 0 for a row of the prior."""
        squared_norm = dot(x, x)
        if not (self.factored or self.unsafe or self.inverse_is_safe(squared_norm)):
            if self.forced:
                self.unsafe = 1
            else:
                self.factor()
        if not self.factored:
            self.trace += squared_norm
            if self.pending.rows.size:
                variance = self.pending.update(self.matrix, x, self.gain)
            else:
                variance = update_inverse(self.matrix, x, self.gain)
            self.finish_inverse_update(x, reward, root_weight, variance)
            return
        rescale(self.work, 1.0, x)
        residuals = self.residuals
        residuals[0], residuals[1] = reward, root_weight
        variance = update_factors(self.matrix, self.pivots, self.rotated, self.work, residuals)
        for fit in range(len(self.rotated)):
            solution = self.offset_fit if fit else self.theta
            rescale(solution, 1.0, self.rotated[fit])
            solve_upper(self.matrix, solution)
        if self.tracks_gain:
            self.solve(x, self.gain)
        shrink = 1.0 / math.sqrt(1.0 + variance)
        self._count(reward, shrink * residuals[0], shrink * residuals[1], root_weight, variance)

    @compiled
    def finish_inverse_update(self, x: Array, reward: float, root_weight: float, variance: float) -> None:
        """The rest of an update, once V⁻¹ has lost wwᵀ and `gain` holds that w."""
        shrink = 1.0 / math.sqrt(1.0 + variance)
        residual = reward - dot(x, self.theta)
        rescale(self.gain, shrink, self.gain)
        combine(self.theta, residual, self.gain, self.theta)
        offset_residual = 0.0
        if self.offset_fit.size:
            offset_residual = root_weight - dot(x, self.offset_fit)
            combine(self.offset_fit, offset_residual, self.gain, self.offset_fit)
        self._count(reward, shrink * residual, shrink * offset_residual, root_weight, variance)

    @inlined
    def _count(self, reward: float, error: float, offset_error: float, root_weight: float, variance: float) -> None:
        self.last_variance = variance
        self.growth *= 1.0 + variance
        if self.growth > 1e30:
            self.log_det += math.log(self.growth)
            self.growth = 1.0
        if root_weight > 0.0:
            self.potential += variance
            self.mass += 1.0
            self.energy += reward * reward
            self.squares += error * error
            self.offset_products += error * offset_error
            self.offset_squares += offset_error * offset_error

    @outlined
    def discount(self) -> None:
        """Multiply V by the forgetting factor, ridge and all; `prior_row` gives the ridge back."""
        factor = self.forgetting
        if self.factored:
            for j in range(self.dim):
                self.pivots[j] *= factor
        else:
            rescale_rows(self.matrix[: self.dim], 1.0 / factor)
        self.trace *= factor
        self.widest /= factor
        self.log_det += self.dim * math.log(factor)
        self.mass *= factor
        self.energy *= factor
        self.squares *= factor
        self.offset_products *= factor
        self.offset_squares *= factor

    @inlined
    def prior_row(self, number: int, out: Array) -> None:
        rescale(out, 0.0, out)
        coordinate = (self.steps % self.dim * self.refreshed + number) % self.dim
        out[coordinate] = math.sqrt(self.dim / self.refreshed * (1.0 - self.forgetting) * self.regularization)

    @inlined
    def _multiply(self, vector: Array, out: Array) -> None:
        if self.pending.rows.size:
            self.pending.multiply(self.matrix, vector, out)
        else:
            multiply_symmetric(self.matrix, vector, out)

    @compiled
    def solve(self, vector: Array, out: Array) -> None:
        """out = V⁻¹ vector, where `out` is another array."""
        if not self.factored:
            self._multiply(vector, out)
            return
        rescale(out, 1.0, vector)
        solve_lower(self.matrix, out)
        divide(out, self.pivots)
        solve_upper(self.matrix, out)

    @compiled
    def variance(self, x: Array) -> float:
        """xᵀV⁻¹x."""
        work = self.work
        if not self.factored:
            self._multiply(x, work)
            return max(dot(x, work), 0.0)
        rescale(work, 1.0, x)
        solve_lower(self.matrix, work)
        total = 0.0
        for j in range(self.dim):
            total += work[j] * (work[j] / self.pivots[j])
        return total

    @inlined
    def information(self) -> float:
        """log(det V / λ^d)."""
        return max(self.log_det + math.log(self.growth), 0.0)
