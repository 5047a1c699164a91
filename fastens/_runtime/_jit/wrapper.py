"""The function through which Python calls a piece. Numba's way to pass arguments costs as much as a small step.

Numba's dispatcher calls it with a closure and a tuple. A `direct_function` gives it no closure, and the arguments
where they lie on the interpreter's stack.
"""

import ctypes
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.pythonapi import NativeValue, PythonAPI

ANY_VECTOR = types.Array(types.float64, 1, "A", readonly=True)
_FASTCALL = 0x80
_ARRAY_FIELDS = ("data", "ndim", "shape", "strides", "base", "dtype")  # a word for each, as NumPy's ABI has them
_definitions: list[Any] = []  # which functions point into
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCFunction_NewEx", ctypes.pythonapi))

llvm.add_symbol("fastens_ndarray", id(np.ndarray))
llvm.add_symbol("fastens_float64", id(np.dtype(np.float64)))


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def direct_function(name: str, address: int) -> Any:
    _definitions.append(definition := _MethodDefinition(name.encode(), address, _FASTCALL, None))
    return _new_function(ctypes.addressof(definition), None, None)


class Unboxer(PythonAPI):
    def __init__(self, context: Any, builder: Any, *, screens_vectors: bool) -> None:
        super().__init__(context, builder)
        self.screens_vectors = screens_vectors

    def unpack_tuple(self, args: Any, name: str, least: int, most: int, *slots: Any) -> Any:
        builder, (closure, _, count) = self.builder, self.builder.function.args
        status = cgutils.alloca_once_value(builder, cgutils.int32_t(1))
        with builder.if_else(cgutils.is_null(builder, closure)) as (direct, dispatched):
            with direct:
                is_amiss = builder.icmp_signed("!=", builder.ptrtoint(count, self.py_ssize_t), self.py_ssize_t(most))
                with cgutils.if_unlikely(builder, is_amiss):
                    self.err_set_string("PyExc_TypeError", f"the kernel takes {most} arguments")
                    builder.ret(self.get_null_object())
                for place, slot in enumerate(slots):
                    builder.store(self._word(args, 8 * place, self.pyobj), slot)
            with dispatched:
                builder.store(super().unpack_tuple(args, name, least, most, *slots), status)
        return builder.load(status)

    def to_native_value(self, kind: Any, value: Any) -> Any:
        if kind == types.float64:
            return NativeValue(self.float_as_double(value), is_error=self.c_api_error())
        if kind == ANY_VECTOR and self.screens_vectors:
            return NativeValue(self._vector_or_nothing(value))
        return super().to_native_value(kind, value)

    def _vector_or_nothing(self, value: Any) -> Any:
        builder, vector = self.builder, self.context.make_array(ANY_VECTOR)(self.context, self.builder)

        def field(name: str, kind: Any = self.pyobj) -> Any:
            return self._word(value, object.__basicsize__ + 8 * _ARRAY_FIELDS.index(name), kind)

        def is_the(found: Any, name: str) -> Any:
            return builder.icmp_unsigned("==", found, self.context.get_c_value(builder, self.pyobj.pointee, name))

        with builder.if_then(is_the(self.get_type(value), "fastens_ndarray"), likely=True):
            is_flat = builder.icmp_signed("==", field("ndim", cgutils.int32_t), cgutils.int32_t(1))
            with builder.if_then(builder.and_(is_flat, is_the(field("dtype"), "fastens_float64")), likely=True):
                length, stride = (self._word(field(name), 0, self.py_ssize_t) for name in ("shape", "strides"))
                vector.data, vector.nitems, vector.itemsize = field("data", vector.data.type), length, length.type(8)
                vector.shape, vector.strides = (cgutils.pack_array(builder, [word]) for word in (length, stride))
        return vector._getvalue()

    def _word(self, pointer: Any, offset: int, kind: Any) -> Any:
        return self.builder.load(cgutils.pointer_add(self.builder, pointer, offset, ir.PointerType(kind)))
