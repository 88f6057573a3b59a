"""Reading any source as *pieces*: matrices of consecutive rows, all with the same columns."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from fleetmeans._common import inputs
from fleetmeans._common.progress import Bar
from fleetmeans._common.sources import ONE_SHOT, has_rows
from fleetmeans._common.tables import as_numbers
from fleetmeans._sources.parquet import Batch, Parquet
from fleetmeans.engine.data.checks import Origin
from fleetmeans.engine.data.matrices import Matrix, row_hashes
from fleetmeans_kernels.runtime.jit import Array

CHANGED = "X gave other rows when it was read again. A source must give the same chunks, in order."
#: The evenly spaced rows of a piece that are hashed, to notice a source that has changed.
HASHED_ROWS = 16
_END = object()


class Piece(NamedTuple):
    """Some consecutive rows of a source, at least one. Their values have not been checked."""

    matrix: Matrix
    origin: Origin  # what messages call them


def known_rows(source: Any) -> int | None:
    """Return the number of rows in a source, or None if only reading it can tell."""
    return source.n_rows if isinstance(source, Parquet) else None


def batch_as_piece(model: Any, source: Parquet, batch: Batch, reset: bool) -> Piece:
    """Return a batch of Parquet rows as a piece. `reset` is as in `read_pieces`."""
    header = source._columns.header
    try:
        if header is None:
            matrix = inputs.model_matrix(model, batch.matrix, reset)
            return Piece(matrix, Origin(batch.path))
        validate_data(model, header, reset=reset, skip_check_array=True)
    except ValueError as error:
        raise ValueError(f"{batch.path}: {error}") from None
    return Piece(batch.matrix, Origin(batch.path, lambda: header.column_names))


def _chunk_pieces(model: Any, source: Any, reset: bool) -> Iterator[Piece]:
    """Yield each chunk that has rows as a piece, and hold none while the next is loaded."""
    chunks = iter(source)
    was_sparse = None
    for number in itertools.count():  # `enumerate` would hold a chunk
        chunk = next(chunks, _END)
        if chunk is _END:
            return
        inputs.refuse_dask("A source of chunks", chunk)
        if has_rows(chunk):
            try:
                matrix = inputs.model_matrix(model, chunk, reset and was_sparse is None)
            except ValueError as error:
                raise ValueError(f"Chunk {number}: {error}") from None
            if was_sparse not in (None, sparse.issparse(matrix)):
                raise ValueError(f"Chunk {number}: the chunks must be all dense or all sparse.")
            was_sparse = sparse.issparse(matrix)
            yield Piece(matrix, inputs.origin_of(chunk, f"chunk {number} of X"))
            del matrix
        del chunk


def read_pieces(model: Any, source: Any, reset: bool) -> Iterator[Piece]:
    """Yield the rows of a source, piece by piece. They must have the columns of `model`.

    With `reset`, as for a fit, the first piece's columns are written to the model.
    """
    if not isinstance(source, Parquet):
        yield from _chunk_pieces(model, source, reset)
        return
    for batch in source._batches(source._files, n_threads=model.n_threads):
        yield batch_as_piece(model, source, batch, reset)
        reset = False
        del batch


def with_progress(
    pieces: Iterable[Piece], stage: str, rows: int | None, shown: bool
) -> Iterator[Piece]:
    """Yield some pieces of `rows` rows in all, while a bar counts them if it is `shown`."""
    with Bar(shown) as bar:
        bar.stage(stage, rows)
        for piece in pieces:
            yield piece
            bar.advance(piece.matrix.shape[0])
            del piece


def as_row_weights(sample_weight: Any) -> Any:
    """Return the weights for all rows of a source as None, one number or an array."""
    inputs.refuse_dask("A source", sample_weight)
    return as_numbers(sample_weight, "sample_weight") if np.ndim(sample_weight) else sample_weight


def weights_of_rows(weights: Any, first: int, n: int) -> Array | None:
    """Return the checked weights of n rows from the row `first` on, or None if all are one.

    `weights` is the result of `as_row_weights`. Those of some rows may all be zero.
    """
    if np.ndim(weights) == 0:
        return inputs.as_weights(weights, n, whole=False)
    if len(weights) < first + n:
        raise ValueError(f"X has more rows than the {len(weights)} of sample_weight.")
    return inputs.as_weights(weights[first : first + n], n, whole=False)


def _fingerprint(matrix: Matrix) -> tuple[Any, ...]:
    """Return what all but certainly differs for another piece, or for the same rows shuffled."""
    n = matrix.shape[0]
    rows = np.arange(HASHED_ROWS) * (n - 1) // (HASHED_ROWS - 1)
    return matrix.shape, matrix.size, row_hashes(matrix[rows]).tobytes()


class CheckedPieces:
    """The pieces of a source, with checked values. Each loop over them reads the source.

    With `reset`, as for a fit, the first read writes their columns to the `model`, and refuses them
    if they are its start's `start_names` in another order. A later read refuses other rows.
    """

    def __init__(self, model: Any, source: Any, reset: bool, start_names: Any = None) -> None:
        if isinstance(source, Iterator):
            raise ValueError(ONE_SHOT)
        self._model = model
        self._source = source
        self._reset = reset
        self._start_names = start_names
        #: Of each piece, once a read has come to its end.
        self._fingerprints: list[tuple[Any, ...]] = []
        #: The number of rows, or None until that is known.
        self.rows = known_rows(source)

    def __iter__(self) -> Iterator[Piece]:
        model = self._model
        expected = self._fingerprints
        found = list[tuple[Any, ...]]()
        rows = 0
        for piece in read_pieces(model, self._source, reset=self._reset and not expected):
            inputs.check_values(piece.matrix, model.n_threads, piece.origin)
            if not found:
                inputs.check_start_columns(self._start_names, piece.origin)
            found.append(_fingerprint(piece.matrix))
            if expected and expected[len(found) - 1 : len(found)] != found[-1:]:
                raise ValueError(f"{CHANGED} It first differs in: {piece.origin.name}.")
            rows += piece.matrix.shape[0]
            yield piece
            del piece
        if len(found) < len(expected):
            raise ValueError(CHANGED)
        if not found:
            raise ValueError("X has no rows.")
        self._fingerprints = found
        self.rows = rows
