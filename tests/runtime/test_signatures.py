"""Which code serves a call, and that an install has every kernel."""

import importlib
import pkgutil
import re

import pytest

import fleetmeans_kernels
from fleetmeans_kernels.runtime.loader import Compiled
from fleetmeans_kernels.runtime.signatures import kernel_of, listed, serving


def measuring(values, indices, centers, owners="int16", starts="int32"):
    rows = f"{values}[1], {indices}[1], {indices}[1], int64[1], float64[1], float64[1]"
    table = (
        f"{starts}[1], {owners}[1], {centers}[1], float32[1], float16[2], float64[1], float64[2]"
    )
    return (
        f"distance.reference.fill_own_distances(int64[1], data.rows.SparseRows({rows}), "
        f"data.centers.TermTable({table}, int, int, float), int32[1], float64[1])"
    )


def general(values, centers):
    return measuring(values, "Indices", centers, "Owners", "Indices")


@pytest.mark.parametrize(
    ("given", "served"),
    [
        (measuring("float64", "int32", "float64"), None),
        (measuring("float32", "int32", "float64"), None),
        (measuring("uint8", "int32", "float64"), general("Numbers", "float64")),
        (measuring("float64", "int32", "float64", "int32"), general("Numbers", "float64")),
        (measuring("float32", "int64", "float64"), general("Numbers", "float64")),
        (measuring("float32", "int64", "float32"), general("float32", "float32")),
        (measuring("complex64", "int64", "float64"), None),
    ],
    ids=["usual", "mixed", "values", "table", "mixed-indices", "float32-indices", "unknown"],
)
def test_a_signature_that_is_not_listed_is_served_by_a_general_one(given, served):
    assert serving(given, kernel_of(given).function) == (served or given)


def test_every_kernel_is_registered():
    found = pkgutil.walk_packages(fleetmeans_kernels.__path__, "fleetmeans_kernels.")
    names = [one.name for one in found if not re.search(r"\.compiler\.|\.libkernels", one.name)]
    modules = map(importlib.import_module, names)
    values = [value for module in modules for value in vars(module).values()]
    kernels = {value.name for value in values if isinstance(value, Compiled)}
    assert kernels == {kernel_of(signature).name for signature in listed()}
