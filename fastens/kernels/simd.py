"""Explicit vectors. They beat the auto-vectoriser on short rows, and fix the order of every sum."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.core.typing import signature
from numba.extending import intrinsic, models, register_model

from fastens._runtime import target_has

LANES = 4
_I32, _I64 = ir.IntType(32), ir.IntType(64)


def padded(length: int, multiple: int = LANES) -> int:
    return -(-length // multiple) * multiple


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"{dtype}x{count}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.count))


def _call(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _shuffle(builder: Any, a: Any, b: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(picks)), picks))


def _splat(builder: Any, value: Any, count: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), None), value, _I32(0))
    return _shuffle(builder, single, single, [0] * count)


def _filled(like: Any, value: float) -> Any:
    return ir.Constant(like.type, [value] * like.type.count)


def _lanewise(operation: Callable[..., Any], arity: int = 2) -> Any:
    """An intrinsic whose arguments are vectors of one type, or numbers that stand for every lane."""

    def typer(*operands: Any) -> Any:
        vector = next(operand for operand in operands if isinstance(operand, Vector))

        def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
            spread = [v if t == vector else _splat(builder, v, vector.count) for v, t in zip(args, kinds, strict=True)]
            return operation(builder, *spread)

        kinds = [operand if isinstance(operand, Vector) else vector.dtype for operand in operands]
        return signature(vector, *kinds), generate

    typers = (lambda _, a: typer(a), lambda _, a, b: typer(a, b), lambda _, a, b, c: typer(a, b, c))
    return intrinsic(typers[arity - 1])


def _is_float(vector: Any) -> bool:
    return not isinstance(getattr(vector.type, "element", vector.type), ir.IntType)


def _llvm(name: str) -> Callable[..., Any]:
    def operation(builder: Any, *operands: Any) -> Any:
        kind = operands[0].type
        return _call(builder, f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}", kind, [*operands])

    return operation


def _larger(builder: Any, x: Any, y: Any) -> Any:
    return builder.select((builder.fcmp_ordered if _is_float(x) else builder.icmp_signed)(">", x, y), x, y)


def _fold(builder: Any, operation: Callable[..., Any], lanes: Any, left: int = 4) -> Any:
    while (half := lanes.type.count // 2) >= left:
        lanes = operation(builder, *(_shuffle(builder, lanes, lanes, [*range(i, i + half)]) for i in (0, half)))
    return lanes


def _reduction(operation: Callable[..., Any]) -> Any:
    """An intrinsic that folds halves down to four lanes, and those as (v0 ∘ v1) ∘ (v2 ∘ v3)."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lanes = _fold(builder, operation, args[0])
        pairs = operation(builder, lanes, _shuffle(builder, lanes, lanes, [1, 0, 3, 2]))
        return operation(builder, *(builder.extract_element(pairs, _I32(index)) for index in (0, 2)))

    return intrinsic(lambda _, vector: (vector.dtype(vector), generate))


total = _reduction(lambda b, x, y: b.fadd(x, y))
largest = _reduction(_larger)
add = _lanewise(lambda b, x, y: b.fadd(x, y) if _is_float(x) else b.add(x, y))
multiply = _lanewise(lambda b, x, y: b.fmul(x, y))
divide = _lanewise(lambda b, x, y: b.fdiv(x, y))
absolute = _lanewise(_llvm("fabs"), 1)
sqrt = _lanewise(_llvm("sqrt"), 1)
maximum = _lanewise(_larger)
minimum = _lanewise(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
multiply_add = _lanewise(_llvm("fmuladd"), 3)
where_above = _lanewise(lambda b, x, y, z: b.select(b.fcmp_ordered(">", x, y), z, _filled(z, 0.0)), 3)
both = _lanewise(lambda b, x, y: b.and_(x, y))
xor = _lanewise(lambda b, x, y: b.xor(x, y))
shift_left = _lanewise(lambda b, x, y: b.shl(x, y))
shift_right = _lanewise(lambda b, x, y: b.lshr(x, y))


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, count: Any) -> Any:
    """`count` lanes that all hold `value`."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    vector = Vector(types.unliteral(value), count.literal_value)
    return signature(vector, vector.dtype, count), lambda c, b, s, args: _splat(b, args[0], vector.count)


@intrinsic
def whole_fours(_: Any, length: Any) -> Any:
    """`padded` for compiled code."""
    return types.int64(types.int64), lambda c, b, s, args: b.and_(b.add(args[0], _I64(LANES - 1)), _I64(-LANES))


def is_wide_target() -> bool:
    """Whether the target has AVX-512's 32 registers of eight float64."""
    return target_has("avx512f", cpu_target.target_context)


