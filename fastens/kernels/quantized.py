"""Products of 8-bit and 4-bit codes with 8-bit weights, summed in int32.

A block holds 64 rows. For each four columns (eight, of 4-bit codes) it has 64 words, one for each row.
"""

import math
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing import signature
from numba.extending import intrinsic

from fastens._runtime import inlined, target_has
from fastens.kernels.simd import (
    _I32,
    _I64,
    Vector,
    _call,
    _filled,
    _fold,
    _larger,
    _pointer,
    _prefetch,
    _shuffle,
    _splat,
)

BLOCK, TOPS = 64, 16
_SUMS, _SINGLES = Vector(types.int32, BLOCK), Vector(types.float32, BLOCK)
_NARROW_DIM, _NARROW_NORM = 128, 169.0  # 169² and twice the most that rounding can change are below 2¹⁵
_LINE, _AHEAD = 16, 512  # words. The processor does not fetch far enough ahead by itself.
_I8, _I16 = ir.IntType(8), ir.IntType(16)


def _has_dots(context: Any) -> bool:
    return target_has("avx512vnni" if _lanes(context) == 16 else "avxvnni", context)


def _lanes(context: Any) -> int:
    """The words in a register."""
    if target_has("avx512bw", context):
        return 16
    return 8 if target_has("avx2", context) else 4


@intrinsic
def _has_dots_here(_: Any) -> Any:
    return types.boolean(), lambda c, b, s, args: c.get_constant(types.boolean, _has_dots(c))


@inlined
def largest_weight() -> float:
    """Without a dot-product instruction, two products are added in int16 first, and must fit."""
    return 127.0 if _has_dots_here() else 64.0


@inlined
def largest_norm(dim: int) -> float:
    """Of codes and weights before rounding. Without that instruction, short rows are summed wholly in int16.

    That is twice as quick. Sums that wrap on the way come out right, if the result with its bias fits.
    """
    return math.inf if _has_dots_here() or dim > _NARROW_DIM else _NARROW_NORM


def _pair_products(builder: Any, codes: Any, weights: Any) -> Any:
    """For each int16, its two unsigned codes times its two signed weights."""
    lanes = codes.type.count
    halves = ir.VectorType(_I16, 2 * lanes)
    if lanes > 4:
        operands = [builder.bitcast(side, ir.VectorType(_I8, 4 * lanes)) for side in (codes, weights)]
        name = "avx512.pmaddubs.w.512" if lanes == 16 else "avx2.pmadd.ub.sw"
        return _call(builder, f"llvm.x86.{name}", halves, operands)
    codes, weights = builder.bitcast(codes, halves), builder.bitcast(weights, halves)
    eight = _filled(codes, 8)
    low = builder.mul(builder.and_(codes, _filled(codes, 255)), builder.ashr(builder.shl(weights, eight), eight))
    return builder.add(low, builder.mul(builder.lshr(codes, eight), builder.ashr(weights, eight)))


def _add_dots(builder: Any, total: Any, codes: Any, weights: Any) -> Any:
    return _call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * total.type.count}", total.type, [total, codes, weights])


def _add_narrow(builder: Any, total: Any, codes: Any, weights: Any) -> Any:
    return builder.add(total, _pair_products(builder, codes, weights))


def _add_widened(builder: Any, total: Any, codes: Any, weights: Any) -> Any:
    pairs, lanes = _pair_products(builder, codes, weights), total.type.count
    if lanes > 4:
        name = "avx512.pmaddw.d.512" if lanes == 16 else "avx2.pmadd.wd"
        return builder.add(total, _call(builder, f"llvm.x86.{name}", total.type, [pairs, _filled(pairs, 1)]))
    pairs, sixteen = builder.bitcast(pairs, total.type), _filled(total, 16)
    low, high = builder.ashr(builder.shl(pairs, sixteen), sixteen), builder.ashr(pairs, sixteen)
    return builder.add(total, builder.add(low, high))


