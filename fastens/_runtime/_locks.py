"""Changes that neither another thread, a fork nor Ctrl-C can see half made."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator

_PATIENCE_SECONDS = 0.05
_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()
_registry = threading.RLock()
_held: "dict[int, list[threading.RLock]]" = {}  # by each thread that is about to fork


def new_lock() -> "threading.RLock":
    """A lock that a fork waits for, so that the child finds what it guards whole. Take it only by `with`."""
    return hold_during_fork(threading.RLock())


def hold_during_fork(lock: "threading.RLock") -> "threading.RLock":
    with _registry:
        _locks.add(lock)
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
