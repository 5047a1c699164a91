"""How well each λ would explain the data of one or more fits: their marginal likelihood, with σ² profiled out.

With A = λV⁻¹ and λ' = (1 + δ)λ, the determinant of V gains the factor det(I + δA), and the least sum of squares
gains δλ θ̂ᵀ(I + δA)⁻¹θ̂. Once A is tridiagonal with θ̂ along its last axis, each δ costs O(d).
"""

import math

import numpy as np

from fastens._runtime import Array, State, compiled, inlined, outlined
from fastens.fits._fit import Fit
from fastens.fits._links import IDENTITY
from fastens.fits._prior import DEFAULT_REGULARIZATION, LEAST_REGULARIZATION
from fastens.kernels import simd
from fastens.kernels.outer import add_to_columns
from fastens.kernels.products import clear, combine, copy, dot, largest_magnitude, rescale

# Candidates are λ = 0.2 · mean ‖x‖² · e^q.
_LOWEST_Q, _Q_STEP, _CANDIDATES = -20.0, 0.5, 52
_PENALTY_ABOVE, _PENALTY_BELOW = 1.0, 0.3  # times q² and |q|, against −2 log likelihood
# Below the default λ goes further than the evidence, by this power and to this share: a prior that the first few
# actions make too narrow would keep the others from being tried.
_CAUTION, _MOST_CAUTION = 0.3, 0.5
_LARGEST_FALL = 1e-6  # in one move; lowering λ cancels as many digits
_LEAST_SQUARES = 1e-13  # as a share of the present sum, from which they are found by subtraction


@inlined
def typical_regularization(squared_norm: float) -> float:
    """The default, in the units of rows of this squared norm."""
    return max(DEFAULT_REGULARIZATION * squared_norm, LEAST_REGULARIZATION)


class Evidence(State):
    matrix: Array  # scratch, which others may use between surveys
    deviation: Array  # of θ̂ from the prior mean, which a survey uses up
    pair: Array  # a mirror and its image, whose products a reflection subtracts
    negated: Array  # the same, in the other order
    couplings: Array  # the squares of the off-diagonal of A
    shifts: Array  # δ for each candidate
    pivots: Array
    products: Array  # of pivots, whose logarithm `log_dets` has yet to take
    log_dets: Array
    gains: Array
    regularization: float

    def __init__(self, dim: int, *, surveys: bool) -> None:
        vector, grid = np.zeros(simd.padded(dim)), np.zeros(_CANDIDATES)
        vectors = dict.fromkeys(("deviation", "couplings"), vector)
        vectors |= dict.fromkeys(("pair", "negated"), np.zeros((2, vector.size)))
        grids = dict.fromkeys(("shifts", "pivots", "products", "log_dets", "gains"), grid)
        super().__init__(regularization=0.0, **vectors, **grids, matrix=np.zeros((vector.size * surveys, vector.size)))

    @outlined
    def begin(self, regularization: float, squared_norm: float) -> None:
        self.regularization = regularization
        for k in range(_CANDIDATES):
            candidate = max(
                typical_regularization(squared_norm) * math.exp(_LOWEST_Q + _Q_STEP * k), LEAST_REGULARIZATION
            )
            self.shifts[k] = max(candidate / regularization, _LARGEST_FALL) - 1.0
            self.log_dets[k] = self.gains[k] = 0.0

    @outlined
    def survey(self, fit: Fit) -> None:
        """Add the evidence of a fit whose `deviation` is set."""
        matrix, roots, dim = self.matrix, self.pair[1], fit.dim
        fit.solver.write_inverse(matrix)
        for j in range(dim):
            roots[j] = math.sqrt(self.regularization * fit.prior.shares[j])
        for i in range(dim):
            self.deviation[i] *= roots[i]
            for j in range(dim):
                matrix[i, j] *= roots[i] * roots[j]
        penalty = self._reflect(self.deviation, dim)
        for k in range(dim - 1, 0, -1):
            self.couplings[k] = self._reflect(matrix[k], k)
        shifts, pivots, products = self.shifts, self.pivots, self.products
        for k in range(_CANDIDATES):
            pivots[k] = products[k] = 1.0
        for j in range(dim):  # outermost, as each candidate's pivots are a chain of divisions
            for k in range(_CANDIDATES):
                shift = shifts[k]
                pivot = 1.0 + shift * (matrix[j, j] - shift * self.couplings[j] / pivots[k])
                pivots[k] = pivot = max(pivot, min(1.0 + shift, 1.0))  # as A lies between 0 and I
                products[k] = product = products[k] * (pivot * (1.0 / (1.0 + shift)))
                if not 1e-200 < product < 1e200 or j == dim - 1:
                    self.log_dets[k], products[k] = self.log_dets[k] + math.log(product), 1.0
        for k in range(_CANDIDATES):
            self.gains[k] += shifts[k] * penalty / pivots[k]

    @compiled
    def _reflect(self, vector: Array, length: int) -> float:
        """Householder's reflection of the leading block that sends `vector` along its last axis. Returns ‖vector‖²."""
        size = simd.whole_fours(length)
        matrix, mirror, image = self.matrix, self.pair[0, :size], self.pair[1, :size]
        copy(mirror, vector)
        for j in range(length, size):
            mirror[j] = 0.0
        largest = largest_magnitude(mirror)
        if largest < 1e-150:
            return 0.0
        rescale(mirror, 1.0 / largest, mirror)
        squares = dot(mirror, mirror)
        mirror[length - 1] += math.copysign(math.sqrt(squares), mirror[length - 1])
        rescale(mirror, math.sqrt(2.0 / dot(mirror, mirror)), mirror)
        clear(image)
        for i in range(length):
            image[i] = dot(mirror, matrix[i])
        combine(image, -0.5 * dot(mirror, image), mirror, image)
        rescale(self.negated[0, :size], -1.0, image)
        rescale(self.negated[1, :size], -1.0, mirror)
        add_to_columns(matrix[:size], self.negated, self.pair, size)
        return squares * largest * largest

    @outlined
    def best(self, link: int, objective: float, mass: float, least_variance: float) -> float:
        """The λ to move to. `objective` and `mass` are the totals of the fits' tallies."""
        best, least = self.regularization, math.inf
        for k in range(_CANDIDATES):
            q, misfit = _LOWEST_Q + _Q_STEP * k, self.gains[k]
            if link == IDENTITY:  # otherwise the link fixes the noise
                squares = max(objective + misfit, _LEAST_SQUARES * objective)
                assumed = max(squares, mass * least_variance)
                misfit = mass * (math.log(assumed / objective) + squares / assumed) if objective > 0.0 else 0.0
            cost = misfit + self.log_dets[k] + (_PENALTY_ABOVE * q * q if q > 0.0 else -_PENALTY_BELOW * q)
            if cost < least:
                caution = max(math.exp(_CAUTION * min(q, 0.0)), _MOST_CAUTION)
                best, least = caution * self.regularization * (1.0 + self.shifts[k]), cost
        return max(best, LEAST_REGULARIZATION)