@intrinsic
def has_wide_registers(_: Any) -> Any:
    """`is_wide_target` for compiled code, where it is a constant."""
    return types.boolean(), lambda c, b, s, args: c.get_constant(types.boolean, is_wide_target())


@intrinsic
def two_registers(_: Any) -> Any:
    """Zeros that fill two of the target's registers. Four such sums keep it busy, and leave room for their factors."""
    vector = Vector(types.float64, 16 if is_wide_target() else 8)
    return vector(), lambda c, b, s, args: ir.Constant(c.get_value_type(vector), None)


@intrinsic
def width(_: Any, vector: Any) -> Any:
    return types.int64(vector), lambda c, b, s, args: _I64(vector.count)


@intrinsic
def pack(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    def generate(context: Any, builder: Any, kinds: Any, args: Any) -> Any:
        vector = ir.Constant(context.get_value_type(kinds.return_type), None)
        for index, value in enumerate(args):
            vector = builder.insert_element(vector, value, _I32(index))
        return vector

    return signature(Vector(types.float64, 4), *[types.float64] * 4), generate


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, lane: Any = None) -> Any:
    """The address of one lane, checked when Numba's bounds checks are on."""
    position = context.data_model_manager[kind].get_field_position
    where = cgutils.unpack_tuple(builder, index) if kind.ndim > 1 else [index]
    if lane is not None:
        where[-1] = builder.add(where[-1], lane)
    data = builder.extract_value(array, position("data"))
    shape, strides = (
        [builder.extract_value(array, [position(name), axis]) for axis in range(kind.ndim)] if needed else []
        for name, needed in (("shape", True), ("strides", kind.layout != "C"))
    )
    layout = "C" if kind.layout == "C" else "A"
    checked = bool(context.enable_boundscheck)
    return cgutils.get_item_pointer2(context, builder, data, shape, strides, layout, where, boundscheck=checked)


def _index_type(array: Any) -> Any:
    return types.UniTuple(types.int64, array.ndim) if array.ndim > 1 else types.int64


def _read(context: Any, builder: Any, like: Vector, kind: Any, array: Any, index: Any, count: Any = None) -> Any:
    element = context.get_data_type(kind.dtype)
    stored = ir.VectorType(element, like.count)
    last = _I64(like.count - 1) if count is None else builder.sub(count, _I64(1))
    if context.enable_boundscheck:
        _pointer(context, builder, kind, array, index, last)
    if count is not None:
        lanes = ir.Constant(ir.VectorType(_I64, like.count), list(range(like.count)))
        wanted = builder.icmp_signed("<", lanes, _splat(builder, count, like.count))
    values = zeros = ir.Constant(stored, None)
    start = builder.bitcast(_pointer(context, builder, kind, array, index), stored.as_pointer())
    if kind.layout == "C" and count is None:
        values = builder.load(start, align=1)
    elif kind.layout == "C" and isinstance(kind.dtype, types.Float) and target_has("avx", context):
        name = "pd.256" if kind.dtype.bitwidth == 64 else "ps"
        bits = builder.sext(wanted, ir.VectorType(ir.IntType(kind.dtype.bitwidth), like.count))
        values = _call(
            builder,
            f"llvm.x86.avx.maskload.{name}",
            stored,
            [builder.bitcast(start, cgutils.voidptr_t), bits],
        )
    else:
        for lane in map(_I64, range(like.count)):
            safe = builder.select(builder.icmp_signed("<", lane, last), lane, last)
            item = builder.load(_pointer(context, builder, kind, array, index, safe), align=1)
            values = builder.insert_element(values, item, lane)
        values = values if count is None else builder.select(wanted, values, zeros)
    if kind.dtype == like.dtype:
        return values
    widen = (
        builder.fpext
        if isinstance(kind.dtype, types.Float)
        else builder.sitofp
        if kind.dtype.signed
        else builder.uitofp
    )
    return widen(values, context.get_value_type(like))


@intrinsic
def load(_: Any, like: Any, array: Any, index: Any) -> Any:
    """A vector of the type of `like`, read along the last axis from `index`."""
    kinds = signature(like, like, array, _index_type(array))
    return kinds, lambda c, b, s, args: _read(c, b, like, array, *args[1:])


