"""A piece is one kernel for one list of argument types. It is lowered once, and found again by its key."""

import dataclasses
import functools
import logging
import uuid
from typing import Any, ClassVar

from numba.core import errors, funcdesc, types

from fastens._runtime._jit import cache, machine, pipeline
from fastens._runtime._jit.guard import collect_young, handle_signals
from fastens._runtime._jit.keys import is_own, key_of

_LARGE_LINES = 1000  # of IR. A call costs nothing beside such a piece, and each copy of it is slow to optimise.
_NEEDS_COUNTS = ("NRT required but not enabled", "Only accept returning of array passed into the function")
_pieces: dict[str, "Piece"] = {}


class NamedType(types.Type):
    """A type that is pickled as its name, so that a cache never imports a class. The name follows its contents."""

    _all: ClassVar[dict[str, "NamedType"]] = {}

    def __init__(self, label: str, *contents: Any) -> None:
        name = f"{label}_{(key_of(*contents) or uuid.uuid4().hex)[:16]}"
        while self._all.setdefault(name, self) is not self:  # a class that has been defined again
            name += "_"
        super().__init__(name)

    def key_parts(self) -> Any:
        """All that code compiled for this type depends on."""
        raise NotImplementedError

    def __reduce__(self) -> Any:
        return _find_type, (self.name,)


class _AbsentType(types.Type):
    __reduce__ = NamedType.__reduce__


def _find_type(name: str) -> Any:
    return NamedType._all.get(name) or _AbsentType(name)


@dataclasses.dataclass(eq=False)
class Piece:
    key: str
    symbol: str
    manner: str
    return_type: Any
    lowered: machine.Lowered
    callees: list["Piece"]
    allocates: bool
    is_cacheable: bool

    @functools.cached_property
    def lines(self) -> int:
        return sum(piece.lowered.lines for piece in self.body)

    @functools.cached_property
    def stands_alone(self) -> bool:
        """Whether callers reach it by its symbol. If not, each optimises a copy of it with its own code."""
        if self.manner in ("outlined", "allocating") or self.lowered.constants:
            return True
        return self.manner != "inlined" and self.lines > _LARGE_LINES

    @functools.cached_property
    def body(self) -> list["Piece"]:
        """This piece and those that are optimised with it."""
        return list(dict.fromkeys([self, *(p for c in self.callees if not c.stands_alone for p in c.body)]))

    @functools.cached_property
    def needs(self) -> list[machine.Code]:
        """The code that its body calls, directly or not."""
        codes = [code for piece in self.body for code in piece.lowered.needs]
        codes += [code for piece in self.body for c in piece.callees if c.stands_alone for code in c.codes]
        return list({code.symbol: code for code in codes}.values())

    @functools.cached_property
    def codes(self) -> list[machine.Code]:
        """Its own code, and all that this needs."""
        code = cache.load(f"{self.key}.o") if self.is_cacheable else None
        if code is None:
            handle_signals()
            code = machine.assemble([piece.lowered for piece in self.body], self.symbol)
            if self.is_cacheable and self.manner != "entry":
                cache.store(f"{self.key}.o", code)
        return [code, *self.needs]

    def describe(self, argument_types: tuple[Any, ...], environment_name: str | None = None) -> Any:
        """What Numba needs in order to call it."""
        names = tuple(f"a{position}" for position in range(len(argument_types)))
        return funcdesc.PythonFunctionDescriptor(
            *(True, __name__, self.symbol, self.symbol, "", None, self.return_type, None, names, ()),
            mangler=lambda *_, **__: self.symbol,
            argtypes=argument_types,
            env_name=environment_name,
        )


def piece_of(kernel: Any, argument_types: tuple[Any, ...]) -> Piece:
    known = key_of(kernel, argument_types)
    key = known or kernel.passing_keys.setdefault(argument_types, uuid.uuid4().hex)
    piece = _pieces.get(key) or (known and _load(key))
    if not piece:
        handle_signals()
        piece = _pieces[key] = _lower(kernel, argument_types, key, is_keyed=known is not None)
        collect_young()
        if piece.is_cacheable:
            callees = [callee.key for callee in piece.callees]
            cache.store(key, (piece.symbol, piece.manner, piece.return_type, piece.lowered, callees, piece.allocates))
    return piece


def entry_piece(kernel: Any, argument_types: tuple[Any, ...]) -> Piece:
    """The piece that Python calls."""
    piece = piece_of(kernel, argument_types)
    description = piece.describe(argument_types, f"_ZN08NumbaEnv{piece.key}")
    draft = pipeline.wrap(
        description, f"{piece.key}.entry", allocates=piece.allocates, is_brief=piece.manner == "brief"
    )
    symbol = description.llvm_cpython_wrapper_name
    lowered = machine.simplify(draft, symbol)
    return Piece(draft.key, symbol, "entry", piece.return_type, lowered, [piece], piece.allocates, piece.is_cacheable)


def load_code(kernel: Any, argument_types: tuple[Any, ...], *, is_entry: bool) -> tuple[Any, int]:
    """The return type and the address of a piece, or of the one that Python calls. One file holds all that it takes."""
    key, suffix = key_of(kernel, argument_types), "entry" if is_entry else "whole"
    stored = key and cache.load(f"{key}.{suffix}")
    if not stored:
        if key:
            _announce_compilation()
        piece = (entry_piece if is_entry else piece_of)(kernel, argument_types)
        stored = piece.return_type, piece.codes
        if piece.is_cacheable:
            cache.store(f"{key}.{suffix}", stored)
    return_type, codes = stored
    machine.Loader(codes)
    return return_type, machine.address_of(codes[0].symbol)


def _load(key: str) -> Piece | None:
    if key not in _pieces and (stored := cache.load(key)):
        symbol, manner, return_type, lowered, callee_keys, allocates = stored
        callees = list(filter(None, map(_load, callee_keys)))
        if len(callees) == len(callee_keys) and not isinstance(return_type, _AbsentType):
            _pieces[key] = Piece(key, symbol, manner, return_type, lowered, callees, allocates, is_cacheable=True)
    return _pieces.get(key)


def _lower(kernel: Any, argument_types: tuple[Any, ...], key: str, *, is_keyed: bool) -> Piece:
    lower = functools.partial(pipeline.lower, kernel.py_func, argument_types, key, inline=kernel.manner == "inlined")
    draft, allocates = None, kernel.manner == "allocating"
    try:
        draft = lower(allocates=allocates)
    except errors.NumbaError as error:
        if is_own(kernel.py_func) or not any(sign in str(error) for sign in _NEEDS_COUNTS):
            raise
    if draft is None:  # a user's function that makes arrays, if only for `out[:] = x`, pays for reference counts
        draft, allocates = lower(allocates=True), True
    symbol, callees = draft.description.mangled_name, list(draft.callees.values())
    lowered = machine.simplify(draft, symbol)
    is_cacheable = is_keyed and not lowered.has_addresses and all(callee.is_cacheable for callee in callees)
    return Piece(key, symbol, kernel.manner, draft.description.restype, lowered, callees, allocates, is_cacheable)


@functools.cache
def _announce_compilation() -> None:
    logging.getLogger("fastens").warning("fastens: compiling for this machine; later runs load it from disk")
