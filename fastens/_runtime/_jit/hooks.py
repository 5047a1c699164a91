"""The rules for users' compiled code: which constants it sees, what it may not do, and how its mistakes are told."""

import contextlib
import dis
import os
import re
import traceback
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import compiler, errors, ir, lowering, typed_passes
from numba.core.compiler_machinery import register_pass
from numba.extending import is_jitted

from fastens._runtime._jit.digest import all_names, global_paths, is_foundation, name_of, outside_values, package_of

NOT_WHOLE = "field {} holds whole numbers, as its first value did: to store a fraction, start it as a float, like 0.0"
_UNSEEDED = (
    "{} would draw outside the seed, so runs could not be repeated. Draw from the stream, with fastens.kernels."
    "random_uniform, random_normal, random_integer, random_binomial or random_gamma."
)
_LARGEST_CONSTANT_BYTES = 10**6
_CAUSE_END = re.compile(r'There are \d+ candidate|^\s*File "|^\s*During:|- Resolution failure for non', re.MULTILINE)
_NOISE = re.compile(
    r"\x1b\[[\d;]*m|Failed in \w+ mode pipeline.*|- Resolution failure for literal.*|_[\da-f]{16}_*|>{3}"
)
_compiling: list[list[str]] = []  # for each function of a user's that is being compiled, the slips of its callees


class HookError(TypeError):
    """A mistake in a user's compiled code. It is no error of Numba's, to which each caller would add a page."""


def slip(function: FunctionType, cause: str, line: int | None = None) -> HookError:
    code = function.__code__
    return HookError(
        f'File "{code.co_filename}", line {line or code.co_firstlineno}, in {function.__qualname__}: {cause}'
    )


def snapshot(kernel: Any) -> Any:
    """A copy of a kernel and its helpers that keeps their constants as they are now, whenever it is compiled."""
    refuse_unseeded_draws(kernel.py_func)
    return _copy(kernel, kernel.py_func.__code__, {})


def has_address(value: Any) -> bool:
    """Whether Numba refers to a global by its address, where it would otherwise copy it into the code."""
    if isinstance(value, np.ndarray):
        return value.nbytes > _LARGEST_CONSTANT_BYTES or not value.flags.forc
    return isinstance(value, tuple) and any(map(has_address, value))


def _is_users(value: Any) -> bool:
    return package_of(value) != "fastens" and not is_foundation(package_of(value))


def _copy(value: Any, reader: CodeType, copies: dict[Any, Any]) -> Any:
    if isinstance(value, np.ndarray) and not has_address(value):
        return value.copy("K")
    if type(value) is tuple:
        return tuple(_copy(item, reader, copies) for item in value)
    if isinstance(value, ModuleType) and _is_users(value):
        if (value, reader) not in copies:
            members = vars(copies.setdefault((value, reader), ModuleType(value.__name__)))
            members |= vars(value)
            members |= {name: _copy(members[name], reader, copies) for name in all_names(reader) if name in members}
        return copies[value, reader]
    # A helper with signatures has been compiled already, and stays as it is.
    if is_jitted(value) and _is_users(value.py_func) and value._can_compile:
        return copies.get(value) or _copy_jitted(value, copies)
    return value


