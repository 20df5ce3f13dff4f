"""Functions of CPython's stable C API, for kernels. An object is passed as its `id`, and the caller keeps it alive.

A kernel calls them only between `hold_gil` and `release_gil`, and only on objects of the types that they name.
"""

from typing import Any

from llvmlite import ir
from numba import types

from stream_nb.native.jit import intrinsic

_OBJECT = _NUMBER = types.int64
_TYPE_OFFSET = object.__basicsize__ - 8  # an object's header ends with its type
_OUT = types.CPointer(types.int64)


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return types.ExternalFunction(name, result(*arguments))


hold_gil = _function("PyGILState_Ensure", types.intc)
release_gil = _function("PyGILState_Release", types.void, types.intc)
list_size = _function("PyList_Size", _NUMBER, _OBJECT)
list_item = _function("PyList_GetItem", _OBJECT, _OBJECT, _NUMBER)
list_append = _function("PyList_Append", types.intc, _OBJECT, _OBJECT)
dict_next = _function("PyDict_Next", types.intc, _OBJECT, _OUT, _OUT, _OUT)  # a cursor, the key and the value
is_subtype = _function("PyType_IsSubtype", types.intc, _OBJECT, _OBJECT)
object_hash = _function("PyObject_Hash", types.uint64, _OBJECT)
str_length = _function("PyUnicode_GetLength", _NUMBER, _OBJECT)
float_value = _function("PyFloat_AsDouble", types.float64, _OBJECT)
int_value = _function("PyLong_AsLongLongAndOverflow", _NUMBER, _OBJECT, types.CPointer(types.intc))


@intrinsic
def type_of(_: Any, identity: Any) -> Any:
    """Return the `id` of an object's type."""

    def generate(_: Any, builder: Any, __: Any, args: Any) -> Any:
        word = ir.IntType(64)
        return builder.load(builder.inttoptr(builder.add(args[0], word(_TYPE_OFFSET)), word.as_pointer()), typ=word)

    return _OBJECT(_OBJECT), generate
