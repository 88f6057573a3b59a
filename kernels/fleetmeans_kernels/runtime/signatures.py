"""The types of a kernel's arguments as text, which names its code on disk and in the registry.

int, float, float32, bool, None    scalars
float32[2]                         a C-ordered array of two dimensions
(int, int)                         a tuple
data.rows.DenseRows(...)           a named tuple, by its module within this package
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.runtime import cpu, sources
from fleetmeans_kernels.runtime.sources import PACKAGE


def type_text(value: Any) -> str:
    """Return the type of one argument."""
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
    if isinstance(value, float | np.float32):
        return "float" if isinstance(value, float) else "float32"
    return "None" if value is None else "int"


def registered() -> list[str]:
    """Return the signatures that calls on common types need, as far as the target has them."""
    lines = (sources.ROOT / "signatures.txt").read_text("utf-8").splitlines()
    return [line for line in lines if line[0] != "#" and (cpu.INT8_DOT or "Int8" not in line)]
