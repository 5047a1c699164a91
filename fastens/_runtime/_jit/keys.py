"""The key of compiled code: a digest of everything that the compiler reads to make it."""

import enum
import functools
import importlib.util
import sys
import weakref
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, config, types
from numba.core.datamodel import default_manager
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.registry import cpu_target
from numba.core.typing.templates import builtin_registry

from fastens._runtime._jit.bytecode import all_names, outside_values
from fastens._runtime._jit.digest import Digest, is_foundation, name_of, package_of
from fastens._version import __version__

_COMPILER = ("builder", "inference", "kernel", "machine", "pieces", "pipeline", "rounding", "shortcuts", "wrapper")
_LARGEST_CONSTANT_BYTES = 10**6  # Numba refers to a larger array, or a strided one, by its address
_SELF_DESCRIBING = (
    *(types.Number, types.Boolean, types.NoneType, types.UnicodeType, types.RangeType, types.SliceType),
    *(types.Record, types.NumberClass, types.DType, types.NumPyRandomGeneratorType),
)
_ROUTINES = (FunctionType, BuiltinFunctionType, np.ufunc, type(np.sum))
_helpers: "weakref.WeakKeyDictionary[Any, tuple[str, Any]]" = weakref.WeakKeyDictionary()


class _UnkeyableError(Exception):
    pass


def key_of(*values: Any) -> str | None:
    """The key of kernels, Numba types and data as they are now. None if a change to them could go unseen."""
    settings = (config.BOUNDSCHECK, str(config.OPT), config.DEBUGINFO_DEFAULT, config.LOOP_VECTORIZE)
    try:
        return _Key().of((_STAMP, _target(), settings, values))
    except _UnkeyableError:
        return None


def is_own(definition: Any) -> bool:
    return package_of(definition) == "fastens"


class _Key(Digest):
    def __init__(self, root: Any = None, *, helpers: tuple[Any, ...] = ()) -> None:
        super().__init__()
        self._root, self._helpers = root, helpers  # the definition of ours, and the users' helpers, that it is within

    def parts(self, value: Any) -> Any:
        if isinstance(value, types.Type):
            return self._type_parts(value)
        if value is not self._root and _never_changes(value):
            return _own_digest(value)
        if isinstance(value, Dispatcher):
            return (value.manner, value.py_func) if hasattr(value, "manner") else self._helper_parts(value)
        if isinstance(value, _Intrinsic):
            return value._defn, value._prefer_literal
        if isinstance(value, enum.Enum):
            return type(value), value.name
        if isinstance(value, np.dtype | ir.Type | ir.Constant):
            return str(value)
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, type(_own_digest)):
            return value.__wrapped__
        if isinstance(value, type):
            return self._class_parts(value)
        overloads, package = _overloads().get(id(value), ()), package_of(value)
        if not all(map(is_own, overloads)):
            raise _UnkeyableError  # Numba keeps what it made of an overload, with the constants of that time
        if isinstance(value, FunctionType) and not is_foundation(package) and not _is_compiler(value):
            if not is_own(value) and not _overloads().keys().isdisjoint(all_names(value.__code__)):
                raise _UnkeyableError
            return self.function_parts(value), overloads
        is_routine = isinstance(value, _ROUTINES) or _owner_of(value) == "RandomState"
        if self._root is not None or (is_routine and (is_foundation(package) or package == "fastens")):
            return package, getattr(value, "__module__", None), name_of(value), _owner_of(value), overloads
        raise _UnkeyableError

    def function_parts(self, function: FunctionType) -> Any:
        parts = super().function_parts(function)
        if not is_own(function) and any(map(_has_address, parts)):
            raise _UnkeyableError
        return parts

    def module_parts(self, module: ModuleType, code: CodeType) -> Any:
        if self._root is None and not (is_own(module) or is_foundation(package_of(module))):
            raise _UnkeyableError  # it may be handed on to code that reads other attributes
        return super().module_parts(module, code)

    def _type_parts(self, kind: Any) -> Any:
        if hasattr(kind, "key_parts"):
            return kind.key_parts()
        if is_own(type(kind)):
            return kind.name, type(kind), default_manager._handlers.get(type(kind))
        if type(kind) is types.Array:
            return kind.name, kind.dtype
        if isinstance(kind, types.BaseTuple):
            return kind.name, kind.types, getattr(kind, "fields", None)
        if isinstance(kind, types.Optional):
            return kind.type
        if isinstance(kind, types.Omitted):
            return kind.value
        if isinstance(kind, types.Dispatcher):
            return kind.dispatcher
        if isinstance(kind, _SELF_DESCRIBING):
            return kind.name
        raise _UnkeyableError

    def _class_parts(self, cls: type) -> Any:
        if is_foundation(package_of(cls)) or _is_compiler(cls):
            return cls.__module__, cls.__qualname__
        if issubclass(cls, enum.Enum):
            return cls.__name__, cls.__bases__, {name: member.value for name, member in cls.__members__.items()}
        if hasattr(cls, "_field"):  # of a state, compiled code sees only the compiled methods
            members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
            return {name: member for name, member in sorted(members.items()) if isinstance(member, Dispatcher)}
        if not is_own(cls):
            raise _UnkeyableError  # such as an exception, of which compiled code would hold a pickled twin
        methods = {name: member for name, member in vars(cls).items() if isinstance(member, FunctionType)}
        return cls.__module__, cls.__qualname__, getattr(cls, "_fields", None), methods

    def _helper_parts(self, helper: Any) -> Any:
        """An `@njit` function. Any code that it had before we saw it as it is may hold other constants, and counts."""
        if helper in self._helpers or is_foundation(package_of(helper.py_func)):
            return name_of(helper)
        if helper.targetoptions.get("parallel"):
            raise _UnkeyableError  # only compiling it starts Numba's threads
        if not isinstance(helper._cache, caching.NullCache):  # Numba's cache may hand it code with old constants
            values = outside_values(helper.py_func)
            if not all(callable(value) and is_foundation(package_of(value)) for value in values):
                raise _UnkeyableError
        signatures = () if helper._can_compile else tuple(map(str, helper.nopython_signatures))
        options = sorted(
            (name, repr(sorted(v) if isinstance(v, set) else v)) for name, v in helper.targetoptions.items()
        )
        source = _Key(helpers=(*self._helpers, helper)).of((helper.py_func, options, helper.locals, signatures))
        if _helpers.get(helper, (None,))[0] != source:
            results = helper.overloads.values() if any(map(_may_change, outside_values(helper.py_func))) else ()
            _helpers[helper] = source, Digest().of([str(r.library._get_module_for_linking()) for r in results])
        return _helpers[helper]


