"""What data has added to a fit, in a form that adds and subtracts."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastens._runtime import Array, check
from fastens.kernels.extended import add_grams, extract_rows
from fastens.storage import Destination, decode_label, encode_label, write_archive

_SLACK = 1e-7  # how far below zero rounding can take a difference, as a share of what it was taken from


class Totals(NamedTuple):
    """Arrays have a leading axis of arms, which is of length 1 if `arms` is None."""

    grams: Array  # of the rows (x, 1, y), each times the root of its weight, in extended precision
    steps: Array
    masses: Array  # the number of rows of positive weight, less what is forgotten
    priors: Array  # the size of the prior beside which the data was held, which limits how finely it is known
    # Over all arms: the steps, Σ weights, Σ weighted rewards, Σ e², Σ e⁴ / Σ e², whether rewards have taken more than
    # two values, and the lowest and highest. Subtraction cannot take the last three back.
    pool: Array
    forgetting: float
    arms: tuple[Hashable, ...] | None
    columns: check.Names

    @property
    def dim(self) -> int:
        return self.grams.shape[1] - 2

    def matched(self, dim: int, forgetting: float, is_per_arm: bool, columns: check.Names) -> "Totals":
        """The same with its columns in the given order. Raises ValueError if it is of another kind of fit."""
        if self.dim != dim:
            raise ValueError(f"the statistics have dim {self.dim}, not {dim}")
        if self.forgetting != forgetting:
            raise ValueError(f"the statistics were kept with forgetting={self.forgetting:g}, not {forgetting:g}")
        if (self.arms is not None) != is_per_arm:
            raise ValueError("statistics of a PerArm do not mix with those of a policy that has one fit")
        if self.columns is None or columns is None or self.columns == columns:
            return self._replace(columns=columns or self.columns)
        if sorted(self.columns) != sorted(columns) or len(set(columns)) < dim:
            raise ValueError(f"the statistics have the columns {list(self.columns)}, but {list(columns)} are expected")
        order = [*map(self.columns.index, columns), dim, dim + 1]
        return self._replace(grams=np.ascontiguousarray(self.grams[:, order][:, :, order]), columns=columns)

    def over(self, arms: Sequence[Hashable]) -> "Totals":
        """The same for a list of arms that has all of its own."""
        places = {arm: place for place, arm in enumerate(arms)}
        spread: dict[str, Any] = {}
        for name in ("grams", "steps", "masses", "priors"):
            values = getattr(self, name)
            spread[name] = np.zeros((len(arms), *values.shape[1:]), values.dtype)
            spread[name][[places[arm] for arm in self.arms or ()]] = values
        return self._replace(**spread, arms=tuple(arms))

    def rows(self, arm: int) -> tuple[Array, Array]:
        """Rows with an arm's Gram matrix, and the pivots, which are negative where no data could have given it."""
        size = self.dim + 2
        rows, pivots = np.zeros((size, size)), np.zeros(size)
        extract_rows(self.grams[arm].copy(), self.dim, float(self.priors[arm]), np.arange(size), rows, pivots)
        return rows, pivots


