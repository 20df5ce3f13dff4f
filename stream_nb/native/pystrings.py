"""Reading CPython's strings in place. Copying a long text into an array would cost a fifth of tokenising it."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from stream_nb.native.jit import intrinsic, jit_helper


class Text(NamedTuple):
    address: int
    length: int
    width: int  # bytes for each code point: 1, 2 or 4


@intrinsic
def text_at(_: Any, identity: Any) -> Any:
    """Return the `Text` of the str with this `id`, which the caller keeps alive. A str is immutable: no lock."""
    text = types.NamedUniTuple(types.int64, len(Text._fields), Text)

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        python, number = context.get_python_api(builder), ir.IntType(64)
        data, length, width = python.string_as_string_size_and_kind(builder.inttoptr(args[0], python.pyobj))[1:4]
        return context.make_tuple(builder, text, (builder.ptrtoint(data, number), length, builder.zext(width, number)))

    return text(types.int64), generate


@intrinsic
def _read(_: Any, address: Any, index: Any, bits: Any) -> Any:
    if not isinstance(bits, types.IntegerLiteral):
        return None
    unit = ir.IntType(bits.literal_value)

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        place = builder.gep(builder.inttoptr(args[0], unit.as_pointer()), [args[1]])
        return builder.zext(builder.load(place, typ=unit), ir.IntType(64))

    return types.uint64(types.int64, types.int64, bits), generate


@jit_helper
def code_point(text: Text, index: int) -> Any:
    if text.width == 1:
        return _read(text.address, index, 8)
    return _read(text.address, index, 16) if text.width == 2 else _read(text.address, index, 32)
