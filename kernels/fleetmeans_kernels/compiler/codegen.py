"""From a function and a signature to an object file for the target.

Numba lowers the function, and each helper that it calls, to LLVM IR. An *entry point* is added,
which reads the arguments from a job's frame. LLVM then inlines all of it into the entry point,
optimizes that and assembles it. A signature is text, such as `module.name(int, float32[2])`.

A *lowering* writes the IR of one call with `builder`, and `kind` stands for a type. A primitive's
*emitter* maps its arguments' types to Numba's signature of the call and to a lowering. A `Lowered`
function has such a `signature` and a `unit`, which holds its IR `modules` and its `callees`' units.
In checked mode (`cpu.CHECKED`), all indexing tests its bounds.
"""

import ast
import functools
import gc
import itertools
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import from_dtype, types
from numba.extending import lower_builtin, typeof_impl

from fleetmeans_kernels.compiler import claims, dtypes, isa, lanes, memory, numba_private
from fleetmeans_kernels.compiler.dtypes import element_type
from fleetmeans_kernels.compiler.llvm import I32, I64, Buffer, Fields
from fleetmeans_kernels.compiler.machine import TRIPLE, target_machine
from fleetmeans_kernels.compiler.numba_private import Lowered, Unit
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.jit import (
    Function,
    Helper,
    external,
    generic,
    inlined_per_dtype,
    primitive,
)
from fleetmeans_kernels.runtime.library import kernel_symbol
from fleetmeans_kernels.runtime.queue import MAX_COUNTS
from fleetmeans_kernels.runtime.signatures import named

#: The modules with the emitters of the primitives.
_EMITTERS = lanes, memory, isa, claims
#: LLVM's rule for a flag that several linked modules have.
_GREATEST_FLAG_WINS = 7
_SCALARS = {
    "int": types.int64,
    "float": types.float64,
    "float32": types.float32,
    "bool": types.boolean,
}


# Helpers


@functools.cache
def _lowered(function: Function, kinds: tuple[Any, ...]) -> Lowered:
    """Lower a function for the argument types `kinds`, once in a process."""
    return numba_private.lower_function(function, kinds, cpu.CHECKED)


def _emit_call(context: Any, builder: Any, callee: Lowered, args: Any) -> Any:
    """Emit a call and return its result. In checked mode, an IndexError in it ends the process."""
    raised, result = numba_private.emit_call(context, builder, callee, args)
    if cpu.CHECKED:
        memory.abort_if(context, builder, raised, f"{callee.unit.name} indexes out of bounds")
    return result


def _call_external(helper: external, kinds: tuple[Any, ...]) -> tuple[Any, Function]:
    """Return the signature and the lowering of a call to a C function."""
    returns = from_dtype(np.dtype(helper.returns)) if helper.returns else types.none

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = context.get_value_type(returns) if helper.returns else ir.VoidType()
        result = memory.call_external(builder, helper.name, kind, *args)
        return result if helper.returns else None

    return returns(*kinds), lower


def _call_per_dtype(helper: Helper, kinds: tuple[Any, ...]) -> tuple[Any, Function]:
    """Return the signature and the lowering of a call that branches on an array's dtype."""
    array = next(filter(dtypes.is_flexible, kinds))
    at = kinds.index(array)

    def resolve(known: Any) -> tuple[Any, Function]:
        return _resolve(helper, (*kinds[:at], known, *kinds[at + 1 :]))

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def emit(known: Any, values: Any) -> Any:
            signature, lowering = resolve(known)
            return lowering(context, builder, signature, [*args[:at], values, *args[at + 1 :]])

        return dtypes.by_dtype(context, builder, array, args[at], emit)

    signature, _ = resolve(Buffer(dtypes.read_as(array), array.ndim))
    return signature.return_type(*kinds), lower


