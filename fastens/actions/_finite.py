"""Finite action sets."""

import contextlib
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastens._runtime import Array, PathLike, aligned_zeros, check, new_lock, plain_vector, uninterrupted
from fastens.actions._base import ActionSet
from fastens.actions._request import Indices, Request, checked_indices
from fastens.actions._serve import Clerk
from fastens.actions._shelf import Edition, Shelf
from fastens.actions.search._search import Search
from fastens.kernels.codes import BLOCK
from fastens.kernels.simd import padded
from fastens.storage import write_archive

_LIMIT = 1e150
_GROWTH = 1.5
_SPLIT_FROM = 2**23  # entries; starting threads for fewer costs more than it saves
_ALIGN_FROM = 2**16  # entries; it saves a line for each row that is fetched from memory
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


class _Stock(NamedTuple):
    """What a catalogue holds. A change takes place by replacing it."""

    shelf: Shelf
    size: int
    discarded: int
    magnitude: float


class FiniteActions(ActionSet):
    """A catalogue of K actions, prepared once for exact maximisation.

    Threads may search it while another changes it; each search sees it wholly before or after a change.

    Parameters
    ----------
    features : (K, d) array, list, frame or sparse matrix
        A row for each action. float32 is kept, and anything else becomes float64.
    copy : bool
        If False, a C-contiguous float64 or float32 array, memory-mapped or not, is used where it lies. It is never
        written to: the first `append` or `replace` copies it. If you edit it, searches may miss the best row.

    Examples
    --------
    >>> import fastens as fe
    >>> catalogue = fe.FiniteActions([[1, 0], [0, 1], [1, 1]])
    >>> catalogue.argmax([2, 1])
    2
    """

    _widths_searchable = True
    _edition: Edition | None = None  # of the stock; None until it is wanted, and while rows are being overwritten

    def __init__(self, features: ArrayLike, *, copy: bool = True) -> None:
        array = check.numeric(features, "features")
        if array.ndim != 2 or array.size == 0:
            check.require_shape(array, "features", (None, None))
            raise ValueError(f"features must have at least one row and one column, not shape {array.shape}")
        self._adopt(array, check.column_names(features), check.flag(copy, "copy"))

    def _adopt(self, array: Array, names: check.Names, copy: bool, active: Array | None = None) -> None:
        dtype = _SINGLE if array.dtype == _SINGLE else _DOUBLE
        if copy:
            array = _copied(array, dtype, "features")
        elif array.dtype != dtype or not (array.flags.c_contiguous and array.flags.aligned):
            raise ValueError("copy=False needs features that are a C-contiguous float64 or float32 array")
        magnitude = check.require_finite(array, "features", _LIMIT)
        self.dim, self._names, self._lock = array.shape[1], names, new_lock()
        discards = None if active is None else (~active).astype(np.int64)
        shelf = Shelf(array, len(array), is_own=copy, discards=discards)
        self._stock = _Stock(shelf, len(array), 0 if discards is None else int(discards.sum()), magnitude)

    @property
    def features(self) -> NDArray[np.floating]:
        """The (K, d) features as they are now, read-only. Discarded rows keep their places."""
        return (self._edition or self._publish()).features

    @property
    def active(self) -> NDArray[np.bool_]:
        """For each row, whether it has not been discarded."""
        return (self._edition or self._publish()).active()

    @property
    def state(self) -> Search:
        """A new search of the catalogue as it is now, for one thread's compiled code. It sees no later change."""
        return self._chooser()

    def __len__(self) -> int:
        """The number of indices given out, those of discarded rows included."""
        return self._stock.size

    def __repr__(self) -> str:
        _, size, discarded, _ = self._stock
        return f"FiniteActions({size} actions{f', {discarded} discarded' if discarded else ''}, dim={self.dim})"

    def __reduce__(self) -> tuple[Any, ...]:
        edition = self._edition or self._publish()
        return _rebuild, (edition.features, self._names, *([edition.active()] if edition.discarded else []))

    def save(self, path: PathLike | BinaryIO) -> None:
        """Write the rows, their discards and the names of the columns to a file that `fastens.load` opens."""
        edition = self._edition or self._publish()
        arrays = {"features": edition.features, "active": edition.active()}
        write_archive(path, "catalogue", {"columns": self._names}, arrays)

    def argmax(
        self,
        theta: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        candidates: Indices | None = None,
        exclude: Indices | None = None,
        pad: int | None = None,
        n_jobs: int | None = 1,
    ) -> Any:
        """The index with the largest float64 ⟨x, θ⟩, the lowest among equals; an array of them for a batch.

        The parameters are those of `rank`.
        """
        is_bare = mask is None and candidates is None and exclude is None and pad is None and n_jobs == 1
        if is_bare and (query := plain_vector(theta, self.dim)) is not None:
            edition = self._edition or self._publish()
            clerk = edition.clerk(False)
            index = clerk.argmax(query)
            clerk.idle.append(clerk)
            if index >= 0:
                return index
        best = self.rank(theta, 1, mask=mask, candidates=candidates, exclude=exclude, pad=pad, n_jobs=n_jobs)
        return int(best[0]) if best.ndim == 1 else best[:, 0]

    def rank(
        self,
        theta: ArrayLike,
        k: int,
        *,
        mask: ArrayLike | None = None,
        candidates: Indices | None = None,
        exclude: Indices | None = None,
        pad: int | None = None,
        n_jobs: int | None = 1,
    ) -> NDArray[np.int64]:
        """The k indices with the largest ⟨x, θ⟩, best first; a row of them for each request of a batch.

        Parameters
        ----------
        theta : (d,) or (B, d) array
        k : int
        mask : (K,) or (B, K) booleans
            True where an action is allowed.
        candidates, exclude : a list of indices, or B lists of any lengths
            Only these may be chosen, and these may not.
        pad : int
            Fills the result where fewer than k actions are allowed. Without it, that is an error.
        n_jobs : int
            Threads that split a very large catalogue.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.FiniteActions([[1], [2], [3]]).rank([1], 2, exclude=[[2], [0, 1]], pad=-1).tolist()
        [[1, 0], [2, -1]]
        """
        theta = check.align(theta, "theta", self._names)[0]
        given = check.floats(theta, "theta", (self.dim,), (None, self.dim), limit=math.inf)
        request = Request(k, mask, candidates, exclude, pad, len(given) if given.ndim == 2 else None)
        queries, threads = given.reshape(-1, self.dim), 1 if n_jobs == 1 else check.thread_count(n_jobs)
        edition = self._edition or self._publish()
        if threads > 1 and candidates is None and edition.features.size >= _SPLIT_FROM and request.count:
            return request.result(_rank_in_parts(edition, queries, request, threads))
        return request.result(_rank(edition, queries, request))

    def append(self, rows: ArrayLike) -> NDArray[np.int64]:
        """Add one row or several, and return their indices.

        A float32 catalogue becomes float64 if a new row would otherwise be rounded.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.FiniteActions([[1, 0]]).append([[0, 1], [1, 1]]).tolist()
        [1, 2]
        """
        array, magnitude = self._checked(rows)
        with self._lock:
            indices = np.arange(len(self), len(self) + len(array), dtype=np.int64)
            self._put(indices, array, magnitude, len(self) + len(array))
        return indices

    def replace(self, indices: int | Indices, rows: ArrayLike) -> None:
        """Give new features to one action or several, none of them discarded.

        Examples
        --------
        >>> import fastens as fe
        >>> catalogue = fe.FiniteActions([[1], [2]])
        >>> catalogue.replace(0, [3])
        >>> catalogue.argmax([1])
        0
        """
        array, magnitude = self._checked(rows)
        with self._lock:
            places, shelf = checked_indices(indices, len(self)), self._stock.shelf
            if len(places) != len(array):
                raise ValueError(f"there are {len(places)} indices, but {len(array)} rows")
            if isinstance(indices, set | frozenset) and len(places) > 1:
                raise TypeError("indices must be in the order of the rows, so cannot be a set")
            if (repeats := (ordered := np.sort(places))[1:][ordered[1:] == ordered[:-1]]).size:
                raise ValueError(f"indices repeats the index {repeats[0]}")
            if (discarded := places[shelf.is_discarded(places)]).size:
                raise ValueError(f"indices has the index {discarded[0]}, which has been discarded")
            self._put(places, array, magnitude, len(self))

    def discard(self, indices: int | Indices) -> None:
        """Take one action or several out of play for good. No index moves, and discarding twice does nothing.

        Examples
        --------
        >>> import fastens as fe
        >>> catalogue = fe.FiniteActions([[1], [2]])
        >>> catalogue.discard(1)
        >>> catalogue.argmax([1]), len(catalogue)
        (0, 2)
        """
        with self._lock:
            stock, places = self._stock, np.unique(checked_indices(indices, len(self)))
            places = places[~stock.shelf.is_discarded(places)]
            after = stock._replace(discarded=stock.discarded + len(places))

            def change() -> None:
                stock.shelf.mark(places, after.discarded)
                self._commit(after)

            if places.size:
                uninterrupted(change)
                self._settle()

    def compact(self) -> NDArray[np.int64]:
        """Reclaim the space of discarded rows. Returns each old index's new one, or −1 if it was discarded.

        Examples
        --------
        >>> import fastens as fe
        >>> catalogue = fe.FiniteActions([[1], [2], [3]])
        >>> catalogue.discard(1)
        >>> catalogue.compact().tolist()
        [0, -1, 1]
        """
        with self._lock:
            active = self.active
            mapping = np.where(active, np.cumsum(active, dtype=np.int64) - 1, -1)
            if not active.all():
                kept = np.asarray(self.features)[active]
                magnitude = check.require_finite(kept, "features", _LIMIT)
                self._commit(_Stock(Shelf(kept, len(kept), is_own=True), len(kept), 0, magnitude))
        return mapping

    def _checked(self, rows: ArrayLike) -> tuple[Array, float]:
        array = check.numeric(check.align(rows, "rows", self._names)[0], "rows")
        if array.shape != (0,):
            check.require_shape(array, "rows", (self.dim,), (None, self.dim))
        array = _copied(array, _SINGLE if array.dtype == _SINGLE else _DOUBLE, "rows").reshape(-1, self.dim)
        return array, check.require_finite(array, "rows", _LIMIT)

    def _put(self, indices: Array, rows: Array, magnitude: float, size: int) -> None:
        """Write rows in place if there is room and no search can see them, and otherwise into a copy."""
        if not indices.size:
            return
        stock = self._stock
        shelf, buffer = stock.shelf, stock.shelf.buffer
        after = stock._replace(size=size, magnitude=max(stock.magnitude, magnitude))
        is_exact = buffer.itemsize >= rows.itemsize or (magnitude < 1e38 and (rows.astype(_SINGLE) == rows).all())
        fits = shelf.is_own and is_exact and size <= len(buffer)
        if fits and size == stock.size:
            self._edition = None  # new searches now wait for the lock
            fits = shelf.is_left_alone()

        def change() -> None:
            shelf.write(indices, rows)
            self._commit(after)

        if fits:
            uninterrupted(change)
        else:
            self._publish()  # so that searches need not wait meanwhile
            capacity = len(buffer) if size <= len(buffer) else int(_GROWTH * size)
            dtype = buffer.dtype if is_exact else _DOUBLE
            check.require_memory(capacity * self.dim * dtype.itemsize, "the catalogue")
            copy = _room((capacity, self.dim), dtype)
            copy[: stock.size], copy[indices] = buffer[: stock.size], rows
            self._commit(after._replace(shelf=Shelf(copy, size, is_own=True, discards=shelf.discards)))
        self._settle()

    def _commit(self, stock: _Stock) -> None:
        self._edition = None
        self._stock = stock

    def _settle(self) -> None:
        stock = self._stock
        if stock.shelf.is_worn(stock.size):
            self._publish()  # so that searches need not wait meanwhile
            self._commit(stock._replace(shelf=stock.shelf.refitted(stock.size)))

    def _publish(self) -> Edition:
        with self._lock:
            edition = self._edition = self._edition or Edition(*self._stock)
            return edition

    @property
    def _token(self) -> int:  # type: ignore[override]
        return (self._edition or self._publish()).token

    @property
    def _lockstep(self) -> int:  # type: ignore[override]
        return self._stock.shelf.lockstep

    @property
    def _magnitude(self) -> float:  # type: ignore[override]
        return self._stock.magnitude

    def _extremes(self, theta: Array) -> tuple[float, float]:
        with self._lock:
            low, high = self.features[self.argmax(np.stack([-theta, theta]))] @ theta
        return low, high

    def _chooser(self) -> Search:
        edition = self._edition or self._publish()
        if edition.discarded == len(edition.features):
            raise ValueError("the catalogue has no actions left")
        return edition.new_search()


