"""Finite action sets."""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastens._runtime import Array, PathLike, check, plain_vector
from fastens.actions._base import ActionSet
from fastens.actions._request import Indices, Request, checked_indices
from fastens.actions._serve import Snapshot, best_row, serve
from fastens.actions._store import Store
from fastens.actions.search._search import Search
from fastens.kernels.quantized import BLOCK
from fastens.kernels.simd import padded
from fastens.storage import write_archive

_SPLIT_FROM = 2**23  # entries; starting threads for fewer costs more than it saves
_ALONE = 1  # any other value of n_jobs, equal or not, takes the general path


class FiniteActions(ActionSet):
    """A catalogue of K actions, prepared once for exact maximisation.

    Threads may search it while another changes it; each search sees it wholly before or after a change. Its `len`
    counts discarded rows too, and `dim` is the number of features.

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

    def __init__(self, features: ArrayLike, *, copy: bool = True) -> None:
        array = check.numeric(features, "features")
        if array.ndim != 2 or array.size == 0:
            check.require_shape(array, "features", (None, None))
            raise ValueError(f"features must have at least one row and one column, not shape {array.shape}")
        self.dim, self._names = array.shape[1], check.column_names(features)
        self._store = Store(array, check.flag(copy, "copy"))

    @property
    def features(self) -> NDArray[np.floating]:
        """The (K, d) features as they are now, read-only. Discarded rows keep their places.

        It never changes, and nor does a row taken from it. While either is kept, `replace` has to copy the catalogue,
        so to keep a row for long, keep a copy of it.
        """
        return self._store.current().features

    @property
    def active(self) -> NDArray[np.bool_]:
        """For each row, whether it has not been discarded."""
        return self._store.current().active()

    @property
    def state(self) -> Search:
        """A new search of the catalogue as it is now, for one thread's compiled code. It sees no later change."""
        return self._store.current().pool.with_ranks(self._chooser())

    def __len__(self) -> int:
        """The number of indices given out, those of discarded rows included."""
        return self._store.revision.size

    def __repr__(self) -> str:
        _, size, discarded, _ = self._store.revision
        return f"FiniteActions({size} actions{f', {discarded} discarded' if discarded else ''}, dim={self.dim})"

    def __reduce__(self) -> tuple[Any, ...]:
        snapshot = self._store.current()
        parts = snapshot.features, self._names, *([snapshot.active()] if snapshot.discarded else [])
        if type(self) is FiniteActions:
            return _rebuild, parts
        state: Any = object.__getstate__(self)
        own, slots = state if isinstance(state, tuple) else (state, {})
        own = {name: value for name, value in own.items() if name != "_store"}
        return _rebuild, (*parts[:2], snapshot.active(), type(self)), (own, slots)

    def save(self, path: PathLike | BinaryIO) -> None:
        """Write the rows, their discards and the names of the columns to a file that `fastens.load` opens.

        Parameters
        ----------
        path : path or binary file
            Where to write.

        Examples
        --------
        >>> import io, fastens as fe
        >>> fe.FiniteActions([[1, 0], [0, 1]]).save(file := io.BytesIO())
        >>> fe.load(io.BytesIO(file.getvalue()))
        FiniteActions(2 actions, dim=2)
        """
        snapshot = self._store.current()
        arrays = {"features": snapshot.features, "active": snapshot.active()}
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

        Parameters
        ----------
        theta, mask, candidates, exclude, pad, n_jobs
            As for `rank`.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.FiniteActions([[1, 0], [0, 1]]).argmax([[3, 2], [2, 3]]).tolist()
        [0, 1]
        """
        is_bare = mask is None and candidates is None and exclude is None and pad is None and n_jobs is _ALONE
        if is_bare and (query := plain_vector(theta, self.dim)) is not None:
            index = best_row(self._store.current(), np.ascontiguousarray(query))
            if index >= 0:  # or else `rank` names the fault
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
            One vector θ, or one for each of B requests.
        k : int
            How many indices to return.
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
        queries, threads = given.reshape(-1, self.dim), 1 if n_jobs is _ALONE else check.thread_count(n_jobs)
        snapshot = self._store.current()
        if threads > 1 and request.count and candidates is None and snapshot.features.size >= _SPLIT_FROM:
            finalists = _best_of_parts(snapshot, queries, request, threads)
            return request.result(serve(snapshot, Request(k, candidates=finalists, pad=-1), None, (queries,)))
        return request.result(serve(snapshot, request, None, (queries,)))

    def append(self, rows: ArrayLike) -> NDArray[np.int64]:
        """Add one row or several, and return their indices.

        A float32 catalogue becomes float64 if a new row would otherwise be rounded.

        Parameters
        ----------
        rows : (d,) or (n, d) array, or frame
            The features of the new actions.

        Examples
        --------
        >>> import fastens as fe
        >>> fe.FiniteActions([[1, 0]]).append([[0, 1], [1, 1]]).tolist()
        [1, 2]
        """
        array = self._rows(rows)
        with self._store.lock:
            indices = np.arange(len(self), len(self) + len(array), dtype=np.int64)
            if indices.size:
                self._store.put(indices, array, len(self) + len(array))
        return indices

    def replace(self, indices: int | Indices, rows: ArrayLike) -> None:
        """Give new features to one action or several, none of them discarded.

        Parameters
        ----------
        indices : int or list of int
            The actions to change, each at most once.
        rows : (d,) or (n, d) array, or frame
            Their new features, in the same order.

        Examples
        --------
        >>> import fastens as fe
        >>> catalogue = fe.FiniteActions([[1], [2]])
        >>> catalogue.replace(0, [3])
        >>> catalogue.argmax([1])
        0
        """
        array = self._rows(rows)
        with self._store.lock:
            places, buffer = checked_indices(indices, len(self)), self._store.revision.buffer
            if len(places) != len(array):
                raise ValueError(f"there are {len(places)} indices, but {len(array)} rows")
            if isinstance(indices, set | frozenset) and len(places) > 1:
                raise TypeError("indices must be in the order of the rows, so cannot be a set")
            if (repeats := (ordered := np.sort(places))[1:][ordered[1:] == ordered[:-1]]).size:
                raise ValueError(f"indices repeats the index {repeats[0]}")
            if (discarded := places[buffer.is_discarded(places)]).size:
                raise ValueError(f"indices has the index {discarded[0]}, which has been discarded")
            if places.size:
                self._store.put(places, array, len(self))

    def discard(self, indices: int | Indices) -> None:
        """Take one action or several out of play for good. No index moves, and discarding twice does nothing.

        Parameters
        ----------
        indices : int or list of int
            The actions that may no longer be chosen.

        Examples
        --------
        >>> import fastens as fe
        >>> catalogue = fe.FiniteActions([[1], [2]])
        >>> catalogue.discard(1)
        >>> catalogue.argmax([1]), len(catalogue)
        (0, 2)
        """
        with self._store.lock:
            self._store.discard(checked_indices(indices, len(self)))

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
        with self._store.lock:
            return self._store.compact()

    def _rows(self, rows: ArrayLike) -> Array:
        array = check.numeric(check.align(rows, "rows", self._names)[0], "rows")
        if array.shape != (0,):
            check.require_shape(array, "rows", (self.dim,), (None, self.dim))
        return array.reshape(-1, self.dim)

    @property
    def _lockstep(self) -> int:  # type: ignore[override]
        return self._store.revision.buffer.pool.lockstep

    @property
    def _magnitude(self) -> float:  # type: ignore[override]
        return self._store.revision.magnitude

    def _extremes(self, theta: Array) -> tuple[float, float]:
        with self._store.lock:
            low, high = self.features[self.argmax(np.stack([-theta, theta]))] @ theta
        return low, high

    def _chooser(self) -> Search:
        snapshot = self._store.current()
        if snapshot.discarded == len(snapshot.features):
            raise ValueError("the catalogue has no actions left")
        return snapshot.new_search()


def _best_of_parts(snapshot: Snapshot, queries: Array, request: Request, threads: int) -> list[Array]:
    """For each request, the best rows of each thread's part of the catalogue."""
    count = len(snapshot.features)
    span = padded(-(-count // threads), BLOCK)

    def best_of_part(first: int) -> Array:
        return serve(snapshot.part(first, min(first + span, count), request.count), request, None, (queries,))

    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(best_of_part, range(span, count, span))
        return [row[row >= 0] for row in np.hstack([best_of_part(0), *others])]


def revision_of(catalogue: FiniteActions) -> object:
    """Every edit makes this another object."""
    return catalogue._store.revision


def catalogue_from_contents(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> FiniteActions:
    features, active, names = arrays["features"], arrays["active"], header["columns"]
    if features.ndim != 2 or features.shape[1] == 0 or active.shape != features.shape[:1] or active.dtype != bool:
        raise ValueError("its features and discards do not agree")
    if names is not None and (len(names) != features.shape[1] or not all(isinstance(name, str) for name in names)):
        raise ValueError("its features and the names of their columns do not agree")
    dtype = np.float32 if features.dtype == np.float32 else np.float64
    return _rebuild(np.array(features, dtype, order="C"), names and tuple(names), active)


def _rebuild(features: Array, names: check.Names, active: Array | None = None, kind: type = FiniteActions) -> Any:
    actions: Any = object.__new__(kind)
    actions.dim, actions._names = features.shape[1], names
    actions._store = Store(features, not features.flags.aligned, active)  # as a view into a received buffer may not be
    return actions
