"""How a kernel is called: from Python, from another kernel, and from a user's `@njit` function."""

import functools
import inspect
import pickle
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import _dynfunc
from numba.core import serialize, sigutils, types
from numba.core.environment import Environment
from numba.core.registry import CPUDispatcher
from numba.core.typing import templates
from numba.extending import NativeValue, lower_builtin, models, register_model, unbox
from numba.np.numpy_support import map_layout

from fastens._runtime._jit import machine, pieces
from fastens._runtime._jit.guard import guarded
from fastens._runtime._jit.keys import is_own
from fastens._runtime._jit.pipeline import Draft
from fastens._runtime._jit.shortcuts import call_quickly
from fastens._runtime._jit.wrapper import direct_function

_SMALL_LINES = 400  # of IR. A user's @njit function is given a copy of such a piece, which it can inline.
_USUAL_DTYPES = tuple(map(np.dtype, (np.float64, np.float32, np.int64, np.uint64)))


class Kernel(CPUDispatcher):
    """A dispatcher that compiles in pieces. Its `manner` is the name of its decorator."""

    def __init__(self, function: Any, manner: str) -> None:
        super().__init__(function, locals={}, targetoptions={"nopython": True})
        self.manner = manner
        self.passing_keys: dict[tuple[Any, ...], str] = {}  # of pieces that cannot be cached

    @functools.cached_property
    def _numba_type_(self) -> Any:
        return _KernelType(call_template(self))

    def __reduce__(self) -> Any:
        if is_own(self.py_func) and "<locals>" not in self.__qualname__:
            return self.__qualname__
        return _unpickle, (serialize.dumps(self.py_func), self.manner)

    def typeof_pyval(self, value: Any) -> Any:
        """For any array, Numba would import `numpy.ma`, which takes longer than loading a simulation's code."""
        if type(value) is not np.ndarray or value.dtype not in _USUAL_DTYPES:
            return super().typeof_pyval(value)
        return _array_type(value.dtype, value.ndim, map_layout(value), value.flags.writeable)

    def compile(self, signature: Any) -> Any:
        argument_types = tuple(sigutils.normalize_signature(signature)[0])

        def add() -> None:
            if argument_types not in self.overloads:
                self.add_overload(_Entry(self, argument_types))

        if argument_types not in self.overloads:
            guarded(add)
        return self.overloads[argument_types].entry_point

    def direct(self, argument_types: tuple[Any, ...]) -> Any:
        """The quickest function for arguments that are known to have these types. A state may be its address."""
        self.compile(argument_types)
        return self.overloads[argument_types].direct


@functools.cache  # which keeps the type alive, as Numba's table of calls holds only its number
def _array_type(dtype: Any, ndim: int, layout: str, is_writable: bool) -> Any:
    return types.Array(numba.from_dtype(dtype), ndim, layout, readonly=not is_writable)


def _unpickle(function: bytes, manner: str) -> Kernel:
    return Kernel(pickle.loads(function), manner)


class _Entry:
    """Stands in for Numba's result of a compilation, and for its library in `inspect_llvm` and `inspect_asm`."""

    objectmode = False

    def __init__(self, kernel: Kernel, argument_types: tuple[Any, ...]) -> None:
        return_type, address = pieces.load_code(kernel, argument_types, is_entry=True)
        self.kernel, self.library, self.signature = kernel, self, templates.signature(return_type, *argument_types)
        self.entry_point = _dynfunc.make_function(pieces, kernel.__name__, "", address, Environment({}), None)
        self.direct = direct_function(kernel.__name__, address)

    def get_llvm_str(self) -> str:
        return "\n".join(map(str, guarded(self._modules)))

    def get_asm_str(self) -> str:
        return "\n".join(map(machine.target_machine().emit_assembly, guarded(self._modules)))

    def _modules(self) -> list[Any]:
        alone = [pieces.entry_piece(self.kernel, self.signature.args)]
        for piece in alone:
            alone += {callee for part in piece.body for callee in part.callees if callee.stands_alone} - {*alone}
        return [machine.optimise([part.lowered for part in piece.body], piece.symbol) for piece in alone]


class _KernelType(types.Function):
    """The type names the function, so a kernel that is passed as an argument needs no value."""

    def key_parts(self) -> Any:
        return self.typing_key[0]


register_model(_KernelType)(models.OpaqueModel)
unbox(_KernelType)(lambda kind, kernel, c: NativeValue(c.context.get_dummy_value()))


@functools.cache
def call_template(function: Any) -> type:
    """Types and lowers a call of a jitted function; bound to an object, as a method of it."""
    parameters = inspect.signature(function.py_func)

    class Call(templates.AbstractTemplate):
        key = (function, "call")
        this = None

        def generic(self, args: Any, kws: Any) -> Any:
            given = args if self.this is None else (self.this, *args)
            if kws or len(given) != len(parameters.parameters):
                bound = parameters.bind(*given, **kws)
                bound.apply_defaults()
                given = [value if isinstance(value, types.Type) else numba.typeof(value) for value in bound.args]
            # Without `unliteral`, each constant argument would get a copy of its own.
            kinds = tuple(map(types.unliteral, given))
            if isinstance(function, Kernel):
                return_type = guarded(lambda: pieces.piece_of(function, kinds)).return_type
            else:
                return_type = function.get_compile_result(templates.signature(None, *kinds)).signature.return_type
            signature = templates.signature(return_type, *kinds).replace(pysig=parameters)
            return signature if self.this is None else signature.as_method()

    @lower_builtin(Call.key, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(function, Kernel):
            return guarded(lambda: _call(function, context, builder, signature, args))
        callee = function.overloads[tuple(signature.args)]
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, callee.signature, args)

    return Call


def _call(kernel: Kernel, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    piece, caller = pieces.piece_of(kernel, tuple(signature.args)), context.active_code_library
    if isinstance(caller, Draft):
        caller.callees[piece.key] = piece
        if caller.is_plain and not (piece.allocates or isinstance(piece.return_type, types.Optional)):
            return call_quickly(context, builder, piece.symbol, signature, args)
    else:
        _lend(piece, context, builder.module)
    result = context.call_internal(builder, piece.describe(tuple(signature.args)), signature, args)
    if context.data_model_manager[piece.return_type].contains_nrt_meminfo():
        if piece.allocates and not is_own(kernel.py_func):
            context.nrt._require_nrt()  # or nobody would free the result
        elif context.enable_nrt and not piece.allocates:
            context.nrt.incref(builder, piece.return_type, result)  # as the caller will release it
    return result


def _lend(piece: pieces.Piece, context: Any, module: Any) -> None:
    """Make a piece available to a function that Numba compiles, and may cache, by itself."""
    if piece.stands_alone or (piece.lines > _SMALL_LINES and piece.manner != "inlined"):
        codes = piece.codes
    else:
        codes, library = piece.needs, context.codegen().create_library(piece.symbol)
        library._final_module, library._finalized = machine.link(part.lowered for part in piece.body), True
        context.add_linking_libs([library])
    if codes:  # Numba's cache pickles these constants, so the code is there again before the caller is
        context.environment.consts.append(machine.Loader(codes))
    marker = "numba.dynamic.globals.fastens"  # by which Numba knows not to cache the caller
    if not piece.is_cacheable and marker not in module.globals:
        variable = ir.GlobalVariable(module, ir.IntType(8), marker)
        variable.linkage, variable.initializer = "common", ir.IntType(8)(0)