class Statistics:
    """What `policy.statistics()` gives and `policy.merge` takes: sums over rows, without the prior.

    `a + b` is the rows of a and then those of b, and `later - earlier` the rows that came between. The sums are held
    to 32 digits, so ill-conditioned data loses nothing. Those of a `PerArm` have a leading axis of `arms`.

    Examples
    --------
    >>> import fastens as fe
    >>> shard, whole = fe.Greedy(2), fe.Greedy(2)
    >>> shard.update([[1, 0], [1, 2]], [1, 3])
    >>> whole.merge(shard.statistics() + shard.statistics())
    >>> whole.steps, whole.statistics().xy.round(6).tolist()
    (4, [8.0, 12.0])
    """

    def __init__(self, totals: Totals) -> None:
        self._totals = totals

    @property
    def dim(self) -> int:
        return self._totals.dim

    @property
    def arms(self) -> list[Any] | None:
        """The labels, or None for a policy with one fit."""
        return None if self._totals.arms is None else list(self._totals.arms)

    @property
    def count(self) -> int:
        """The number of rows."""
        return int(self._totals.steps.sum())

    @property
    def xx(self) -> NDArray[np.float64]:
        """Σ weight · xxᵀ."""
        return self._part(slice(-2), slice(-2))

    @property
    def xy(self) -> NDArray[np.float64]:
        """Σ weight · yx."""
        return self._part(-1, slice(-2))

    @property
    def yy(self) -> NDArray[np.float64]:
        """Σ weight · y²."""
        return self._part(-1, -1)

    def __repr__(self) -> str:
        arms = "" if self._totals.arms is None else f", {len(self._totals.arms)} arms"
        return f"Statistics({self.count} rows, dim={self.dim}{arms})"

    def __add__(self, other: "Statistics") -> Self:
        if not isinstance(other, Statistics):
            return NotImplemented
        earlier, later = self._paired(other)
        return type(self)(_combine(later, 1, earlier, later.steps, later.pool[0]))

    def __radd__(self, other: int) -> Self:
        """So that `sum` works."""
        return self if type(other) is int and other == 0 else NotImplemented

    def __sub__(self, other: "Statistics") -> Self:
        if not isinstance(other, Statistics):
            return NotImplemented
        later, earlier = self._paired(other)
        between = later.steps - earlier.steps
        if (between >= 0).all():
            rest = _combine(later, -1, earlier, between, later.pool[0] - earlier.pool[0])
            sizes = np.diagonal(later.grams[..., 0], axis1=1, axis2=2) + rest.priors[:, None]
            sizes[:, -2:] = np.inf  # rewards that the features explain can make their own pivots all rounding
            pivots = np.array([rest.rows(arm)[1] for arm in range(len(between))])
            if (pivots >= -_SLACK * sizes).all():
                return type(self)(rest)
        raise ValueError("statistics can be subtracted only from others that have all their rows")

    def __reduce__(self) -> Any:
        header, arrays = self._contents()
        return statistics_from_contents, (header, arrays, False)

    def save(self, path: Destination) -> None:
        """Write them to a path, atomically, or to a binary file, for `fastens.load`."""
        header, arrays = self._contents()
        arms = None if header["arms"] is None else [encode_label(arm) for arm in header["arms"]]
        write_archive(path, "statistics", header | {"arms": arms}, arrays)

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        fields = self._totals._asdict()
        return {name: fields.pop(name) for name in ("forgetting", "arms", "columns")}, fields

    def _part(self, rows: int | slice, columns: int | slice) -> Array:
        part = self._totals.grams[:, rows, columns, 0].copy()
        return part[0] if self._totals.arms is None else part

    def _paired(self, other: "Statistics") -> tuple[Totals, Totals]:
        mine = self._totals
        theirs = other._totals.matched(mine.dim, mine.forgetting, mine.arms is not None, mine.columns)
        mine = mine._replace(columns=theirs.columns)
        if mine.arms is None or theirs.arms is None or mine.arms == theirs.arms:
            return mine, theirs
        arms = list(dict.fromkeys(mine.arms + theirs.arms))
        return mine.over(arms), theirs.over(arms)


def totals_of(statistics: Statistics) -> Totals:
    if not isinstance(statistics, Statistics):
        raise TypeError(f"statistics must come from a policy's statistics(), not be {type(statistics).__name__}")
    return statistics._totals


def _combine(later: Totals, sign: int, earlier: Totals, steps: Array, pooled_steps: float) -> Totals:
    """later ± earlier, of which as much is forgotten as these steps would make it."""
    factors, factor = sign * later.forgetting**steps, sign * later.forgetting**pooled_steps
    add_grams(grams := later.grams.copy(), factors, earlier.grams)
    pool = later.pool + np.array([sign, factor, factor, factor, 0, 0, 0, 0]) * earlier.pool
    pool[[1, 3]] = np.maximum(pool[[1, 3]], 0)
    shares = np.array([later.pool[3], factor * earlier.pool[3]]) / (pool[3] or np.inf)
    pool[4] = np.clip(shares @ [later.pool[4], earlier.pool[4]], 0, pool[3])
    ends = {end for part in (later.pool, earlier.pool) if part[1] > 0 for end in part[6:]} or {0.0}
    pool[5:] = later.pool[5] or earlier.pool[5] or len(ends) > 2, min(ends), max(ends)
    return later._replace(
        grams=grams,
        steps=later.steps + sign * earlier.steps,
        masses=np.maximum(later.masses + factors * earlier.masses, 0),
        priors=np.maximum(later.priors, earlier.priors),
        pool=pool,
    )


def statistics_from_contents(
    header: Mapping[str, Any], arrays: Mapping[str, Array], is_json: bool = True
) -> Statistics:
    arms, columns = header["arms"], header["columns"]
    arms = None if arms is None else tuple(map(decode_label, arms) if is_json else arms)
    count, size = 1 if arms is None else len(set(arms)), check.integer(arrays["grams"].shape[1], "the size", low=3)
    shapes = {"grams": (count, size, size, 2), "steps": (count,), "masses": (count,), "priors": (count,), "pool": (8,)}
    parts = {name: check.floats(arrays[name], name, shape, limit=1e300).copy() for name, shape in shapes.items()}
    if min(parts["masses"].min(), parts["priors"].min(), *parts["pool"][[0, 1, 3, 4]]) < 0:
        raise ValueError("a count or a sum of squares is negative")
    if parts["pool"][6] > parts["pool"][7]:
        raise ValueError("the lowest reward is above the highest")
    if (
        not 0 <= parts["steps"].min() <= max(parts["steps"].sum(), parts["pool"][0]) < 2**53
        or len(arms or [0]) != count
    ):
        raise ValueError("steps or arms is out of range")
    parts["steps"] = parts["steps"].astype(np.int64)
    forgetting = check.number(header["forgetting"], "forgetting", low=1e-6, high=1.0)
    return Statistics(Totals(**parts, forgetting=forgetting, arms=arms, columns=check.saved_names(columns, size - 2)))
