"""The compile policy: lazy, without the GIL, without allocation and without fast math.

No kernel allocates, so reference counting is off and passing a tuple of arrays is free. No
floating-point operation is reordered, so a result's bits follow from the source alone.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import codegen, compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import lower_builtin

from fleetmeans_kernels.runtime.cache import KernelCache

Array = np.ndarray[Any, np.dtype[Any]]
Function = Callable[..., Any]

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "no_rewrites": True}
_INLINED = {**_OPTIONS, "nopython": True, "forceinline": True, "no_cpython_wrapper": True}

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


class _Fragment(codegen.JITCodeLibrary):
    """A helper's code, which is optimized and turned into machine code only within a kernel.

    Numba would do both for each helper alone, and again for each level of callers.
    """

    def add_ir_module(self, ir_module: Any) -> None:
        keep_loops_rolled(ir_module)
        super().add_ir_module(ir_module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@functools.cache
def _compile_helper(function: Function, kinds: tuple[Any, ...]) -> Any:
    flags, target = compiler.Flags(), cpu_target.target_context
    cpu_target.options.parse_as_flags(flags, _INLINED)
    flags.no_compile = True
    library = _Fragment(target.codegen(), function.__qualname__)
    return compiler.compile_extra(
        cpu_target.typing_context, target, function, kinds, None, flags, {}, library
    )


def _define(callee: Function, body_for: Callable[[tuple[Any, ...]], Function]) -> None:
    """Let kernels call `callee`, with the body that `body_for` gives for the arguments' types."""

    class Template(templates.AbstractTemplate):
        key = callee

        def generic(self, args: tuple[Any, ...], _keywords: Any) -> Any:
            kinds = tuple(map(types.unliteral, args))
            return _compile_helper(body_for(kinds), kinds).signature

    templates.infer_global(callee, types.Function(Template))

    @lower_builtin(callee, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        helper = _compile_helper(body_for(signature.args), signature.args)
        context.add_linking_libs([helper.library])
        return context.call_internal_no_propagate(builder, helper.fndesc, signature, args)[1]


def inlined(function: Function) -> Function:
    """Compile a function that only kernels call, and that LLVM folds into them. It cannot raise."""

    @functools.wraps(function)
    def callee(*args: Any) -> Any:
        raise TypeError(f"{function.__name__} runs only inside a kernel")

    _define(callee, lambda _: function)
    return callee


@functools.cache
def _bodies(generic: Function) -> dict[type, Function]:
    bodies: dict[type, Function] = {}
    _define(generic, lambda kinds: bodies[kinds[0].instance_class])
    return bodies


def implements(generic: Function, *kinds: type) -> Callable[[Function], Function]:
    """Make a function the body of `generic` where its first argument is one of these tuples.

    The choice is made at compile time, so one kernel serves dense and sparse rows.
    """

    def register(function: Function) -> Function:
        _bodies(generic).update(dict.fromkeys(kinds, function))
        return function

    return register


def keep_loops_rolled(module: Any) -> None:
    """Stop LLVM from unrolling a module's loops of unknown length.

    They are short here, or fill the registers as written, so unrolling adds branches and spills.
    """
    hint = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
    for function in module.functions:
        for block in function.blocks:
            if isinstance(block.terminator, ir.Branch):
                loop = ir.MDValue(module, [], name=str(len(module.metadata)))
                loop.operands = loop, hint  # LLVM knows a loop's node by its naming itself
                block.terminator.set_metadata("llvm.loop", loop)
