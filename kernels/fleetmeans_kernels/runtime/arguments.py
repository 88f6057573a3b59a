"""Copying a kernel's arguments from Python objects into the frames of a job.

Numba's own dispatcher would need Numba at run time, and takes longer over nested tuples than many
kernels take to run. Here a scalar becomes one word, an array its address, its `dtype_word` and its
shape, and a tuple its items in turn. None takes no word. Arrays are read through the fields that
NumPy's C API fixes.

The functions here are compiled. They get each Python object as its address, and `known` is always
`KNOWN_TYPES`. In checked mode (`CHECKED`), in which kernels test their bounds, an array takes one
more word, for the bytes that may be read from its start on.
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.runtime.cpu import CHECKED
from fleetmeans_kernels.runtime.jit import Array, external, inlined
from fleetmeans_kernels.runtime.loader import c_function
from fleetmeans_kernels.runtime.process import HEADER_BYTES
from fleetmeans_kernels.runtime.queue import HEADER, MAX_COUNTS, MAX_WIDTH, STEP, WIDTH
from fleetmeans_kernels.runtime.raw import float_bits, process_word, read_at, words_at

#: Bytes in a word, which is an int64 or a pointer.
WORD_BYTES = 8
# Where the fields of objects lie, in bytes from the end of the header that every object starts
# with. That header is longer in a Python without the GIL.
#: The pointer to any object's type.
_TYPE = -WORD_BYTES
# The fields of NumPy's `PyArrayObject`, which is an array.
_DATA = 0
_NDIM = WORD_BYTES
_SHAPE = 2 * WORD_BYTES
_BASE = 4 * WORD_BYTES
_DTYPE = 5 * WORD_BYTES
_FLAGS = 6 * WORD_BYTES
# The fields of NumPy's `PyArray_Descr`, which is a dtype.
_KIND = 8
_BYTE_ORDER = 10
_TYPE_NUMBER = 12
_ITEM_BYTES = 24
# Two bits of an array's flags.
_C_CONTIGUOUS = 0x0001
_ALIGNED = 0x0100
_LAYOUT = _C_CONTIGUOUS | _ALIGNED
_BIG_ENDIAN = ord(">")
#: An array argument must have fewer axes than this. Nothing refuses one that has more.
_AXES_LIMIT = 8
#: Words that are enough for any one argument: an array's address, dtype, shape and `_padding`.
_VALUE_WORDS = _AXES_LIMIT + 3
#: An odd number whose products spread bits well: the multiplier of Knuth's MMIX generator.
_HASH_FACTOR = 0x5851F42D4C957F2D
#: Bits by which a hash's high part is shifted onto its low part.
_HASH_SHIFT = 29
#: The dtype of a buffer whose views may be read and written up to its end, past their own.
PADDED = np.dtype("V1")
_PADDED_NUMBER = PADDED.num

#: The types that an argument may have. An argument's *kind* is the index of its type here.
_KNOWN = np.ndarray, tuple, float, np.float32, bool, np.bool_, type(None), int
_ARRAY, _TUPLE, _FLOAT, _FLOAT32, _BOOL, _NUMPY_BOOL, _NONE, _INT = range(len(_KNOWN))
#: The addresses of those types, which differ from one process to the next.
KNOWN_TYPES = np.array([id(kind) for kind in _KNOWN], np.int64)

_is_subtype = external("PyType_IsSubtype", np.int32)
_tuple_size = external("PyTuple_Size", np.int64)
_tuple_item = external("PyTuple_GetItem", np.int64)
_as_float = external("PyFloat_AsDouble", np.float64)
_as_int = external("PyLong_AsLongLong", np.int64)
_is_true = external("PyObject_IsTrue", np.int32)


@inlined
def _word(address: int) -> int:
    """Return the int64 or the pointer that lies at an address."""
    return read_at(address, np.int64)


@inlined
def _field(value: int, offset: int, dtype: type) -> int:
    """Return the integer of a NumPy type that lies `offset` bytes after an object's header."""
    return read_at(value + process_word(HEADER_BYTES) + offset, dtype)


@inlined
def _word_field(value: int, offset: int) -> int:
    """Return the int64 or the pointer that lies `offset` bytes after an object's header."""
    return _field(value, offset, np.int64)


@inlined
def mixed(key: int, value: int) -> Any:
    """Return the hash `key` with `value` mixed into it."""
    bits = np.uint64(key ^ value) * np.uint64(_HASH_FACTOR)  # a signed product must not overflow
    return np.int64(bits ^ (bits >> np.uint64(_HASH_SHIFT)))


@inlined
def _kind_of(value: int, known: Array) -> int:
    """Return the kind of an object. One of no known type, such as `np.int32`, counts as an int."""
    for with_subtypes in range(2):  # exact matches first, since they need no call
        for kind in range(_INT + 1):
            own = _word_field(value, _TYPE)
            if own == known[kind] or (with_subtypes and _is_subtype(own, known[kind])):
                return kind
    return _INT


