"""The primitives that read and write memory, with their bounds tested in checked mode."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils

from fleetmeans_kernels.compiler.llvm import (
    F16,
    F32,
    I8,
    I16,
    I32,
    I64,
    Buffer,
    Vector,
    call,
    converted,
    shaped,
    shuffle,
)
from fleetmeans_kernels.compiler.numba_private import data_position
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import HAS_FLOAT16, LANES, QUAD

#: Numba has no float16 arrays, so their elements have this type, which only the primitives read.
FLOAT16 = from_dtype(np.dtype([("float16", np.uint16)]))
_WORDS = Buffer(types.int64, 1)


def make_array(context: Any, builder: Any, kind: Any, address: Any, shape: Any, end: Any) -> Any:
    """Return a C-ordered array. In checked mode, it may be used up to the address `end` too."""
    array = context.make_array(kind)(context, builder)
    size = I64(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    strides = [size]
    for extent in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], extent))
    array.data = builder.inttoptr(address, array.data.type)
    array.itemsize = size
    array.shape = cgutils.pack_array(builder, shape, I64)
    array.strides = cgutils.pack_array(builder, strides, I64)
    array.nitems = functools.reduce(builder.mul, shape)
    array.parent = builder.inttoptr(end, array.parent.type)  # which views inherit
    return array._getvalue()


def abort_if(context: Any, builder: Any, condition: Any, message: str) -> None:
    """End the process with a message and Python's traceback, where a condition holds."""
    with builder.if_then(condition, likely=False):
        text = context.insert_const_string(builder.module, f"fleetmeans: {message}")
        call(builder, "Py_FatalError", ir.VoidType(), text)


def _unchecked_address(builder: Any, array: Any, args: Any) -> Any:
    data = builder.extract_value(args[0], data_position(array))
    return builder.gep(data, [args[1]])


def _address(context: Any, builder: Any, array: Any, args: Any, kind: Any) -> Any:
    """Return a pointer to an LLVM type, for an array and an offset."""
    address = _unchecked_address(builder, array, args)
    if cpu.CHECKED:
        fields = context.make_array(array)(context, builder, args[0])
        start = builder.ptrtoint(fields.data, I64)
        first = builder.ptrtoint(address, I64)
        last = builder.add(first, I64(context.get_abi_sizeof(kind)))
        ends = (
            builder.add(start, builder.mul(fields.nitems, fields.itemsize)),
            builder.ptrtoint(fields.parent, I64),
        )
        beyond = builder.and_(*(builder.icmp_unsigned(">", last, end) for end in ends))
        outside = builder.or_(builder.icmp_unsigned("<", first, start), beyond)
        abort_if(context, builder, outside, f"{builder.module.name} goes out of bounds")
    return builder.bitcast(address, kind.as_pointer())


def reading(array: Any, kind: Any) -> Callable[..., Any]:
    """Return a lowering that reads a scalar or vector type, converting from the array's dtype."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        source = types.uint8 if array.dtype == types.boolean else array.dtype
        stored = I16 if source == FLOAT16 else context.get_value_type(source)
        dtype = kind
        if isinstance(kind, Vector):
            stored = ir.VectorType(stored, kind.lanes)
            dtype = kind.dtype
        value = builder.load(_address(context, builder, array, args, stored), align=1, typ=stored)
        if array.dtype == types.boolean:  # any byte but zero is true: Pillow's are 255
            value = builder.icmp_unsigned("!=", value, stored(None))
            source = types.boolean
        return converted(context, builder, value, source, dtype)

    return lower


def _reader(kind_for: Callable[[Any], Any]) -> Any:
    def read(array: Any, offset: Any) -> Any:
        kind = kind_for(array.dtype)
        return kind(array, types.intp), reading(array, kind)

    return read


get = _reader(lambda dtype: types.int64 if isinstance(dtype, types.Integer) else dtype)
load = _reader(Vector)
load_block = _reader(lambda dtype: Vector(dtype, cpu.BLOCK_ROWS))
load_half = _reader(lambda dtype: Vector(dtype, LANES // 2))
load_record = _reader(lambda dtype: Vector(dtype, QUAD))
load_line = _reader(lambda dtype: Vector(dtype, 512 // dtype.bitwidth))
get_f64 = _reader(lambda _: types.float64)
load_pair = _reader(lambda _: Vector(types.float64, 2))
load_quad = _reader(lambda _: Vector(types.float64, QUAD))
load_f64 = _reader(lambda _: Vector(types.float64))


def get_bits(array: Any, offset: Any) -> Any:

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args, I32)
        return builder.sext(builder.load(address, typ=I32), I64)

    return types.int64(array, types.intp), lower


def load_like(array: Any, offset: Any, like: Any) -> Any:
    return like(array, types.intp, like), reading(array, like)


def store(array: Any, offset: Any, value: Any) -> Any:

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        if isinstance(value, Vector):
            stored = converted(context, builder, args[2], value.dtype, array.dtype)
        else:
            stored = context.cast(builder, args[2], value, array.dtype)
            stored = builder.zext(stored, I8) if array.dtype == types.boolean else stored
        builder.store(stored, _address(context, builder, array, args, stored.type), align=1)

    return types.void(array, types.intp, value), lower


def store_float16(array: Any, offset: Any, value: Any) -> Any:

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        if not HAS_FLOAT16:
            call(builder, "llvm.trap", ir.VoidType())
            return
        single = builder.fptrunc(args[2], shaped(args[2], F32))
        half = builder.fptrunc(single, shaped(single, F16))
        builder.store(half, _address(context, builder, array, args, half.type), align=1)

    return types.void(array, types.intp, value), lower


def store_narrow(array: Any, offset: Any, vector: Any) -> Any:
    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args, args[2].type), align=1)

    return types.void(array, types.intp, vector), lower


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Swap lanes and vectors in four rounds, by shuffles that every CPU has an instruction for."""
    quads = range(0, LANES, 4)
    lanes = range(LANES)
    rounds = (
        (1, [q + at for q in quads for at in (0, LANES, 1, LANES + 1)], 2),
        (2, [q + at for q in quads for at in (0, 1, LANES, LANES + 1)], 2),
        (4, [2 * q + at for q in quads for at in range(4)], 4),
        (8, [2 * q + at for q in quads for at in range(4)], 4),
    )
    for gap, low, shift in rounds:
        for a in (row for row in lanes if not row & gap):
            both = (rows[a], rows[a + gap])
            high = [lane + shift for lane in low]
            rows[a] = shuffle(builder, *both, low)
            rows[a + gap] = shuffle(builder, *both, high)
    return [rows[row & ~3 | (0, 2, 1, 3)[row & 3]] for row in lanes]