@functools.cache
def _resolve(helper: Helper, kinds: tuple[Any, ...]) -> tuple[Any, Function]:
    """Return the signature and the lowering of a call to a helper with arguments of these types."""
    if isinstance(helper, external):
        return _call_external(helper, kinds)
    if isinstance(helper, primitive):
        name = helper.function.__name__
        module = next(module for module in _EMITTERS if hasattr(module, name))
        emitter = getattr(module, name)
        return emitter(*kinds)
    if isinstance(helper, inlined_per_dtype) and any(map(dtypes.is_flexible, kinds)):
        return _call_per_dtype(helper, kinds)
    function = helper.function
    if isinstance(helper, generic):
        first = kinds[0]
        function = helper.bodies[None if first == types.none else first.instance_class]
    callee = _lowered(function, kinds)

    def lower(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        numba_private.add_callee(context, callee)
        return _emit_call(context, builder, callee, args)

    return callee.signature, lower


@functools.cache
def _type_of(helper: Helper) -> Any:
    """Teach Numba to type and to lower calls to a helper, and return the helper's Numba type."""

    def signature_for(kinds: tuple[Any, ...]) -> Any:
        signature, _ = _resolve(helper, kinds)
        return signature

    @lower_builtin(helper, types.VarArg(types.Any))
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _, lowering = _resolve(helper, signature.args)
        result = lowering(context, builder, signature, args)
        return context.get_dummy_value() if result is None else result

    return numba_private.function_type(helper, signature_for)


typeof_impl.register(Helper)(lambda helper, _: _type_of(helper))


# Entry points


def _parse(node: Any) -> Any:
    """Return the Numba type of one argument of a signature, given as Python's syntax tree.

    `Buffer` is our type for an array, and `Fields` that for a named tuple.
    """
    if isinstance(node, ast.Constant):
        return types.none
    if isinstance(node, ast.Name):
        return _SCALARS[node.id]
    if isinstance(node, ast.Subscript):
        name = ast.unparse(node.value)
        return Buffer(element_type(name), int(ast.unparse(node.slice)))
    if isinstance(node, ast.Tuple):
        return types.BaseTuple.from_types([_parse(item) for item in node.elts])
    return Fields([_parse(item) for item in node.args], named(ast.unparse(node.func)))


def _from_frame(context: Any, builder: Any, kind: Any, next_word: Function) -> Any:
    """Emit the reading of one argument of type `kind` from a frame that `arguments.bind` wrote.

    Each call of `next_word` emits the load of the frame's next word. A scalar has one word, with a
    float as float64 bits. An array has its address, its dtype, its shape and, in checked mode, the
    bytes from its start to the end of its padding, or zero.
    """
    if kind == types.none:
        return context.get_dummy_value()
    if isinstance(kind, types.BaseTuple):
        items = [_from_frame(context, builder, item, next_word) for item in kind]
        return context.make_tuple(builder, kind, items)
    if isinstance(kind, types.Array):
        address = next_word()
        dtype = next_word()
        shape = [next_word() for _ in range(kind.ndim)]
        end = builder.add(address, next_word()) if cpu.CHECKED else I64(0)
        array = memory.make_array(context, builder, kind, address, shape, end)
        return dtypes.with_dtype(context, builder, kind, array, dtype)
    if isinstance(kind, types.Float):
        value = builder.bitcast(next_word(), ir.DoubleType())
        return context.cast(builder, value, types.float64, kind)
    return builder.trunc(next_word(), ir.IntType(1)) if kind == types.boolean else next_word()


def _counts(context: Any, builder: Any, callee: Lowered, result: Any) -> list[Any]:
    """Emit what a kernel has returned as `MAX_COUNTS` int64, with zeros for those it lacks."""
    returns = callee.signature.return_type
    if isinstance(returns, types.BaseTuple):
        counts = [(builder.extract_value(result, at), kind) for at, kind in enumerate(returns)]
    elif returns == types.none:
        counts = []
    else:
        counts = [(result, returns)]
    if len(counts) > MAX_COUNTS or any(isinstance(kind, types.Float) for _, kind in counts):
        raise TypeError(f"{callee.unit.name} returns {returns}, and not up to three counts.")
    words = [context.cast(builder, value, kind, types.int64) for value, kind in counts]
    return words + [I64(0)] * (MAX_COUNTS - len(words))


def _entry(name: str, callee: Lowered, c_calling: bool) -> ir.Module:
    """Return a module with the entry point `name`, which the loader looks up. It calls `callee`.

    With `c_calling`, it passes on its int64 arguments and the result. Otherwise it takes the
    address of a frame, reads the arguments there, and writes the counts to the frame's start.
    """
    module = ir.Module(name)
    # Calls to C's library then need no stubs: a shared library saves a jump, and LLVM's loader
    # would reserve no memory for them.
    module.add_named_metadata(
        "llvm.module.flags", [I32(_GREATEST_FLAG_WINS), "RtLibUseGOT", I32(1)]
    )
    context = numba_private.target_context()
    kinds = callee.signature.args
    shape = ir.FunctionType(I64, [I64] * (len(kinds) if c_calling else 1))
    function = ir.Function(module, shape, name)
    builder = ir.IRBuilder(function.append_basic_block())
    if c_calling:
        builder.ret(_emit_call(context, builder, callee, function.args))
        return module
    frame = builder.inttoptr(function.args[0], I64.as_pointer())
    offsets = itertools.count(MAX_COUNTS)

    def next_word() -> Any:
        return builder.load(builder.gep(frame, [I64(next(offsets))]))

    args = [_from_frame(context, builder, kind, next_word) for kind in kinds]
    result = _emit_call(context, builder, callee, args)
    for at, count in enumerate(_counts(context, builder, callee, result)):
        builder.store(count, builder.gep(frame, [I64(at)]))
    builder.ret(I64(0))
    return module


# Machine code


def _keep_loops_rolled(module: ir.Module) -> None:
    """Stop LLVM from unrolling a module's loops of unknown length.

    They are short here, or fill the registers as written, so unrolling adds branches and spills.
    """
    hint = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
    for function in module.functions:
        for block in function.blocks:
            if isinstance(block.terminator, ir.Branch):
                loop = ir.MDValue(module, [], name=str(len(module.metadata)))
                loop.operands = loop, hint  # LLVM requires a loop's node to list itself first
                block.terminator.set_metadata("llvm.loop", loop)


def _parsed(module: ir.Module) -> Any:
    """Turn a module that was built in Python into one of LLVM's own, for the target."""
    _keep_loops_rolled(module)
    module.triple = TRIPLE
    module.data_layout = str(target_machine(cpu.TARGET).target_data)
    return binding.parse_assembly(str(module))


def _pass_builder() -> Any:
    """Return LLVM's optimizer at -O3. It vectorizes loops, but not straight-line code."""
    options = binding.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = True
    options.slp_vectorization = False
    return binding.create_pass_builder(target_machine(cpu.TARGET), options)


def _run(passes: Any, module: Any, builder: Any) -> None:
    """Run some passes on a module, and free them. llvmlite would leak a megabyte for a kernel."""
    passes.run(module, builder)
    binding.NewPassManager._dispose(passes)
    passes.detach()


@functools.cache
def _simplified(unit: Unit) -> list[Any]:
    """Return a unit's modules with their variables in registers, which makes them far smaller.

    The unit's own list is emptied, so only this function's cache has them afterwards.
    """
    modules = [_parsed(module) for module in unit.modules]
    unit.modules.clear()
    for module in modules:
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_dead_code_elimination_pass()
        _run(passes, module, _pass_builder())
    return modules


def optimized_module(function: Function, signature: str, c_calling: bool) -> Any:
    """Return the optimized LLVM module for a signature, with all that it calls folded in."""
    call_node: Any = ast.parse(signature, mode="eval").body
    callee = _lowered(function, tuple(map(_parse, call_node.args)))
    name = kernel_symbol(cpu.TARGET.name, signature)
    module = _parsed(_entry(name, callee, c_calling))
    units = [callee.unit]
    for unit in units:  # the list grows until it has the callees at every depth
        units += [other for other in dict.fromkeys(unit.callees) if other not in units]
        for part in _simplified(unit):
            module.link_in(part, preserve=True)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != name:
            value.linkage = "internal"
    builder = _pass_builder()
    _run(builder.getModulePassManager(), module, builder)
    return module


def compile_entry(function: Function, signature: str, c_calling: bool) -> bytes:
    """Return the object file of a function for a signature. `c_calling` is as in `_entry`."""
    collecting = gc.isenabled()
    gc.disable()  # Numba makes millions of objects, and collecting them takes a third of its time
    try:
        return target_machine(cpu.TARGET).emit_object(
            optimized_module(function, signature, c_calling)
        )
    finally:
        if collecting:
            gc.enable()
