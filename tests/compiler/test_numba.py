"""What is used of Numba beyond its public API. After an upgrade, these name what has changed."""

import re
import sys
import tomllib

import numba
import pytest
from llvmlite import ir
from numba import types

from fleetmeans_kernels.compiler import codegen
from fleetmeans_kernels.compiler import numba_private as private
from fleetmeans_kernels.runtime.jit import inlined
from fleetmeans_kernels.simd import vector
from tests.samples import ROOT, run_python


def second_of(pair):
    return pair[1]


def lowered(function=second_of, checked=False):
    return private.lower_function(function, (types.Tuple((types.int64, types.float64)),), checked)


def test_the_installed_numba_is_the_minor_version_that_the_package_allows():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["optional-dependencies"]["compiler"]
    major, minor = numba.version_info.short
    assert f"numba>={major}.{minor},<{major}.{minor + 1}" in requirements


def test_only_numba_private_imports_more_of_numba_than_an_extension_does():
    """`cgutils` is not public either, but Numba's own guide to extensions uses it."""
    for_extensions = r"numba(\.extending)? import|numba\.core import cgutils$"
    for path in [*(ROOT / "kernels").rglob("*.py"), *(ROOT / "src").rglob("*.py")]:
        text = path.read_text("utf-8")
        lines = re.findall(r"^\s*(?:from|import) (numba\b.*)", text, re.MULTILINE)
        if path.parent.name != "compiler":
            assert not lines, path
        elif path.name != "numba_private.py":
            assert all(re.match(for_extensions, line) for line in lines), path


def test_the_pipeline_types_and_lowers_but_builds_nothing():
    """A constant index into a mixed tuple also needs the rewrite of static items."""
    result = lowered()
    assert result.signature.return_type == types.float64
    (module,) = result.unit.modules
    assert result.descriptor.llvm_func_name in str(module)
    assert "alwaysinline" in str(module)


def test_the_flags_turn_off_reference_counts_and_python_errors():
    def ratio(values):
        return values[0] / values[1:][0]

    code = {
        checked: str(private.lower_function(ratio, (types.float64[::1],), checked).unit.modules[0])
        for checked in (False, True)
    }
    assert "NRT_" not in code[False]
    assert "ZeroDivisionError" not in code[False]
    assert ["IndexError" in code[checked] for checked in (False, True)] == [False, True]


def test_code_that_numba_builds_for_the_host_is_refused():
    def power(pair):
        return pair[1] ** pair[0]

    with pytest.raises(TypeError, match=r"power uses .*, which Numba builds for the host"):
        lowered(power)


def test_a_call_is_emitted_outside_any_compile():
    callee, module = lowered(), ir.Module()
    context = private.target_context()
    pair = context.get_value_type(callee.signature.args[0])
    builder = ir.IRBuilder(
        ir.Function(module, ir.FunctionType(ir.VoidType(), [pair]), "f").append_basic_block()
    )
    raised, result = private.emit_call(context, builder, callee, builder.function.args)
    assert (raised.type, result.type) == (ir.IntType(1), ir.DoubleType())


def test_a_helper_is_typed_by_its_template_and_linked_as_a_callee():
    helper = inlined(second_of)

    def caller(pair):
        return helper(pair)

    result = lowered(caller)
    assert result.signature.return_type == types.float64
    assert [unit.name for unit in result.unit.callees] == ["second_of"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.parametrize("other_thread", ["hold_numbas_lock", "compile_a_kernel"])
def test_a_fork_during_another_threads_compile_leaves_both_processes_able_to_compile(other_thread):
    program = f"""
        import os, signal, threading, time
        from fleetmeans_kernels.compiler import on_demand
        from fleetmeans_kernels.compiler.numba_private import NUMBA_LOCK
        from fleetmeans_kernels.runtime.kernel import kernel

        def new_kernel(name):
            made = kernel(lambda: 1)
            made.name = name
            return made

        def pause():
            is_busy.set()
            time.sleep(0.3)

        def hold_numbas_lock():
            with NUMBA_LOCK:
                pause()

        def compile_slowly(kernel, signature):
            if kernel.name == "slow":
                pause()  # with the loader's lock, and before Numba's
            return compile_kernel(kernel, signature)

        compile_kernel = on_demand.compile_kernel
        on_demand.compile_kernel = compile_slowly

        def compile_a_kernel():
            new_kernel("slow")()

        new_kernel("before")()
        is_busy = threading.Event()
        threading.Thread(target={other_thread}).start()
        is_busy.wait()
        signal.alarm(30)  # ends a process that waits for a lock
        child = os.fork()
        signal.alarm(30)
        result = new_kernel("after")()
        if not child:
            os._exit(result)
        _, status = os.wait()
        print(result, os.waitstatus_to_exitcode(status))
    """
    assert run_python(program).split() == ["1", "1"]


def test_the_field_of_an_arrays_values_is_a_pointer():
    structure = private.target_context().get_value_type(array := types.float64[::1])
    assert structure.elements[private.data_position(array)] == ir.DoubleType().as_pointer()


def test_a_flexible_array_cannot_be_sliced():
    def second(values):
        return vector.get(values[1:], 0) == 2

    assert codegen.compile_entry(second, "second(int64[1])", c_calling=False)
    with pytest.raises(TypeError, match="flexible array cannot be sliced"):
        codegen.compile_entry(second, "second(Numbers[1])", c_calling=False)
