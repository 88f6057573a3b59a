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

#: The signatures that this process has asked for, and those of them that it had to compile.
addresses: dict[str, int] = {}
compiled: list[str] = []

_lock = threading.RLock()
_compile_seconds = 0.0

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for this lock for ever.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@functools.cache
def _engine() -> Any:
    if os.environ.get("FLEETMEANS_TARGET") and cpu.TARGET not in cpu.usable_targets():
        raise RuntimeError(f"FLEETMEANS_TARGET is {cpu.TARGET.name!r}, which this CPU cannot run.")
    machine = binding.Target.from_triple(cpu.TRIPLE).create_target_machine(jit=True)
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine)


class Compiled:
    """A function that is compiled for each signature it is called with, and kept on disk."""

    #: Whether it takes its arguments as C does, and not in a frame.
    c_calling = False

    def __init__(self, function: Function) -> None:
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        self.function = function
        self.name = f"{function.__module__}.{function.__name__}".removeprefix(f"{sources.PACKAGE}.")
        self._is_ours = function.__module__ in sources.MODULES
        self._is_as_built = sources.unchanged(function.__module__)

    def cache_key(self, signature: str) -> str:
        """Return the key of a signature's code in the user's cache."""
        return f"{signature} {ingredients.kernel_digest(self.function, signature)}"

    def stored(self, signature: str) -> bytes | None:
        """Return a signature's object file from the install or the user's cache, or None."""
        built = cache.load_built(signature) if self._is_as_built else None
        return built or (cache.load(self.cache_key(signature)) if self._is_ours else None)

    def compile(self, signature: str) -> bytes:
        """Return the object file for a signature."""
        from fleetmeans_kernels.compiler import codegen  # imports Numba

        return codegen.compile_entry(self.function, signature, self.c_calling)

    def _compile_and_keep(self, signature: str) -> bytes:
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
        """Return the address of the code for arguments of these types."""
        signature = f"{self.name}({types})"
        with _lock:
            if signature not in addresses:
                engine = _engine()
                code = self.stored(signature) or self._compile_and_keep(signature)
                engine.add_object_file(binding.ObjectFileRef.from_data(code))
                engine.finalize_object()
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
        self.call: Function = self._first_call
        #: The address of its code, or zero until that is asked for.
        self.loaded = 0

    def address(self) -> int:
        """Return the address of its code."""
        self.loaded = self.loaded or self.address_for(", ".join(["int"] * len(self._kinds)))
        return self.loaded

    def _first_call(self, *args: Any) -> int:
        self.call = ctypes.PYFUNCTYPE(ctypes.c_int64, *self._kinds)(self.address())
        return self.call(*args)
