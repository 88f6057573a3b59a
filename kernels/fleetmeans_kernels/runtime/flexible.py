"""Arrays that may have a rare dtype, which a kernel learns only when it runs.

A kernel has its own code for the usual dtypes. All rare ones share one *general* version of it, in
which each access to a *flexible* array branches on that array's dtype. The branch always goes the
same way, so it costs little. A parameter, or a field of a named tuple, is made flexible by one of
the annotations here. Kernels reach such an array through `simd/vector.py`, and never by `[]`.
"""

from typing import Annotated, NamedTuple

import numpy as np

from fleetmeans_kernels.runtime.jit import Array


class Dtypes(NamedTuple):
    """The dtypes that a flexible array may have in a general kernel."""

    name: str  # stands for all of them in a signature
    usual: tuple[str, ...]  # those for which a kernel has code of its own
    rare: tuple[str, ...]
    widest: str  # what is read from the array, unless another type is asked for


_INTEGERS = "int64", "uint8", "int32", "int8", "int16", "uint16", "uint32", "uint64"
NUMBERS = Dtypes("Numbers", ("float64", "float32"), (*_INTEGERS, "float16", "bool"), "float64")
INDICES = Dtypes("Indices", usual=("int32",), rare=("int64",), widest="int64")
OWNERS = Dtypes("Owners", usual=("int16",), rare=("int32",), widest="int32")
#: Each of those, by its name.
FLEXIBLE = {dtypes.name: dtypes for dtypes in (NUMBERS, INDICES, OWNERS)}

#: The values of the caller's rows.
Numbers = Annotated[Array, NUMBERS]
#: Columns of sparse rows, or offsets into an array that may be very long.
Indices = Annotated[Array, INDICES]
#: The numbers of centers in a term table.
Owners = Annotated[Array, OWNERS]


def dtype_word(name: str) -> int:
    """Return the word by which a job names a dtype: a byte for its kind, and one for its size."""
    dtype = np.dtype(name)
    return ord(dtype.kind) << 8 | dtype.itemsize
