"""The centers of a sparse stream as they were after one of its steps.

The next step writes into the same table, since a copy would cost more than the step. But a model
must stay as it was if that step is interrupted, and so must a shallow copy of the model. So a step
hands the values that it writes over, as an `Undo`, to the `RunningSums` from before it.
"""

import threading
from typing import Any

import numpy as np

from fleetmeans.engine.data.growing_table import GrowingCenters
from fleetmeans.engine.data.matrices import Matrix, scale_rows
from fleetmeans.engine.data.term_table import with_exact_fills
from fleetmeans.engine.runtime.buffers import aligned_empty
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.sparse_running import Undo, undo_pull


class RunningSums:
    """Sparse centers that never change, each as its stored values times a factor.

    Parameters
    ----------
    source : CSR matrix or GrowingCenters
        The values. Whoever writes into such a table holds the `lock`, and has first called `detach`
        or set `undo`.
    factors : array of shape (k,)
        What each center's values are multiplied by.
    dtype : dtype
        The type of the centers that users see.
    largest : float
        The size of the rows' largest value, if that is known.
    lock : lock, optional
        The one that is held while the table is written to.
    """

    def __init__(
        self,
        source: "Matrix | GrowingCenters",
        factors: Array,
        dtype: Any,
        largest: float = 0.0,
        lock: Any = None,
    ) -> None:
        self.shape = source.shape
        self.dtype = np.dtype(dtype)
        self.factors = factors
        #: The values that the next step has written over in the table, if it has run.
        self.undo: Undo | None = None
        self._source = source
        self.largest = largest
        self._lock = lock or threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle or copy the values alone, without the table, the `undo` and the lock."""
        return RunningSums, (self.values(), self.factors, self.dtype, self.largest)

    def as_dict(self) -> dict[str, Any]:
        """Return the plain data that a pickle or a file stores."""
        return {"values": self.values(), "factors": self.factors, "largest": self.largest}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], dtype: Any) -> "RunningSums":
        """Return the sums that `as_dict` has described, for centers of the type `dtype`."""
        return cls(stored["values"], stored["factors"], dtype, stored["largest"])

    def values(self) -> Matrix:
        """Return the stored values as float64 CSR, without factors and with any `undo` applied."""
        with self._lock:
            if not isinstance(self._source, GrowingCenters):
                return self._source
            stored = self._source.form.values
            if self.undo is not None:
                stored = aligned_empty(stored.shape, stored.dtype)
                stored[:] = self._source.form.values
                undo_pull(self.undo, stored)
            return self._source.without_factors(stored)

    def is_in(self, table: GrowingCenters) -> bool:
        """Tell whether the values are still read from this `table`."""
        return self._source is table

    def detach(self) -> None:
        """Take a copy of the values, so that the table may change at will."""
        self._source = self.values()
        self.undo = None

    def means(self) -> Matrix:
        """Return the centers as float64 CSR: the values times the factors.

        If `largest` is so huge that it stands for missing data, `with_exact_fills` sets to it the
        values that equal it in size but for rounding.
        """
        return with_exact_fills(scale_rows(self.values(), self.factors), self.largest)

    def export(self) -> Matrix:
        """Return the centers as users see them: CSR of the type `dtype`."""
        return self.means().astype(self.dtype, copy=False)


def means_of(start: "Matrix | RunningSums") -> Matrix:
    """Return the centers that a stream starts from, in float64."""
    return start.means() if isinstance(start, RunningSums) else start.astype(np.float64, copy=False)
