"""The thread pools of other libraries in this process."""

import functools

import scipy.linalg  # noqa: F401 (so that SciPy's own BLAS is loaded before the search)
from threadpoolctl import ThreadpoolController


@functools.cache
def _all_pools() -> ThreadpoolController:
    """Search the loaded libraries for thread pools, which takes milliseconds."""
    return ThreadpoolController()


@functools.cache
def pools_of(api: str) -> ThreadpoolController:
    """Return threadpoolctl's view of the loaded libraries of one kind: "openmp" or "blas"."""
    return _all_pools().select(user_api=api)
