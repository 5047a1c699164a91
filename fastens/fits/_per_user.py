"""One θ for each user, drawn around a common one: θ_u = β + δ_u, where δ_u has the diagonal precision Λ₁.

Given β, a user's fit is a ridge fit with the prior mean β. Its prediction for a row x is linear in β, with the factor
z = Λ₁V_u⁻¹x, and errs with the variance 1 + xᵀV_u⁻¹x. So β is exact if it learns the row z with the inverse of that as
its weight. With an intercept, a user also has a level of their own: a score at the mean of all rows, near the common.
"""

import math
from typing import Any, ClassVar

import numpy as np

from fastens._runtime import Array, compiled, inlined, outlined, overwrite, require
from fastens.fits._base import Observation
from fastens.fits._evidence import Evidence
from fastens.fits._prior import LEAST_REGULARIZATION, Prior
from fastens.fits._refit import NOISE_FLOOR, Refitter
from fastens.fits._ridge import RidgeFit
from fastens.fits._summary import Means, RowSummary
from fastens.kernels.products import clear, combine, copy, dot, rescale

USER_QUANTILE = 0.2
"""Of the posteriors of the precisions of tastes and levels. Users who are taken to be alike seldom show otherwise."""
_USERS_CONSULTED = 4096  # for those precisions, evenly spaced, beside all who have more rows than features

# A user's sums are one vector: these numbers, the means of (x, y), and the triangular root of the centred (x, y).
# The rows of that root from `_DEPTH` on are zeros.
_ROWS, _WEIGHT, _DEPTH, _UNEXPLAINED, _MEANS = range(5)


