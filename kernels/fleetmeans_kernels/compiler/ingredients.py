"""What a kernel's machine code is made from, so that an edit compiles only what it has changed.

A kernel's *ingredients* are its own function, the helpers that it calls at any depth, the constants
that those read, and the named tuples that they take. They are read from the imported objects, as
the compiler reads them. Comments, docstrings and the rest of a file therefore do not count.

A `Helper` wraps a `function` that only compiled code calls. An `inlined` one is its own body, a
`generic` one has `bodies` by the class of its first argument, and an `external` one is a C
function, of which only its `name` and the type that it `returns` are known.

The compiler is the same for all kernels. It counts by its files, since importing it takes a second.
"""

import functools
import hashlib
import inspect
import re
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from fleetmeans_kernels.runtime import cpu, flexible, process, queue
from fleetmeans_kernels.runtime.jit import Function, Helper, external, generic, inlined
from fleetmeans_kernels.runtime.library import PACKAGE
from fleetmeans_kernels.runtime.signatures import named as named_in_signature

#: The modules of this folder that turn a function into machine code.
COMPILER = (
    "claims",
    "codegen",
    "dtypes",
    "isa",
    "lanes",
    "llvm",
    "machine",
    "memory",
    "numba_private",
)
#: The modules from which the compiler takes constants.
COMPILER_CONSTANTS = cpu, flexible, process, queue

#: The dotted name of a named tuple in a signature.
_NAMED_TUPLE = re.compile(r"([\w.]+)\(")


def compiler_digest() -> str:
    """Return a digest of the compiler's files as they are now, and of the constants they name."""
    text = "\0".join(Path(__file__).with_stem(name).read_text("utf-8") for name in COMPILER)
    names = set(re.findall(r"\w+", text))
    constants = {
        name: value
        for module in COMPILER_CONSTANTS
        for name, value in vars(module).items()
        if name.isupper() and name in names
    }
    return hashlib.sha256(f"{text} {constants}".encode()).hexdigest()


def _is_ours(value: Any) -> bool:
    """Tell whether a value is a module of the kernels' package."""
    return isinstance(value, ModuleType) and value.__name__.startswith(PACKAGE)


@functools.cache
def _named_by(function: FunctionType) -> list[tuple[str, Any]]:
    """Return the name and the value of each global and closure variable that a function uses.

    What it reads as an attribute of one of our modules, such as `vector.load`, is included.
    """
    code = function.__code__
    namespace = function.__globals__
    named = [(name, namespace[name]) for name in code.co_names if name in namespace]
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    named += zip(code.co_freevars, closure, strict=True)
    modules = [vars(value) for _, value in named if _is_ours(value)]
    for module in modules:
        named += [(name, module[name]) for name in code.co_names if name in module]
    return named


def _value_text(value: Any) -> str:
    """Return text that changes with a constant's value, or with what a name stands for."""
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.tolist()}"
    if isinstance(value, external):
        return f"{value.name} {value.returns}"
    if isinstance(value, Helper):
        return f"{type(value).__name__} {_value_text(value.function)}"
    if isinstance(value, FunctionType | type):
        return f"{value.__module__}.{value.__qualname__} {getattr(value, '_fields', '')}"
    return value.__name__ if isinstance(value, ModuleType) else repr(value)


@functools.cache
def _function_text(function: FunctionType) -> str:
    """Return text that changes with a function's bytecode or constants, but not its docstring."""
    code = function.__code__
    constants = [None if value == function.__doc__ else value for value in code.co_consts]
    named = [(name, _value_text(value)) for name, value in _named_by(function)]
    return repr(
        (_value_text(function), code.co_argcount, code.co_code, code.co_names, constants, named)
    )


def _named_tuples(signature: str) -> set[type]:
    """Return the classes of the named tuples among a signature's arguments."""
    _, _, arguments = signature.partition("(")
    return set(map(named_in_signature, _NAMED_TUPLE.findall(arguments)))


def ingredients_of(function: Function, signature: str) -> tuple[set[Any], list[str]]:
    """Return the functions that a kernel reaches, and lines of text for its other ingredients.

    There is a line for each class that it takes or names, and for each body of a generic helper
    that one of those classes selects. A body may name further classes and helpers, so the search
    repeats until it finds no new function.
    """
    # None selects the body that a generic helper has for a first argument of None. It is no
    # fallback for other classes. It is always included, since any argument might be None.
    kinds: set[type | None] = {None, *_named_tuples(signature)}
    generics: set[generic] = set()
    bodies: dict[str, Function] = {}
    functions: set[Any] = set()
    pending: set[Any] = {function}
    while pending:
        functions |= pending
        used = [value for caller in pending for _, value in _named_by(caller)]
        kinds.update(filter(inspect.isclass, used))
        generics.update(value for value in used if isinstance(value, generic))
        bodies = {
            f"{_value_text(helper)} for {_value_text(kind)}": body
            for helper in generics
            for kind, body in helper.bodies.items()
            if kind in kinds
        }
        called = {value.function for value in used if isinstance(value, inlined)}
        pending = called.union(bodies.values()) - functions
    choices = [f"{use}: {_value_text(body)}" for use, body in bodies.items()]
    return functions, [*map(_value_text, kinds), *choices]


def kernel_digest(function: Function, signature: str) -> str:
    """Return a digest of a kernel's ingredients, for arguments of the types in a signature."""
    functions, lines = ingredients_of(function, signature)
    lines += map(_function_text, functions)
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()
