"""A *signature* is a kernel's name with its arguments' types, as text. It names the compiled code.

`signatures.txt` lists those that an install builds. The types are spelled like this:

int, float, float32, bool, None    scalars
float32[2]                         a C-ordered array of two dimensions
(int, int,)                        a tuple, with a trailing comma unless it is empty
data.rows.DenseRows(...)           a named tuple, by its module in this package; no trailing comma
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.runtime import cpu, sources
from fleetmeans_kernels.runtime.sources import PACKAGE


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


def registered() -> list[str]:
    """Return the signatures of `signatures.txt`, less int8's if the target has no int8 tile."""
    lines = (sources.ROOT / "signatures.txt").read_text("utf-8").splitlines()
    signatures = [line for line in lines if not line.startswith("#")]
    if cpu.INT8_DOT:
        return signatures
    return [signature for signature in signatures if "Int8" not in signature]