@inlined
def _padding(array: int, known: Array) -> int:
    """Return the bytes from an array's start to the end of its `PADDED` buffer. Without one, 0."""
    base = _word_field(array, _BASE)
    if base == 0 or _word_field(base, _TYPE) != known[_ARRAY]:
        return 0
    if _field(_word_field(base, _DTYPE), _TYPE_NUMBER, np.int32) != _PADDED_NUMBER:
        return 0
    buffer_end = _word_field(base, _DATA) + _word(_word_field(base, _SHAPE))
    return buffer_end - _word_field(array, _DATA)


@inlined
def _copy_array(array: int, known: Array, frame: Array, at: int) -> tuple[int, int]:
    """Write an array's address, `dtype_word` and shape from `frame[at]` on.

    In checked mode `_padding` follows: the bytes from the array's start to the end of its `PADDED`
    buffer, its own included, or zero without one. Return the offset after these words, and a number
    that tells apart arrays of different dtypes, dimensions, byte orders and layouts.

    No caller may pass `_AXES_LIMIT` or more axes. Such an array is not refused, here or later: the
    words for its shape are skipped and left unwritten.
    """
    ndim = _field(array, _NDIM, np.int32)
    dtype = _word_field(array, _DTYPE)
    frame[at] = _word_field(array, _DATA)
    frame[at + 1] = _field(dtype, _KIND, np.int8) << 8 | _word_field(dtype, _ITEM_BYTES)
    for axis in range(ndim if ndim < _AXES_LIMIT else 0):
        frame[at + 2 + axis] = _word(_word_field(array, _SHAPE) + WORD_BYTES * axis)
    end = at + 2 + ndim
    if CHECKED:
        frame[end] = _padding(array, known)
        end += 1
    # From the highest bits down: the dtype, 8 bits of ndim, 1 of byte order, and 16 of flags.
    number = (_field(dtype, _TYPE_NUMBER, np.int32) << 8) | ndim
    number = (number << 1) | (_field(dtype, _BYTE_ORDER, np.int8) == _BIG_ENDIAN)
    number = (number << 16) | (_field(array, _FLAGS, np.int32) & _LAYOUT)
    return end, number


@inlined
def _copy_values(values: int, known: Array, frame: Array, at: int, key: int) -> tuple[int, int]:
    """Write the items of the tuple `values`, at every depth, from `frame[at]` on.

    Return the offset after them, and the hash `key` with their types mixed in. That hash is zero
    if they do not fit. `frame[top:MAX_WIDTH]` is the stack of objects that are still to be written.
    """
    top = MAX_WIDTH - 1
    frame[top] = values
    while top < MAX_WIDTH:
        value = frame[top]
        top += 1
        kind = _kind_of(value, known)
        size = _tuple_size(value) if kind == _TUPLE else 0
        if at + size + _VALUE_WORDS > top:
            return at, 0
        key = mixed(key, kind + 1)
        if kind == _TUPLE:
            key = mixed(mixed(key, _word_field(value, _TYPE)), size)
            top -= size
            for item in range(size):
                frame[top + item] = _tuple_item(value, item)
        elif kind == _ARRAY:
            at, number = _copy_array(value, known, frame, at)
            key = mixed(key, number)
        elif kind != _NONE:
            if kind <= _FLOAT32:  # either kind of float
                frame[at] = float_bits(_as_float(value))
            elif kind == _INT:
                frame[at] = _as_int(value)
            else:
                frame[at] = _is_true(value)
            at += 1
    return at, key


@inlined
def data_of(array: Any) -> int:
    """Return where an array's values start, given its object's address."""
    return _word_field(array, _DATA)


@c_function
def bind(job: object, known: object, settings: object, shared: object, own: object) -> int:
    """Write a job's settings and frames, and return a hash of its arguments' types.

    A job is an int64 array: HEADER words, and then a frame for each thread. A frame has MAX_COUNTS
    words for the kernel's results, and then its arguments. The header's WIDTH gets a frame's
    length, which is at most MAX_WIDTH. `words_at` views the memory at an address as int64.

    `settings` is a tuple of the header's integers from STEP on. `shared` is the tuple of arguments
    that all threads get, and `own` has for each thread a tuple of further ones. The result is zero
    if the arguments do not fit in a frame, or if their types differ between threads.
    """
    words = words_at(data_of(job))
    types = words_at(data_of(known))
    for at in range(_tuple_size(settings)):
        words[STEP + at] = _as_int(_tuple_item(settings, at))
    shared_end, shared_key = _copy_values(shared, types, words[HEADER:], MAX_COUNTS, 1)
    key = 0
    width = 0
    for thread in range(_tuple_size(own) if shared_key else 0):
        frame = words[HEADER + thread * width :]
        for at in range(shared_end):
            frame[at] = words[HEADER + at]
        end, own_key = _copy_values(_tuple_item(own, thread), types, frame, shared_end, shared_key)
        if thread and own_key != key:
            return 0
        key = own_key
        width = end
    words[WIDTH] = width
    return key
