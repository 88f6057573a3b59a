"""What is used of Numba beyond its public API. After an upgrade, these name what has changed."""

import importlib
import re
import tomllib

import numba
import numpy as np
import pytest
from llvmlite import binding, ir
from numba import types

from fleetmeans_kernels.compiler import numba_private as private
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.jit import inlined
from tests.samples import ROOT


def second_of(pair):
    return pair[1]


def lowered(function=second_of, checked=False):
    return private.lower_function(function, (types.Tuple((types.int64, types.float64)),), checked)


def test_the_installed_numba_is_the_minor_version_that_the_package_allows():
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    major, minor = numba.version_info.short
    assert f"numba>={major}.{minor},<{major}.{minor + 1}" in requirements


def test_no_other_file_imports_numbas_internals():
    public = r"numba(\.extending|\.np\.numpy_support)? import|numba\.core import cgutils$"
    for path in [*(ROOT / "kernels").rglob("*.py"), *(ROOT / "src").rglob("*.py")]:
        lines = re.findall(
            r"^\s*(?:from|import) (numba\b.*)", path.read_text("utf-8"), re.MULTILINE
        )
        assert path.name == "numba_private.py" or all(re.match(public, line) for line in lines), (
            path
        )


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
    def larger(pair):
        return np.sort(np.zeros(pair[0]))

    with pytest.raises((TypeError, numba.core.errors.NumbaError)):
        lowered(larger)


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

    importlib.import_module("fleetmeans_kernels.compiler.codegen")  # which registers the type
    result = lowered(caller)
    assert result.signature.return_type == types.float64
    assert [unit.name for unit in result.unit.callees] == ["second_of"]


def test_numbas_target_is_read():
    model, features = private.numba_target()
    assert model == (numba.config.CPU_NAME or binding.get_host_cpu_name())
    assert ("avx2" in features) == ("avx2" in cpu.usable_features())


def test_the_compiler_lock_can_be_held_across_a_fork():
    private.global_compiler_lock.acquire()
    assert private.global_compiler_lock.is_locked()
    private.global_compiler_lock.release()


def test_the_field_of_an_arrays_values_is_a_pointer():
    structure = private.target_context().get_value_type(array := types.float64[::1])
    assert structure.elements[private.data_position(array)] == ir.DoubleType().as_pointer()
