"""Random streams: Chris Doty-Humphrey's SFC64, as in `numpy.random.SFC64`.

A stream is a uint64 array of four words. A wide stream is four neighbouring columns of a (4, n) array, each a stream.
"""

import math
from typing import Any

import numpy as np
from numba import int64, uint64

from fastens._runtime import Array, compiled, inlined, outlined
from fastens.kernels import simd
from fastens.kernels.products import load_four, store_four

LAWS = ("uniform", "gaussian", "rademacher", "ternary")
UNIFORM, GAUSSIAN, RADEMACHER, TERNARY = range(4)
LAW_VARIANCES = (1 / 3, 1.0, 1.0, 2 / 3)
TILE = 8
"""A step of a wide stream gives this many targets."""


def new_stream() -> Array:
    return np.zeros(4, np.uint64)


@inlined
def mix(key: int, index: int) -> int:
    """Output number `index` of the SplitMix64 generator that starts at `key`."""
    z = uint64(key) + (uint64(index) + uint64(1)) * uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int64(z ^ (z >> uint64(31)))


@inlined
def _read(stream: Array) -> Any:
    return stream[0], stream[1], stream[2], stream[3]


@inlined
def _write(stream: Array, state: Any) -> None:
    stream[0], stream[1], stream[2], stream[3] = state


@inlined
def _step(state: Any) -> Any:
    """A word, and the next state."""
    a, b, c, counter = state
    word = a + b + counter
    turned = ((c << uint64(24)) | (c >> uint64(40))) + word
    return word, (b ^ (b >> uint64(11)), c + (c << uint64(3)), turned, counter + uint64(1))


@inlined
def next_word(stream: Array) -> int:
    word, state = _step(_read(stream))
    _write(stream, state)
    return word


@outlined
def seed(stream: Array, key: int, first: int, second: int) -> None:
    """Start the stream that three integers name."""
    stream[0], stream[1], stream[2], stream[3] = mix(key, 0), mix(first, 1), mix(second, 2), 1
    for _ in range(12):
        next_word(stream)


@inlined
def next_key(stream: Array) -> int:
    """A non-zero integer."""
    return int64(next_word(stream) | uint64(1))


@inlined
def _to_uniform(word: int) -> float:
    return int64(word >> uint64(11)) * 2.0**-53


@inlined
def uniform(stream: Array) -> float:
    """Uniform on [0, 1)."""
    return _to_uniform(next_word(stream))


@inlined
def second_uniform(stream: Array) -> float:
    """What `uniform` will give after one more word, leaving the stream as it is."""
    return _to_uniform(_step(_step(_read(stream))[1])[0])


@inlined
def below(stream: Array, count: int) -> int:
    """Uniform on 0, …, count − 1, with a relative bias under count / 2⁵³."""
    return int(uniform(stream) * count)


@inlined
def shuffle_next(stream: Array, order: Array, place: int) -> int:
    """One step of a Fisher–Yates shuffle: draw the entry for `place` from those not yet placed."""
    other = place + below(stream, order.size - place)
    order[place], order[other] = order[other], order[place]
    return order[place]


def _ziggurat_edges() -> Array:
    """Marsaglia and Tsang's 256 layers of equal area under exp(−x²/2); the base layer includes the tail."""
    tail = 3.6541528853610088
    area = tail * math.exp(-(tail**2) / 2) + math.sqrt(math.pi / 2) * math.erfc(tail / math.sqrt(2))
    edges = [area / math.exp(-(tail**2) / 2), tail]
    while len(edges) < 256:
        edges.append(math.sqrt(-2 * math.log(area / edges[-1] + math.exp(-(edges[-1] ** 2) / 2))))
    return np.array([*edges, 0.0])


_EDGES = _ziggurat_edges()
_HEIGHTS = np.exp(-(_EDGES**2) / 2)


@inlined
def _ziggurat_point(word: int) -> tuple[float, int]:
    layer = int64(word & uint64(255))
    return (int64(word) >> 11) * 2.0**-52 * _EDGES[layer], layer


