"""What data has added to a fit, in a form that adds and subtracts."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastens._runtime import Array, check
from fastens.fits._history import CURVATURE, TARGET, TOTAL, WEIGHT
from fastens.fits._links import LINKS
from fastens.fits._ridge import RidgeFit
from fastens.kernels.extended import add_grams, add_rows, eliminate
from fastens.storage import (
    FORMAT_VERSION,
    Destination,
    decode_label,
    encode_label,
    reduce_by_name,
    upgrade,
    write_archive,
)

_SLACK = 1e-7  # how far below zero rounding can take a difference, as a share of what it was taken from
_NOT_WITHIN = "statistics can be subtracted only from others that have all their rows"
_PER_ARM = ("grams", "sizes", "floors", "counts", "masses")


class ColumnNames(NamedTuple):
    """The names of a fit's features, and of the two kinds of row whose crossing gives them."""

    columns: check.Names = None
    context_columns: check.Names = None
    action_columns: check.Names = None

    @classmethod
    def from_header(cls, header: Mapping[str, Any], dim: int) -> Self:
        sides = (check.saved_names(header[field]) for field in cls._fields[1:])
        return cls(check.saved_names(header["columns"], dim), *sides)

    def joined(self, expected: "ColumnNames") -> "ColumnNames":
        """`expected`, with these names where it has none. Only `columns` may differ, and only in their order."""
        for field, own, other in zip(self._fields, self, expected, strict=True):
            if own and other and own != other:
                is_reordered = field == "columns" and sorted(own) == sorted(other) and len(set(own)) == len(own)
                if not is_reordered:
                    role = field.replace("_", " ")
                    raise ValueError(f"the statistics have the {role} {list(own)}, but {list(other)} are expected")
        return ColumnNames(*(other or own for own, other in zip(self, expected, strict=True)))


