"""Changes that neither another thread, a fork nor Ctrl-C can see half made."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any


class _CarefulLock:
    """Python 3.14 may answer Ctrl-C between a C `__enter__` and its block, and never call `__exit__`.

    That is CPython's gh-148874. It does not look for signals as a Python function returns.
    """

    __slots__ = ("__exit__", "__weakref__", "_depth", "acquire", "release")

    def __init__(self, lock: Any) -> None:
        self.acquire, self.release, self._depth = lock.acquire, lock.release, lock._recursion_count
        self.__exit__ = lock.__exit__  # in C, as a Python function could be cut short as it is entered

    def __enter__(self) -> None:
        depth = self._depth()
        try:
            self.acquire()
        except BaseException:
            if self._depth() > depth:
                self.release()
            raise


def _careful(lock: Any) -> Any:
    return _CarefulLock(lock) if sys.version_info >= (3, 14) else lock


_PATIENCE_SECONDS = 0.05
_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()
_registry = _careful(threading.RLock())
_held: "dict[int, list[threading.RLock]]" = {}  # by each thread that is about to fork


def new_lock() -> "threading.RLock":
    """A lock that a fork waits for, so that the child finds what it guards whole. Take it only by `with`."""
    return hold_during_fork(threading.RLock())


def hold_during_fork(lock: "threading.RLock") -> "threading.RLock":
    """Use the lock that this returns."""
    with _registry:
        _locks.add(lock := _careful(lock))
    return lock


def uninterrupted(*steps: Callable[[], object]) -> None:
    """Take steps that are safe to repeat, again if Ctrl-C cuts them short, and only then pass that on."""
    try:
        for step in steps:
            step()
    except BaseException as error:
        if not isinstance(error, Exception):
            uninterrupted(*steps)
        raise


def _take_all() -> None:
    """Lets go and starts again with any lock that is busy, as its owner may be waiting for one that is held here."""
    busy, held = _registry, _held.setdefault(threading.get_ident(), [])
    while True:
        busy.acquire()
        held.append(busy)
        for busy in _each_lock():
            if not busy.acquire(timeout=_PATIENCE_SECONDS):
                break
            held.append(busy)
        else:
            return
        _release_all()


def _each_lock() -> Iterator["threading.RLock"]:
    yield _registry
    yield from list(_locks)


def _release_all() -> None:
    held = _held.get(threading.get_ident())
    while held:
        held.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
