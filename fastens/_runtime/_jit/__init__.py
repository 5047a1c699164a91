"""Compile flags, pipeline and disk cache. Every use of Numba's private API is in this folder.

Where that API is missing, plain uncached `numba.njit` takes its place.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.core import types
from numba.core.registry import CPUDispatcher
from numba.core.typing import templates
from numba.extending import NativeValue, lower_builtin, models, register_model, unbox

Function = TypeVar("Function", bound=Callable[..., Any])

try:
    from fastens._runtime._jit import cache, pipeline

    _HAS_PRIVATE_API = hasattr(CPUDispatcher.targetdescr.options, "_nrt") and cache.IS_USABLE and pipeline.IS_USABLE
except ImportError:
    _HAS_PRIVATE_API = False


def compiled(function: Function) -> Function:
    """Compile on first use: no GIL, no allocation, no reference counts, and no reordering of arithmetic."""
    return _kernel(function)


def inlined(function: Function) -> Function:
    """Like `compiled`, for a small helper that must vanish into its caller."""
    return _kernel(function, inline=True)


def outlined(function: Function) -> Function:
    """Like `compiled`, for large or rarely run code that must stay out of its caller."""
    return _kernel(function, rarely=True)


def allocating(function: Function) -> Function:
    """Like `outlined`, for a function that creates arrays."""
    return _kernel(function, rarely=True, allocates=True)


def is_own(definition: Any) -> bool:
    return definition.__module__.partition(".")[0] == "fastens"


def target_has(feature: str, context: Any) -> bool:
    """Whether the code being generated may use a CPU feature such as "avx2"."""
    return _HAS_PRIVATE_API and f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


class _KernelType(types.Function):
    """The type names the function, so a kernel that is passed as an argument needs no value."""


register_model(_KernelType)(models.OpaqueModel)
unbox(_KernelType)(lambda kind, kernel, c: NativeValue(c.context.get_dummy_value()))


class _Kernel(CPUDispatcher):
    """From Python, an entry point like any other. From compiled code, a call to IR that is not yet optimised."""

    rarely: bool

    @functools.cached_property
    def _numba_type_(self) -> Any:
        return _KernelType(call_template(self))


def _kernel(function: Any, *, inline: bool = False, rarely: bool = False, allocates: bool = False) -> Any:
    # A flag that is not set here is inherited from whichever caller is compiled first.
    flags = {"nogil": True, "fastmath": False, "error_model": "numpy", "forceinline": inline}
    jit = functools.partial(numba.njit, **flags)
    if not _HAS_PRIVATE_API:
        return jit()(function)
    kernel = jit(_nrt=allocates, no_cfunc_wrapper=True, pipeline_class=pipeline.EntryCompiler)(function)
    kernel.__class__, kernel.rarely = _Kernel, rarely
    if is_own(function):
        kernel._cache = cache.DiskCache(f"{function.__module__}.{function.__qualname__}")
    return kernel


@functools.cache
def _callee(function: Any, argument_types: tuple[Any, ...]) -> Any:
    if isinstance(function, _Kernel):
        return pipeline.lower(function, argument_types, rarely=function.rarely)
    function.compile(argument_types)
    return function.overloads[argument_types]


@functools.cache
def call_template(function: Any) -> type:
    """Types and lowers a call of a jitted function; bound to an object, as a method of it."""

    class Call(templates.AbstractTemplate):
        key = (function, "call")
        this = None

        def generic(self, args: Any, kws: Any) -> Any:
            given = args if self.this is None else (self.this, *args)
            if kws:
                given = inspect.signature(function.py_func).bind(*given, **kws).args
            # Without `unliteral`, each constant argument would get a copy of its own.
            signature = _callee(function, tuple(map(types.unliteral, given))).signature
            signature = signature.replace(pysig=inspect.signature(function.py_func))
            return signature if self.this is None else signature.as_method()

    @lower_builtin(Call.key, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        callee = _callee(function, tuple(signature.args))
        context.add_linking_libs(pipeline.libraries(callee) if isinstance(function, _Kernel) else [callee.library])
        return context.call_internal(builder, callee.fndesc, callee.signature, args)

    return Call