class Totals(NamedTuple):
    """The first five have a leading axis of arms, which is of length 1 if `arms` is None."""

    grams: Array  # of the rows (x, 1, y), each times the root of its weight, in extended precision
    sizes: Array  # the largest diagonal that they were found from by subtraction, and
    floors: Array  # the prior that was subtracted: these limit how finely they are known
    counts: Array
    masses: Array  # the number of rows of positive weight, less what is forgotten
    ranges: Array  # the least and the greatest (x, y)
    recent: Array  # under a link, `History.table`; `grams` has only the rows before those
    steps: int
    forgetting: float
    link: str
    arms: tuple[Hashable, ...] | None
    names: ColumnNames

    @classmethod
    def of_fits(cls, fits: Sequence[RidgeFit], origin: float, **rest: Any) -> Self:
        """`origin` is what the fits have taken from every reward."""
        size = fits[0].dim + 2
        check.require_memory(32 * len(fits) * size**2, "the statistics")
        grams, sizes, floors = np.zeros((len(fits), size, size, 2)), np.zeros((len(fits), size)), np.zeros(len(fits))
        for arm, fit in enumerate(fits):
            if fit.steps:
                added, taken, floors[arm] = fit.data_rows()
                added[:, -1] += origin * added[:, -2]
                add_rows(grams[arm], added, 1.0)
                sizes[arm] = grams[arm, :, :, 0].diagonal()
                add_rows(grams[arm], taken, -1.0)
        counts, masses = np.array([fit.steps for fit in fits]), np.array([fit.mass for fit in fits])
        return cls(
            grams, sizes, floors, counts, masses, forgetting=fits[0].forgetting, link=LINKS[fits[0].link], **rest
        )

    @property
    def dim(self) -> int:
        return self.grams.shape[1] - 2

    def matched(self, dim: int, forgetting: float, link: str, is_per_arm: bool, expected: ColumnNames) -> Self:
        """The same with its columns in the given order. Raises ValueError if it is of another kind of fit."""
        if self.dim != dim:
            raise ValueError(f"the statistics have dim {self.dim}, not {dim}")
        if self.forgetting != forgetting:
            raise ValueError(f"the statistics were kept with forgetting={self.forgetting:g}, not {forgetting:g}")
        if self.link != link:
            raise ValueError(f"the statistics were kept with link={self.link!r}, not {link!r}")
        if (self.arms is not None) != is_per_arm:
            raise ValueError("statistics of a PerArm do not mix with those of a policy that has one fit")
        own, names = self.names.columns, self.names.joined(expected)
        if own is None or names.columns is None or own == names.columns:
            return self._replace(names=names)
        order = [*map(own.index, names.columns), dim, dim + 1]
        grams, ranges = np.ascontiguousarray(self.grams[:, order][:, :, order]), self.ranges[:, order[:-1]].copy("C")
        recent = self.recent[:, [*order[:dim], *range(dim, dim + 5)]]
        return self._replace(grams=grams, sizes=self.sizes[:, order], ranges=ranges, recent=recent, names=names)

    def over(self, arms: Sequence[Hashable]) -> Self:
        """The same for a list of arms that has all of its own."""
        places = {arm: place for place, arm in enumerate(arms)}
        spread: dict[str, Any] = {}
        moved = np.array([places[arm] for arm in self.arms or ()])
        for name in _PER_ARM:
            values = getattr(self, name)
            spread[name] = np.zeros((len(arms), *values.shape[1:]), values.dtype)
            spread[name][moved] = values
        recent = np.column_stack([self.recent[:, :-1], moved[self.recent[:, -1].astype(int)]])
        return self._replace(**spread, recent=recent, arms=tuple(arms))

    def plus(self, sign: int, earlier: Self) -> Self:
        """These ± earlier ones, of which as much is forgotten as the steps between them would make it."""
        factor = sign * self.forgetting ** (self.steps - (sign < 0) * earlier.steps)
        add_grams(grams := self.grams.copy(), np.full(len(grams), factor), earlier.grams)
        both, recent = np.array([self.ranges, earlier.ranges]), np.vstack([earlier.recent, self.recent])
        recent[: len(earlier.recent), self.dim + np.array([TOTAL, WEIGHT, CURVATURE])] *= factor
        return self._replace(
            grams=grams,
            sizes=np.maximum(self.sizes, abs(factor) * earlier.sizes),
            floors=np.maximum(self.floors, earlier.floors),
            counts=self.counts + sign * earlier.counts,
            masses=np.maximum(self.masses + factor * earlier.masses, 0),
            ranges=np.array([both[:, 0].min(axis=0), both[:, 1].max(axis=0)]),
            recent=recent,
            steps=self.steps + sign * earlier.steps,
        )

    def rows(self, arm: int) -> Array:
        """Rows (x, 1, y) with an arm's Gram matrix.

        Rounding leaves that slightly indefinite wherever the data lacks full rank. No one threshold parts this noise
        from pivots that are truly small, so the diagonal is raised by the least that lets Cholesky's method through:
        first in proportion to the prior that was subtracted, and then to each column's own size.
        """
        gram, dim, floor, sizes = self.grams[arm], self.dim, self.floors[arm], self.sizes[arm]
        scales = sizes[:dim] * self._spread_shares(sizes)
        for share in 100.0 ** np.arange(-7, 8):
            rest, rows = gram.copy(), np.zeros(gram.shape[:2])
            is_through = eliminate(rest, min(share, 1e-8) * floor + 1e-16 * share * scales, rows)
            if is_through and rest[dim, dim, 0] >= -(1e-12 + 1e-16 * share) * sizes[dim]:  # or noise overshot it
                break
        else:
            raise ValueError("no rows could have given these statistics")
        # What the features leave of the constant may be all rounding too, and must not seem to explain the reward.
        (constant, product), reward = rest[dim, dim:, 0], max(rest[-1, -1, 0], 0.0)
        if constant > 0:
            rows[dim, dim] = np.sqrt(constant)
            if abs(product) <= rows[dim, dim] * np.sqrt(2 * reward + 1e-14 * sizes[-1]):
                rows[dim, -1] = product / rows[dim, dim]
        rows[-1, -1] = np.sqrt(max(reward - rows[dim, -1] ** 2, 0.0))
        return rows

    def _spread_shares(self, sizes: Array) -> Array:
        """The share of each column's size that counts: of one far from 0, only its spread tells rows apart.

        A column that has not varied here may do so elsewhere, and gets the least share.
        """
        ranges = np.maximum(self.ranges[1, :-1] - self.ranges[0, :-1], 0.0)
        spreads, lengths = np.sqrt(sizes[self.dim]) * ranges, np.sqrt(sizes[: self.dim])
        is_far = (spreads > 0) & (spreads < lengths)
        shares = np.ones(self.dim)
        shares[is_far] = np.maximum(spreads[is_far] / lengths[is_far], 1e-6) ** 2
        return np.where(spreads > 0, shares, shares.min())


