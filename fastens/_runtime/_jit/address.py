"""Calling a kernel by its address, so that a program that never takes the address never compiles it."""

import functools
from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic

from fastens._runtime._jit import pieces
from fastens._runtime._jit.guard import guarded


@functools.cache
def kernel_address(kernel: Any, *argument_types: Any) -> int:
    """Where the machine code of a kernel that returns None lies in this process."""
    return guarded(lambda: pieces.load_code(kernel, argument_types, is_entry=False))[1]


@intrinsic
def call_kernel(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call a `kernel_address` with a tuple of exactly the types that it was compiled for."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kinds = tuple(arguments)
        function = builder.inttoptr(args[0], context.call_conv.get_function_type(types.none, kinds).as_pointer())
        values = [builder.extract_value(args[1], place) for place in range(len(kinds))]
        status, _ = context.call_conv.call_function(builder, function, types.none, kinds, values)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)

    return types.void(types.int64, arguments), generate