class PerUserFit(RidgeFit):
    """The fit of the user in `focus`, given the common fit. Users keep only their sums, which no prior has entered.

    Its scores are in the rewards' own terms. The common fit learns rewards less `origin`, so that equal ones are exact.
    """

    saved: ClassVar = {
        "prior.diagonal": ("prior_roots", "dim"),
        "anchor": ("level_prior.",),
        "origin": ("reward_origin",),
        "pooled": ("pooled.",),
        "scatter": ("pooled.squares", "dim"),
        "reward_scatter": ("pooled.reward_squares",),
        "departed": ("removed.",),
    }

    anchor: Means  # the row at which levels are measured, and their precision; zeros without an intercept
    origin: float
    pooled: Means  # of all rows, and their sums of squares about those means
    scatter: Array
    reward_scatter: float
    departed: RowSummary  # what users who were removed had taught the common fit
    evidence: Evidence
    seen: Observation
    common_row: Array  # a row for the common fit
    row: Array
    entering: Array  # (x, y) on its way into a root

    def __init__(self, common: RidgeFit) -> None:
        dim, vector = common.dim, np.zeros_like(common.theta)
        prior = Prior(dim, "auto" if common.has_intercept else np.square(common.prior.root()).sum(axis=0), None, 1.0)
        fields: dict[str, Any] = dict.fromkeys(("scatter", "common_row", "row"), vector) | {
            "entering": np.zeros(dim + 1)
        }
        fields |= {"anchor": Means(dim, float(common.has_intercept)), "origin": 0.0, "reward_scatter": 0.0}
        fields |= {"pooled": Means(dim), "departed": RowSummary(dim, keeps_root=True), "seen": Observation(dim)}
        super().__init__(prior, "cholesky", "identity", 1.0, is_rebuilt=True, evidence=Evidence(dim), **fields)
        self.evidence.quantile = USER_QUANTILE

    def check(self) -> None:
        require(self.prior.diagonal[: self.dim] > 0, "the users' precision")
        require((self.anchor.weight > 0) == self.has_intercept, "the precision of users' levels")
        require(np.minimum(self.scatter, self.reward_scatter) >= 0, "a sum of squares")

    def new_sums(self, users: int) -> Array:
        return np.zeros((users, _MEANS + (self.dim + 1) * (self.dim + 4) // 2 - 1))

    def check_sums(self, sums: Array) -> None:
        require((sums[:, _ROWS : _WEIGHT + 1] >= 0) & (sums[:, _ROWS, None] < 2**62), "a user's count or weight")
        require(np.isin(sums[:, _DEPTH], range(self.dim + 1)), "the depth of a user's root")

    # One user's fit.

    @compiled
    def focus(self, common: RidgeFit, sums: Array) -> None:
        self._start(common)
        for k in range(int(sums[_DEPTH]) + 1):
            constant, target, weight = self._read(sums, k)
            if weight > 0.0:
                self._take(self.row, constant, target, weight)
        copy(self.theta, self.rotated)
        self.solver.substitute(self.theta, self.theta)
        self.mass = sums[_ROWS]

    @compiled
    def _start(self, common: RidgeFit) -> None:
        self.solver.reset(self.prior)
        copy(self.rotated, common.theta)
        copy(self.centre.row, self.anchor.row)
        self.centre.weight, self.centre.target = self.anchor.weight, self.origin + common.score(self.anchor.row)

    @inlined
    def _read(self, sums: Array, k: int) -> tuple[float, float, float]:
        """Row k of a user's root, or after the last their mean, into `row`. Returns its constant, target and weight."""
        dim, is_mean = self.dim, k == sums[_DEPTH]
        first, start = (0, _MEANS) if is_mean else (k, _MEANS + (k + 1) * (dim + 1) - k * (k + 1) // 2)
        weight = sums[_WEIGHT] if is_mean else 1.0 * (sums[start + first] != 0.0)
        clear(self.row)
        for j in range(first, dim):
            self.row[j] = sums[start + j]
        return 1.0 * is_mean, sums[start + dim], weight

    @compiled
    def _take(self, x: Array, constant: float, target: float, weight: float) -> float:
        """Returns the row's error over its sd. It leaves `theta` behind."""
        seen = self.seen
        self._describe(seen, x, constant, target, weight)
        self.solver.add(seen.row, 1.0, 0.0)
        residual = self.solver.follow(self.theta, self.rotated, seen.row, seen._target)
        return residual * math.sqrt(self.solver.shrink)

    @compiled
    def find_common_row(self, x: Array, constant: float) -> tuple[float, float]:
        """Write the row z to `common_row`. Returns its constant, and the variance of the score of x given β."""
        common_row, work, roots = self.common_row, self.work, self.prior.diagonal
        combine(work, -constant, self.centre.row, x)
        self.solve(work, common_row)
        level = constant * self.intercept_variance()
        variance = max(dot(work, common_row), 0.0) + constant * level
        combine(work, -1.0, self.centre.row, self.anchor.row)
        constant = self.anchor.weight * (level + dot(work, common_row))
        for j in range(self.dim):
            common_row[j] = roots[j] * (roots[j] * common_row[j]) + constant * self.anchor.row[j]
        return constant, variance

    @compiled
    def variance_parts(self, common: RidgeFit, x: Array) -> tuple[float, float]:
        """Of the score of x: what comes from the doubt about β, and the rest."""
        constant, variance = self.find_common_row(x, 1.0)
        combine(self.work, -constant, common.centre.row, self.common_row)
        return common.solver.variance_of(self.work) + constant * constant * common.intercept_variance(), variance

    @compiled
    def map_deviation(self, common: RidgeFit, deviation: Array) -> None:
        """Turn a deviation of β into what it does to the user's θ̂."""
        work, roots = self.work, self.prior.diagonal
        combine(work, -1.0, common.centre.row, self.anchor.row)
        pull = self.anchor.weight * dot(work, deviation)
        for j in range(self.dim):
            work[j] = roots[j] * (roots[j] * deviation[j]) + pull * (self.anchor.row[j] - self.centre.row[j])
        self.solve(work, deviation)

    # Learning.

    @compiled
    def marginalise(
        self, common: RidgeFit, x: Array, constant: float, target: float, weight: float
    ) -> tuple[float, float]:
        """Take a row, and write what it teaches β to `common_row`. Returns that row's constant and target."""
        share, variance = self.find_common_row(x, constant)
        factor = math.sqrt(weight / (1.0 + weight * variance))
        rescale(self.common_row, factor, self.common_row)
        combine(self.work, -factor * share, common.centre.row, self.common_row)
        expected = dot(self.work, common.theta) + factor * share * common.centre.target
        return factor * share, expected + self._take(x, constant, target, weight)

    @compiled
    def record(self, sums: Array, x: Array, reward: float, weight: float) -> None:
        """Add a row of positive weight to a user's sums. Givens's rotations leave n rows a root with n − 1."""
        dim, row, total = self.dim, self.entering, sums[_WEIGHT] + weight
        excess, centred = self.pooled.add(x, 1.0, reward, weight, self.work)
        self.reward_scatter += centred * excess**2
        for j in range(dim):
            self.scatter[j] += centred * self.work[j] ** 2
        share = weight / total
        factor = math.sqrt(share * sums[_WEIGHT])
        for j in range(dim + 1):
            excess = (x[j] if j < dim else reward) - sums[_MEANS + j]
            sums[_MEANS + j] += share * excess
            row[j] = factor * excess
        start = _MEANS
        for k in range(dim):
            start += dim + 1 - k
            if row[k] != 0.0:
                old, sums[_DEPTH] = sums[start : start + dim + 1], max(sums[_DEPTH], k + 1.0)
                length = math.hypot(old[k], row[k])
                cosine, sine = old[k] / length, row[k] / length
                for j in range(k, dim + 1):
                    old[j], row[j] = cosine * old[j] + sine * row[j], cosine * row[j] - sine * old[j]
        sums[_ROWS] += 1.0
        sums[_WEIGHT] = total
        sums[_UNEXPLAINED] += row[dim] ** 2

    @outlined
    def summarise(self, common: RidgeFit, sums: Array, out: RowSummary) -> None:
        """Add all that a user teaches the common fit to `out`."""
        self._start(common)
        for k in range(int(sums[_DEPTH]) + 1):
            constant, target, weight = self._read(sums, k)
            if weight > 0.0:
                constant, target = self.marginalise(common, self.row, constant, target, weight)
                out.add(self.common_row, constant, target, 1.0)
        out.unexplained += sums[_UNEXPLAINED]

    # Choosing the precisions.

    @outlined
    def relearn(self, common: RidgeFit, users: Array, refitter: Refitter) -> None:
        """Choose how far users differ, and write the common fit's `data` anew, for `refitter` to rebuild it from."""
        if self.pooled.weight > 0.0:
            row_weight = common.weight / common.mass
            self._take_units(common, refitter, row_weight)
            root = math.sqrt(self._choose(common, users, refitter, 0.0))
            for j in range(self.dim):
                self.prior.diagonal[j] = max(root * refitter.units[j], math.sqrt(LEAST_REGULARIZATION))
            if self.has_intercept:
                self.anchor.weight = row_weight * self._choose(common, users, refitter, row_weight)
        overwrite(common.data, self.departed)
        for user in range(len(users)):
            self.summarise(common, users[user], common.data)

    @inlined
    def _take_units(self, common: RidgeFit, refitter: Refitter, row_weight: float) -> None:
        """Those of the automatic prior; or those of the given one, times what gives rows a mean squared length of 1."""
        units, variances, roots, length = refitter.units, self.row, self.prior.diagonal, 0.0
        rescale(variances, 1.0 / self.pooled.weight, self.scatter)
        if self.has_intercept:
            copy(self.anchor.row, self.pooled.row)
            refitter.columns.take_units(variances, common.mass, units)
            length = 1.0
        else:
            copy(units, roots)
            for j in range(self.dim):
                length += (variances[j] + self.pooled.row[j] ** 2) / roots[j] ** 2
        for j in range(self.dim):
            units[j] = min(max(units[j] * math.sqrt((length or 1.0) * row_weight), 1e-120), 1e120)

    @outlined
    def _choose(self, common: RidgeFit, users: Array, refitter: Refitter, level_unit: float) -> float:
        """The precision of tastes, or of levels if they are given a unit, while all else stays as it is."""
        data, seen, freedom, stride = self.data, self.seen, 0.0, 1 + len(users) // _USERS_CONSULTED
        self.evidence.begin()
        for user in range(len(users)):
            sums = users[user]
            if sums[_ROWS] <= (self.dim if user % stride else 0):
                continue
            self._start(common)
            data.discount(0.0)
            data.unexplained, freedom = sums[_UNEXPLAINED], freedom + sums[_ROWS]
            for k in range(int(sums[_DEPTH]) + 1):
                constant, target, weight = self._read(sums, k)
                if weight > 0.0 and level_unit == 0.0:
                    self._describe(seen, self.row, constant, target, weight)
                    data.add(seen.row, 0.0, seen._target - dot(seen.row, common.theta), 1.0)
                elif weight > 0.0 and constant == 0.0:
                    data.unexplained += self._take(self.row, constant, target, weight) ** 2
                elif weight > 0.0:  # the mean reward, whose error is the level and noise of this variance
                    combine(self.work, -1.0, self.anchor.row, self.row)
                    variance = 1.0 / weight + self.solver.variance_of(self.work)
                    error = self._take(self.row, constant, target, weight)
                    data.root[0, 0] = refitter.units[0] / math.sqrt(level_unit * variance)
                    data.targets[0] = error * math.sqrt(1.0 + 1.0 / (self.anchor.weight * variance))
            data.flush()
            self.evidence.add(data, self.prior.mean, refitter.units, refitter.matrix)
        return self.evidence.choose(freedom, NOISE_FLOOR * self.reward_scatter, False)
