"""A field has the type of its first value, and Numba would silently round what a user's code stores in it."""

from typing import Any

from numba.core import ir, ir_utils, lowering, types

NOT_WHOLE = "field {} holds whole numbers, as its first value did: to store a fraction, start it as a float, like 0.0"


class CheckedLower(lowering.Lower):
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