@outlined
def _normal_at_edge(stream: Array, x: float, layer: int) -> float:
    while abs(x) >= _EDGES[layer + 1]:
        if layer == 0:
            excess = -math.log(1.0 - uniform(stream)) / _EDGES[1]
            if -2.0 * math.log(1.0 - uniform(stream)) > excess * excess:
                return math.copysign(_EDGES[1] + excess, x)
        elif _HEIGHTS[layer] + uniform(stream) * (_HEIGHTS[layer + 1] - _HEIGHTS[layer]) < math.exp(-x * x / 2):
            return x
        else:
            x, layer = _ziggurat_point(next_word(stream))
    return x


@inlined
def normal(stream: Array) -> float:
    x, layer = _ziggurat_point(next_word(stream))
    return x if abs(x) < _EDGES[layer + 1] else _normal_at_edge(stream, x, layer)


@inlined
def _next_normal(stream: Array, state: Any) -> Any:
    """`normal` for a stream whose state is held in registers. Returns the next state too."""
    word, state = _step(state)
    x, layer = _ziggurat_point(word)
    if abs(x) < _EDGES[layer + 1]:
        return x, state
    _write(stream, state)
    return _normal_at_edge(stream, x, layer), _read(stream)


@inlined
def draw_normals(stream: Array, out: Array, count: int) -> None:
    """`count` normals, and zeros up to a multiple of four. They are stored as vectors, which a load can reuse."""
    state, a, b, c, x = _read(stream), 0.0, 0.0, 0.0, 0.0
    for i in range(simd.whole_fours(count)):
        a, b, c, x = b, c, x, 0.0
        if i < count:
            x, state = _next_normal(stream, state)
        if i & 3 == 3:
            simd.store(out, i - 3, simd.pack(a, b, c, x))
    _write(stream, state)


@outlined
def fill_normal(stream: Array, out: Array, sd: float) -> float:
    """Returns the sum of squares."""
    squares, state = 0.0, _read(stream)
    for i in range(out.size):
        x, state = _next_normal(stream, state)
        out[uint64(i)] = value = sd * x
        squares += value * value
    _write(stream, state)
    return squares


@outlined
def fill_sphere(stream: Array, out: Array, radius: float) -> None:
    squares = 0.0
    while squares == 0.0:
        squares = fill_normal(stream, out, 1.0)
    factor = radius / math.sqrt(squares)
    for i in range(out.size):
        out[i] *= factor


@compiled
def seed_wide(wide: Array, stream: Array) -> None:
    for column in range(wide.shape[1]):
        for word in range(3):
            wide[word, column] = next_word(stream)
        wide[3, column] = 1


@inlined
def step_wide(state: Any) -> Any:
    """`_step` for a stream in each lane."""
    a, b, c, counter = state
    words = simd.add(simd.add(a, b), counter)
    turned = simd.add(simd.xor(simd.shift_left(c, 24), simd.shift_right(c, 40)), words)
    state = simd.xor(b, simd.shift_right(b, 11)), simd.add(c, simd.shift_left(c, 3)), turned, simd.add(counter, 1)
    return words, state


@inlined
def bounded(words: Any, law: int) -> Any:
    """Targets of a bounded law, from 32 random bits each."""
    targets = simd.multiply_add(simd.signed_halves(words), 2.0**-31, 2.0**-32)
    if law == UNIFORM:
        return targets
    cut = 0.0 if law == RADEMACHER else 1 / 3
    return simd.add(simd.where_above(targets, cut, 1.0), simd.where_above(-cut, targets, -1.0))


@inlined
def read_wide(wide: Array, tile: int) -> Any:
    """The state of a wide stream, for `step_wide`."""
    return load_four(wide, 0, 4 * tile, simd.splat(uint64(0), 4))


@inlined
def write_wide(wide: Array, tile: int, state: Any) -> None:
    store_four(wide, 0, 4 * tile, state)
