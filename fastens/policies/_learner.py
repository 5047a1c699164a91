"""What `Policy` and `PerArm` share: a compiled state behind a lock, checked input, and copies."""

import threading
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from fastens._runtime import LIMIT, Array, PathLike, check, restore, saved_arrays
from fastens.storage import write_archive

NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})
MONTE_CARLO_DRAWS = 4096


def warn_unsafe() -> None:
    warnings.warn(
        'Sherman–Morrison has left its safe range and may be inaccurate; solver="auto" or "cholesky" avoids this',
        RuntimeWarning,
        stacklevel=4,
    )


class Learner:
    """Construction compiles nothing: the state is built, and the quick calls are bound, on first use."""

    dim: int
    _kind: str

    def __init__(self, dim: int, key: int) -> None:
        self.dim, self._key = dim, key
        self._names: check.Names = None
        self._warned = False
        self._reset_transient()

    def _reset_transient(self) -> None:
        self._lock = threading.RLock()
        self._replace_agent(None)

    def _replace_agent(self, agent: Any) -> None:
        """The quick calls hold the address of the state, so they go with it."""
        self._agent: Any = agent
        self._quick_select: Any = None
        self._quick_update: Any = None
        self._catalogue: Any = None
        self._search: Any = None

    @property
    def state(self) -> Any:
        """The compiled state, for your own `@njit` code. Calls through it take no lock."""
        with self._lock:
            if self._agent is None:
                agent = self._new_agent()
                agent.start(self._key, 0)
                self._agent = agent
            return self._agent

    def save(self, path: PathLike) -> None:
        """Write the whole state, atomically; `fastens.load` continues from it bit for bit."""
        with self._lock:
            header = self._header() | {"key": self._key, "columns": self._names}
            write_archive(path, self._kind, header, dict(saved_arrays(self.state)))

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            arrays = None if self._agent is None else {name: a.copy() for name, a in saved_arrays(self._agent)}
            return self._settings() | {"_arrays": arrays}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset_transient()
        if (arrays := vars(self).pop("_arrays")) is not None:
            self._restore(arrays)

    def _settings(self) -> dict[str, Any]:
        transient = ("_lock", "_agent", "_quick_select", "_quick_update", "_catalogue", "_search")
        return {name: value for name, value in vars(self).items() if name not in transient}

    def _twin(self, agent: Any = None) -> Self:
        """The same settings around another state, or around none."""
        twin = object.__new__(type(self))
        twin.__setstate__(self._settings() | {"_arrays": None})
        twin._agent = agent
        return twin

    def _restore(self, arrays: Mapping[str, Array]) -> None:
        agent = self._new_agent()
        restore(agent, arrays)
        self._replace_agent(agent)

    def _load(self, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        self._key, names = check.integer(header["key"], "key", low=0, high=2**63 - 1), header["columns"]
        if names is not None and (len(names) != self.dim or not all(isinstance(name, str) for name in names)):
            raise ValueError("columns must be dim names")
        self._names = None if names is None else tuple(names)
        self._restore(arrays)
        return self

    def _new_agent(self) -> Any:
        """A state that has seen no data and is not yet started."""
        raise NotImplementedError

    def _header(self) -> dict[str, Any]:
        raise NotImplementedError

    def _note_unsafe(self) -> None:
        if not self._warned:
            self._warned = True
            warn_unsafe()

    def _rows(self, x: Any, name: str) -> tuple[Array, check.Names]:
        """One row or a batch, and the column names to keep if the call succeeds."""
        x, names = check.align(x, name, self._names)
        return check.floats(x, name, (self.dim,), (None, self.dim)), names

    def _outcomes(self, rows: Array, reward: Any, weight: Any) -> tuple[Array, Array]:
        """The rewards and the roots of the weights for an (n, d) batch."""
        shapes = [(len(rows),), *([()] if len(rows) == 1 else [])]
        rewards = check.floats(reward, "reward", *shapes).reshape(-1)
        if weight is None:
            return rewards, np.ones(len(rows))
        weights = np.broadcast_to(check.floats(weight, "weight", (len(rows),), ()), len(rows))
        if (negative := np.flatnonzero(weights < 0)).size:
            raise ValueError(f"weight must not be negative, but row {negative[0]} is {weights[negative[0]]}")
        roots = np.sqrt(weights)
        sizes = np.maximum(np.maximum(rows.max(axis=1), -rows.min(axis=1)), np.abs(rewards))
        check.require_finite(roots * sizes, "√weight times a row and its reward", LIMIT)
        return rewards, roots
