"""Numba's compiler pipeline, which is private to Numba. `test_numba.py` covers each use of it.

Numba is the front end: it types a function and lowers it to LLVM IR. Its public API would go on to
optimize and assemble every helper on its own, for the host CPU only. The pipeline here stops once
the function is lowered.

The other files of this folder use what an extension of Numba uses: `numba.extending`, the types,
`numba.core.cgutils` and the context that a lowering is given. Numba promises no stability for the
last two either.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import codegen, compiler, compiler_machinery, imputils, typed_passes, untyped_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.datamodel import default_manager
from numba.core.registry import cpu_target
from numba.core.rewrites.static_getitem import RewriteConstGetitems
from numba.core.typing import templates

#: No reference counts, no errors from arithmetic, no wrappers for Python, and always inlined.
_OPTIONS = {
    "nopython": True,
    "_nrt": False,
    "error_model": "numpy",
    "forceinline": True,
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
    "no_rewrites": True,
}

#: Decorates the lowering of an iterator's next item, which gets a `result` to fill.
next_item_lowering = imputils.iternext_impl(imputils.RefType.UNTRACKED)


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _ConstantIndices(compiler_machinery.FunctionPass):
    """Turn `items[0]` into a static access. Numba would compile a function for each tuple type."""

    _name = "fleetmeans_constant_indices"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        """Rewrite the constant indices in each block. True tells Numba that the IR may differ."""
        rewrite = RewriteConstGetitems(state)
        for label, block in state.func_ir.blocks.items():
            if rewrite.match(state.func_ir, block, None, None):
                state.func_ir.blocks[label] = rewrite.apply()
        return True


#: The passes that code without closures, objects, literals or overloads needs.
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    _ConstantIndices,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)

#: Held by any thread that compiles with Numba, for us or for another library.
NUMBA_LOCK = global_compiler_lock


class Unit(codegen.CodeLibrary):
    """The LLVM IR of one function as Numba has lowered it, and the units that it calls."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.modules: list[ir.Module] = []
        self.callees: list[Unit] = []

    def add_ir_module(self, ir_module: ir.Module) -> None:
        """Keep a module that Numba has lowered, and do not compile it."""
        self.modules.append(ir_module)

    def add_linking_library(self, library: Any) -> None:
        """Record a unit that this one calls. Refuse code that Numba has compiled itself."""
        if isinstance(library, Unit):
            self.callees.append(library)
        elif library.name != "nrt":  # Numba offers its runtime to all code, but none here calls it
            raise TypeError(f"{self.name} uses {library.name}, which Numba builds for the host.")

    def finalize(self) -> None:
        """Mark the unit as complete, where Numba's own libraries would make machine code."""
        self._finalized = True

    # A unit never becomes machine code on its own.
    get_function = get_llvm_str = get_asm_str = None


class _Pipeline(compiler.CompilerBase):
    """A compiler that runs only `_PASSES`."""

    def define_pipelines(self) -> list[Any]:
        """Return the one sequence of passes for Numba to run."""
        self.state.type_annotation = None
        manager = compiler_machinery.PassManager("fleetmeans")
        for compiler_pass in _PASSES:
            manager.add_pass(compiler_pass, compiler_pass.name())
        manager.finalize()
        return [manager]


class Lowered(NamedTuple):
    """A function that has been lowered to LLVM IR for one tuple of argument types."""

    unit: Unit
    signature: Any  # Numba's types of the arguments and of the result
    descriptor: Any  # what Numba needs to emit a call, such as the function's name in the IR


@NUMBA_LOCK
def lower_function(function: Callable[..., Any], kinds: tuple[Any, ...], checked: bool) -> Lowered:
    """Lower a function for the argument types `kinds`. If `checked`, indexing tests its bounds."""
    flags = compiler.Flags()
    unit = Unit(function.__qualname__)
    cpu_target.options.parse_as_flags(flags, {**_OPTIONS, "boundscheck": checked})
    flags.no_compile = True
    result = compiler.compile_extra(
        cpu_target.typing_context,
        cpu_target.target_context,
        function,
        args=kinds,
        return_type=None,
        flags=flags,
        locals={},
        library=unit,
        pipeline_class=_Pipeline,
    )
    return Lowered(unit, result.signature, result.fndesc)


def emit_call(context: Any, builder: Any, callee: Lowered, args: Any) -> tuple[Any, Any]:
    """Emit a call to `callee`. Return LLVM values: whether it has raised, and its result."""
    status, result = context.call_internal_no_propagate(
        builder, callee.descriptor, callee.signature, args
    )
    return status.is_error, result


def add_callee(context: Any, callee: Lowered) -> None:
    """Add `callee` to the `Unit.callees` of the function that is being lowered."""
    context.add_linking_libs([callee.unit])


def function_type(helper: object, signature_for: Callable[[tuple[Any, ...]], Any]) -> Any:
    """Return the Numba type of a helper whose signature follows from its arguments' types."""

    class Template(templates.AbstractTemplate):
        key = helper

        def generic(self, args: tuple[Any, ...], _keywords: Any) -> Any:
            return signature_for(tuple(map(types.unliteral, args)))

    return types.Function(Template)


def target_context() -> Any:
    """Return the context with which lowerings emit code, outside any function's compile."""
    return cpu_target.target_context.subtarget(enable_nrt=False)


def data_position(array: Any) -> int:
    """Return which field of an array's structure points to its values."""
    return default_manager[array].get_field_position("data")
