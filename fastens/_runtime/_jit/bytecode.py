"""What a function reads from outside itself."""

import builtins
import dis
import functools
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

_GLOBAL, _CACHE = dis.opmap["LOAD_GLOBAL"], dis.opmap["CACHE"]
# The low bit of some arguments is a flag. `dis` knows that, but is ten times slower, and this is on every start.
_ATTRIBUTE_SHIFTS = {dis.opmap["LOAD_ATTR"]: int(sys.version_info >= (3, 12)), dis.opmap.get("LOAD_METHOD"): 0}


def outside_values(function: FunctionType) -> Iterator[Any]:
    """The values of its globals and its closure right now; of `module.name`, the attribute. Undefined is `...`."""
    for first, *attributes in _global_paths(function.__code__):
        value = function.__globals__.get(first, vars(builtins).get(first, ...))
        for name in attributes:
            if not isinstance(value, ModuleType):
                break
            value = getattr(value, name, ...)
        yield value
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:
            yield ...


@functools.cache
def all_names(code: CodeType) -> tuple[str, ...]:
    """Of globals and attributes, in nested functions too."""
    return code.co_names + tuple(name for inner in nested_code(code) for name in all_names(inner))


@functools.cache
def _global_paths(code: CodeType) -> tuple[tuple[str, ...], ...]:
    paths: list[list[str]] = []
    is_open, high, raw = False, 0, code.co_code
    for operation, low in zip(raw[::2], raw[1::2], strict=True):
        if operation == _CACHE:
            continue
        argument, high = high | low, 0
        if operation == dis.EXTENDED_ARG:
            high = argument << 8
        elif operation == _GLOBAL:
            paths.append([code.co_names[argument >> 1]])
            is_open = True
        elif is_open and operation in _ATTRIBUTE_SHIFTS:
            paths[-1].append(code.co_names[argument >> _ATTRIBUTE_SHIFTS[operation]])
        else:
            is_open = False
    return (*dict.fromkeys(map(tuple, paths)), *(path for inner in nested_code(code) for path in _global_paths(inner)))


def nested_code(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]
