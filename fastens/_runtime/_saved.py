"""The part of a state that files hold: its saved fields, without their padding."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastens._runtime._state import State, field_view, rows
from fastens._runtime.check import Array


def saved_arrays(state: State, prefix: str = "") -> Iterator[tuple[str, Array]]:
    """Views of the saved fields, named by their paths."""
    for name, value in _saved_fields(state):
        if isinstance(value, State):
            yield from saved_arrays(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def restore(state: State, arrays: Mapping[str, Array]) -> None:
    """Fill a new state with saved fields, refusing any that it could not have written."""
    views = dict(saved_arrays(state))
    if views.keys() != arrays.keys():
        raise ValueError(f"missing or unknown arrays: {', '.join(sorted(views.keys() ^ arrays.keys()))}")
    for name, view in views.items():  # numbers come first, as they may say how long an array is
        if view.ndim == 0:
            _fill(name, view, arrays[name])
    for name, view in saved_arrays(state):
        _fill(name, view, arrays[name])
    require_sound(state)


def require_sound(state: State, prefix: str = "") -> None:
    """Raise ValueError if compiled code could not trust the saved fields. A user's own may hold any number."""
    is_own = type(state).__module__.partition(".")[0] == "fastens"
    for name, value in _saved_fields(state):
        if isinstance(value, State):
            require_sound(value, f"{prefix}{name}.")
        elif is_own and not np.isfinite(value).all():
            raise ValueError(f"{prefix}{name} is not finite")
    state.check()


def require(condition: Any, name: str) -> None:
    """For `State.check`, where fields may have a leading axis."""
    if not np.all(condition):
        raise ValueError(f"{name} is out of range")


def _fill(name: str, view: Array, array: Array) -> None:
    if array.shape != view.shape or array.dtype.newbyteorder("=") != view.dtype:
        raise ValueError(f"{name} is {array.dtype}{array.shape}, not {view.dtype}{view.shape}")
    view[...] = array


def _saved_fields(state: State) -> Iterator[tuple[str, Any]]:
    fields, saved = state._numba_type_.fields, state.saved
    if saved is None:
        saved = tuple(name for name, field in fields.items() if not field.shared and name not in state.unsaved)
    for name in saved:
        value, bounds = field_view(state, name), saved[name] if isinstance(saved, Mapping) else ()
        ends = [slice(None if bound is None else int(field_view(state, bound).flat[0])) for bound in bounds]
        if isinstance(value, State):
            yield name, rows(value, ends[0]) if ends else value
        else:
            yield name, value[(..., *ends)]
