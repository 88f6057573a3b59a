"""The emitters of the primitives that read and write memory. Checked mode tests their bounds.

An *emitter* takes the Numba types of a primitive's arguments. It returns the call's signature, as
`result_type(*argument_types)`, and a *lowering*, which writes the call's LLVM IR with `builder`,
given the LLVM values `args`. In the helpers here, `array` is an array's Numba type and `values` is
the array itself, as an LLVM value. An offset counts elements, as if the array were flat.

`Vector(dtype, lanes)` is the type of a vector, by default of `LANES` lanes, and `QUAD` is four.
`shuffle` picks the listed lanes, which count through one vector and then another.
"""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fleetmeans_kernels.compiler.dtypes import FLOAT16, by_dtype, is_flexible, item_bytes, read_as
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
from fleetmeans_kernels.runtime.cpu import CACHE_LINE, HAS_FLOAT16, LANES, QUAD
from fleetmeans_kernels.runtime.process import FUNCTIONS, WORDS_SYMBOL

_WORDS = Buffer(types.int64, 1)
#: The length of the array from `words_at`: more words than any memory has.
_ENDLESS = 1 << 40
#: The last arguments of `llvm.prefetch`: for reading, into all caches, and data rather than code.
_PREFETCH_OPTIONS = I32(0), I32(3), I32(1)


def make_array(context: Any, builder: Any, kind: Any, address: Any, shape: Any, end: Any) -> Any:
    """Emit a C-ordered array of the Numba type `kind`, whose values start at `address`.

    `end` is the address at which the padding after the array ends. Checked mode lets primitives
    read and write that far. An `end` that is not beyond the array allows nothing more.
    """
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
    array.parent = builder.inttoptr(end, array.parent.type)  # a spare field, which views inherit
    return array._getvalue()


def abort_if(context: Any, builder: Any, condition: Any, message: str) -> None:
    """End the process with a message and Python's traceback, where a condition holds."""
    with builder.if_then(condition, likely=False):
        text = context.insert_const_string(builder.module, f"fleetmeans: {message}")
        call_external(builder, "Py_FatalError", ir.VoidType(), text)


def _unchecked_address(context: Any, builder: Any, array: Any, values: Any, offset: Any) -> Any:
    """Emit a pointer to the element at `offset`, which may lie outside the array."""
    data = builder.extract_value(values, data_position(array))
    if is_flexible(array):  # whose pointer is to single bytes
        offset = builder.mul(offset, item_bytes(context, builder, array, values))
    return builder.gep(data, [offset])


def _address(context: Any, builder: Any, array: Any, values: Any, offset: Any, kind: Any) -> Any:
    """Emit a pointer to a value of the LLVM type `kind` that starts at the element `offset`.

    In checked mode, the process ends unless all of the value is in the array or in its padding.
    """
    assert not is_flexible(array), "a primitive must first branch on the dtype"
    address = _unchecked_address(context, builder, array, values, offset)
    if cpu.CHECKED:
        fields = context.make_array(array)(context, builder, values)
        start = builder.ptrtoint(fields.data, I64)
        first = builder.ptrtoint(address, I64)
        last = builder.add(first, I64(context.get_abi_sizeof(kind)))
        array_end = builder.add(start, builder.mul(fields.nitems, fields.itemsize))
        padding_end = builder.ptrtoint(fields.parent, I64)
        beyond = builder.and_(
            builder.icmp_unsigned(">", last, array_end),
            builder.icmp_unsigned(">", last, padding_end),
        )
        outside = builder.or_(builder.icmp_unsigned("<", first, start), beyond)
        abort_if(context, builder, outside, f"{builder.module.name} goes out of bounds")
    return builder.bitcast(address, kind.as_pointer())


def read(context: Any, builder: Any, array: Any, values: Any, offset: Any, kind: Any) -> Any:
    """Emit a load from the element `offset` on, converted to the scalar or vector type `kind`."""
    if is_flexible(array):
        emit = functools.partial(read, context, builder, offset=offset, kind=kind)
        return by_dtype(context, builder, array, values, emit)
    source = types.uint8 if array.dtype == types.boolean else array.dtype
    stored = I16 if source == FLOAT16 else context.get_value_type(source)
    dtype = kind
    if isinstance(kind, Vector):
        stored = ir.VectorType(stored, kind.lanes)
        dtype = kind.dtype
    address = _address(context, builder, array, values, offset, stored)
    value = builder.load(address, align=1, typ=stored)
    if array.dtype == types.boolean:  # any byte but zero is true: Pillow's are 255
        value = builder.icmp_unsigned("!=", value, stored(None))
        source = types.boolean
    return converted(context, builder, value, source, dtype)


def _write(context: Any, builder: Any, array: Any, values: Any, offset: Any, value: Any) -> None:
    """Emit a store of an LLVM scalar or vector as it is, from the element `offset` on."""
    builder.store(value, _address(context, builder, array, values, offset, value.type), align=1)


