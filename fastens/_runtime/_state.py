"""Mutable state that Python and compiled code share.

A state lives in one block of memory that holds no address of itself. So it is copied by one `memcpy`, stacked
as the rows of an array, and passed to compiled code as a single pointer with no reference count.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from numba import from_dtype, types
from numba.np.numpy_support import as_dtype

from fastens._runtime._state_type import Field, StateType, state_type
from fastens._runtime.check import Array, require_memory

Value = TypeVar("Value")
REAL, INTEGER = types.float64, types.int64
ANY_VECTOR = types.Array(REAL, 1, "A", readonly=True)
C_MATRIX = types.Array(REAL, 2, "C", readonly=True)
_ALIGNMENT = 8  # words in a cache line


class _Shared(NamedTuple):
    value: Any


def shared(value: Value) -> Value:
    """Mark a C-contiguous array or a state that a field points to, where it would otherwise hold a copy."""
    return _Shared(value)  # type: ignore[return-value]


class State:
    """Named fields (numbers, arrays and other states) and `@compiled` methods that work on them."""

    saved: ClassVar[tuple[str, ...] | None] = None
    """The fields that play changes and files hold; None means all that are not shared."""

    _words: Array
    _numba_type_: StateType
    _links: dict[str, Any]  # keeps shared values alive; a nested state has a nested dict

    def __init__(self, /, **values: Any) -> None:
        fields, links, header, parts = [], {}, [0], []  # slot 0 holds the size in bytes
        for name, value in values.items():
            is_shared = isinstance(value, _Shared)
            value = value.value if is_shared else value
            fields.append((name, Field(len(header), _type_of(name, value), is_shared)))
            if is_shared:
                links[name] = value
                header += _locate(value)
            elif isinstance(value, State):
                links[name] = _copy_links(value._links)
                parts.append((len(header), value._words))
                header += [0, value._words.size]
            elif isinstance(value, np.ndarray):
                parts.append((len(header), value))
                header += [0, *value.shape]
            else:
                header.append(int(np.float64(value).view(np.int64) if isinstance(value, float) else value))
        size = _whole_lines(8 * len(header))
        for slot, part in parts:
            header[slot] = 8 * size
            size += _whole_lines(part.nbytes)
        header[0], words = 8 * size, aligned_zeros((size,), np.int64)
        words[: len(header)] = header
        for slot, part in parts:
            words[header[slot] // 8 :].view(part.dtype)[: part.size] = part.ravel()
        self.__dict__.update(_words=words, _numba_type_=state_type(type(self), tuple(fields)), _links=links)

    def __int__(self) -> int:
        """The address that compiled code receives."""
        return self._words.ctypes.data

    if not TYPE_CHECKING:  # so that mypy checks field names against each subclass's annotations

        def __getattr__(self, name: str) -> Any:
            slot, kind, is_shared = self._field(name)
            words = self._words
            if is_shared:
                return self._links[name]
            if isinstance(kind, types.Number):
                value = self._number(slot, kind)
                return value.item() if words.ndim == 1 else value
            header = words if words.ndim == 1 else words[0]
            start = header[slot] // 8
            if isinstance(kind, StateType):
                return _view(kind, words[..., start : start + header[slot + 1]], self._links[name])
            shape = header[slot + 1 : slot + 1 + kind.ndim].tolist()
            flat = words[..., start:].view(_dtype(kind.dtype))[..., : math.prod(shape)]
            return flat.reshape((*words.shape[:-1], *shape))

        def __setattr__(self, name: str, value: Any) -> None:
            slot, kind, is_shared = self._field(name)
            if is_shared:
                if _type_of(name, value) != kind:
                    raise TypeError(f"{name} must keep its type, {kind}")
                location = _locate(value)
                self._words[..., slot : slot + len(location)] = location
                self._links[name] = value
            elif isinstance(kind, types.Number):
                self._number(slot, kind)[...] = value
            elif isinstance(kind, StateType):
                getattr(self, name)._words[...] = value._words
            else:
                getattr(self, name)[...] = value

    def __reduce__(self) -> Any:
        raise TypeError("a state holds addresses and cannot be pickled: pickle the object that owns it")

    def check(self) -> None:
        """Raise ValueError if loaded fields contradict each other, as compiled methods trust them."""

    def copy(self) -> Self:
        words = aligned_zeros(self._words.shape, np.int64)
        words[...] = self._words
        return _view(self._numba_type_, words, _copy_links(self._links))

    def _field(self, name: str) -> Field:
        if name.startswith("_") or name not in self._numba_type_.fields:
            raise AttributeError(f"{type(self).__name__} has no field {name}")
        return self._numba_type_.fields[name]

    def _number(self, slot: int, kind: Any) -> Array:
        return self._words.view(_dtype(kind))[..., slot]


AnyState = TypeVar("AnyState", bound=State)


def entry(state: State, kernel: Any, *argument_types: Any) -> Callable[..., Any]:
    """`kernel(state, …)` for arguments known to have these types. It skips a lookup that costs more than a step.

    The result holds the state's address, so it must not outlive the state.
    """
    entries = vars(state).setdefault("_entries", {})
    if kernel not in entries:
        entries[kernel] = functools.partial(kernel.compile((state._numba_type_, *argument_types)), int(state))
    return entries[kernel]


def stack(state: AnyState, count: int) -> AnyState:
    """`count` copies as the rows of one array. Every field of the result has a leading axis."""
    words = aligned_zeros((count, state._words.size), np.int64)
    words[:] = state._words
    return _view(state._numba_type_, words, state._links)


def rows(stacked: AnyState, index: int | slice) -> AnyState:
    """A view of one state of a stack, or of several."""
    return _view(stacked._numba_type_, stacked._words[index], stacked._links)


def memory(state: State) -> Array:
    return state._words


def saved_arrays(state: State, prefix: str = "") -> Iterator[tuple[str, Array]]:
    """Views of the saved fields, named by their paths."""
    for name, (slot, kind, _) in _saved_fields(state):
        if isinstance(kind, StateType):
            yield from saved_arrays(getattr(state, name), f"{prefix}{name}.")
        else:
            is_number = isinstance(kind, types.Number)
            yield prefix + name, state._number(slot, kind) if is_number else getattr(state, name)


def restore(state: State, arrays: Mapping[str, Array]) -> None:
    """Fill a new state with saved fields, refusing any that it could not have written."""
    views = dict(saved_arrays(state))
    if views.keys() != arrays.keys():
        raise ValueError(f"missing or unknown arrays: {', '.join(sorted(views.keys() ^ arrays.keys()))}")
    for name, view in views.items():
        array = arrays[name]
        if array.shape != view.shape or array.dtype.newbyteorder("=") != view.dtype:
            raise ValueError(f"{name} is {array.dtype}{array.shape}, not {view.dtype}{view.shape}")
        if not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite")
        view[...] = array
    _check_all(state)


def require(condition: Any, name: str) -> None:
    """For `State.check`, where fields may have a leading axis."""
    if not np.all(condition):
        raise ValueError(f"{name} is out of range")


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    require_memory(size, "the state")
    raw = np.zeros(size + 8 * _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % (8 * _ALIGNMENT)
    return raw[start : start + size].view(dtype).reshape(shape)


def _check_all(state: State) -> None:
    state.check()
    for name, field in _saved_fields(state):
        if isinstance(field.type, StateType):
            _check_all(getattr(state, name))


def _saved_fields(state: State) -> list[tuple[str, Field]]:
    fields = state._numba_type_.fields.items()
    return [(name, f) for name, f in fields if (not f.shared if state.saved is None else name in state.saved)]


def _view(kind: StateType, words: Array, links: dict[str, Any]) -> Any:
    state: State = object.__new__(kind.cls)
    state.__dict__.update(_words=words, _numba_type_=kind, _links=links)
    return state


def _type_of(name: str, value: Any) -> Any:
    if isinstance(value, State):
        return value._numba_type_
    if isinstance(value, np.ndarray) and value.ndim:
        return _array_type(value.dtype, value.ndim)
    if isinstance(value, float):
        return types.float64
    if isinstance(value, int | np.integer):
        return types.int64
    raise TypeError(f"field {name} must be an int, a float, an array or a state, not {type(value).__name__}")


@functools.cache
def _array_type(dtype: np.dtype, ndim: int) -> Any:
    return types.Array(from_dtype(dtype), ndim, "C")


_dtype = functools.cache(as_dtype)


def _locate(value: Any) -> list[int]:
    if isinstance(value, State):
        return [int(value)]
    if not value.flags.c_contiguous:
        raise ValueError("a shared array must be C-contiguous")
    return [value.ctypes.data, *value.shape]


def _copy_links(links: dict[str, Any]) -> dict[str, Any]:
    return {name: _copy_links(link) if isinstance(link, dict) else link for name, link in links.items()}


def _whole_lines(size: int) -> int:
    """The words in the fewest cache lines that hold `size` bytes."""
    return -(-size // (8 * _ALIGNMENT)) * _ALIGNMENT
