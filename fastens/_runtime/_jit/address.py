"""Calling a kernel by its address, so that a program that never takes the address never compiles it."""

from typing import Any

from numba.core import types
from numba.extending import intrinsic

from fastens._runtime._jit import machine, pieces
from fastens._runtime._jit.guard import guarded


def kernel_address(kernel: Any, *argument_types: Any) -> int:
    """Where the machine code of a kernel that returns None lies in this process."""
    piece = guarded(lambda: pieces.piece_of(kernel, argument_types))
    machine.Loader(guarded(lambda: piece.codes))
    return guarded(lambda: machine.address_of(piece.symbol))


@intrinsic
def call_kernel(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call a `kernel_address` with a tuple of exactly the types that it was compiled for. It must not raise."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kinds = tuple(arguments)
        function = builder.inttoptr(args[0], context.call_conv.get_function_type(types.none, kinds).as_pointer())
        values = [builder.extract_value(args[1], place) for place in range(len(kinds))]
        context.call_conv.call_function(builder, function, types.none, kinds, values)

    return types.void(types.int64, arguments), generate
