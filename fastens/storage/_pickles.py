"""Pickles. They name one public function, and hold a state's arrays as one string of bytes."""

import copyreg
import json
import math
from collections.abc import Mapping
from typing import Any, SupportsIndex

import numpy as np

from fastens._runtime import Array, State, memory
from fastens.storage._names import locate, stored_name
from fastens.storage._schema import saved_arrays

_MOST_PLANS = 32


Packed = tuple[str, bytes, int]
"""The name, dtype and shape of each array, as JSON; their content, in whole words of 8 bytes; and its checksum."""


def unpickle(name: str, *arguments: Any) -> Any:
    """What pickles call to make one of fastens' objects. It is public so that no pickle names a private module.

    Parameters
    ----------
    name
        The stored name of a class, or of a function that builds an object.
    *arguments
        What to call it with. With none, the result is a blank object for the pickle to fill.

    Examples
    --------
    >>> import pickle, fastens as fe
    >>> b"unpickle" in pickle.dumps(fe.Greedy(2))
    True
    """
    maker = locate(name)
    return maker(*arguments) if arguments else maker.__new__(maker)


unpickle.__module__ = "fastens"
__test__ = {"unpickle": unpickle}  # doctest would now take it for an import


def reduce_by_name(thing: Any, protocol: SupportsIndex) -> Any:
    """The `__reduce_ex__` of every class that users may pickle: what pickle would do, but through `unpickle`."""
    reduced: Any = object.__reduce_ex__(thing, 2)
    maker, arguments = reduced[:2]
    if maker is copyreg.__newobj__:  # type: ignore[attr-defined]
        maker, arguments = arguments[0], arguments[1:]
    name = stored_name(maker)
    return reduced if name is None else (unpickle, (name, *arguments), *reduced[2:])


def pack(arrays: Mapping[str, Array]) -> Packed:
    schema = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    parts = [array.tobytes() for array in arrays.values()]
    content = b"".join([*parts, bytes(-sum(map(len, parts)) % 8)])
    return json.dumps(schema, separators=(",", ":")), content, _checksum(content)


def unpack(schema: str, content: bytes, checksum: int | None = None) -> dict[str, Array]:
    """Versions 1 and 2 had no checksum."""
    if checksum is not None:
        _require_intact(content, checksum)
    arrays, start = {}, 0
    for name, dtype, shape in json.loads(schema):
        arrays[name] = np.frombuffer(content, dtype, math.prod(shape), start).reshape(shape)
        start += arrays[name].nbytes
    return arrays


def _checksum(content: bytes) -> int:
    """The sum of its words, which any damage to one of them changes. A CRC would take seven times as long."""
    return int(np.add.reduce(np.frombuffer(content, np.int64, len(content) // 8)))


def _require_intact(content: bytes, checksum: int) -> None:
    if _checksum(content) != checksum:
        raise ValueError("the pickle is damaged: its arrays do not match their checksum")


class Packer:
    """Packs and unpacks copies of one blank state, by remembering which of its words each schema holds.

    A policy may be stored again after every request, and this is thirty times as quick as going array by array.
    The checksum stands in for the checks of `restore`: it finds damage, and a forged pickle can run any code anyway.
    Every saved field must lie inside the state, and have items of 8 bytes.
    """

    def __init__(self, blank: State) -> None:
        self.blank = blank
        self._schemas: dict[int, str] = {}
        self._places: dict[str, Array] = {}

    def pack(self, state: State, extent: int) -> Packed:
        """States of one `extent` have saved arrays of the same shapes."""
        schema = self._schemas.get(extent)
        if schema is not None and (places := self._places.get(schema)) is not None:
            content = memory(state).take(places).tobytes()
            return schema, content, _checksum(content)
        arrays = dict(saved_arrays(state))
        packed = pack(arrays)
        if len(self._places) >= _MOST_PLANS:
            self._places.clear()
        self._places[packed[0]] = np.concatenate([_places_of(array, memory(state)) for array in arrays.values()])
        self._schemas[extent] = packed[0]
        return packed

    def unpack(self, schema: str, content: bytes, checksum: int) -> State | None:
        """None if it has not packed that schema."""
        if (places := self._places.get(schema)) is None:
            return None
        _require_intact(content, checksum)
        state = self.blank.copy()
        memory(state)[places] = np.frombuffer(content, np.int64)
        return state


def _places_of(view: Array, words: Array) -> Array:
    steps = (np.arange(length) * stride for length, stride in zip(view.shape, view.strides, strict=True))
    return np.ravel(sum(np.ix_(*steps), view.ctypes.data - words.ctypes.data)) // 8
