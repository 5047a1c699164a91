"""From a Python function to LLVM's IR, which is neither optimised with its callees nor assembled.

Numba would do both for every function, and again inside each of its callers.
"""

import functools
import importlib
from typing import Any

from numba.core import compiler, funcdesc, itanium_mangler
from numba.core import typed_passes as typed
from numba.core.compiler_machinery import LoweringPass, PassManager, register_pass
from numba.core.environment import Environment
from numba.core.lowering import Lower
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.targetconfig import ConfigStack

from fastens._runtime._jit.bytecode import nested_code
from fastens._runtime._jit.inference import infer_types, translate
from fastens._runtime._jit.keys import is_own
from fastens._runtime._jit.rounding import CheckedLower
from fastens._runtime._jit.shortcuts import QuickLower
from fastens._runtime._jit.wrapper import Unboxer

_SPECIAL_NAMES = frozenset(("literally", "literal_unroll", "isinstance", "hasattr", "print"))
"""A plain function is one of ours with no new arrays, inner functions, `try` or any of these."""
_drafts: list["Draft"] = []


class Draft:
    """Stands in for Numba's code library, and collects what the lowering of one function gives it."""

    def __init__(self, key: str, *, is_plain: bool = False) -> None:
        self.is_plain = is_plain  # whether the function may take the shortcuts
        self.key, self.codegen = key, cpu_target.target_context.codegen()
        self.modules: list[Any] = []
        self.libraries: dict[Any, None] = {}  # Numba's own, and those of users' @njit functions
        self.callees: dict[str, Any] = {}
        self.description: Any = None
        self.environment: Any = None

    def create_ir_module(self, name: str) -> Any:
        return self.codegen._create_empty_module(name)

    def add_ir_module(self, module: Any) -> None:
        self.modules.append(module)

    def add_linking_library(self, library: Any) -> None:
        self.libraries[library] = None

    def mangle(self, name: str, *_types: Any, **_tags: Any) -> str:
        """Numba's names count the functions compiled so far, and would clash with those from another process."""
        return itanium_mangler.mangle(name, (), uid=self.key)


def lower(function: Any, argument_types: tuple[Any, ...], key: str, *, inline: bool, allocates: bool) -> Draft:
    # A flag that is not set here would be inherited from whichever caller is compiled first.
    options = {"nopython": True, "fastmath": False, "error_model": "numpy", "forceinline": inline, "_nrt": allocates}
    flags = cpu_target.options.parse_as_flags(compiler.Flags(), options)
    contexts = cpu_target.typing_context, cpu_target.target_context
    load_definitions()
    code = function.__code__
    is_special = allocates or nested_code(code) or code.co_exceptiontable or _SPECIAL_NAMES & {*code.co_names}
    is_plain = is_own(function) and not is_special
    _drafts.append(Draft(key, is_plain=is_plain))
    try:
        kind = _PlainCompiler if is_plain else _Compiler
        compiler.compile_extra(*contexts, function, argument_types, None, flags, {}, pipeline_class=kind)
        return _drafts[-1]
    finally:
        _drafts.pop()


def wrap(description: Any, key: str, *, allocates: bool, is_brief: bool) -> Draft:
    """The function that Python calls, which unboxes the arguments."""
    draft, context = Draft(key), cpu_target.target_context
    load_definitions()
    draft.description = description
    draft.environment = Environment.from_fndesc(description)
    context = context.subtarget(enable_nrt=allocates, fndesc=description, environment=draft.environment)
    context.get_python_api = functools.partial(Unboxer, context, screens_vectors=is_brief)
    with context.push_code_library(draft):
        context.create_cpython_wrapper(draft, description, draft.environment, None, release_gil=not is_brief)
    draft.add_linking_library(rtsys.library)
    return draft


@functools.cache
def load_definitions() -> None:
    """Numba's definitions of functions. It would import SciPy's BLAS just to learn that it can, which we know."""
    linalg: Any = importlib.import_module("numba.np.linalg")
    ensure_blas, linalg.ensure_blas = linalg.ensure_blas, lambda: None
    try:
        importlib.import_module("numba.np.arraymath")
    finally:
        linalg.ensure_blas = ensure_blas
    cpu_target.target_context.refresh()


class _Compiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        builder, passes = compiler.DefaultPassBuilder, PassManager("nopython")
        passes.passes += builder.define_untyped_pipeline(self.state).passes
        passes.passes += builder.define_typed_pipeline(self.state).passes
        for step in (typed.NoPythonSupportedFeatureValidation, typed.IRLegalization, _Lowering):
            passes.add_pass(step, step.name())
        passes.finalize()
        return [passes]


class _PlainCompiler(compiler.CompilerBase):
    def _compile_core(self) -> None:
        with ConfigStack().enter(self.state.flags):
            translate(self.state)
            infer_types(self.state)
            _Lowering().run_pass(self.state)


@register_pass(mutates_CFG=False, analysis_only=True)
class _Lowering(LoweringPass):
    _name = "fastens_lowering"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        draft, typed = _drafts[-1], (state.func_ir, state.typemap, state.return_type, state.calltypes)
        draft.description = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            *typed, mangler=draft.mangle, inline=state.flags.forceinline, noalias=False, abi_tags=()
        )
        kind = QuickLower if draft.is_plain else Lower if is_own(state.func_id.func) else CheckedLower
        with state.targetctx.push_code_library(draft):
            lowerer = kind(state.targetctx, draft, draft.description, state.func_ir, metadata=state.metadata)
            lowerer.lower()
        draft.environment, state.cr = lowerer.env, draft
        return False
