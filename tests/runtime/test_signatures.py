"""Which code serves a call, and that an install has every kernel."""

import importlib
import pkgutil

import pytest

import fleetmeans_kernels
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.loader import Compiled
from fleetmeans_kernels.runtime.signatures import kernel_of, registered, serving


def counting(values, terms, starts, counts="int64"):
    rows = f"{values}[1], {terms}[1], {starts}[1], int64[1], float64[1], float64[1]"
    return f"data.csr.count_terms(int64[1], data.rows.SparseRows({rows}), int64[1], {counts}[1])"


@pytest.mark.parametrize(
    ("given", "served"),
    [
        (("float64", "int32", "int32"), ("float64", "int32", "int32")),
        (("float32", "int32", "int32"), ("float32", "int32", "int32")),
        (("uint8", "int32", "int32"), ("Numbers", "Indices", "Indices")),
        (("float64", "int32", "int64"), ("Numbers", "Indices", "Indices")),
        (("float32", "int64", "int64"), ("float32", "Indices", "Indices")),
        (("complex64", "int8", "int32", "uint8"), ("complex64", "int8", "int32", "uint8")),
    ],
)
def test_one_rare_dtype_makes_all_flexible_arrays_general(given, served):
    signature = counting(*given)
    assert serving(signature, kernel_of(signature).function) == counting(*served)


def test_every_kernel_is_registered():
    found = pkgutil.walk_packages(fleetmeans_kernels.__path__, "fleetmeans_kernels.")
    modules = [importlib.import_module(one.name) for one in found if ".compiler." not in one.name]
    values = [value for module in modules for value in vars(module).values()]
    kernels = {value.name for value in values if isinstance(value, Compiled)}
    assert kernels == {kernel_of(signature).name for signature in registered(cpu.TARGETS[0])}