def _copy_jitted(original: Any, copies: dict[Any, Any]) -> Any:
    old = original.py_func
    code, names, cells = old.__code__, dict(old.__globals__), [CellType() for _ in old.__closure__ or ()]
    new = FunctionType(code, names, old.__name__, old.__defaults__, tuple(cells))
    new.__qualname__, new.__module__, new.__kwdefaults__ = old.__qualname__, old.__module__, old.__kwdefaults__
    if hasattr(original, "manner"):
        copy = type(original)(new, original.manner)
    else:
        options = original.targetoptions | {"boundscheck": original.targetoptions.get("boundscheck") is not False}
        copy = type(original)(new, original.locals, options, Compiler)
    copies[original], copy.is_snapshot = copy, True  # before its globals, among which it may be
    names |= {name: _copy(names[name], code, copies) for name, *_ in global_paths(code) if name in names}
    for cell, old_cell in zip(cells, old.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not yet assigned
            cell.cell_contents = _copy(old_cell.cell_contents, code, copies)
    return copy


def refuse_unseeded_draws(root: FunctionType) -> None:
    functions = [root]
    for function in functions:
        for value in outside_values(function):
            source = value.py_func if is_jitted(value) else value
            if _is_random(value):
                name = name_of(value).rpartition(".")[2]
                uses = (at.positions for at in dis.get_instructions(function) if at.argval == name)
                raise slip(function, _UNSEEDED.format(f"random.{name}"), next((at.lineno for at in uses if at), None))
            if isinstance(source, FunctionType) and _is_users(source) and source not in functions:
                functions.append(source)


def _is_random(value: Any) -> bool:
    if isinstance(value, ModuleType):
        homes = [value.__name__]
    else:
        homes = [getattr(value, "__module__", ""), type(getattr(value, "__self__", value)).__module__]
    return any(f"{home}.".startswith(("random.", "numpy.random.")) for home in homes)


def require_declared_type(hook: FunctionType, returned: Any, declared: Any) -> None:
    if isinstance(returned, types.Optional):
        returned = returned.type
    if declared == types.none and not isinstance(returned, types.NoneType):
        raise slip(hook, f"it returns {returned}, which nothing reads. Set a field, or write `out[:] = …`.")
    if declared == types.float64 and not isinstance(returned, types.Float | types.Integer | types.Boolean):
        raise slip(hook, f"it must return a number, not {returned}")
    if declared in (types.int64, types.boolean) and not isinstance(returned, types.Integer | types.Boolean):
        raise slip(hook, f"it must return a whole number, not {returned}")


@contextlib.contextmanager
def _short_errors(function: FunctionType) -> Iterator[None]:
    """Turn Numba's error into one that has the innermost line of the user's, and the cause."""
    inner: list[str] = []
    _compiling.append(inner)
    try:
        yield
    except (HookError, errors.ForceLiteralArg):  # the second is a request, not a failure
        raise
    except Exception as error:
        text = _NOISE.sub("", str(error))
        cause = " ".join(_CAUSE_END.split(text)[0].split())
        if not isinstance(error, errors.NumbaError):
            cause = f"Numba cannot compile this ({type(error).__name__}: {cause})"
        message = next((told for told in inner if told in text), None)
        message = message or str(slip(function, cause, _line_of(error, function.__code__.co_filename)))
        if len(_compiling) == 1:
            raise HookError(message) from None
        _compiling[-2].append(message)
        raise numba.TypingError(message) from None  # as its caller may yet try other types
    finally:
        _compiling.pop()


def _line_of(error: Exception, file: str) -> int | None:
    """The line that Numba's message names, or else the one that it was working on."""
    name = re.escape(os.path.basename(file))
    if place := re.search(rf'{name}(?:", line | \(|:)(\d+)', str(error)):
        return int(place[1])
    held = [frame.f_locals.get(key) for frame, _ in traceback.walk_tb(error.__traceback__) for key in ("self", "inst")]
    places = [place for each in held if isinstance(place := getattr(each, "loc", None), ir.Loc)]
    return next((place.line for place in reversed(places) if place.filename == file), None)


class Compiler(compiler.CompilerBase):
    """Numba's own, but for the errors and for what is stored in fields."""

    def compile_extra(self, function: FunctionType) -> Any:
        if not _is_users(function):
            return super().compile_extra(function)
        with _short_errors(function):
            return super().compile_extra(function)

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes = pipeline.passes
        passes[:] = [(_Lowering if step is typed_passes.NativeLowering else step, name) for step, name in passes]
        pipeline.finalize()
        return [pipeline]


class FieldLower(lowering.Lower):
    """Assigning to an array field copies into it. And a fraction that Numba would silently round is refused."""

    def lower_inst(self, statement: Any) -> None:
        if isinstance(statement, ir.SetAttr) and (field := self._field(statement.target, statement.attr)):
            if isinstance(field, types.Array):
                self._assign_array(statement, field)
                return
            self._require_whole(field, statement.attr, statement.value)
        elif isinstance(statement, ir.SetItem | ir.StaticSetItem):
            source = self._definition(statement.target)
            while getattr(source, "op", None) in ("getitem", "static_getitem"):
                source = self._definition(source.value)
            if getattr(source, "op", None) == "getattr" and (field := self._field(source.value, source.attr)):
                self._require_whole(field, source.attr, statement.value)
        super().lower_inst(statement)

    def _field(self, owner: Any, name: str) -> Any:
        """Its type, if the owner is a state."""
        kind = self.typeof(owner.name)
        return kind.fields[name].type if hasattr(kind, "methods") else None

    def _definition(self, variable: Any) -> Any:
        with contextlib.suppress(KeyError):  # it has several
            return self.func_ir.get_definition(variable)

    def _assign_array(self, statement: Any, field: Any) -> None:
        context, owner, name, value = self.context, statement.target.name, statement.attr, statement.value
        source = self._definition(value)
        if getattr(source, "op", None) == "inplace_binop":
            changed = self._definition(source.lhs)
            if getattr(changed, "op", None) == "getattr" and (changed.value.name, changed.attr) == (owner, name):
                return  # `self.field += …` has done its work
        self._require_whole(field, name, value)
        kind = self.typeof(owner)
        array = context.get_getattr(kind, name)(context, self.builder, kind, self.loadvar(owner), name)
        signature = types.none(field, self.typeof(value.name))
        context.compile_internal(self.builder, _fill, signature, [array, self.loadvar(value.name)])

    def _require_whole(self, field: Any, name: str, variable: Any) -> None:
        held, given = getattr(field, "dtype", field), self.typeof(variable.name)
        if not isinstance(held, types.Integer | types.Boolean):
            return
        if isinstance(getattr(given, "dtype", None), types.Float):
            raise numba.TypingError(NOT_WHOLE.format(name), self.loc)
        if isinstance(given, types.Float):
            builder, value = self.builder, self.loadvar(variable.name)
            if held == types.boolean:
                kept = builder.uitofp(self.context.cast(builder, value, given, held), value.type)
            else:
                kept = builder.call(builder.module.declare_intrinsic("llvm.floor", [value.type]), [value])
            with builder.if_then(builder.fcmp_unordered("!=", kept, value), likely=False):
                self.return_exception(TypeError, (NOT_WHOLE.format(name),), loc=self.loc)


def _fill(array: Any, value: Any) -> None:
    array[:] = value


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "fastens_field_lowering"
    lowering_class = FieldLower
