"""A state's saved fields as one string of bytes, for pickles: a policy may be stored again after every request."""

import json
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastens._runtime import Array, State, memory, saved_arrays

_MOST_PLANS = 32


class Packed(NamedTuple):
    schema: str  # the name, dtype and shape of each array, as JSON
    content: bytes


def pack(arrays: Mapping[str, Array]) -> Packed:
    schema = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    return Packed(json.dumps(schema, separators=(",", ":")), b"".join(array.tobytes() for array in arrays.values()))


def unpack(schema: str, content: bytes) -> dict[str, Array]:
    arrays, start = {}, 0
    for name, dtype, shape in json.loads(schema):
        arrays[name] = np.frombuffer(content, dtype, math.prod(shape), start).reshape(shape)
        start += arrays[name].nbytes
    return arrays


class Packer:
    """Packs and unpacks copies of one blank state, by remembering which of its words each schema holds.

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
            return Packed(schema, memory(state).take(places).tobytes())
        arrays = dict(saved_arrays(state))
        packed = pack(arrays)
        if len(self._places) >= _MOST_PLANS:
            self._places.clear()
        self._places[packed.schema] = np.concatenate([_places_of(array, memory(state)) for array in arrays.values()])
        self._schemas[extent] = packed.schema
        return packed

    def unpack(self, schema: str, content: bytes) -> State | None:
        """None if it has not packed that schema."""
        if (places := self._places.get(schema)) is None:
            return None
        state = self.blank.copy()
        memory(state)[places] = np.frombuffer(content, np.int64)
        return state


def _places_of(view: Array, words: Array) -> Array:
    steps = (np.arange(length) * stride for length, stride in zip(view.shape, view.strides, strict=True))
    return np.ravel(sum(np.ix_(*steps), view.ctypes.data - words.ctypes.data)) // 8