def transpose(source: Any, starts: Any, first: Any, shift: Any, out: Any, *more: Any) -> Any:
    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        def row(r: int) -> Any:
            place = args[1], builder.add(args[2], I64(r))
            start = builder.add(
                reading(starts, types.int64)(context, builder, None, place), args[3]
            )
            return reading(source, Vector(out.dtype))(context, builder, None, (args[0], start))

        for f, vector in enumerate(_transposed(builder, [row(r) for r in range(LANES)])):
            with builder.if_then(builder.icmp_signed("<", I64(f), args[7]), likely=True):
                place = args[4], builder.add(args[5], builder.mul(args[6], I64(f)))
                builder.store(vector, _address(context, builder, out, place, vector.type), align=1)

    return types.void(source, starts, types.intp, types.intp, out, *[types.intp] * 3), lower


def prefetch(array: Any, offset: Any) -> Any:

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        address = builder.bitcast(_unchecked_address(builder, array, args), I8.as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

    return types.void(array, types.intp), lower


def per_line(array: Any) -> Any:

    def lower(context: Any, _builder: Any, _signature: Any, _args: Any) -> Any:
        return I64(64 // context.get_abi_sizeof(context.get_data_type(array.dtype)))

    return types.int64(array), lower


def holds_float32(array: Any) -> Any:
    return types.boolean(array), lambda *_: ir.IntType(1)(array.dtype == types.float32)


def address_of(array: Any) -> Any:
    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ptrtoint(_unchecked_address(builder, array, (args[0], I64(0))), I64)

    return types.int64(array), lower


def words_at(address: Any) -> Any:
    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return make_array(context, builder, _WORDS, args[0], [I64(1 << 40)], I64(0))

    return _WORDS(types.int64), lower


def read_at(address: Any, dtype: Any) -> Any:
    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], context.get_value_type(dtype.dtype).as_pointer())
        return context.cast(builder, builder.load(pointer), dtype.dtype, types.int64)

    return types.int64(types.int64, dtype), lower


def call_at(address: Any, argument: Any) -> Any:
    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        function = builder.inttoptr(args[0], ir.FunctionType(I64, [I64]).as_pointer())
        return builder.call(function, args[1:])

    return types.int64(types.int64, types.int64), lower


def float_bits(value: Any) -> Any:
    return types.int64(types.float64), lambda _c, ir_, _s, args: ir_.bitcast(args[0], I64)


def _atomic(operation: str) -> Any:
    def change(array: Any, offset: Any, value: Any) -> Any:
        def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            address = _address(context, builder, array, args, I64)
            return builder.atomic_rmw(operation, address, args[2], "seq_cst")

        return types.int64(array, types.intp, types.int64), lower

    return change


fetch_add = _atomic("add")
fetch_min = _atomic("min")
exchange = _atomic("xchg")


def peek(array: Any, offset: Any) -> Any:
    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args, I64)
        return builder.load_atomic(address, "seq_cst", 8, typ=I64)

    return types.int64(array, types.intp), lower