def _reader(kind_for: Callable[[Any], Any]) -> Any:
    """Return the emitter of a load. `kind_for` maps the array's dtype to the result's type."""

    def emitter(array: Any, offset: Any) -> Any:
        kind = kind_for(read_as(array))

        def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            values, at = args
            return read(context, builder, array, values, at, kind)

        return kind(array, types.intp), lower

    return emitter


# A `get` reads one element, and a `load` reads a vector of successive ones.
get = _reader(lambda dtype: types.int64 if isinstance(dtype, types.Integer) else dtype)
load = _reader(Vector)
load_block = _reader(lambda dtype: Vector(dtype, cpu.BLOCK_ROWS))
load_half = _reader(lambda dtype: Vector(dtype, LANES // 2))
load_record = _reader(lambda dtype: Vector(dtype, QUAD))
load_line = _reader(lambda dtype: Vector(dtype, 8 * CACHE_LINE // dtype.bitwidth))
get_f64 = _reader(lambda _: types.float64)
load_pair = _reader(lambda _: Vector(types.float64, 2))
load_quad = _reader(lambda _: Vector(types.float64, QUAD))
load_f64 = _reader(lambda _: Vector(types.float64))


def zeros_for(array: Any) -> Any:
    """Emit zeros of the type that `load` gives for an array."""
    kind = Vector(read_as(array))
    return kind(array), lambda context, *_: context.get_value_type(kind)(None)


def get_bits(array: Any, offset: Any) -> Any:
    """Emit a load of the bits of a float32, as a signed integer that is widened to int64."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        values, at = args
        address = _address(context, builder, array, values, at, I32)
        return builder.sext(builder.load(address, typ=I32), I64)

    return types.int64(array, types.intp), lower


def load_like(array: Any, offset: Any, like: Any) -> Any:
    """Emit a load of a scalar or a vector, converted to the type of `like`."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        values, at, _ = args
        return read(context, builder, array, values, at, like)

    return like(array, types.intp, like), lower


def store(array: Any, offset: Any, value: Any) -> Any:
    """Emit a store of a scalar or a vector, converted to the array's dtype."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        any_values, at, new = args

        def write(known: Any, values: Any) -> None:
            if isinstance(value, Vector):
                stored = converted(context, builder, new, value.dtype, known.dtype)
            else:
                stored = context.cast(builder, new, value, known.dtype)
                if known.dtype == types.boolean:
                    stored = builder.zext(stored, I8)
            _write(context, builder, known, values, at, stored)

        by_dtype(context, builder, array, any_values, write)

    return types.void(array, types.intp, value), lower


def store_float16(array: Any, offset: Any, value: Any) -> Any:
    """Emit a store of float64, rounded to float32 and then to float16.

    On a target without an instruction for that, the code ends the process instead.
    """

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        if not HAS_FLOAT16:
            call(builder, "llvm.trap", ir.VoidType())
            return
        values, at, double = args
        single = builder.fptrunc(double, shaped(double, F32))
        half = builder.fptrunc(single, shaped(single, F16))
        _write(context, builder, array, values, at, half)

    return types.void(array, types.intp, value), lower


def store_narrow(array: Any, offset: Any, vector: Any) -> Any:
    """Emit a store of int8 or int16 lanes unconverted, four or two to an element of int32."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        _write(context, builder, array, *args)

    return types.void(array, types.intp, vector), lower


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Return the columns of `LANES` vectors, by shuffles that every CPU has an instruction for.

    Each of four rounds replaces the vectors `a` and `a + gap` by two shuffles of them: the lanes
    `low`, and the lanes `low + shift`. Two rounds mix lanes within groups of four, and two move
    whole groups. `rows` is overwritten.
    """
    quads = range(0, LANES, 4)
    lanes = range(LANES)
    rounds = (
        (1, [q + at for q in quads for at in (0, LANES, 1, LANES + 1)], 2),
        (2, [q + at for q in quads for at in (0, 1, LANES, LANES + 1)], 2),
        (4, [2 * q + at for q in quads for at in range(4)], 4),
        (8, [2 * q + at for q in quads for at in range(4)], 4),
    )
    for gap, low, shift in rounds:
        high = [lane + shift for lane in low]
        for a in (row for row in lanes if not row & gap):
            first = rows[a]
            second = rows[a + gap]
            rows[a] = shuffle(builder, first, second, low)
            rows[a + gap] = shuffle(builder, first, second, high)
    # The rounds leave the middle two of every four columns swapped.
    return [rows[q + at] for q in quads for at in (0, 2, 1, 3)]


def transpose(source: Any, starts: Any, shift: Any, out: Any, *more: Any) -> Any:
    """Emit the copy of `LANES` rows into vectors that have a lane for each row.

    `more` are the types of `at`, `stride` and `count`. For each row r, and each f below both
    `count` and `LANES`, `out[at + f * stride + r]` becomes `source[starts[r] + shift + f]`.
    """

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        values, row_starts, first_column, out_values, at, stride, count = args

        def row(r: int) -> Any:
            start = read(context, builder, starts, row_starts, I64(r), types.int64)
            offset = builder.add(start, first_column)
            return read(context, builder, source, values, offset, Vector(out.dtype))

        for f, column in enumerate(_transposed(builder, [row(r) for r in range(LANES)])):
            with builder.if_then(builder.icmp_signed("<", I64(f), count), likely=True):
                offset = builder.add(at, builder.mul(stride, I64(f)))
                _write(context, builder, out, out_values, offset, column)

    return types.void(source, starts, types.intp, out, *[types.intp] * 3), lower


def prefetch(array: Any, offset: Any) -> Any:
    """Emit a request to bring an element's cache line in from memory. Any offset is safe."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        address = builder.bitcast(
            _unchecked_address(context, builder, array, *args), I8.as_pointer()
        )
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *_PREFETCH_OPTIONS)

    return types.void(array, types.intp), lower


def per_line(array: Any) -> Any:
    """Emit how many of an array's elements fill a cache line."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        size = item_bytes(context, builder, array, *args)
        return builder.lshr(I64(CACHE_LINE), builder.cttz(size, cgutils.true_bit))  # no division

    return types.int64(array), lower


def holds_float32(array: Any) -> Any:
    """Emit whether an array is of float32, as a constant."""
    return types.boolean(array), lambda *_: ir.IntType(1)(array.dtype == types.float32)


def address_of(array: Any) -> Any:
    """Emit the address of an array's first value, as int64."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ptrtoint(_unchecked_address(context, builder, array, args[0], I64(0)), I64)

    return types.int64(array), lower


def words_at(address: Any) -> Any:
    """Emit an int64 array that starts at an address, and has no end to speak of."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return make_array(context, builder, _WORDS, args[0], [I64(_ENDLESS)], I64(0))

    return _WORDS(types.int64), lower


def read_at(address: Any, dtype: Any) -> Any:
    """Emit a load of the integer of a NumPy type that lies at an address, as int64."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], context.get_value_type(dtype.dtype).as_pointer())
        return context.cast(builder, builder.load(pointer), dtype.dtype, types.int64)

    return types.int64(types.int64, dtype), lower


def _read_process_word(builder: Any, offset: Any) -> Any:
    """Emit a load of one of the process words, which never change once a kernel can run."""
    if WORDS_SYMBOL not in builder.module.globals:
        ir.GlobalVariable(builder.module, I64, WORDS_SYMBOL)  # which declares it in the module
    words = builder.module.get_global(WORDS_SYMBOL)
    return builder.load(builder.gep(words, [offset]))


def call_external(builder: Any, name: str, returns: Any, *args: Any) -> Any:
    """Emit a call to one of `process.FUNCTIONS`, whose result has the LLVM type `returns`."""
    shape = ir.FunctionType(returns, [arg.type for arg in args])
    address = _read_process_word(builder, I64(FUNCTIONS.index(name)))
    return builder.call(builder.inttoptr(address, shape.as_pointer()), args)


def process_word(offset: Any) -> Any:
    """Emit a load of one of the process words."""

    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _read_process_word(builder, *args)

    return types.int64(types.intp), lower


def call_at(address: Any, argument: Any) -> Any:
    """Emit a call of the function at an address, which takes and returns one int64."""

    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        code, word = args
        function = builder.inttoptr(code, ir.FunctionType(I64, [I64]).as_pointer())
        return builder.call(function, [word])

    return types.int64(types.int64, types.int64), lower


def float_bits(value: Any) -> Any:
    """Emit the bits of a float64 as an int64."""

    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], I64)

    return types.int64(types.float64), lower


def _atomic(operation: str) -> Any:
    """Return the emitter of an atomic change to an int64 element, by LLVM's name for it.

    The primitive returns what the element held before.
    """

    def change(array: Any, offset: Any, value: Any) -> Any:
        def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            values, at, operand = args
            address = _address(context, builder, array, values, at, I64)
            return builder.atomic_rmw(operation, address, operand, "seq_cst")

        return types.int64(array, types.intp, types.int64), lower

    return change


fetch_add = _atomic("add")
fetch_min = _atomic("min")
exchange = _atomic("xchg")


def peek(array: Any, offset: Any) -> Any:
    """Emit an atomic load of an int64 element, which sees what other threads write."""

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        values, at = args
        address = _address(context, builder, array, values, at, I64)
        return builder.load_atomic(address, "seq_cst", align=8, typ=I64)

    return types.int64(array, types.intp), lower