class Statistics:
    """What a policy's data has added to its fit, for learning in shards. `statistics()` gives it, `merge` takes it.

    It holds sums over the rows, without the prior. `a + b` is the rows of a and then those of b, and `later - earlier`
    the rows that came between. The sums are held to 32 digits, so ill-conditioned data loses nothing. Those of a
    `PerArm` have a leading axis of `arms`. Under a link the sums describe a Gaussian approximation of the rows. That
    is biased for a shard with few clicks, so the statistics then also hold the recent rows, which `merge` fits again.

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
        """The number of features."""
        return self._totals.dim

    @property
    def arms(self) -> list[Any] | None:
        """The labels, or None for a policy with one fit."""
        return None if self._totals.arms is None else list(self._totals.arms)

    @property
    def count(self) -> int:
        """The number of rows."""
        return int(self._totals.counts.sum())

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
        return type(self)(later.plus(1, earlier))

    def __radd__(self, other: int) -> Self:
        """So that `sum` works."""
        return self if type(other) is int and other == 0 else NotImplemented

    def __sub__(self, other: "Statistics") -> Self:
        if not isinstance(other, Statistics):
            return NotImplemented
        later, earlier = self._paired(other)
        lacking = np.flatnonzero(later.counts < earlier.counts)
        if later.arms is not None and lacking.size:
            raise ValueError(f"{_NOT_WITHIN}, but these lack rows of the arm {later.arms[lacking[0]]!r}")
        if later.link != "identity":
            raise ValueError(f"statistics under link={later.link!r} cannot be subtracted: use a new shard for new rows")
        if lacking.size or later.steps < earlier.steps:
            raise ValueError(_NOT_WITHIN)
        rest = later.plus(-1, earlier)
        scratch, slacks = np.zeros(rest.grams.shape[1:3]), _SLACK * rest.sizes[:, :-2]
        if not all(eliminate(gram.copy(), slack, scratch) for gram, slack in zip(rest.grams, slacks, strict=True)):
            raise ValueError(_NOT_WITHIN)
        return type(self)(rest)

    __reduce_ex__ = reduce_by_name

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Array]]:
        header, arrays = self._contents()
        return header | {"version": FORMAT_VERSION, "kind": "statistics"}, arrays

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Array]]) -> None:
        self._totals = statistics_from_contents(*upgrade(*state))._totals

    def save(self, path: Destination) -> None:
        """Write them for `fastens.load`.

        Parameters
        ----------
        path
            A path, which is replaced atomically, or a binary file.
        """
        header, arrays = self._contents()
        write_archive(path, "statistics", header | {"arms": self.arms and [*map(encode_label, self.arms)]}, arrays)

    def _contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        fields = self._totals._asdict()
        arrays = {name: fields.pop(name) for name in (*_PER_ARM, "ranges", "recent")}
        return fields.pop("names")._asdict() | fields, arrays

    def _part(self, rows: int | slice, columns: int | slice) -> Array:
        grams, recent = self._totals.grams[..., 0].copy(), self._totals.recent
        x, outcomes = recent[:, : self.dim], recent[:, self.dim :]
        weighted = np.sqrt(outcomes[:, [CURVATURE]]) * np.column_stack([x, np.ones(len(x)), outcomes[:, TARGET]])
        for arm in np.unique(recent[:, -1]).astype(int):
            own = weighted[recent[:, -1] == arm]
            grams[arm] += own.T @ own
        return (grams[0] if self._totals.arms is None else grams)[..., rows, columns].copy()[()]

    def _paired(self, other: "Statistics") -> tuple[Totals, Totals]:
        mine = self._totals
        theirs = other._totals.matched(mine.dim, mine.forgetting, mine.link, mine.arms is not None, mine.names)
        mine = mine._replace(names=theirs.names)
        if mine.arms is None or theirs.arms is None or mine.arms == theirs.arms:
            return mine, theirs
        arms = list(dict.fromkeys(mine.arms + theirs.arms))
        return mine.over(arms), theirs.over(arms)


def totals_of(statistics: Statistics) -> Totals:
    if not isinstance(statistics, Statistics):
        raise TypeError(f"statistics must come from a policy's statistics(), not be {type(statistics).__name__}")
    return statistics._totals


def statistics_from_contents(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Statistics:
    arms = None if header["arms"] is None else tuple(map(decode_label, header["arms"]))
    count, size = 1 if arms is None else len(set(arms)), check.integer(arrays["grams"].shape[1], "the size", low=3)
    shapes = (count, size, size, 2), (count, size), (count,), (count,), (count,), (2, size - 1)
    grams, sizes, floors, counts, masses, ranges = (
        check.floats(arrays[name], name, shape, limit=1e300).copy()
        for name, shape in zip((*_PER_ARM, "ranges"), shapes, strict=True)
    )
    steps = check.integer(header["steps"], "steps", low=0, high=2**53)
    if min(sizes.min(), floors.min(), counts.min(), masses.min()) < 0 or counts.sum() > steps:
        raise ValueError("a count or a sum of squares is out of range")
    recent = check.floats(arrays["recent"], "recent", (None, size + 3), limit=1e300).copy()
    check.require_finite(recent[:, : size - 2], "recent")
    if not np.isin(recent[:, -1], range(count)).all() or (recent[:, size - 2 + WEIGHT :: 2] < 0).any():
        raise ValueError("the arm or the weight of a recent row is out of range")
    if len(arms or [0]) != count:
        raise ValueError("its arms are not distinct")
    forgetting = check.number(header["forgetting"], "forgetting", low=1e-6, high=1.0)
    link, names = check.choice(header["link"], "link", LINKS), ColumnNames.from_header(header, size - 2)
    numbers = grams, sizes, floors, counts.astype(np.int64), masses, ranges, recent
    return Statistics(Totals(*numbers, steps, forgetting, link, arms, names))
