"""Changing a catalogue so that every search, and every Ctrl-C or fork, finds a change wholly made or not at all."""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from fastens._runtime import Array, aligned_zeros, check, new_lock, uninterrupted
from fastens.actions._shelf import Edition, Shelf

_LIMIT = 1e150
_GROWTH = 1.5
_ALIGN_FROM = 2**16  # entries; it saves a line for each row that is fetched from memory
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


class Stock(NamedTuple):
    """What a catalogue holds. A change takes place by replacing it."""

    shelf: Shelf
    size: int
    discarded: int
    magnitude: float


class Store:
    """A search takes the `current` edition. A change is made under `lock`."""

    edition: Edition | None  # of the stock; None until it is wanted, and while rows are being overwritten

    def __init__(self, features: Array, copy: bool, active: Array | None = None) -> None:
        if copy:
            features = _copied(features, "features")
        elif features.dtype not in (_SINGLE, _DOUBLE) or not (features.flags.c_contiguous and features.flags.aligned):
            raise ValueError("copy=False needs features that are a C-contiguous float64 or float32 array")
        self.lock, self.stock, self.edition = new_lock(), _stock_of(features, copy, active), None

    def current(self) -> Edition:
        return self.edition or self._publish()

    def _publish(self) -> Edition:
        with self.lock:
            edition = self.edition = self.edition or Edition(*self.stock)
            return edition

    def put(self, indices: Array, given: Array, size: int) -> None:
        """Write rows in place if there is room and no search can see them, and otherwise into a copy."""
        rows = _copied(given, "rows")
        magnitude, stock = check.require_finite(rows, "rows", _LIMIT), self.stock
        shelf, buffer = stock.shelf, stock.shelf.buffer
        after = stock._replace(size=size, magnitude=max(stock.magnitude, magnitude))
        is_exact = buffer.itemsize >= rows.itemsize or (magnitude < 1e38 and (rows.astype(_SINGLE) == rows).all())
        fits = shelf.is_own and is_exact and size <= len(buffer)
        if fits and size == stock.size:
            self.edition = None  # new searches now wait for the lock
            fits = shelf.is_left_alone()

        def change() -> None:
            shelf.write(indices, rows)
            self._commit(after)

        if fits:
            uninterrupted(change)
            self._refit_if_worn()
            return
        self.current()  # so that searches need not wait meanwhile
        capacity = len(buffer) if size <= len(buffer) else int(_GROWTH * size)
        copy = _room((capacity, buffer.shape[1]), buffer.dtype if is_exact else _DOUBLE, "the catalogue")
        copy[: stock.size], copy[indices] = buffer[: stock.size], rows
        self._commit(after._replace(shelf=Shelf(copy, size, is_own=True, discards=shelf.discards)))

    def discard(self, indices: Array) -> None:
        stock = self.stock
        indices = np.array([*set(indices[~stock.shelf.is_discarded(indices)].tolist())], np.int64)
        after = stock._replace(discarded=stock.discarded + len(indices))

        def change() -> None:
            stock.shelf.mark(indices, after.discarded)
            self._commit(after)

        if indices.size:
            uninterrupted(change)
            self._refit_if_worn()

    def compact(self) -> Array:
        edition = self.current()
        active = edition.active()
        mapping = np.where(active, np.cumsum(active, dtype=np.int64) - 1, -1)
        if edition.discarded:
            self._commit(_stock_of(edition.features[active], True))
        return mapping

    def _commit(self, stock: Stock) -> None:
        self.edition = None
        self.stock = stock

    def _refit_if_worn(self) -> None:
        stock = self.stock
        if stock.shelf.is_worn(stock.size):
            self.current()  # so that searches need not wait meanwhile
            self._commit(stock._replace(shelf=stock.shelf.refitted(stock.size)))


def _stock_of(features: Array, is_own: bool, active: Array | None = None) -> Stock:
    magnitude = check.require_finite(features, "features", _LIMIT)
    discards = None if active is None else (~active).astype(np.int64)
    shelf = Shelf(features, len(features), is_own=is_own, discards=discards)
    return Stock(shelf, len(features), 0 if discards is None else int(discards.sum()), magnitude)


def _copied(array: Array, name: str) -> Array:
    copy = _room(array.shape, _SINGLE if array.dtype == _SINGLE else _DOUBLE, name)
    with np.errstate(over="ignore") if array.itemsize > copy.itemsize else contextlib.nullcontext():
        copy[...] = array
    return copy


def _room(shape: tuple[int, ...], dtype: np.dtype, name: str) -> Array:
    if math.prod(shape) < _ALIGN_FROM:
        return np.empty(shape, dtype)
    check.require_memory(math.prod(shape) * (dtype.itemsize + 2), name)  # with its codes
    return aligned_zeros(shape, dtype)
