"""A fit that takes V as diagonal, and the sparse rows that it learns from.

Compiled code gets rows as a *table*: a dense (n, dim) matrix, or sparse rows packed in one column as
n, the n + 1 starts, the features' indices, and their values. It gets one row as its indices and its values, where a
dense row has no indices. So one compiled signature serves every SciPy format, index type and dtype.
"""

import functools
import math
from typing import Any, ClassVar, Self

import numpy as np
from numba import uint64

from fastens._runtime import LIMIT, Array, check, compiled, inlined, outlined, require, shared
from fastens.fits._base import Fit
from fastens.fits._links import IDENTITY
from fastens.kernels import random
from fastens.kernels.products import clear

PRIOR_VARIANCES = 0.04 * 4.0 ** np.arange(5)
"""v₀ of an average row's score, in units of the noise's variance. Clicks on ids take the first, and text the fourth."""
OPTIMISM = 0.5
"""What is untried scores this many of the prior's sds above the mean reward."""

Row = tuple[Array, Array]
_SOUND, _UNSORTED, _MALFORMED = -1, -2, -3
_LEAST_LEFT = 1e-8  # a difference that is a smaller share of its terms has lost half of its digits
_LEAST_SQUARE, _MOST_ERROR = 1e-100, 1e280  # keep variances, and sums of squared errors, finite
_NO_ENTRY = _ANY_ARM = -1


class SparseRows:
    """A checked copy of SciPy's rows, with sorted and distinct indices. A slice of it is a table."""

    def __init__(self, given: Any, name: str) -> None:
        if given.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold real numbers only, not {given.dtype}")
        self.shape, self.ndim = given.shape, given.ndim
        self._count = count = given.shape[0] if given.ndim == 2 else 1
        if given.ndim == 1 and given.format == "coo":  # a row of a csr_array, which is slow to convert
            starts, indices, values = (0, given.nnz), given.coords[0], given.data
        else:
            starts, indices, values = (given := given.tocsr()).indptr, given.indices, given.data
        self._flat = flat = np.concatenate(((count,), starts, indices, values), dtype=np.float64)
        is_whole = len(starts) == count + 1 and len(indices) == len(values)
        fault = _inspect(flat, self.shape[-1]) if is_whole else _MALFORMED
        if fault == _UNSORTED:
            _, indices, values = self._parts()
            order = np.lexsort((indices, self._row_numbers()))
            indices[:], values[:] = indices[order], values[order]
            fault = _inspect(flat, self.shape[-1])
        if fault == _MALFORMED:
            raise ValueError(f"{name} is a malformed sparse matrix: its indices or its indptr are out of range")
        if fault != _SOUND:
            _, indices, values = self._parts()
            place = f"row {self._row_numbers()[fault]}, column {indices[fault]:.0f} is {values[fault]}"
            raise ValueError(f"{name} must be finite and at most {LIMIT:g} in magnitude, but {place}")

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, part: slice | None) -> Array:
        first, last, _ = (part or slice(None)).indices(self._count)
        if last - first == self._count:
            return self._flat[:, None]
        starts, indices, values = self._parts()
        kept = slice(int(starts[first]), int(starts[last]))
        pieces = (last - first,), starts[first : last + 1] - starts[first], indices[kept], values[kept]
        return np.concatenate(pieces)[:, None]

    def reshape(self, *shape: int) -> Self:
        """One row is a table already."""
        return self

    def magnitudes(self) -> Array:
        np.maximum.at(largest := np.zeros(self._count + 1), self._row_numbers(), abs(self._parts()[2]))
        return largest[:-1]

    @functools.cached_property
    def longest(self) -> int:
        return int(np.diff(self._parts()[0]).max(initial=0))

    def to_scipy(self) -> Any:
        starts, indices, values = self._parts()
        return _csr((values.copy(), indices.astype(np.int64), starts.astype(np.int64)), (self._count, self.shape[-1]))

    def _parts(self) -> tuple[Array, Array, Array]:
        return _parts.py_func(self._flat)  # type: ignore[attr-defined]

    def _row_numbers(self) -> Array:
        """For each value. SciPy may keep unused values after the last row."""
        starts, indices, _ = self._parts()
        return np.searchsorted(starts[1:], np.arange(indices.size), "right")


def is_sparse(values: Any) -> bool:
    """A single column does not count, as its table could not be told from a packed one."""
    return hasattr(values, "tocsr") and values.shape[-1] > 1


