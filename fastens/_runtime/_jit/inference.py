"""From the bytecode of a plain function to Numba's typed IR, by only those of Numba's steps that it needs.

Numba's own passes each work out the lifetimes of variables again, which only reference counts and generators need.
"""

import functools
from typing import Any, ClassVar

from numba.core import analysis, errors, interpreter, ir_utils, ssa, transforms, typeinfer, types
from numba.core.rewrites import static_binop, static_getitem, static_raise
from numba.core.typed_passes import PreLowerStripPhis
from numba.core.typing import signature as make_signature

from fastens._runtime._jit.shortcuts import is_extreme

_REWRITES = (
    *(static_getitem.RewriteConstGetitems, static_getitem.RewriteConstSetitems),
    *(static_raise.RewriteConstRaises, static_binop.DetectStaticBinops),
)
_NEEDLESS_PEEPHOLES = (interpreter.peep_hole_delete_with_exit, interpreter.peep_hole_fuse_dict_add_updates)


def translate(state: Any) -> None:
    """Set the state's `func_ir`, in which each variable is assigned once."""
    _skip_padding(state.bc)
    code = state.func_ir = _Interpreter(state.func_id).interpret(state.bc)
    code.blocks = transforms.canonicalize_cfg(code.blocks)
    analysis.rewrite_semantic_constants(code, state.args)
    analysis.dead_branch_prune(code, state.args)
    for kind in _REWRITES:
        rewrite = kind(state)
        for label in code.blocks:
            while rewrite.match(code, code.blocks[label], None, None):
                code.blocks[label] = rewrite.apply()
    ssa.reconstruct_ssa(code)
    code._definitions = ir_utils.build_definitions(code.blocks)


def infer_types(state: Any) -> None:
    """Set the state's `typemap`, `return_type` and `calltypes`, and make its `func_ir` ready to be lowered."""
    code, warnings = state.func_ir, errors.WarningsFixer(errors.NumbaWarning)
    inferer = typeinfer.TypeInferer(_QuickTyping(state.typingctx), code, warnings)
    inferer.typevars, inferer.constraints = _Variables(), _Constraints()
    inferer.typevars.set_context(inferer.context)
    with state.typingctx.callstack.register(state.targetctx.target, inferer, code.func_id, state.args):
        for position, (name, kind) in enumerate(zip(code.arg_names, state.args, strict=True)):
            inferer.seed_argument(name, position, kind)
        inferer.build_constraint()
        inferer.propagate()
        state.typemap, state.return_type, state.calltypes = inferer.unify()
    PreLowerStripPhis()._strip_phi_nodes(code)
    code._definitions = ir_utils.build_definitions(code.blocks)


def _skip_padding(bytecode: Any) -> None:
    """Over half of Python 3.11's instructions are room for its caches, and Numba would trace each."""
    for instruction in bytecode.table.values():
        while not instruction.is_jump and getattr(bytecode.table.get(instruction.next), "opname", "") == "CACHE":
            instruction.next = bytecode.table[instruction.next].next


class _Interpreter(interpreter.Interpreter):
    def post_process(self, peepholes: Any, func_ir: Any) -> Any:
        return super().post_process([each for each in peepholes if each not in _NEEDLESS_PEEPHOLES], func_ir)


class _Variables(typeinfer.TypeVarMap):
    """Notes which of them are looked at."""

    def __init__(self) -> None:
        super().__init__()
        self.touched: list[Any] = []

    def __getitem__(self, name: str) -> Any:
        variable = super().__getitem__(name)
        self.touched.append(variable)
        return variable


class _Constraints(typeinfer.ConstraintNetwork):
    """Applies a constraint again only if one of its variables has changed. Numba applies all until none changes."""

    def __init__(self) -> None:
        super().__init__()
        self._settled: dict[Any, list[tuple[Any, Any]]] = {}

    def propagate(self, inferer: Any) -> list[Exception]:
        failures: list[Exception] = []
        for constraint in self.constraints:
            settled = self._settled.get(constraint)
            if settled and all(variable.type is kind for variable, kind in settled):
                continue
            touched = inferer.typevars.touched = []
            try:
                constraint(inferer)
            except errors.TypingError as error:  # which may pass once more types are known
                failures.append(errors.TypingError(str(error), loc=constraint.loc, highlighting=False))
            else:
                self._settled[constraint] = [(variable, variable.type) for variable in touched]
        return failures


class _QuickTyping:
    """Stands in for Numba's typing context, which tries dozens of templates for each operator, and compiles `min`."""

    _answers: ClassVar[dict[Any, Any]] = {}

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, args: Any, kws: Any) -> Any:
        resolve = functools.partial(self._context.resolve_function_type, function, args, kws)
        if kws or type(function) not in (types.Function, types.NumberClass, type(len)):
            return resolve()  # a kernel or a method, which a user may edit
        kinds = [types.unliteral(kind) for kind in args]
        if is_extreme(getattr(function, "typing_key", function), kinds):
            return make_signature(kinds[0], *kinds)
        return self._recall((function, *args), resolve)

    def resolve_getattr(self, owner: Any, name: str) -> Any:
        resolve = functools.partial(self._context.resolve_getattr, owner, name)
        return self._recall((owner, name), resolve) if isinstance(owner, types.Module | types.Array) else resolve()

    def _recall(self, question: Any, resolve: Any) -> Any:
        if question not in self._answers:
            self._answers[question] = resolve()
        return self._answers[question]
