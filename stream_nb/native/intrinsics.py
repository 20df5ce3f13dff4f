"""Vector and bit instructions that numba lacks, in portable LLVM. None checks bounds: callers leave spare room."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stream_nb.native.jit import intrinsic, jit_helper

BLOCK = 64  # characters that `matching` and `differing` look at
CHUNK = 32  # bytes that `copy_chunk` copies and `add_chunks` adds

_I8, _I32, _I64 = map(ir.IntType, (8, 32, 64))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, pointee: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


def _load(context: Any, builder: Any, array_type: Any, array: Any, index: Any, vector: Any) -> Any:
    return builder.load(_address(context, builder, array_type, array, index, vector), typ=vector, align=1)


def _broadcast(builder: Any, value: Any, lanes: int, element: Any = _I32) -> Any:
    first = builder.insert_element(ir.VectorType(element, lanes)(None), builder.trunc(value, element), _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, lanes)(None))


@intrinsic
def matching(_: Any, chars: Any, index: Any, mask: Any, value: Any) -> Any:
    """Return a number whose bit i is whether chars[index + i] & mask == value."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        element = ir.IntType(chars.dtype.bitwidth)
        block = _load(context, builder, chars, args[0], args[1], ir.VectorType(element, BLOCK))
        masks, values = (_broadcast(builder, argument, BLOCK, element) for argument in args[2:])
        return builder.bitcast(builder.icmp_unsigned("==", builder.and_(block, masks), values), _I64)

    return types.int64(chars, types.int64, types.int64, types.int64), generate


@jit_helper
def flagged(chars: Any, index: int, flag: int) -> Any:
    """Return a number whose bit i is whether chars[index + i] has the flag."""
    return matching(chars, index, flag, flag)


@intrinsic
def differing(_: Any, chars: Any, index: Any, mask: Any) -> Any:
    """Return a number whose bit i is whether chars[index + i] and the next one differ under the mask."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector = ir.VectorType(_I32, BLOCK)
        this = _load(context, builder, chars, args[0], args[1], vector)
        following = _load(context, builder, chars, args[0], builder.add(args[1], _I64(1)), vector)
        masked = builder.and_(builder.xor(this, following), _broadcast(builder, args[2], BLOCK))
        return builder.bitcast(builder.icmp_unsigned("!=", masked, vector(None)), _I64)

    return types.int64(chars, types.int64, types.int64), generate


@intrinsic
def eight_bytes(_: Any, chars: Any, index: Any, shift: Any) -> Any:
    """Return a number whose byte i is the low byte of chars[index + i] >> shift."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        eight = _load(context, builder, chars, args[0], args[1], ir.VectorType(_I32, 8))
        shifted = builder.lshr(eight, _broadcast(builder, args[2], 8))
        return builder.bitcast(builder.trunc(shifted, ir.VectorType(_I8, 8)), _I64)

    return types.uint64(chars, types.int64, types.int64), generate


@intrinsic
def any_of_eight(_: Any, chars: Any, index: Any, mask: Any) -> Any:
    """Return whether any of chars[index : index + 8] has a bit of the mask."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector = ir.VectorType(_I32, 8)
        masked = builder.and_(_load(context, builder, chars, args[0], args[1], vector), _broadcast(builder, args[2], 8))
        return builder.icmp_unsigned(
            "!=", builder.bitcast(builder.icmp_unsigned("!=", masked, vector(None)), _I8), _I8(0)
        )

    return types.boolean(chars, types.int64, types.int64), generate


@intrinsic
def leading_digits(_: Any, text: Any, index: Any) -> Any:
    """Return how many of the CHUNK bytes at text[index] are digits, before the first that is not."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        chunk = ir.VectorType(_I8, CHUNK)
        values = builder.sub(_load(context, builder, text, args[0], args[1], chunk), chunk([ord("0")] * CHUNK))
        others = builder.bitcast(builder.icmp_unsigned(">", values, chunk([9] * CHUNK)), ir.IntType(CHUNK))
        return builder.zext(builder.cttz(others, ir.IntType(1)(0)), _I64)

    return types.int64(text, types.int64), generate