def checked_rows(values: Any, name: str, *shapes: tuple[int | None, ...]) -> Any:
    """As `check.floats`, but sparse rows become `SparseRows`."""
    if not is_sparse(values):
        return check.floats(values, name, *shapes)
    check.require_shape(values, name, *shapes)
    return SparseRows(values, name)


def copied_table(values: Any, name: str, count: int | None = None) -> Any:
    """A checked matrix of its own, which is a `csr_array` if the given one is sparse."""
    rows = checked_rows(values, name, (count, None))
    return rows.to_scipy() if isinstance(rows, SparseRows) else rows.copy()


def _csr(contents: Any, shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array

    (matrix := csr_array(contents, shape)).sum_duplicates()
    return matrix


@inlined
def _parts(flat: Array) -> tuple[Array, Array, Array]:
    first = int(flat[0]) + 2
    middle = (first + flat.size) // 2
    return flat[1:first], flat[first:middle], flat[middle:]


@compiled
def _inspect(flat: Array, dim: int) -> int:
    """A fault, or the place of a bad value. Of an index that is repeated, the last takes the sum and the others 0."""
    starts, indices, values = _parts(flat)
    for i in range(starts.size - 1):
        if not 0 == starts[0] <= starts[i] <= starts[i + 1] <= indices.size:
            return _MALFORMED
    for i in range(starts.size - 1):
        for place in range(int(starts[i]), int(starts[i + 1])):
            if not 0 <= indices[place] < dim:
                return _MALFORMED
            if place > starts[i] and indices[place] < indices[place - 1]:
                return _UNSORTED
            if place > starts[i] and indices[place] == indices[place - 1]:
                values[place], values[place - 1] = values[place - 1] + values[place], 0.0
            if not abs(values[place]) <= LIMIT:
                return place
    return _SOUND


@inlined
def dense_row(x: Array) -> Row:
    return x[:0], x


@inlined
def _feature(row: Row, place: int) -> int:
    return int(row[0][place]) if row[0].size else place


class DiagonalFit(Fit):
    """An *entry* for each feature and arm that have met: n = Σ x², and a mean μ for each prior variance v₀.

    With v = 1 / (1/v₀ + n) and the base b, a row does μ += v x (y − b − ⟨x, μ⟩) / (1 + Σ v x²). The v₀ whose
    predictions have had the least squared error is the one in use. A shared fit has one arm.

    `pairs` hashes a feature and an arm to their entry. `heads` hashes a feature to its latest entry, and `earlier`
    chains its others, so that scoring all arms visits only those that have met a feature. Compiled code never
    allocates: Python calls `with_room` first, which also lays each chain side by side, where it is quicker to walk.
    """

    saved: ClassVar = {
        **{name: (name,) for name in ("size", "mass", "reward_mean", "reward_squares", "row_squares", "errors")},
        "features": ("features", "size"),
        "arms": ("feature_arms", "size"),
        "entries": ("feature_fits", "size", None),
    }

    count: int  # of arms
    ridge: float  # λ if it is given, and otherwise 0
    is_centred: int  # whether the base follows the mean reward
    size: int
    mass: float  # the weight of all rows; the next three are weighted too
    reward_mean: float
    reward_squares: float  # about their mean
    row_squares: float  # the mean of ‖x‖²
    errors: Array
    features: Array
    arms: Array
    entries: Array
    earlier: Array
    pairs: Array
    heads: Array
    work: Array

    def __init__(self, dim: int, count: int, ridge: float, is_centred: bool, room: int = 0) -> None:
        priors, slots = 1 if ridge else len(PRIOR_VARIANCES), 1 << (5 * room // 4).bit_length()
        super().__init__(
            **{"dim": dim, "link": IDENTITY, "count": count, "ridge": ridge, "is_centred": is_centred, "size": 0},
            **dict.fromkeys(("mass", "reward_mean", "reward_squares", "row_squares"), 0.0),
            **{name: shared(np.zeros(room, np.int32)) for name in ("arms", "earlier")},
            errors=np.zeros(priors),
            features=shared(np.zeros(room, np.int64)),
            entries=shared(np.zeros((room, 1 + priors))),
            **{name: shared(np.full(slots, _NO_ENTRY, np.int32)) for name in ("pairs", "heads")},
            work=np.zeros((3, priors)),
        )

    def check(self) -> None:
        size = self.size
        require(0 <= size <= self.features.size, "size")
        require((self.features[:size] >= 0) & (self.features[:size] < self.dim), "features")
        require((self.arms[:size] >= 0) & (self.arms[:size] < self.count), "feature_arms")
        if np.unique(self.features[:size] * self.count + self.arms[:size]).size < size:
            raise ValueError("a feature is repeated for one arm")
        require(self.entries[:size, 0] >= 0, "feature_fits")
        require(min(self.mass, self.reward_squares, self.row_squares, *self.errors) >= 0, "a sum of squares")

    def with_room(self, room: int) -> "DiagonalFit":
        """A copy that can hold this many entries."""
        room = check.integer(room, "the number of features that arms have met", low=0, high=2**31 - 1)
        check.require_memory(100 * room, f"room for {room} features")
        twin = DiagonalFit(self.dim, self.count, self.ridge, bool(self.is_centred), room)
        twin.assign(self)
        return twin

    def with_room_for(self, new: int) -> "DiagonalFit":
        return self.with_room(min(max(self.size + new, 2 * self.features.size), self.dim * self.count))

    @compiled
    def has_room_for(self, new: int) -> bool:
        return min(float(self.size + new), float(self.dim) * self.count) <= self.features.size

    @property
    def theta(self) -> Any:
        size = self.size
        return _csr((self.entries[:size, 1 + self._best()], (self.arms[:size], self.features[:size])), (1, self.dim))

    @outlined
    def write_theta(self, out: Array) -> None:
        clear(out)
        for entry in range(self.size):
            out[self.features[entry]] = self.entries[entry, 1 + self._best()]

    def prior_precisions(self) -> float:
        return self._precision(self._best())

    @compiled
    def intercept(self) -> float:
        return self._base(self._best())

    @inlined
    def noise_variance(self) -> float:
        return self.errors[self._best()] / self.mass if self.mass > 0.0 else 0.0

    @inlined
    def _best(self) -> int:
        best = 0
        for prior in range(1, self.errors.size):
            best = prior if self.errors[prior] < self.errors[best] else best
        return best

    @inlined
    def _precision(self, prior: int) -> float:
        if self.ridge:
            return self.ridge
        return (max(self.row_squares, _LEAST_SQUARE) if self.row_squares else 1.0) / PRIOR_VARIANCES[prior]

    @inlined
    def _base(self, prior: int) -> float:
        if self.ridge or self.mass == 0.0:
            return self.is_centred * self.reward_mean
        share = PRIOR_VARIANCES[prior] / (1.0 + PRIOR_VARIANCES[prior])
        return self.is_centred * self.reward_mean + OPTIMISM * math.sqrt(share * self.reward_squares / self.mass)

    # The entries.

    @inlined
    def row_of(self, table: Array, number: int) -> Row:
        if table.shape[1] == self.dim:
            return dense_row(table[number])
        starts, indices, values = _parts(table.reshape(table.size))
        first, last = int(starts[number]), int(starts[number + 1])
        return indices[first:last], values[first:last]

    @inlined
    def rows_in(self, table: Array) -> int:
        return len(table) if table.shape[1] == self.dim else int(table[0, 0])

    @inlined
    def _slot(self, slots: Array, feature: int, arm: int) -> int:
        """Where their entry is, or else would go."""
        mask = slots.size - 1
        slot = random.mix(feature, arm) & mask
        while slots[slot] != _NO_ENTRY:
            if self.features[slots[slot]] == feature and (arm == _ANY_ARM or self.arms[slots[slot]] == arm):
                break
            slot = (slot + 1) & mask
        return slot

    @compiled
    def _entry(self, feature: int, arm: int) -> int:
        """If they have not met, it is added, and holds any numbers."""
        slot = self._slot(self.pairs, feature, arm)
        if self.pairs[slot] == _NO_ENTRY:
            if self.size == self.features.size:
                raise MemoryError("no room was made for a new feature")
            entry, head, self.size = self.size, self._slot(self.heads, feature, _ANY_ARM), self.size + 1
            self.features[entry], self.arms[entry], self.earlier[entry] = feature, arm, self.heads[head]
            self.pairs[slot] = self.heads[head] = entry
        return self.pairs[slot]

    @inlined
    def _copy_entry(self, other: Any, source: int, arm: int) -> None:
        entry = self._entry(other.features[source], arm)
        for j in range(self.entries.shape[1]):
            self.entries[entry, j] = other.entries[source, j]

    @inlined
    def _unhash(self) -> None:
        self.size = 0
        for slot in range(self.pairs.size):
            self.pairs[slot] = self.heads[slot] = _NO_ENTRY

    @outlined
    def rehash(self, removed_arm: int) -> None:
        """Rebuild the hash tables and the chains, without the entries of one arm, or of none for −1."""
        size = self.size
        self._unhash()
        for entry in range(size):
            if self.arms[entry] != removed_arm:
                self._copy_entry(self, entry, self.arms[entry] - (0 <= removed_arm < self.arms[entry]))

    @outlined
    def assign(self, other: Any) -> None:
        """Take what another fit has learnt, chain by chain."""
        self._unhash()
        for entry in other.heads:
            while entry != _NO_ENTRY:
                self._copy_entry(other, entry, other.arms[entry])
                entry = other.earlier[entry]
        self.mass, self.reward_mean = other.mass, other.reward_mean
        self.reward_squares, self.row_squares = other.reward_squares, other.row_squares
        for prior in range(self.errors.size):
            self.errors[prior] = other.errors[prior]

    # Scoring and learning.

    @compiled
    def assess(self, row: Row, out: Array) -> None:
        """For each arm, a row of `out` gets ⟨x, μ⟩ and the width of x. Its third column is scratch."""
        best, entries, arms, earlier = self._best(), self.entries, self.arms, self.earlier
        precision, total = self._precision(best), 0.0
        for arm in range(self.count):
            out[arm, 0] = out[arm, 1] = out[arm, 2] = 0.0
        for place, x in enumerate(row[1]):
            entry = self.heads[self._slot(self.heads, _feature(row, place), _ANY_ARM)] if x else _NO_ENTRY
            total += x * x
            while entry != _NO_ENTRY:
                sums, held = out[uint64(arms[uint64(entry)])], entries[uint64(entry)]
                sums[0] += x * held[uint64(1 + best)]
                sums[1] += x * x / (precision + held[0])
                sums[2] += x * x
                entry = earlier[uint64(entry)]
        for arm in range(self.count):
            unmet = total - out[arm, 2]
            if unmet + precision * out[arm, 1] < _LEAST_LEFT * total:
                unmet = self._unmet_squares(row, arm)
            out[arm, 1] = math.sqrt(out[arm, 1] + unmet / precision)

    @outlined
    def _unmet_squares(self, row: Row, arm: int) -> float:
        """Σ x² over the features that an arm has not met, where a subtraction would lose it beside a large column."""
        total = 0.0
        for place, x in enumerate(row[1]):
            if x and self.pairs[self._slot(self.pairs, _feature(row, place), arm)] == _NO_ENTRY:
                total += x * x
        return total

    @compiled
    def learn(self, row: Row, arm: int, reward: float, weight: float) -> None:
        entries, precisions, residuals, variances = self.entries, self.work[0], self.work[1], self.work[2]
        if self.mass == 0.0:
            self.reward_mean = reward
        mass, square = self.mass + weight, 0.0
        for x in row[1]:
            square += x * x
        self.row_squares += weight / mass * (square - self.row_squares)
        for prior in range(residuals.size):
            precisions[prior], variances[prior] = self._precision(prior), 0.0
            residuals[prior] = reward - self._base(prior)
        for place, x in enumerate(row[1]):
            if x:
                size, entry = self.size, entries[self._entry(_feature(row, place), arm)]
                for j in range(entry.size if self.size > size else 0):
                    entry[j] = 0.0
                for prior in range(residuals.size):
                    residuals[prior] -= x * entry[1 + prior]
                    variances[prior] += x * x / (precisions[prior] + entry[0])
        for prior in range(residuals.size):
            self.errors[prior] += min(weight * residuals[prior] ** 2, _MOST_ERROR)
            residuals[prior] /= 1.0 / weight + variances[prior]
        for place, x in enumerate(row[1]):
            if x:
                entry = entries[self._entry(_feature(row, place), arm)]
                for prior in range(residuals.size):
                    entry[1 + prior] += x / (precisions[prior] + entry[0]) * residuals[prior]
                entry[0] += weight * x * x
        change, self.mass = reward - self.reward_mean, mass
        self.reward_mean += weight / mass * change
        self.reward_squares += weight * (1.0 - weight / mass) * change**2