def _join(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        picks = list(range(2 * parts[0].type.count))
        parts = [_shuffle(builder, parts[i], parts[i + 1], picks) for i in range(0, len(parts), 2)]
    return parts[0]


class _Product:
    """Writes the loops of one call. They take as many rows at a time as leave all their sums in registers."""

    def __init__(self, context: Any, builder: Any, kinds: Any, args: Any, planes: int) -> None:
        self.context, self.builder, self.kinds = context, builder, kinds
        self.planes, self.lanes = planes, _lanes(context)
        self.codes, self.block = args[:2]
        self.weights, self.biases = (cgutils.unpack_tuple(builder, values) for values in args[2:])
        self.register = ir.VectorType(_I32, self.lanes)
        shape = context.data_model_manager[kinds.args[0]].get_field_position("shape")
        self.words = builder.udiv(builder.extract_value(self.codes, [shape, 1]), _I64(BLOCK))

    def sums(self, add: Any) -> Any:
        height = (256 if self.lanes == 16 else 64) // len(self.weights)
        sums = self._strip(_I64(0), BLOCK, add) if height >= BLOCK else self._strips(height, add)
        return self.context.make_tuple(self.builder, self.kinds.return_type, sums)

    def _strips(self, height: int, add: Any) -> list[Any]:
        """A loop over memory. Unrolled, finished sums compete for registers with those under way."""
        builder, part = self.builder, ir.VectorType(_I32, height)
        blocks = [cgutils.alloca_once(builder, part, BLOCK // height) for _ in self.weights]
        with cgutils.for_range(builder, _I64(BLOCK // height)) as loop:
            strip = self._strip(builder.mul(loop.index, _I64(height)), height, add)
            for block, sums in zip(blocks, strip, strict=True):
                builder.store(sums, builder.gep(block, [loop.index]))
        places = [_I64(place) for place in range(BLOCK // height)]
        return [_join(builder, [builder.load(builder.gep(block, [place])) for place in places]) for block in blocks]

    def _strip(self, first: Any, height: int, add: Any) -> list[Any]:
        builder, starts = self.builder, [self._start(bias, add) for bias in self.biases]
        totals = [[cgutils.alloca_once_value(builder, start) for start in starts] for _ in range(height // self.lanes)]
        with cgutils.for_range(builder, self.words) as loop:
            self._add_word(loop.index, first, totals, add)
        return [_join(builder, [self._finish(builder.load(t)) for t in sums]) for sums in zip(*totals, strict=True)]

    def _start(self, bias: Any, add: Any) -> Any:
        builder = self.builder
        if add is not _add_narrow:
            return _splat(builder, builder.trunc(bias, _I32), self.lanes)
        words = _splat(builder, builder.shl(builder.trunc(bias, _I32), _I32(16)), self.lanes)
        return builder.bitcast(words, ir.VectorType(_I16, 2 * self.lanes))

    def _finish(self, total: Any) -> Any:
        if total.type == self.register:
            return total
        builder, words = self.builder, self.builder.bitcast(total, self.register)
        return builder.ashr(builder.add(words, builder.shl(words, _filled(words, 16))), _filled(words, 16))

    def _add_word(self, word: Any, first: Any, totals: list[list[Any]], add: Any) -> None:
        builder, (codes_kind, _, weights_kinds, _) = self.builder, self.kinds.args

        def weight(array: Any, plane: int) -> Any:
            index = builder.add(builder.mul(word, _I64(self.planes)), _I64(plane))
            return _splat(
                builder, builder.load(_pointer(self.context, builder, weights_kinds.dtype, array, index)), self.lanes
            )

        weights = [[weight(array, plane) for array in self.weights] for plane in range(self.planes)]
        start = builder.add(builder.mul(word, _I64(BLOCK)), first)
        for number, sums in enumerate(totals):
            index = cgutils.pack_array(builder, [self.block, builder.add(start, _I64(number * self.lanes))])
            place = _pointer(self.context, builder, codes_kind, self.codes, index)
            if number * self.lanes % _LINE == 0:
                _prefetch(builder, builder.gep(place, [_I64(_AHEAD)]))
            loaded = builder.load(builder.bitcast(place, self.register.as_pointer()), align=4)
            for plane in range(self.planes):
                part = builder.lshr(loaded, _filled(loaded, 4 * plane))
                part = builder.and_(part, _filled(part, 0x0F0F0F0F)) if self.planes == 2 else part
                for total, spread in zip(sums, weights[plane], strict=True):
                    builder.store(add(builder, builder.load(total), part, spread), total)


def _block_dots(planes: int) -> Any:
    """An intrinsic that gives, for each of a tuple of weights, its bias plus its product with each row of a block."""

    def generate(context: Any, builder: Any, kinds: Any, args: Any) -> Any:
        product = _Product(context, builder, kinds, args, planes)
        if _has_dots(context):
            return product.sums(_add_dots)
        result = cgutils.alloca_once(builder, context.get_value_type(kinds.return_type))
        with builder.if_else(builder.icmp_signed("<=", product.words, _I64(_NARROW_DIM // (4 * planes)))) as branches:
            for branch, add in zip(branches, (_add_narrow, _add_widened), strict=True):
                with branch:
                    builder.store(product.sums(add), result)
        return builder.load(result)

    def typer(_: Any, codes: Any, block: Any, weights: Any, biases: Any) -> Any:
        return signature(types.UniTuple(_SUMS, len(weights)), codes, types.int64, weights, biases), generate

    return intrinsic(typer)


byte_dots = _block_dots(planes=1)
nibble_dots = _block_dots(planes=2)


@intrinsic
def load_halves(_: Any, halves: Any, index: Any) -> Any:
    """A block of float32 of which only the upper halves are stored."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        place = builder.bitcast(_pointer(context, builder, halves, *args), ir.VectorType(_I16, BLOCK).as_pointer())
        words = builder.zext(builder.load(place, align=2), ir.VectorType(_I32, BLOCK))
        return builder.bitcast(builder.shl(words, _filled(words, 16)), context.get_value_type(_SINGLES))

    return signature(_SINGLES, halves, types.int64), generate


@intrinsic
def fold_block(_: Any, vector: Any) -> Any:
    """The largest of each four lanes that lie `TOPS` apart."""
    return Vector(vector.dtype, TOPS)(vector), lambda c, b, s, args: _fold(b, _larger, args[0], TOPS)


@intrinsic
def to_word(_: Any, values: Any) -> Any:
    """The lowest bytes of four float64, as one word."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.VectorType(_I64, 4))
        return builder.bitcast(builder.trunc(bits, ir.VectorType(_I8, 4)), _I32)

    return types.int32(values), generate
