"""Copying a kernel's arguments from Python objects into the frames of a job.

Numba's own dispatcher would need Numba at run time, and takes longer over nested tuples than many
kernels take to run. Here a scalar becomes one word, an array its address and its shape, and a tuple
its items in turn. Arrays are read through the fields that NumPy's C API fixes.
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.runtime.cpu import CHECKED
from fleetmeans_kernels.runtime.jit import Array, external, inlined
from fleetmeans_kernels.runtime.loader import c_function
from fleetmeans_kernels.runtime.queue import HEADER, MAX_COUNTS, MAX_WIDTH, STEP, WIDTH
from fleetmeans_kernels.runtime.raw import float_bits, read_at, words_at

_HEAD = object.__basicsize__
#: Bytes from the start of any object to its type, and of an array to the fields of `PyArrayObject`.
_TYPE = _HEAD - 8
_DATA, _NDIM, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(_HEAD, _HEAD + 56, 8)
#: Bytes from the start of a dtype to its byte order, and to its number.
_BYTE_ORDER = _HEAD + 10
_TYPE_NUMBER = _HEAD + 12
#: An array's flags for C order and for alignment.
_LAYOUT = 0x0001 | 0x0100
_BIG_ENDIAN = ord(">")
#: The dtype of a buffer whose views may be read and written up to its end, past their own.
PADDED = np.dtype("V1")
_PADDED_NUMBER = PADDED.num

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
    return read_at(address, np.int64)


@inlined
def mixed(key: int, value: int) -> Any:
    """Return a hash with one more value in it."""
    bits = np.uint64(key ^ value) * np.uint64(0x5851F42D4C957F2D)  # signed ones must not overflow
    return np.int64(bits ^ bits >> np.uint64(29))


@inlined
def _kind_of(value: int, known: Array) -> int:
    """Return which of the known types an object is. Anything else must be an integer."""
    for exact in range(2):
        for kind in range(_INT + 1):
            own = _word(value + _TYPE)
            if own == known[kind] or (exact and _is_subtype(own, known[kind])):
                return kind
    return _INT


@inlined
def _padding(array: int, known: Array) -> int:
    """Return the bytes from an array's start to the end of its padded buffer, or zero."""
    base = _word(array + _BASE)
    if base == 0 or _word(base + _TYPE) != known[_ARRAY]:
        return 0
    if read_at(_word(base + _DTYPE) + _TYPE_NUMBER, np.int32) != _PADDED_NUMBER:
        return 0
    return _word(base + _DATA) + _word(_word(base + _SHAPE)) - _word(array + _DATA)


@inlined
def _copy_array(array: int, known: Array, frame: Array, at: int) -> tuple[int, int]:
    """Write an array from `frame[at]` on. Return the next place, and a number for its type."""
    ndim = read_at(array + _NDIM, np.int32)
    dtype = _word(array + _DTYPE)
    frame[at] = _word(array + _DATA)
    for axis in range(ndim if ndim < 8 else 0):
        frame[at + 1 + axis] = _word(_word(array + _SHAPE) + 8 * axis)
    if CHECKED:
        frame[at + 1 + ndim] = _padding(array, known)
    number = read_at(dtype + _TYPE_NUMBER, np.int32) << 8 | ndim
    number = number << 1 | (read_at(dtype + _BYTE_ORDER, np.int8) == _BIG_ENDIAN)
    return at + 1 + ndim + CHECKED, number << 16 | read_at(array + _FLAGS, np.int32) & _LAYOUT


@inlined
def _copy_values(values: int, known: Array, frame: Array, at: int, key: int) -> tuple[int, int]:
    """Write a tuple's values from `frame[at]` on. Return the next place, and their types' hash.

    The end of the frame serves as the stack of objects that are still to be written.
    """
    top = MAX_WIDTH - 1
    frame[top] = values
    while top < MAX_WIDTH:
        value = frame[top]
        top += 1
        kind = _kind_of(value, known)
        size = _tuple_size(value) if kind == _TUPLE else 0
        if at + size + 10 > top:
            return at, 0
        key = mixed(key, kind + 1)
        if kind == _TUPLE:
            key = mixed(mixed(key, _word(value + _TYPE)), size)
            top -= size
            for item in range(size):
                frame[top + item] = _tuple_item(value, item)
        elif kind == _ARRAY:
            at, number = _copy_array(value, known, frame, at)
            key = mixed(key, number)
        elif kind != _NONE:
            if kind <= _FLOAT32:
                frame[at] = float_bits(_as_float(value))
            else:
                frame[at] = _as_int(value) if kind == _INT else _is_true(value)
            at += 1
    return at, key


@inlined
def data_of(array: Any) -> int:
    """Return where an array's values start, given its object's address."""
    return _word(array + _DATA)


@c_function
def bind(job: object, known: object, settings: object, shared: object, own: object) -> int:
    """Fill a job, and return a hash of its arguments' types, or zero if they cannot be bound.

    `settings` is a tuple of the header's integers from STEP on. `shared` is the arguments that
    all threads have, and `own` has for each thread a tuple of further ones.
    """
    words = words_at(data_of(job))
    types = words_at(data_of(known))
    for at in range(_tuple_size(settings)):
        words[STEP + at] = _as_int(_tuple_item(settings, at))
    middle, shared_key = _copy_values(shared, types, words[HEADER:], MAX_COUNTS, 1)
    key = width = 0
    for thread in range(_tuple_size(own) if shared_key else 0):
        frame = words[HEADER + thread * width :]
        for at in range(middle):
            frame[at] = words[HEADER + at]
        end, own_key = _copy_values(_tuple_item(own, thread), types, frame, middle, shared_key)
        if thread and own_key != key:
            return 0
        key = own_key
        width = end
    words[WIDTH] = width
    return key
