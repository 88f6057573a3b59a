"""Raw memory and atomic counters, for the threads and for reading Python's objects.

These primitives have no body here. Their namesakes in `compiler/memory.py` emit their instructions.
"""

from typing import Any

from fleetmeans_kernels.runtime.jit import Array, primitive


@primitive
def address_of(array: Array) -> Any:
    """Return the address of an array's first value."""


@primitive
def words_at(address: int) -> Any:
    """Return the memory from an address on as an int64 array without an end."""


@primitive
def read_at(address: int, dtype: type) -> Any:
    """Return the integer of a NumPy type that lies at an address, as int64."""


@primitive
def call_at(address: int, argument: int) -> Any:
    """Call the compiled function at an address with one int64, and return its int64."""


@primitive
def float_bits(value: float) -> Any:
    """Return the bits of a float64 as an int64."""


@primitive
def fetch_min(array: Array, offset: int, value: int) -> Any:
    """Set an int64 element to the lesser of itself and `value` atomically. Return what it held."""


@primitive
def fetch_add(array: Array, offset: int, amount: int) -> Any:
    """Add to an int64 element atomically, and return what it held."""


@primitive
def exchange(array: Array, offset: int, value: int) -> Any:
    """Replace an int64 element atomically, and return what it held."""


@primitive
def peek(array: Array, offset: int) -> Any:
    """Read an int64 element atomically. Unlike a plain read, it sees what other threads write."""


@primitive
def process_word(offset: int) -> Any:
    """Return one of the words that `process.py` describes."""
