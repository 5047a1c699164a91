"""Two changes to how Numba turns typed statements into IR: one for speed, and one that guards users' fields."""

import operator
from typing import Any

from numba.core import ir, ir_utils, lowering, types

NOT_WHOLE = "field {} holds whole numbers, as its first value did: to store a fraction, start it as a float, like 0.0"
_SCALARS = (types.Integer, types.Float)


class QuickLower(lowering.Lower):
    def lower_binop(self, result_type: Any, expression: Any, operation: Any) -> Any:
        """Numba would type the operation twice more, in search of a version for constants that only powers have."""
        signature = self.fndesc.calltypes[expression]
        if operation in (operator.pow, operator.ipow) or not all(type(kind) in _SCALARS for kind in signature.args):
            return super().lower_binop(result_type, expression, operation)
        try:
            implementation = self.context.get_function(operation, signature, _firstcall=False)
        except NotImplementedError:
            return super().lower_binop(result_type, expression, operation)
        operands = [
            self.context.cast(self.builder, self.loadvar(variable.name), self.typeof(variable.name), kind)
            for variable, kind in zip((expression.lhs, expression.rhs), signature.args, strict=True)
        ]
        return self.context.cast(
            self.builder, implementation(self.builder, operands), signature.return_type, result_type
        )


class CheckedLower(lowering.Lower):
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
