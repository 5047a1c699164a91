"""The choice of λ: a low quantile of its posterior, given the rows of one or more fits.

For rows Z in the prior's units and targets b, the marginal likelihood needs det(I + ZZᵀ/λ) and bᵀ(I + ZZᵀ/λ)⁻¹b. Golub
and Kahan's reflections make Z bidiagonal with b along the first axis, and each λ then costs O(d). Unlike ZZᵀ, that form
keeps what ordinary rows say beside one that is 10⁸ times as long.
"""

import math

import numpy as np

from fastens._runtime import Array, State, compiled, outlined
from fastens.fits._summary import RowSummary
from fastens.kernels import simd
from fastens.kernels.products import clear, combine, copy, dot, rescale

PRIOR_WIDTH = 3.0
"""log λ has a Student-t prior with 3 degrees of freedom and this scale, around a signal as large as the noise."""
QUANTILE = 0.04
"""Of its posterior. A prior on θ that is too narrow keeps actions from being tried, and costs more than a wide one."""

_LOG_GRID = np.arange(-47.5, 8.5, 0.5)
_GRID = np.exp(_LOG_GRID)
_NEGLIGIBLE = 1e-28  # a row of the root whose share of the squares is less is rounding error
_ROUNDING = 1e-14  # of a column's mean, which leaves such errors in its centred values, with a margin of a hundred


class Evidence(State):
    quantile: float
    least: float  # a smaller λ would fit the rewards to the rounding of columns that lie far from 0
    log_prior: Array
    log_dets: Array
    squares: Array  # the least penalised sum of squares, for each λ
    pivots: Array
    products: Array  # of pivots, whose logarithm `log_dets` has yet to take
    reflector: Array
    column: Array
    diagonal: Array  # of the bidiagonal form, squared
    below: Array  # and the entries under those; the first is ‖b‖²

    def __init__(self, dim: int) -> None:
        log_prior = -2 * np.log1p((_LOG_GRID / PRIOR_WIDTH) ** 2 / 3)
        grids = dict.fromkeys(("log_dets", "squares", "pivots", "products"), 0 * _GRID)
        vectors = dict.fromkeys(("reflector", "column", "diagonal", "below"), np.zeros(simd.padded(dim)))
        super().__init__(quantile=QUANTILE, least=0.0, log_prior=log_prior, **grids, **vectors)

    @compiled
    def begin(self) -> None:
        clear(self.log_dets)
        clear(self.squares)
        self.least = 0.0

    @outlined
    def add(self, data: RowSummary, prior_mean: Array, units: Array, rows: Array) -> None:
        """The evidence of a flushed summary, if Λ is λ · diag(units²). `rows` is scratch of the root's shape."""
        column, count, total, unexplained = self.column, 0, 0.0, max(data.unexplained, 0.0)
        for k in range(data.size):
            clear(rows[k])
            for j in range(k, data.size):
                rows[k, j] = data.root[k, j] / units[j]
            total += dot(rows[k], rows[k])
            self.least += data.means.weight * (_ROUNDING * data.means.row[k] / units[k]) ** 2
        for k in range(data.size):
            target = data.targets[k] - dot(data.root[k], prior_mean)
            if dot(rows[k], rows[k]) > _NEGLIGIBLE * total:
                copy(rows[count], rows[k])
                column[count], count = target, count + 1
            else:
                unexplained += target * target
        for k in range(count):
            self.below[k] = self._reflect_rows(rows, k, count)
            self.diagonal[k] = self._reflect_columns(rows, k, count)
        self._add_candidates(count, unexplained)

    @compiled
    def _reflect_rows(self, rows: Array, first: int, count: int) -> float:
        """Send `column`, from `first` on, along that axis. Returns its squared norm."""
        column, image, start, squares = self.column, self.reflector, first & -4, 0.0
        for i in range(first, count):
            squares += column[i] * column[i]
        if squares > 1e-290:
            column[first] += math.copysign(math.sqrt(squares), column[first])
            share = -1.0 / (math.sqrt(squares) * abs(column[first]))
            clear(image)
            for i in range(first, count):
                combine(image[start:], share * column[i], rows[i, start:], image[start:])
            for i in range(first, count):
                combine(rows[i, start:], column[i], image[start:], rows[i, start:])
        return squares

    @compiled
    def _reflect_columns(self, rows: Array, first: int, count: int) -> float:
        """The same for the row `first`. It then takes that column out of the rows below, into `column`."""
        start = first & -4
        reflector = rows[first, start:]
        squares = dot(reflector, reflector)
        if squares > 1e-290:
            reflector[first - start] += math.copysign(math.sqrt(squares), reflector[first - start])
            rescale(reflector, math.sqrt(2.0 / dot(reflector, reflector)), reflector)
            for i in range(first + 1, count):
                combine(rows[i, start:], -dot(reflector, rows[i, start:]), reflector, rows[i, start:])
        for i in range(first + 1, count):
            self.column[i], rows[i, first] = rows[i, first], 0.0
        return squares

    @compiled
    def _add_candidates(self, count: int, unexplained: float) -> None:
        """Eliminate from the last row up, in terms that are all positive. Pivots are over λ."""
        pivots, products = self.pivots, self.products
        for k in range(_GRID.size):
            pivots[k] = products[k] = 1.0
        for j in range(count - 1, -1, -1):  # outermost, as each candidate's pivots are a chain of divisions
            below = self.below[j + 1] if j + 1 < count else 0.0
            for k in range(_GRID.size):
                whole = pivots[k] + below / _GRID[k]
                pivots[k], products[k] = 1.0 + self.diagonal[j] / _GRID[k] * (pivots[k] / whole), products[k] * whole
            if products[0] > 1e150 or j == 0:
                for k in range(_GRID.size):
                    self.log_dets[k] += math.log(products[k] * (pivots[k] if j == 0 else 1.0))
                    products[k] = 1.0
        for k in range(_GRID.size):
            self.squares[k] += unexplained + (self.below[0] / pivots[k] if count else 0.0)

    @outlined
    def choose(self, freedom: float, least_squares: float, knows_noise: bool) -> float:
        """Unless it `knows_noise` to be 1, σ² is profiled out, with these degrees of `freedom`."""
        weights, top, total = self.pivots, -math.inf, 0.0
        for k in range(_GRID.size):
            misfit = self.squares[k] if knows_noise else freedom * math.log(self.squares[k] + least_squares + 1e-300)
            weights[k] = self.log_prior[k] - 0.5 * (misfit + self.log_dets[k])
            if _GRID[k] < min(self.least, _GRID[-1]):
                weights[k] = -math.inf
            top = max(top, weights[k])
        for k in range(_GRID.size):
            weights[k] = math.exp(weights[k] - top) if weights[k] > top - 30.0 else 0.0
            total += weights[k]
        left, k = self.quantile * total, 0
        while k < _GRID.size - 1 and weights[k] < left:
            left, k = left - weights[k], k + 1
        return _GRID[k] * math.exp(0.5 * (left / weights[k] - 0.5)) if weights[k] > 0.0 else 1.0
