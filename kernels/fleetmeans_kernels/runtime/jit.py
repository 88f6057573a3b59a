"""The decorators that mark code for compiling. They do not import Numba; only a compile does.

Compiled code never allocates, so reference counting is off and passing a tuple of arrays is free.
No floating-point operation is reordered, so a result's bits follow from the source alone.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
Function = Callable[..., Any]


class Helper:
    """A function that only compiled code calls."""

    def __init__(self, function: Function) -> None:
        functools.update_wrapper(self, function)
        self.function = function

    def __call__(self, *args: Any) -> Any:
        raise TypeError(f"{self.function.__name__} runs only inside a kernel")


class inlined(Helper):
    """A helper written in Python, which LLVM folds into its callers. It cannot raise."""


class inlined_per_dtype(inlined):
    """An inlined helper of whose arguments one is an array that may be flexible (`flexible.py`).

    Its body is then repeated for each dtype, so that it branches once and not within its loops.
    It must return the same type for all of them.
    """


class generic(Helper):
    """A helper with a body for each type of its first argument, chosen at compile time.

    The decorated function gives only the name and the docstring, and `implements` adds the bodies.
    That is how one kernel serves dense and sparse rows, and how an option that is `None` costs
    neither time nor compiling.
    """

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        #: The body for each class of the first argument. The key None is for an argument of None.
        self.bodies: dict[type | None, Function] = {}


def implements(helper: generic, *kinds: type | None) -> Callable[[Function], Function]:
    """Return a decorator that makes a function the body of a generic helper.

    That body is used when the first argument is of one of `kinds`: named tuple classes, or `None`.
    """

    def register(function: Function) -> Function:
        helper.bodies.update(dict.fromkeys(kinds, function))
        return function

    return register


class primitive(Helper):
    """A helper without a body. The function of the same name in `compiler/` emits its LLVM IR."""


class external(Helper):
    """One of `process.FUNCTIONS`, by its name. `returns` is a NumPy type or None.

    Its arguments are passed as they are typed, and a pointer is an int64.
    """

    def __init__(self, name: str, returns: type | None) -> None:
        self.name = name
        self.returns = returns
