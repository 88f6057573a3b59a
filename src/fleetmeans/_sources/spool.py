"""An array that grows at its end, in memory or in a temporary file."""

import contextlib
import errno
import mmap
import shutil
import tempfile
from typing import IO, Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans_kernels.runtime.jit import Array

#: The share of a disk that a spool leaves free for others,
SPARE_SHARE = 0.05
#: but at most this many bytes.
SPARE_BYTES = 1_000_000_000
#: The factor by which a spool in memory grows, at least.
GROWTH = 1.125


def check_disk_room(nbytes: int) -> None:
    """Raise `OSError` if this many more bytes would all but fill the disk of temporary files."""
    disk = shutil.disk_usage(tempfile.gettempdir())
    if nbytes > disk.free - min(SPARE_SHARE * disk.total, SPARE_BYTES):
        raise OSError(errno.ENOSPC, f"Only {disk.free / 1e6:,.0f} MB are free")


class Spool:
    """Values one after another, in the type that NumPy would give their concatenation.

    Its file has no name, so no other user can open it, and the system frees it when the process
    ends, however that happens. Any method may raise `OSError` if the file has no room.

    In memory, room for the `expected` number of values is taken at once. It then lies in large
    pages, which are quicker to fill.
    """

    def __init__(self, dtype: Any = bool, in_file: bool = False, expected: int = 0) -> None:
        self._dtype = np.dtype(dtype)
        self._expected = expected
        self._file: IO[bytes] | None = tempfile.TemporaryFile() if in_file else None  # noqa: SIM115
        self._memory = np.empty(0, dtype)
        self.size = 0

    def bytes_with(self, values: Array) -> int:
        """Return the bytes that the spool would take after `append(values)`."""
        return (self.size + values.size) * np.promote_types(self._dtype, values.dtype).itemsize

    def append(self, values: Array) -> None:
        """Add a copy of some values. If their type is wider, all earlier ones are widened."""
        self.widen(values.dtype)
        flat = np.ascontiguousarray(values, self._dtype).reshape(-1)
        end = self.size + flat.size
        if self._file:
            check_disk_room(flat.nbytes)
            self._file.write(flat.data)
        else:
            self._make_room(end)
            self._memory[self.size : end] = flat
        self.size = end

    def _make_room(self, size: int) -> None:
        """Let the memory hold `size` values."""
        if not self.size:
            self._memory = np.empty(max(size, self._expected), self._dtype)
        elif size > len(self._memory):  # in place, since a copy would take twice the memory
            self._memory.resize(max(size, int(GROWTH * len(self._memory))), refcheck=False)

    def widen(self, dtype: Any) -> None:
        """Give the values a type that also holds those of `dtype`."""
        wider = np.promote_types(self._dtype, dtype)
        if wider != self._dtype:
            self._rewrite(wider, in_file=self._file is not None)

    def move_to_file(self) -> None:
        """Keep the values in a temporary file from now on."""
        if not self._file:
            self._rewrite(self._dtype, in_file=True)

    def _rewrite(self, dtype: np.dtype[Any], in_file: bool) -> None:
        """Copy the values to new memory or a new file, as `dtype`, and free their old place."""
        values = self.array()
        self.close()
        Spool.__init__(self, dtype, in_file, max(self._expected, len(values)))
        for first in range(0, len(values), tuning.SLAB_VALUES):
            self.append(values[first : first + tuning.SLAB_VALUES])

    def array(self) -> Array:
        """Return the values without copying them. They outlast `close`, but not an `append`."""
        if not self._file or not self.size:
            return self._memory[: self.size]
        self._file.flush()
        mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, self._dtype)

    def close(self) -> None:
        """Close the file, if there is one. It is freed with the last array that maps it."""
        if self._file:
            with contextlib.suppress(OSError):  # values that had no room are not wanted now
                self._file.close()
