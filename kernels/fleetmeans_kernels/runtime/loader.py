"""From a signature to the address of its machine code: in the install's library, or compiled."""

import ctypes
import functools
import os
from typing import Any

from fleetmeans_kernels.runtime import cpu, library, signatures
from fleetmeans_kernels.runtime.jit import Function

#: How to install fleetmeans anew, with the kernels for every CPU of the platform.
_HOW_TO_REBUILD = (
    "To build it for all CPUs, set the environment variable FLEETMEANS_BUILD=all, and run `pip "
    "install --force-reinstall --no-deps --no-cache-dir SOURCE` with its path or its git URL."
)

#: The address of the code of each signature that this process has loaded.
addresses: dict[str, int] = {}


class TargetError(RuntimeError):
    """No kernel can run, since the CPU, the install and the chosen target do not go together."""


@functools.cache
def check_target() -> None:
    """Raise `TargetError` if the install lacks the chosen target, or if this CPU cannot run it."""
    installed = cpu.installed_targets()
    if cpu.TARGET not in cpu.usable_targets():
        raise TargetError(f"FLEETMEANS_TARGET is {cpu.TARGET.name!r}, which this CPU cannot run.")
    if cpu.TARGET not in installed:
        names = ", ".join(target.name for target in installed)
        is_named = os.environ.get("FLEETMEANS_TARGET")
        lack = "FLEETMEANS_TARGET names another" if is_named else "this CPU cannot run that"
        raise TargetError(f"fleetmeans was built for {names}, but {lack}. {_HOW_TO_REBUILD}")


class Compiled:
    """A function that has machine code for each signature that it is called with."""

    #: Whether the code takes its arguments as a C function does, and not from a job's frame.
    c_calling = False

    def __init__(self, function: Function) -> None:
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        self.function = function
        self.name = f"{function.__module__}.{function.__name__}".removeprefix(f"{library.PACKAGE}.")

    def _load(self, signature: str) -> int:
        """Return the address of a signature's code, which only an editable install compiles."""
        check_target()
        if library.LIBRARY is None:
            from fleetmeans_kernels.compiler import on_demand

            return on_demand.load(self, signature)
        address = library.address_of_symbol(library.kernel_symbol(cpu.TARGET.name, signature))
        if address is None:
            raise RuntimeError(f"fleetmeans has a bug: its library lacks the kernel {signature}.")
        return address

    def address_for(self, types: str) -> int:
        """Return the address of the code for the argument `types`, such as "int, float32[2]"."""
        signature = signatures.serving(f"{self.name}({types})", self.function)
        if signature not in addresses:
            addresses[signature] = self._load(signature)
        return addresses[signature]


class c_function(Compiled):
    """A function that takes and returns int64 as C would, and is called with the GIL held.

    A parameter that is annotated as `object` gets that object's address.
    """

    c_calling = True

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._kinds = [
            ctypes.py_object if kind is object else ctypes.c_int64
            for name, kind in function.__annotations__.items()
            if name != "return"
        ]
        #: Calls the compiled function from Python.
        self.call: Function = self._first_call
        #: The address of the code, or zero until `address` has been called.
        self.loaded = 0

    def address(self) -> int:
        """Return the address of the function's code, which is loaded the first time."""
        if not self.loaded:
            self.loaded = self.address_for(", ".join(["int"] * len(self._kinds)))
        return self.loaded

    def _first_call(self, *args: Any) -> int:
        """Load the code, replace `call` by a direct call to it, and make that call."""
        self.call = ctypes.PYFUNCTYPE(ctypes.c_int64, *self._kinds)(self.address())
        return self.call(*args)
