"""A *signature* is a kernel's name with its arguments' types, as text. It names the compiled code.

`signatures.txt` lists those that an install builds. The types are spelled like this:

int, float, float32, bool, None    scalars
float32[2]                         a C-ordered array of two dimensions
Numbers[2]                         such an array, whose dtype is flexible (see `flexible.py`)
(int, int,)                        a tuple, with a trailing comma unless it is empty
data.rows.DenseRows(...)           a named tuple, by its module in this package; no trailing comma
"""

import functools
import importlib
import re
from collections.abc import Iterator
from importlib import resources
from typing import Any

import numpy as np

from fleetmeans_kernels.runtime.cpu import Target
from fleetmeans_kernels.runtime.flexible import Dtypes
from fleetmeans_kernels.runtime.jit import Function
from fleetmeans_kernels.runtime.library import PACKAGE

#: One type in a signature, the start of a tuple, or the end of one.
_ITEM = re.compile(r"(?=[\w(])(?P<name>[\w.]*)(\[\d\])?(?P<opening>\()?|\)")


def type_text(value: Any) -> str:
    """Return an argument's type as a signature spells it. Any unknown type counts as "int"."""
    if isinstance(value, np.ndarray):
        if not (value.flags.c_contiguous and value.flags.aligned and value.dtype.isnative):
            raise TypeError("Kernels take only aligned, C-ordered arrays in native byte order.")
        return f"{value.dtype.name}[{value.ndim}]"
    if isinstance(value, tuple):
        kind = type(value)
        parts = ", ".join(map(type_text, value))
        if kind is tuple:
            return f"({parts},)" if value else "()"
        return f"{kind.__module__.removeprefix(PACKAGE + '.')}.{kind.__name__}({parts})"
    if isinstance(value, bool | np.bool_):
        return "bool"
    if isinstance(value, float):
        return "float"
    if isinstance(value, np.float32):
        return "float32"
    return "None" if value is None else "int"


def named(dotted_name: str) -> Any:
    """Return the kernel or the class of a named tuple that a signature calls by this name."""
    module, _, name = dotted_name.rpartition(".")
    return getattr(importlib.import_module(f"{PACKAGE}.{module}"), name)


def _flexible_arrays(signature: str, function: Function) -> Iterator[tuple[re.Match[str], Dtypes]]:
    """Yield each flexible array in a function's signature, and the dtypes that it may have."""
    # For the function, and for each tuple that is open: the annotations of its remaining items.
    remaining: list[Iterator[Any]] = [iter(function.__annotations__.values())]
    for item in _ITEM.finditer(signature, signature.index("(") + 1):
        if item[0] == ")":
            remaining.pop()
            continue
        annotation = next(remaining[-1], None)
        if item["opening"]:
            fields = named(item["name"]).__annotations__ if item["name"] else {}
            remaining.append(iter(fields.values()))
        for dtypes in getattr(annotation, "__metadata__", ()):
            if item["name"] in dtypes.usual + dtypes.rare:
                yield item, dtypes


@functools.cache
def listed() -> frozenset[str]:
    """Return the signatures in `signatures.txt`."""
    lines = resources.files(PACKAGE).joinpath("signatures.txt").read_text("utf-8").splitlines()
    return frozenset(line for line in lines if not line.startswith("#"))


def _renamed(signature: str, names: dict[re.Match[str], str]) -> str:
    """Return a signature in which some arrays, given from left to right, have other dtypes."""
    for array, name in reversed(names.items()):
        signature = signature[: array.start()] + name + signature[array.end("name") :]
    return signature


def general(signature: str, function: Function) -> str | None:
    """Return the general version of a listed signature that can serve this one, or None.

    It tries two. In one, the first array of float32 becomes flexible like those of other dtypes,
    which suits float32 rows with float64 centers. In the other, all arrays of float32 stay so.
    """
    arrays = dict(_flexible_arrays(signature, function))
    of_float32 = [one for one in arrays if one["name"] == "float32"]
    all_but_first = of_float32[1:]
    for staying in all_but_first, of_float32:
        chosen = {one: dtypes for one, dtypes in arrays.items() if one not in staying}
        usual = _renamed(signature, {one: dtypes.usual[0] for one, dtypes in chosen.items()})
        if usual in listed():
            return _renamed(signature, {one: dtypes.name for one, dtypes in chosen.items()})
    return None


def serving(signature: str, function: Function) -> str:
    """Return the signature whose code serves a call: its own if that is listed, or else a general.

    If there is neither, it returns the call's own, which only an editable install can then run.
    """
    if signature in listed():
        return signature
    return general(signature, function) or signature


def kernel_of(signature: str) -> Any:
    """Return the kernel that a signature is for."""
    dotted_name, _, _ = signature.partition("(")
    return named(dotted_name)


def suits(target: Target, signature: str) -> bool:
    """Tell whether a target has the instructions for the integer tiles that a signature takes."""
    if "Int16Blocks" in signature and not target.has_avx2:
        return False
    return target.int8_dot is not None or "Int8Blocks" not in signature


def registered(target: Target) -> list[str]:
    """Return the signatures that an install has for a target: the listed, and their generals."""
    generals = {general(one, kernel_of(one).function) or one for one in listed()}
    return sorted(one for one in listed() | generals if suits(target, one))
