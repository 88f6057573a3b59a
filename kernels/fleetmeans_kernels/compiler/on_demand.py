"""Kernels for an editable install: taken from the cache or compiled, and loaded by LLVM."""

import functools
import logging
import os
import threading
import time
from typing import Any, NamedTuple

from llvmlite import binding

from fleetmeans_kernels.compiler import cache, ingredients
from fleetmeans_kernels.compiler.machine import TRIPLE
from fleetmeans_kernels.runtime import cpu, process
from fleetmeans_kernels.runtime.library import PACKAGE, kernel_symbol
from fleetmeans_kernels.runtime.loader import Compiled

#: Seconds of compiling after which the user is told, once.
LONG_COMPILE = 2.0

#: The signatures that this process had to compile, each with the seconds that it took.
compiled: dict[str, float] = {}

_logger = logging.getLogger("fleetmeans")
_lock = threading.RLock()
#: The locks that a compile takes, in the order in which it does. Numba's joins once it is imported.
_compile_locks: list[Any] = [_lock]


class ObjectFile(NamedTuple):
    """The machine code of one signature."""

    signature: str
    code: bytes
    cache_error: OSError | None = None  # why the cache could not keep it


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


def compile_kernel(kernel: Compiled, signature: str) -> bytes:
    """Compile a kernel for a signature, and return the object file."""
    from fleetmeans_kernels.compiler import codegen, numba_private  # they import Numba

    with _lock:
        if numba_private.NUMBA_LOCK not in _compile_locks:
            _compile_locks.append(numba_private.NUMBA_LOCK)
    return codegen.compile_entry(kernel.function, signature, kernel.c_calling)


def cache_key(kernel: Compiled, signature: str) -> str:
    """Return the key of a signature's code in the cache.

    It has a digest of the kernel, its helpers and their constants, so an edit gives a new key.
    """
    return f"{signature} {ingredients.kernel_digest(kernel.function, signature)}"


@functools.cache
def _warn_once(message: str) -> None:
    """Log a warning, unless this process has logged the same."""
    _logger.warning(message)


def object_file(kernel: Compiled, signature: str) -> ObjectFile:
    """Return a signature's code from the cache, or else compile it and try to put it there."""
    key = cache_key(kernel, signature)
    code = cache.load(key)
    if code:
        return ObjectFile(signature, code)
    start = time.perf_counter()
    code = compile_kernel(kernel, signature)
    compiled[signature] = time.perf_counter() - start
    try:
        cache.save(key, code)
    except OSError as error:
        return ObjectFile(signature, code, error)
    return ObjectFile(signature, code)


def _code_for_a_call(kernel: Compiled, signature: str) -> bytes:
    """Return a signature's object file. Warn of a long wait, and of a cache that is no use."""
    if not kernel.function.__module__.startswith(f"{PACKAGE}."):  # as in a test
        return compile_kernel(kernel, signature)
    _, code, cache_error = object_file(kernel, signature)
    if sum(compiled.values()) >= LONG_COMPILE:
        _warn_once("fleetmeans is compiling, as an editable install does the first time.")
    if cache_error:
        _warn_once(str(cache_error))
    return code


@functools.cache
def _engine() -> Any:
    """Return LLVM's loader of object files."""
    binding.add_symbol(process.WORDS_SYMBOL, process.WORDS.ctypes.data)
    machine = binding.Target.from_triple(TRIPLE).create_target_machine(codemodel="small", jit=True)
    # llvmlite's memory manager keeps an object's constants within reach of its code.
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine, use_lmm=True)


def load(kernel: Compiled, signature: str) -> int:
    """Return the address of a signature's code, which is loaded once however many threads ask."""
    symbol = kernel_symbol(cpu.TARGET.name, signature)
    with _lock:
        engine = _engine()
        if not engine.get_function_address(symbol):
            code = _code_for_a_call(kernel, signature)
            engine.add_object_file(binding.ObjectFileRef.from_data(code))
            engine.finalize_object()
        return engine.get_function_address(symbol)
