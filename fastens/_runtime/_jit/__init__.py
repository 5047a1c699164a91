"""Compilation and its disk cache. This folder and `_state_type` hold every use of Numba's private API.

A `kernel` is compiled as one of the `pieces` for each list of argument types. The `pipeline` lowers a piece to IR,
`machine` makes object code of pieces, and the `cache` keeps both under a `digest` of all that they were made from.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from fastens._runtime._jit.digest import fingerprint
from fastens._runtime._jit.kernel import Kernel, call_template
from fastens._runtime._jit.keys import is_own
from fastens._runtime._jit.pieces import NamedType
from fastens._runtime._jit.rounding import NOT_WHOLE
from fastens._runtime._jit.wrapper import ANY_VECTOR

__all__ = [
    "ANY_VECTOR",
    "NOT_WHOLE",
    "NamedType",
    "allocating",
    "brief",
    "call_template",
    "compiled",
    "fingerprint",
    "inlined",
    "is_own",
    "outlined",
    "target_has",
]

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on first use: no GIL, no reordering of arithmetic, and no reference counts unless it allocates."""
    return Kernel(function, "compiled")


def inlined(function: Function) -> Function:
    """Like `compiled`, for a small helper that must vanish into its caller."""
    return Kernel(function, "inlined")


def outlined(function: Function) -> Function:
    """Like `compiled`, for large or rarely run code: all its callers share one copy of the machine code."""
    return Kernel(function, "outlined")


def brief(function: Function) -> Function:
    """Like `compiled`, but a call from Python keeps the GIL: for work so short that letting go would cost more.

    For an `ANY_VECTOR` it takes any object. All but a plain array of float64 with one axis arrive as an empty vector.
    """
    return Kernel(function, "brief")


def allocating(function: Function) -> Function:
    """Like `outlined`, for a function that creates arrays."""
    return Kernel(function, "allocating")


def target_has(feature: str, context: Any) -> bool:
    """Whether the code being generated may use a CPU feature such as "avx2"."""
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")
