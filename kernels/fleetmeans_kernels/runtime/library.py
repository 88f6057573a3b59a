"""The shared library in which an install has its kernels, for one target or for several.

An editable install has none, and compiles each kernel when it is first needed.
"""

import ctypes
import hashlib
from importlib import resources
from importlib.util import find_spec

from fleetmeans_kernels.runtime import process
from fleetmeans_kernels.runtime.platforms import PLATFORM

PACKAGE = "fleetmeans_kernels"
#: The name of the library's function that runs x86's instruction CPUID.
CPUID_SYMBOL = "fleetmeans_cpuid"
#: The name of its function that tells which x86 registers the operating system lets threads use.
REGISTERS_SYMBOL = "fleetmeans_usable_registers"
#: Hexadecimal digits of a hash in a name.
_NAME_DIGITS = 16


def _load() -> ctypes.CDLL | None:
    """Load the library and give it the process words. Return None in an editable install."""
    resource = resources.files(PACKAGE) / PLATFORM.library
    if not resource.is_file():
        if find_spec(f"{PACKAGE}.compiler") is None:
            raise ImportError(f"The kernels of fleetmeans are missing: there is no {resource}.")
        return None
    with resources.as_file(resource) as path:  # a temporary copy, if the package is in a zip file
        loaded = ctypes.CDLL(str(path))
    ctypes.memmove(loaded[process.WORDS_SYMBOL], process.WORDS.ctypes.data, process.WORDS.nbytes)
    return loaded


LIBRARY = _load()


def short_digest(text: str) -> str:
    """Return a hash of a text that is short enough for the name of a function or a file."""
    return hashlib.sha256(text.encode()).hexdigest()[:_NAME_DIGITS]


def target_symbol(target: str) -> str:
    """Return the name of a variable that the library has if it has the named target."""
    return target.replace("-", "_")


def kernel_symbol(target: str, signature: str) -> str:
    """Return the name of a signature's entry point, in the code for the named target."""
    dotted_name, _, _ = signature.partition("(")
    _, _, name = dotted_name.rpartition(".")
    return f"{target_symbol(target)}_{name}_{short_digest(signature)}"


def address_of_symbol(symbol: str) -> int | None:
    """Return the address of a function or a variable, or None if no library has it."""
    found = getattr(LIBRARY, symbol, None)
    return None if found is None else ctypes.cast(found, ctypes.c_void_p).value
