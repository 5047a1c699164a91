"""Products of 8-bit and 4-bit codes with 8-bit weights, summed in int32.

A block holds 64 rows. For each four columns (eight, of 4-bit codes) it has 64 words, one for each row.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing import signature
from numba.extending import intrinsic

from fastens._runtime import target_has
from fastens.kernels.simd import _I32, _I64, Vector, _call, _filled, _fold, _larger, _pointer, _shuffle, _splat

BLOCK, TOPS = 64, 16
_SUMS, _SINGLES = Vector(types.int32, BLOCK), Vector(types.float32, BLOCK)
_I8, _I16 = ir.IntType(8), ir.IntType(16)


def _has_dots(context: Any) -> bool:
    return target_has("avx512vnni", context) or target_has("avxvnni", context)


def _lanes(context: Any) -> int:
    """The words in a register."""
    if target_has("avx512bw", context):
        return 16
    return 8 if target_has("avx2", context) else 4


@intrinsic
def largest_weight(_: Any) -> Any:
    """A constant. Without a dot-product instruction, two products are added in int16 first, and must fit."""
    return types.float64(), lambda c, b, s, args: c.get_constant(types.float64, 127.0 if _has_dots(c) else 64.0)


def _add_dots(context: Any, builder: Any, total: Any, codes: Any, weights: Any) -> Any:
    """Add to each word of `total` its four unsigned codes times its four signed weights."""
    lanes = total.type.count
    if lanes > 4 and _has_dots(context):
        return _call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", total.type, [total, codes, weights])
    halves = ir.VectorType(_I16, 2 * lanes)
    if lanes > 4:
        pair, widen = ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512") if lanes == 16 else _AVX2_PRODUCTS
        operands = [builder.bitcast(side, ir.VectorType(_I8, 4 * lanes)) for side in (codes, weights)]
        pairs = _call(builder, f"llvm.x86.{pair}", halves, operands)
        return builder.add(total, _call(builder, f"llvm.x86.{widen}", total.type, [pairs, _filled(pairs, 1)]))
    codes, weights = builder.bitcast(codes, halves), builder.bitcast(weights, halves)
    eight, sixteen = _filled(codes, 8), _filled(total, 16)
    low = builder.mul(builder.and_(codes, _filled(codes, 255)), builder.ashr(builder.shl(weights, eight), eight))
    high = builder.mul(builder.lshr(codes, eight), builder.ashr(weights, eight))
    pairs = builder.bitcast(builder.add(low, high), total.type)
    return builder.add(
        total, builder.add(builder.ashr(builder.shl(pairs, sixteen), sixteen), builder.ashr(pairs, sixteen))
    )


_AVX2_PRODUCTS = "avx2.pmadd.ub.sw", "avx2.pmadd.wd"


def _join(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        picks = list(range(2 * parts[0].type.count))
        parts = [_shuffle(builder, parts[i], parts[i + 1], picks) for i in range(0, len(parts), 2)]
    return parts[0]


def _block_dots(*, nibbles: bool) -> Any:
    """An intrinsic that gives, for each of a tuple of weights, its bias plus its product with each row of a block.

    All the weights share each load of codes. It takes as many rows at a time as leave their sums in registers.
    """

    def generate(context: Any, builder: Any, kinds: Any, args: Any) -> Any:
        codes, block, all_weights, biases = args
        queries, lanes = range(len(kinds.args[2])), _lanes(context)
        register, strip = ir.VectorType(_I32, lanes), min(BLOCK, (256 if lanes == 16 else 64) // len(queries))
        shape = context.data_model_manager[kinds.args[0]].get_field_position("shape")
        words = builder.udiv(builder.extract_value(codes, [shape, 1]), _I64(BLOCK))

        def add_word(totals: Any, first: int, word: Any) -> None:
            def load(row: int) -> Any:
                index = cgutils.pack_array(builder, [block, builder.add(builder.mul(word, _I64(BLOCK)), _I64(row))])
                place = _pointer(context, builder, kinds.args[0], codes, index)
                return builder.load(builder.bitcast(place, register.as_pointer()), align=4)

            planes = [[load(row) for row in range(first, first + strip, lanes)]]
            if nibbles:
                low = _filled(planes[0][0], 0x0F0F0F0F)
                planes = [[builder.and_(builder.lshr(v, _filled(v, n)), low) for v in planes[0]] for n in (0, 4)]
            for number, plane in enumerate(planes):
                index = builder.add(builder.mul(word, _I64(len(planes))), _I64(number))
                for query in queries:
                    place = _pointer(
                        context, builder, kinds.args[2].dtype, builder.extract_value(all_weights, query), index
                    )
                    weights = _splat(builder, builder.load(place), lanes)
                    for total, part in zip(totals[query], plane, strict=True):
                        builder.store(_add_dots(context, builder, builder.load(total), part, weights), total)

        sums: list[list[Any]] = [[] for _ in queries]
        for first in range(0, BLOCK, strip):
            starts = [_splat(builder, builder.trunc(builder.extract_value(biases, q), _I32), lanes) for q in queries]
            totals = [[cgutils.alloca_once_value(builder, start) for _ in range(strip // lanes)] for start in starts]
            with cgutils.for_range(builder, words) as loop:
                add_word(totals, first, loop.index)
            for query in queries:
                sums[query] += map(builder.load, totals[query])
        return context.make_tuple(builder, kinds.return_type, [_join(builder, parts) for parts in sums])

    def typer(_: Any, codes: Any, block: Any, weights: Any, biases: Any) -> Any:
        return signature(types.UniTuple(_SUMS, len(weights)), codes, types.int64, weights, biases), generate

    return intrinsic(typer)


byte_dots = _block_dots(nibbles=False)
nibble_dots = _block_dots(nibbles=True)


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
