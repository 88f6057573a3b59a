"""The Numba types of arrays' elements, and the code for arrays whose dtype is known at run time.

`runtime/flexible.py` says which arrays those are. Here `array` is an array's Numba type, and
`values` is the array itself, as an LLVM value. A flexible array holds the size of its elements in
Numba's field `itemsize`, and in the spare field `meminfo` the index of its dtype among `_choices`.
Its `strides` are meaningless.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import from_dtype, types

from fleetmeans_kernels.compiler.llvm import I64, Buffer
from fleetmeans_kernels.runtime.flexible import FLEXIBLE, dtype_word

#: The bits of a `dtype_word` that have the size of an element.
_SIZE_BITS = 0xFF


def _opaque(name: str, dtype: type) -> Any:
    """Return a type of element that only the primitives can read, of the size of `dtype`."""
    return from_dtype(np.dtype([(name, dtype)]))


#: The elements of a float16 array, which Numba lacks.
FLOAT16 = _opaque("float16", np.uint16)


def element_type(name: str) -> Any:
    """Return the type of an array's elements, given what a signature calls them."""
    if name in FLEXIBLE:
        return _opaque(name, np.uint8)
    return FLOAT16 if name == "float16" else from_dtype(np.dtype(name))


#: The dtypes that a flexible array may have, by the type of its elements.
_FLEXIBLE = {element_type(name): dtypes for name, dtypes in FLEXIBLE.items()}


def is_flexible(kind: Any) -> bool:
    """Tell whether a Numba type is that of an array whose dtype is known only at run time.

    Raises TypeError for a slice of such an array, which no kernel may take.
    """
    if not isinstance(kind, types.Array) or kind.dtype not in _FLEXIBLE:
        return False
    if not isinstance(kind, Buffer):
        raise TypeError("A flexible array cannot be sliced, since its elements have no fixed size.")
    return True


def read_as(array: Any) -> Any:
    """Return the scalar type in which an array's elements are read by default."""
    return element_type(_FLEXIBLE[array.dtype].widest) if is_flexible(array) else array.dtype


def _choices(array: Any) -> list[str]:
    """Return the names of the dtypes that a flexible array may have."""
    dtypes = _FLEXIBLE[array.dtype]
    return [*dtypes.usual, *dtypes.rare]


def with_dtype(context: Any, builder: Any, array: Any, values: Any, word: Any) -> Any:
    """Emit a flexible array with the dtype that a `dtype_word` names, or any other array as it is.

    The dtype must be one of the array's choices, which `signatures.serving` makes sure of.
    """
    if not is_flexible(array):
        return values
    index = I64(0)
    for at, name in enumerate(_choices(array)):
        is_this = builder.icmp_unsigned("==", word, I64(dtype_word(name)))
        index = builder.select(is_this, I64(at), index)
    fields = context.make_array(array)(context, builder, values)
    fields.itemsize = builder.and_(word, I64(_SIZE_BITS))
    fields.meminfo = builder.inttoptr(index, fields.meminfo.type)
    return fields._getvalue()


def item_bytes(context: Any, builder: Any, array: Any, values: Any) -> Any:
    """Emit the size of an array's elements. It is a constant unless the array is flexible."""
    if is_flexible(array):
        return context.make_array(array)(context, builder, values).itemsize
    return I64(context.get_abi_sizeof(context.get_data_type(array.dtype)))


def by_dtype(context: Any, builder: Any, array: Any, values: Any, emit: Callable[..., Any]) -> Any:
    """Emit `emit(array, values)`, and return its LLVM value or None.

    For a flexible array it emits a branch for each dtype, in which `emit` gets an array of that.
    """
    if not is_flexible(array):
        return emit(array, values)
    fields = context.make_array(array)(context, builder, values)
    names = _choices(array)
    blocks = [builder.append_basic_block(name) for name in names]
    after = builder.append_basic_block("after")
    never = builder.append_basic_block("never")
    switch = builder.switch(builder.ptrtoint(fields.meminfo, I64), never)
    with builder.goto_block(never):
        builder.unreachable()  # which spares the switch a test of its range
    results = []
    for at, (name, block) in enumerate(zip(names, blocks, strict=True)):
        switch.add_case(I64(at), block)
        builder.position_at_end(block)
        known = Buffer(element_type(name), array.ndim)
        copy = context.make_array(known)(context, builder)
        for field in "parent", "nitems", "itemsize", "shape", "strides":
            setattr(copy, field, getattr(fields, field))
        copy.data = builder.bitcast(fields.data, copy.data.type)
        results.append((emit(known, copy._getvalue()), builder.block))
        builder.branch(after)
    builder.position_at_end(after)
    first, _ = results[0]
    if first is None:
        return None
    joined = builder.phi(first.type)
    for result, block in results:
        joined.add_incoming(result, block)
    return joined
