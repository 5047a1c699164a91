"""Optimise once, at the entry point.

Numba optimises and assembles every function, and again inside each of its callers. With calls eight deep that
takes four times as long as lowering the callees to plain IR and optimising the whole.
"""

from typing import Any

import llvmlite.binding as llvm
from numba.core import compiler, config
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock

IS_USABLE = hasattr(JITCodeLibrary, "_optimize_final_module") and hasattr(llvm, "create_pass_builder")


class _Unassembled(JITCodeLibrary):
    outlined = False

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions if self.outlined else ():
            if not function.is_declaration and not function.linkage:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def finalize(self) -> None:
        self._finalized = True  # its callees are linked by the entry point: see `libraries`


class _Whole(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr and not function.name.startswith("NRT_"):
                function.linkage = "internal"
                # LLVM may now change how it is called, so a user's code must not link to it by its old name.
                function.name += ".internal"
        tuning = llvm.create_pipeline_tuning_options(speed_level=min(int(config.OPT), 2))
        # The kernels are vectorised by hand, and most of their loops are too short to gain from unrolling.
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


def _library(kind: type, context: Any, name: str) -> Any:
    library = kind(context.codegen(), name)
    library.enable_object_caching()
    return library


class EntryCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _library(_Whole, self.state.targetctx, function.__qualname__)
        return super().compile_extra(function)


def lower(dispatcher: Any, argument_types: tuple[Any, ...], *, rarely: bool) -> Any:
    """Compile a function to IR that only other compiled code can call."""
    flags, target, function = compiler.Flags(), dispatcher.targetdescr, dispatcher.py_func
    target.options.parse_as_flags(flags, dispatcher.targetoptions)
    flags.no_compile = flags.no_cpython_wrapper = True
    with global_compiler_lock:
        library = _library(_Unassembled, target.target_context, function.__qualname__)
        library.outlined = rarely
        return compiler.compile_extra(
            target.typing_context, target.target_context, function, argument_types, None, flags, {}, library
        )


def libraries(result: Any) -> list[Any]:
    """All that a caller of `result` must link."""
    return [result.library, *dict.fromkeys(result.library._linking_libraries)]