@intrinsic
def load_first(_: Any, like: Any, array: Any, index: Any, count: Any) -> Any:
    """Like `load` for four lanes, but it touches only the first `count` ≥ 1 elements; the rest are zero."""
    kinds = signature(like, like, array, _index_type(array), types.int64)
    return kinds, lambda c, b, s, args: _read(c, b, like, array, *args[1:])


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """array[index], without the test for a negative index."""
    kinds = array.dtype(array, _index_type(array))
    return kinds, lambda c, b, s, args: b.load(_pointer(c, b, array, args[0], args[1]), align=1)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector along the last axis from `index`. Float64 is rounded if the array is of float32."""
    narrows = (array.dtype, vector.dtype) == (types.float32, types.float64)
    if not (array.mutable and (narrows or array.dtype == vector.dtype)):
        return None

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        target, where, values = args
        values = builder.fptrunc(values, ir.VectorType(ir.FloatType(), vector.count)) if narrows else values
        if array.layout != "C":
            for lane in map(_I64, range(vector.count)):
                pointer = _pointer(context, builder, array, target, where, lane)
                builder.store(builder.extract_element(values, lane), pointer, align=1)
            return
        if context.enable_boundscheck:
            _pointer(context, builder, array, target, where, _I64(vector.count - 1))
        start = _pointer(context, builder, array, target, where)
        builder.store(values, builder.bitcast(start, values.type.as_pointer()), align=1)

    return types.void(array, _index_type(array), vector), generate


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    return vector.dtype(vector, types.int64), lambda c, b, s, args: b.extract_element(*args)


@intrinsic
def totals(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The `total` of each of four vectors."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        args = [_fold(builder, lambda b, x, y: b.fadd(x, y), lanes) for lanes in args]
        ab, cd = (
            builder.fadd(_shuffle(builder, x, y, [0, 4, 2, 6]), _shuffle(builder, x, y, [1, 5, 3, 7]))
            for x, y in (args[:2], args[2:])
        )
        return builder.fadd(_shuffle(builder, ab, cd, [0, 1, 6, 7]), _shuffle(builder, ab, cd, [2, 3, 4, 5]))

    return signature(Vector(a.dtype, 4), a, b, c, d), generate


@intrinsic
def lanes_at_least(_: Any, vector: Any, floor: Any) -> Any:
    """A bit for each lane that is at least `floor`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        compare = builder.fcmp_ordered if _is_float(args[0]) else builder.icmp_signed
        passed = compare(">=", args[0], _splat(builder, args[1], vector.count))
        return builder.zext(builder.bitcast(passed, ir.IntType(vector.count)), _I64)

    return types.uint64(vector, vector.dtype), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda c, b, s, args: b.cttz(args[0], cgutils.false_bit)


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda c, b, s, args: b.ctpop(args[0])


@intrinsic
def reinterpret(_: Any, like: Any, vector: Any) -> Any:
    """The same bits, as a vector of the type of `like`."""
    return signature(like, like, vector), lambda c, b, s, args: b.bitcast(args[1], args[0].type)


@intrinsic
def convert(_: Any, like: Any, integers: Any) -> Any:
    """Signed integers as floats of the type of `like`."""
    return signature(like, like, integers), lambda c, b, s, args: b.sitofp(args[1], args[0].type)


@intrinsic
def signed_halves(_: Any, words: Any) -> Any:
    """Each 64-bit lane as two int32, the low half first, converted to float64."""
    result = Vector(types.float64, 2 * words.count)

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        halves = builder.bitcast(args[0], ir.VectorType(_I32, result.count))
        return builder.sitofp(halves, context.get_value_type(result))

    return signature(result, words), generate


def _prefetch(builder: Any, pointer: Any) -> None:
    """It never faults, wherever the pointer leads."""
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _I32(0), _I32(2), _I32(1)])


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to fetch the line of one element into the second-level cache, which can wait for more at once."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        _prefetch(builder, _pointer(context, builder, array, args[0], args[1]))

    return types.void(array, _index_type(array)), generate


@intrinsic
def with_lane(_: Any, vector: Any, index: Any, value: Any) -> Any:
    kinds = signature(vector, vector, types.int64, vector.dtype)
    return kinds, lambda c, b, s, args: b.insert_element(args[0], args[2], args[1])


@intrinsic
def sums_before(_: Any, vector: Any) -> Any:
    """For each of four lanes, the sum of the lanes before it."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        zeros = _filled(args[0], 0.0)
        sums = _shuffle(builder, args[0], zeros, [4, 0, 1, 2])
        sums = builder.fadd(sums, _shuffle(builder, args[0], zeros, [4, 4, 0, 1]))
        return builder.fadd(sums, _shuffle(builder, args[0], zeros, [4, 4, 4, 0]))

    return signature(vector, vector), generate