def _never_changes(value: Any) -> bool:
    if isinstance(value, Dispatcher):
        return is_own(value.py_func) and value.py_func.__closure__ is None and hasattr(value, "manner")
    if isinstance(value, _Intrinsic):
        return is_own(value._defn)
    return isinstance(value, type) and hasattr(value, "_field") and is_own(value)


@functools.cache
def _own_digest(definition: Any) -> str:
    return _Key(definition).of(definition)


def _may_change(value: Any) -> bool:
    return not (_never_changes(value) or (callable(value) and is_foundation(package_of(value))))


def _has_address(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.nbytes > _LARGEST_CONSTANT_BYTES or not value.flags.forc
    return isinstance(value, tuple) and any(map(_has_address, value))


def _owner_of(routine: Any) -> str:
    """Which tells `math.exp` from `cmath.exp`, and `np.random.random` from `random.random`."""
    return name_of(getattr(routine, "__self__", None))


def _is_compiler(definition: Any) -> bool:
    return str(definition.__module__).startswith("fastens._runtime._jit") or definition.__name__ == "StateType"


def _overloads() -> dict[Any, list[Any]]:
    return _find_overloads(len(builtin_registry.globals), len(builtin_registry.attributes))


@functools.lru_cache(maxsize=1)
def _find_overloads(*_counts: int) -> dict[Any, list[Any]]:
    """The `@overload`s that are not Numba's own, by the id of their function or the name of their method."""
    pairs: list[Any] = [
        (id(value), t) for value, kind in builtin_registry.globals for t in getattr(kind, "templates", ())
    ]
    pairs += [(getattr(template, "_attr", None), template) for template in builtin_registry.attributes]
    found: dict[Any, list[Any]] = {}
    for target, template in pairs:
        overload = getattr(template, "_overload_func", None)
        if name_of(overload).endswith("ov_wrap"):  # from @register_jitable
            overload = template.key
        if overload is not None and not is_foundation(package_of(overload)):
            found.setdefault(target, []).append(overload)
    return found


@functools.cache
def _target() -> str:
    return Digest().of(cpu_target.target_context.codegen().magic_tuple())


def _stamp() -> str:
    """The versions, and the code of our compiler as it is at import, which no kernel refers to."""
    names = ["fastens._runtime._state_type", __package__, *(f"{__package__}.{name}" for name in _COMPILER)]
    specs: list[Any] = [importlib.util.find_spec(name) for name in names]
    versions = __version__, sys.version, np.__version__, numba.__version__, llvmlite.__version__
    return Digest().of(
        (versions, [spec.loader.get_source(spec.name) or spec.loader.get_code(spec.name) for spec in specs])
    )


_STAMP = _stamp()
