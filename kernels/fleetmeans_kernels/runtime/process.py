"""What the kernels must be told about the Python that runs them.

Their machine code names nothing of Python, so one build serves every version of it, with or
without the GIL. It reads the int64 *process words* instead, which are filled here.
"""

import ctypes
import sys

import numpy as np

#: The name of the process words in machine code.
WORDS_SYMBOL = "fleetmeans_process"
#: The functions of Python's C API that kernels call.
_PYTHON_FUNCTIONS = (
    "PyErr_CheckSignals",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyFloat_AsDouble",
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyLong_AsLongLong",
    "PyObject_IsTrue",
    "PyThread_acquire_lock_timed",
    "PyThread_allocate_lock",
    "PyThread_release_lock",
    "PyThread_start_new_thread",
    "PyTuple_GetItem",
    "PyTuple_Size",
    "PyType_IsSubtype",
    "Py_FatalError",
)
#: The functions whose addresses are the first words. The last is the system's own.
FUNCTIONS = (*_PYTHON_FUNCTIONS, "sched_yield")
#: The offset of the word with the bytes in the header that every Python object starts with.
HEADER_BYTES = len(FUNCTIONS)


def _words() -> list[int | None]:
    """Return the process words."""
    functions = [ctypes.pythonapi[name] for name in _PYTHON_FUNCTIONS]
    if sys.platform == "win32":
        functions.append(ctypes.windll.kernel32.SwitchToThread)
    else:
        functions.append(ctypes.CDLL(None).sched_yield)
    addresses = [ctypes.cast(function, ctypes.c_void_p).value for function in functions]
    return [*addresses, object.__basicsize__]


WORDS = np.array(_words(), np.int64)
