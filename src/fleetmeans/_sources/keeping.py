"""Reading a source once, into one matrix in memory or in a temporary file."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fleetmeans._sources.pieces import CheckedPieces, Piece
from fleetmeans._sources.spool import Spool, check_disk_room
from fleetmeans.engine import tuning
from fleetmeans.engine.data.matrices import Matrix, index_type
from fleetmeans.engine.runtime.memory import available_bytes
from fleetmeans_kernels.runtime.jit import Array


class NoRoomError(OSError):
    """The rows of a source fit neither in the memory that they may take nor in a temporary file."""


@contextlib.contextmanager
def _as_no_room() -> Iterator[None]:
    """Within the `with`, turn any failure of a temporary file into a `NoRoomError`."""
    try:
        yield
    except OSError as error:
        raise NoRoomError(
            f"The rows of X are too large to be kept in memory, and a temporary file in "
            f"{tempfile.tempdir} has no room for them ({error}). Set TMPDIR to a folder with more "
            "room, or train on a sample with max_samples."
        ) from None


class KeptRows(NamedTuple):
    """All rows of a source."""

    matrix: Matrix
    nbytes: int
    in_file: bool


def _arrays_of(matrix: Matrix) -> list[Array]:
    """Return a dense matrix alone, or a CSR matrix's values, columns and rows' lengths."""
    if not sparse.issparse(matrix):
        return [matrix]
    entries = matrix.indptr[-1]
    index = index_type(matrix.shape[1])
    columns = matrix.indices[:entries].astype(index, copy=False)
    return [matrix.data[:entries], columns, np.diff(matrix.indptr).astype(index_type(entries))]


def _joined(spools: list[Spool], d: int) -> Matrix:
    """Return the matrix of d columns whose `_arrays_of` are in some spools."""
    if len(spools) == 1:
        return spools[0].array().reshape(-1, d)
    values, columns, lengths = spools
    index = index_type(max(values.size, lengths.size, d))  # SciPy wants one type for both arrays
    columns.widen(index)
    starts = np.zeros(lengths.size + 1, index)
    np.cumsum(lengths.array(), out=starts[1:])
    return sparse.csr_array((values.array(), columns.array(), starts), (lengths.size, d))


def keep_rows(pieces: Iterable[Piece], rows: int | None, max_memory: int | None) -> KeptRows:
    """Read some pieces, at least one, and return them as one matrix. Raises `NoRoomError`.

    The matrix is in memory if it takes at most `max_memory` bytes, and otherwise in a file. `rows`
    is the number of rows in all dense pieces, if that is known. The place is then chosen at once.
    """
    if max_memory is None:
        max_memory = min(tuning.LEAST_BUDGET, available_bytes() // 2)
    spools = list[Spool]()
    in_file = False
    try:
        for matrix, origin in pieces:
            n, d = matrix.shape
            arrays = _arrays_of(matrix)
            spools = spools or [Spool(expected=(rows or 0) * d) for _ in arrays]
            nbytes = sum(map(Spool.bytes_with, spools, arrays))
            foreseen = nbytes if rows is None else rows * (matrix.nbytes // n)
            with _as_no_room():
                if foreseen > max_memory and not in_file:
                    check_disk_room(foreseen)
                    in_file = True
                for spool in spools:
                    if in_file:
                        spool.move_to_file()
                    spool.append(arrays.pop(0))
            del matrix, origin  # which may hold a data frame
        with _as_no_room():
            return KeptRows(_joined(spools, d), nbytes, in_file)
    finally:
        for spool in spools:
            spool.close()


def keep_source(model: Any, source: Any, reset: bool) -> Matrix:
    """Return all rows of a source as one matrix, outside a fit. Raises `NoRoomError`.

    They must have the columns of `model`, unless with `reset` their own are written to it.
    """
    pieces = CheckedPieces(model, source, reset)
    return keep_rows(pieces, pieces.rows, getattr(model, "max_memory", None)).matrix
