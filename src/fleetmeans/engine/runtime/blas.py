"""Keeping the threads of NumPy's and SciPy's BLAS out of the way of ours.

After a call, OpenBLAS's threads spin for about a tenth of a second, on cores that kernels need.
"""

import contextlib
import os
import threading
from collections.abc import Iterator

from fleetmeans.engine import tuning
from fleetmeans.engine.runtime.pools import pools_of

#: The limit is the whole process's. Two threads that set it together could leave it set for good.
_lock = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@contextlib.contextmanager
def limit_blas_threads_for(d: int) -> Iterator[None]:
    """Keep BLAS to one thread within the block, if that is better for matrices of d by d."""
    if d not in tuning.ONE_BLAS_THREAD_FEATURES:
        yield
        return
    with _lock, pools_of("blas").limit(limits=1):
        yield