def catalogue_from_contents(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> FiniteActions:
    features, active, names = arrays["features"], arrays["active"], header["columns"]
    if features.ndim != 2 or features.shape[1] == 0 or active.shape != features.shape[:1] or active.dtype != bool:
        raise ValueError("its features and discards do not agree")
    if names is not None and (len(names) != features.shape[1] or not all(isinstance(name, str) for name in names)):
        raise ValueError("its features and the names of their columns do not agree")
    actions = object.__new__(FiniteActions)
    actions._adopt(features, names and tuple(names), True, active)
    return actions


def _rebuild(features: Array, names: check.Names, active: Array | None = None) -> FiniteActions:
    actions = object.__new__(FiniteActions)
    actions._adopt(features, names, not features.flags.aligned, active)  # as a view into a received buffer may not be
    return actions


def _copied(array: Array, dtype: np.dtype, name: str) -> Array:
    check.require_memory(array.size * (dtype.itemsize + 2), name)
    copy = _room(array.shape, dtype)
    with np.errstate(over="ignore") if array.itemsize > dtype.itemsize else contextlib.nullcontext():
        copy[...] = array
    return copy


def _room(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    return (aligned_zeros if math.prod(shape) >= _ALIGN_FROM else np.empty)(shape, dtype)


def _rank(edition: Edition, queries: Array, request: Request) -> Array:
    clerk = edition.clerk(request.count > 1 and request.candidates is None)
    slates = clerk.rank(queries, request)
    clerk.idle.append(clerk)
    return slates


def _rank_in_parts(edition: Edition, queries: Array, request: Request, threads: int) -> Array:
    count = len(edition.features)
    span = padded(-(-count // threads), BLOCK)

    def best_of_part(first: int) -> Array:
        clerk = Clerk(edition.shelf.new_search(shortlist=False), min(edition.shelf.group, request.count), [])
        clerk.attach(edition.snapshot, edition.token, first, min(first + span, count))
        return clerk.rank(queries, request)

    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(best_of_part, range(span, count, span))
        finalists = [row[row >= 0] for row in np.hstack([best_of_part(0), *others])]
    return _rank(edition, queries, Request(request.k, candidates=finalists, pad=-1))
