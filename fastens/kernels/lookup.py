"""Looking up a block of bytes in a short table."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.core.typing import signature
from numba.extending import intrinsic

from fastens._runtime import target_has
from fastens.kernels.codes import BLOCK, _join
from fastens.kernels.simd import _I32, _I64, Vector, _call, _pointer, _shuffle

TABLE = 16
"""The length of a table: one register of float32."""


@intrinsic
def look_up(_: Any, table: Any, places: Any) -> Any:
    """table[places], for a float32 table and a vector of `BLOCK` bytes."""

    def generate(context: Any, builder: Any, kinds: Any, args: Any) -> Any:
        start, words = _pointer(context, builder, table, args[0], _I64(0)), ir.VectorType(_I32, BLOCK)
        wanted, register = builder.zext(args[1], words), ir.VectorType(ir.FloatType(), TABLE)
        if target_has("avx512f", context):
            entries = builder.load(builder.bitcast(start, register.as_pointer()), align=4)
            parts = [_shuffle(builder, wanted, wanted, [*range(i, i + TABLE)]) for i in range(0, BLOCK, TABLE)]
            name = "llvm.x86.avx512.permvar.sf.512"
            return _join(builder, [_call(builder, name, register, [entries, part]) for part in parts])
        found = ir.Constant(context.get_value_type(kinds.return_type), None)
        for lane in map(_I32, range(BLOCK)):
            entry = builder.load(builder.gep(start, [builder.extract_element(wanted, lane)]))
            found = builder.insert_element(found, entry, lane)
        return found

    return signature(Vector(types.float32, BLOCK), table, places), generate
