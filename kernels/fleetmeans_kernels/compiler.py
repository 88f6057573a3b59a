"""The compile policy: lazy, without the GIL, without allocation and without fast math.

No kernel allocates, so reference counting is off and passing a tuple of arrays is free. No
floating-point operation is reordered, so a result's bits follow from the source alone.
"""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload

from fleetmeans_kernels.cache import KernelCache

Array = np.ndarray[Any, np.dtype[Any]]
Function = Callable[..., Any]

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "no_rewrites": True}
_INLINED = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for this lock for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: Function) -> Any:
    """Compile a function that Python calls, on first use, and keep it on disk."""
    dispatcher = njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = KernelCache(f"{function.__module__}.{function.__name__}")
    return dispatcher


def inlined(function: Function) -> Function:
    """Compile a function that only kernels call, and that LLVM folds into them."""

    def callee(*args: Any) -> Any:
        raise TypeError(f"{function.__name__} runs only inside a kernel")

    overload(callee, jit_options=_INLINED, strict=False)(lambda *args: function)
    callee.__doc__, callee.__name__ = function.__doc__, function.__name__
    return callee


def implements(generic: Function, *kinds: type) -> Callable[[Function], Function]:
    """Make a function the body of `generic` where its first argument is one of these tuples.

    The choice is made at compile time, so one kernel serves dense and sparse rows.
    """

    def register(function: Function) -> Function:
        def choose(*args: Any) -> Function | None:
            return function if args[0].instance_class in kinds else None

        overload(generic, jit_options=_INLINED, strict=False)(choose)
        return function

    return register
