"""An array that grows at its end, in memory or in a temporary file."""

import contextlib
import errno
import io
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


def check_disk_room(nbytes: int) -> None:
    """Raise `OSError` if this many more bytes would all but fill the disk of temporary files."""
    disk = shutil.disk_usage(tempfile.gettempdir())
    if nbytes > disk.free - min(SPARE_SHARE * disk.total, SPARE_BYTES):
        raise OSError(errno.ENOSPC, f"Only {disk.free / 1e6:,.0f} MB are free")


class Spool:
    """Values one after another, in the type that NumPy would give their concatenation.

    Its file has no name, so no other user can open it, and the system frees it when the process
    ends, however that happens. Any method may raise `OSError` if the file has no room.
    """

    def __init__(self, dtype: Any = bool, in_file: bool = False) -> None:
        self._dtype = np.dtype(dtype)
        self._in_file = in_file
        self._stream: IO[bytes] = tempfile.TemporaryFile() if in_file else io.BytesIO()  # noqa: SIM115
        self.size = 0

    def bytes_with(self, values: Array) -> int:
        """Return the bytes that the spool would take after `append(values)`."""
        return (self.size + values.size) * np.promote_types(self._dtype, values.dtype).itemsize

    def append(self, values: Array) -> None:
        """Add a copy of some values. If their type is wider, all earlier ones are widened."""
        self.widen(values.dtype)
        ordered = np.ascontiguousarray(values, self._dtype)
        if self._in_file:
            check_disk_room(ordered.nbytes)
        self._stream.write(ordered.reshape(-1).data)
        self.size += ordered.size

    def widen(self, dtype: Any) -> None:
        """Give the values a type that also holds those of `dtype`."""
        wider = np.promote_types(self._dtype, dtype)
        if wider != self._dtype:
            self._rewrite(wider, self._in_file)

    def move_to_file(self) -> None:
        """Keep the values in a temporary file from now on."""
        if not self._in_file:
            self._rewrite(self._dtype, in_file=True)

    def _rewrite(self, dtype: np.dtype[Any], in_file: bool) -> None:
        """Copy the values into a new stream, as `dtype`, and free the old one."""
        values = self.array()
        self.close()
        Spool.__init__(self, dtype, in_file)
        for first in range(0, len(values), tuning.SLAB_VALUES):
            self.append(values[first : first + tuning.SLAB_VALUES])

    def array(self) -> Array:
        """Return the values without copying them. The array stays valid after `close`."""
        if not self.size:
            return np.empty(0, self._dtype)
        if isinstance(self._stream, io.BytesIO):
            return np.frombuffer(self._stream.getbuffer(), self._dtype)
        self._stream.flush()
        mapped = mmap.mmap(self._stream.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, self._dtype)

    def close(self) -> None:
        """Close the file, if there is one. It is freed with the last array that maps it."""
        if self._in_file:
            with contextlib.suppress(OSError):  # values that had no room are not wanted now
                self._stream.close()