@intrinsic
def sixteen_digits(_: Any, text: Any, index: Any, count: Any) -> Any:
    """Return the number that the 16 digits at text[index] spell, with zeros in place of those past `count`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lanes = ir.VectorType(_I8, 16)
        digits = builder.and_(_load(context, builder, text, args[0], args[1], lanes), lanes([15] * 16))
        present = builder.icmp_signed("<", lanes(list(range(16))), _broadcast(builder, args[2], 16, _I8))
        digits = builder.select(present, digits, lanes(None))
        for width in (1, 2, 4):  # join neighbours into numbers of two digits, of four and of eight
            lanes = ir.VectorType(ir.IntType(16 * width), 8 // width)
            mask, scale, shift = (lanes([n] * lanes.count) for n in (256**width - 1, 10**width, 8 * width))
            pairs = builder.bitcast(digits, lanes)
            digits = builder.add(builder.mul(builder.and_(pairs, mask), scale), builder.lshr(pairs, shift))
        high, low = (builder.extract_element(digits, _I32(lane)) for lane in range(2))
        return builder.add(builder.mul(high, _I64(10**8)), low)

    return types.int64(text, types.int64, types.int64), generate


@intrinsic
def store_eight(_: Any, target: Any, index: Any, value: Any) -> Any:
    """Write the eight bytes of `value` at target[index]."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, target, args[0], args[1], _I64), align=1)

    return types.void(target, types.int64, types.int64), generate


@intrinsic
def store_widened(_: Any, target: Any, index: Any, eight: Any, base: Any) -> Any:
    """Set target[index + i] to `base` plus byte i of `eight`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        vector = ir.VectorType(_I32, 8)
        widened = builder.zext(builder.bitcast(args[2], ir.VectorType(_I8, 8)), vector)
        address = _address(context, builder, target, args[0], args[1], vector)
        builder.store(builder.add(widened, _broadcast(builder, args[3], 8)), address, align=1)

    return types.void(target, types.int64, types.int64, types.int64), generate


@intrinsic
def copy_chunk(_: Any, target: Any, index: Any, source: Any, start: Any) -> Any:
    """Copy CHUNK bytes from source[start:] to target[index:]."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        chunk = ir.VectorType(_I8, CHUNK)
        value = _load(context, builder, source, args[2], args[3], chunk)
        builder.store(value, _address(context, builder, target, args[0], args[1], chunk), align=1)

    return types.void(target, types.int64, source, types.int64), generate


@intrinsic
def copy_all(_: Any, target: Any, index: Any, source: Any) -> Any:
    """Copy `source` to target[index:] with C's `memcpy`, which is faster than a loop for short arrays."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        items = context.make_array(source)(context, builder, args[2])
        address = _address(context, builder, target, args[0], args[1], _I8)
        cgutils.raw_memcpy(builder, address, items.data, items.nitems, items.itemsize)

    return types.void(target, types.int64, source), generate


@intrinsic
def add_chunks(_: Any, sums: Any, weights: Any, rows: Any, lane: Any) -> Any:
    """Add weights[row, lane:] to sums[lane:] for each row, over one chunk, keeping the sum in a register."""
    real = getattr(weights.dtype, "underlying_float", weights.dtype)  # a complex number is added as two floats

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        chunk = ir.VectorType(context.get_value_type(real), CHUNK * 8 // real.bitwidth)
        width = builder.extract_value(context.make_array(weights)(context, builder, args[1]).shape, 1)
        total = cgutils.alloca_once_value(builder, _load(context, builder, sums, args[0], args[3], chunk))
        with cgutils.for_range(builder, context.make_array(rows)(context, builder, args[2]).nitems) as loop:
            row = builder.zext(_load(context, builder, rows, args[2], loop.index, _I32), _I64)
            own = _load(context, builder, weights, args[1], builder.add(builder.mul(row, width), args[3]), chunk)
            builder.store(builder.fadd(builder.load(total), own), total)
        builder.store(builder.load(total), _address(context, builder, sums, args[0], args[3], chunk), align=1)

    return types.void(sums, weights, rows, types.int64), generate


@intrinsic
def popcount(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def leading_zeros(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctlz(args[0], ir.IntType(1)(0))


@intrinsic
def trailing_zeros(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(0))


@intrinsic
def prefetch(_context: Any, array: Any, index: Any) -> Any:
    """Ask the processor to start loading array[index] into its cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind), [address, *map(word, (0, 3, 1))]
        )

    return types.void(array, index), generate
