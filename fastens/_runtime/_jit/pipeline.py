"""From a Python function to LLVM's IR, which is neither optimised with its callees nor assembled.

Numba would do both for every function, and again inside each of its callers.
"""

from typing import Any

from numba.core import compiler, funcdesc, ir, ir_utils, itanium_mangler, lowering, types
from numba.core.compiler_machinery import LoweringPass, PassManager, register_pass
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typed_passes import IRLegalization, NoPythonSupportedFeatureValidation

from fastens._runtime._jit.keys import is_own

NOT_WHOLE = "field {} holds whole numbers, as its first value did: to store a fraction, start it as a float, like 0.0"
_drafts: list["Draft"] = []


class Draft:
    """Stands in for Numba's code library, and collects what the lowering of one function gives it."""

    def __init__(self, key: str) -> None:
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
    _drafts.append(Draft(key))
    try:
        compiler.compile_extra(*contexts, function, argument_types, None, flags, {}, pipeline_class=_Compiler)
        return _drafts[-1]
    finally:
        _drafts.pop()


def wrap(description: Any, key: str, *, allocates: bool) -> Draft:
    """The function that Python calls: it unboxes the arguments, and releases the GIL."""
    draft, context = Draft(key), cpu_target.target_context
    context.refresh()
    draft.description = description
    draft.environment = lowering.Environment.from_fndesc(description)
    context = context.subtarget(enable_nrt=allocates, fndesc=description, environment=draft.environment)
    with context.push_code_library(draft):
        context.create_cpython_wrapper(draft, description, draft.environment, None, release_gil=True)
    draft.add_linking_library(rtsys.library)
    return draft


class _Compiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        builder, passes = compiler.DefaultPassBuilder, PassManager("nopython")
        passes.passes += builder.define_untyped_pipeline(self.state).passes
        passes.passes += builder.define_typed_pipeline(self.state).passes
        for last in (NoPythonSupportedFeatureValidation, IRLegalization, _Lowering):
            passes.add_pass(last, last.name())
        passes.finalize()
        return [passes]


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
        kind = lowering.Lower if is_own(state.func_id.func) else _CheckedLower
        with state.targetctx.push_code_library(draft):
            lowerer = kind(state.targetctx, draft, draft.description, state.func_ir, metadata=state.metadata)
            lowerer.lower()
        draft.environment, state.cr = lowerer.env, draft
        return False


class _CheckedLower(lowering.Lower):
    """For users' code. A field has the type of its first value, and Numba would silently round what is stored in it."""

    def lower_inst(self, statement: Any) -> None:
        if isinstance(statement, ir.SetAttr):
            self._check(statement.target, statement.attr, statement.value)
        elif isinstance(statement, ir.SetItem | ir.StaticSetItem):
            source = ir_utils.guard(self.func_ir.get_definition, statement.target)
            while getattr(source, "op", None) in ("getitem", "static_getitem"):
                source = ir_utils.guard(self.func_ir.get_definition, source.value)
            if getattr(source, "op", None) == "getattr":
                self._check(source.value, source.attr, statement.value)
        super().lower_inst(statement)

    def _check(self, owner: Any, name: str, variable: Any) -> None:
        if not hasattr(self.typeof(owner.name), "key_parts"):
            return
        field, given = self.typeof(owner.name).fields[name].type, self.typeof(variable.name)
        held = getattr(field, "dtype", field)
        if not isinstance(held, types.Integer | types.Boolean):
            return
        if isinstance(getattr(given, "dtype", None), types.Float):
            raise TypeError(NOT_WHOLE.format(name))
        if isinstance(given, types.Float):
            builder, value = self.builder, self.loadvar(variable.name)
            if held == types.boolean:
                kept = builder.uitofp(self.context.cast(builder, value, given, held), value.type)
            else:
                kept = builder.call(builder.module.declare_intrinsic("llvm.floor", [value.type]), [value])
            with builder.if_then(builder.fcmp_unordered("!=", kept, value), likely=False):
                self.return_exception(TypeError, (NOT_WHOLE.format(name),), loc=self.loc)
