"""From a signature to the address of its machine code: loaded from disk, or compiled."""

import ctypes
import functools
import logging
import os
import threading
import time
from typing import Any

from llvmlite import binding

from fleetmeans_kernels.runtime import cache, cpu, ingredients, sources
from fleetmeans_kernels.runtime.jit import Function

#: Seconds of compiling after which the user is told, once.
LONG_COMPILE = 2.0

#: The address of the code of each signature that this process has loaded.
addresses: dict[str, int] = {}
#: The signatures that this process had to compile.
compiled: list[str] = []

_lock = threading.RLock()
_compile_seconds = 0.0

#: The locks that a compile takes, in the order in which it does. Numba's joins once it is imported.
_compile_locks: list[Any] = [_lock]


def _acquire_compile_locks() -> None:
    for lock in _compile_locks:
        lock.acquire()


def _release_compile_locks() -> None:
    for lock in reversed(_compile_locks):
        lock.release()


if hasattr(os, "register_at_fork"):
    # A child forked while another thread holds one of these locks would wait for it for ever. So a
    # fork takes them first. In any other order than a compile's, the two could deadlock.
    os.register_at_fork(
        before=_acquire_compile_locks,
        after_in_parent=_release_compile_locks,
        after_in_child=_release_compile_locks,
    )


@functools.cache
def _engine() -> Any:
    """Return LLVM's loader of object files. Raise if this CPU cannot run the chosen target."""
    if os.environ.get("FLEETMEANS_TARGET") and cpu.TARGET not in cpu.usable_targets():
        raise RuntimeError(f"FLEETMEANS_TARGET is {cpu.TARGET.name!r}, which this CPU cannot run.")
    machine = binding.Target.from_triple(cpu.TRIPLE).create_target_machine(jit=True)
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


class Compiled:
    """A function that is compiled for each signature it is called with, and kept on disk."""

    #: Whether the code takes its arguments as a C function does, and not from a job's frame.
    c_calling = False

    def __init__(self, function: Function) -> None:
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        self.function = function
        self.name = f"{function.__module__}.{function.__name__}".removeprefix(f"{sources.PACKAGE}.")
        # A kernel from outside the package, as in a test, is never kept on disk.
        self._is_ours = function.__module__ in sources.MODULES
        # The install's code is of no use for a module that was edited before it was imported.
        self._is_as_built = sources.unchanged(function.__module__)

    def cache_key(self, signature: str) -> str:
        """Return the key of a signature's code in the user's cache.

        It has a digest of the kernel, its helpers and their constants, so an edit gives a new key.
        """
        return f"{signature} {ingredients.kernel_digest(self.function, signature)}"

    def stored(self, signature: str) -> bytes | None:
        """Return a signature's object file from the install or the user's cache, or None."""
        code = cache.load_built(signature) if self._is_as_built else None
        if not code and self._is_ours:
            code = cache.load(self.cache_key(signature))
        return code

    def compile(self, signature: str) -> bytes:
        """Compile the function for a signature, and return the object file."""
        from fleetmeans_kernels.compiler import codegen, numba_private  # they import Numba

        with _lock:
            if numba_private.NUMBA_LOCK not in _compile_locks:
                _compile_locks.append(numba_private.NUMBA_LOCK)
        return codegen.compile_entry(self.function, signature, self.c_calling)

    def _compile_and_keep(self, signature: str) -> bytes:
        """Compile a signature and return its object file. Ours also go into the user's cache.

        It warns once, when this process's compiles have taken LONG_COMPILE seconds in all.
        """
        global _compile_seconds
        start = time.perf_counter()
        before = _compile_seconds
        code = self.compile(signature)
        compiled.append(signature)
        if self._is_ours:
            cache.save(self.cache_key(signature), code)
        _compile_seconds += time.perf_counter() - start
        if before < LONG_COMPILE <= _compile_seconds:
            logging.getLogger("fleetmeans").warning(
                "fleetmeans is compiling, which takes some seconds the first time. The kernels for "
                "common types %s.",
                cache.describe_install(),
            )
        return code

    def address_for(self, types: str) -> int:
        """Return the address of the code for the argument `types`, such as "int, float32[2]"."""
        signature = f"{self.name}({types})"
        with _lock:
            if signature not in addresses:
                engine = _engine()
                code = self.stored(signature) or self._compile_and_keep(signature)
                engine.add_object_file(binding.ObjectFileRef.from_data(code))
                engine.finalize_object()
                # The entry point has the name that `file_name` gives the signature.
                addresses[signature] = engine.get_function_address(cache.file_name(signature))
            return addresses[signature]


class c_function(Compiled):
    """A function that takes and returns int64 as C would, and is called with the GIL held.

    A parameter that is annotated as `object` gets that object's address.
    """

    c_calling = True

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._kinds = [
            ctypes.py_object if kind is object else ctypes.c_int64
            for name, kind in function.__annotations__.items()
            if name != "return"
        ]
        #: Calls the compiled function from Python.
        self.call: Function = self._first_call
        #: The address of the code, or zero until `address` has been called.
        self.loaded = 0

    def address(self) -> int:
        """Return the address of the function's code, which is loaded the first time."""
        if not self.loaded:
            self.loaded = self.address_for(", ".join(["int"] * len(self._kinds)))
        return self.loaded

    def _first_call(self, *args: Any) -> int:
        """Load the code, replace `call` by a direct call to it, and make that call."""
        self.call = ctypes.PYFUNCTYPE(ctypes.c_int64, *self._kinds)(self.address())
        return self.call(*args)
