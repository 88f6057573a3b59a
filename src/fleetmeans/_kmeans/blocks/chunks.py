"""KMeans on a source of chunks: each pass of the engine over its blocks reads the source again."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fleetmeans._common.inputs import as_dataset, as_weights, model_matrix, origin_of, refuse_dask
from fleetmeans._common.sources import ONE_SHOT, has_rows
from fleetmeans._common.tables import as_numbers
from fleetmeans._kmeans.blocks.checks import check_blocks, check_options
from fleetmeans.engine.data.checks import Origin
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, row_hashes
from fleetmeans.engine.data.metric import METRICS
from fleetmeans.engine.distributed.coordinator import add, fit_blocks, merge_summaries, summarize
from fleetmeans.engine.distributed.worker import Block
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.lloyd import Run
from fleetmeans.engine.observer import Observer
from fleetmeans.engine.runtime.team import Team

CHANGED = "X gave other rows when it was read again. A source must give the same chunks, in order."
#: The evenly spaced rows of a chunk that are hashed, to notice a source that has changed.
HASHED_ROWS = 16
_END = object()


def matrices(model: Any, source: Any, reset: bool) -> Iterator[tuple[Matrix, Origin]]:
    """Yield each chunk that has rows as a matrix, with what messages call it.

    With `reset`, the first one's columns are written to `model`. All others must have those.
    """
    chunks = iter(source)
    for number in itertools.count():  # `enumerate` would hold a chunk while the next is loaded
        chunk = next(chunks, _END)
        if chunk is _END:
            return
        refuse_dask("A source of chunks", chunk)
        if has_rows(chunk):
            try:
                matrix = model_matrix(model, chunk, reset)
            except ValueError as error:
                raise ValueError(f"Chunk {number}: {error}") from None
            reset = False
            yield matrix, origin_of(chunk, f"chunk {number} of X")
            del matrix
        del chunk


def _fingerprint(matrix: Matrix) -> tuple[Any, ...]:
    """Return what all but certainly differs for another chunk, or for the same rows shuffled."""
    n = matrix.shape[0]
    rows = np.arange(HASHED_ROWS) * (n - 1) // (HASHED_ROWS - 1)
    return matrix.shape, matrix.size, row_hashes(matrix[rows]).tobytes()


class _Blocks:
    """The engine's `Block` for each chunk, which labels and sums its rows, and keeps their labels.

    A block has its rows only while a method of it runs.
    """

    def __init__(self, model: Any, source: Any, sample_weight: Any) -> None:
        self._model = model
        self._source = source
        self.blocks = list[Block]()
        #: None, one number for all rows, or an array with a number for each row of all chunks.
        self._weights = sample_weight
        if np.ndim(sample_weight):
            self._weights = as_numbers(sample_weight, "sample_weight")
        self._fingerprints: list[tuple[Any, ...]] = []
        #: The rows of all chunks.
        self.n = 0
        #: The types of centers that the chunks call for.
        self.dtypes = set[np.dtype[Any]]()

    def _dataset(self, matrix: Matrix, first: int, origin: Origin) -> Dataset:
        """Return the dataset for a chunk whose first row has the index `first` among all rows."""
        model = self._model
        n = matrix.shape[0]
        weights = self._weights
        if np.ndim(weights):
            weights = weights[first : first + n]
            if len(weights) < n:
                raise ValueError(f"X has more rows than the {len(self._weights)} of sample_weight.")
        # One chunk's weights may all be zero. It gets no budget, since nothing packed is kept.
        weights = as_weights(weights, n, whole=False)
        return as_dataset(matrix, weights, model.n_threads, model.metric, budget=0, origin=origin)

    def _results(self, method: str, args: tuple[Any, ...]) -> Iterator[Any]:
        """Read the source, and yield `method(*args)` of each block, made on the first read."""
        is_first = not self.blocks
        index = 0
        n = 0
        for matrix, origin in matrices(self._model, self._source, reset=is_first):
            data = self._dataset(matrix, n, origin)
            if is_first:
                # "lloyd" scans without bounds, which would not outlast this read.
                self.blocks.append(Block(data, index, "lloyd"))
                self._fingerprints.append(_fingerprint(matrix))
                self.dtypes.add(data.dtype)
            elif self._fingerprints[index : index + 1] != [_fingerprint(matrix)]:
                raise ValueError(CHANGED)
            with self.blocks[index].holding(data) as block:
                result = getattr(block, method)(*args)
            index += 1
            n += data.n
            del matrix, data
            yield result
        if not index or index < len(self.blocks):
            raise ValueError("X has no rows." if is_first else CHANGED)
        if np.ndim(self._weights) and len(self._weights) != n:
            raise ValueError(f"sample_weight.shape == {self._weights.shape}, expected {(n,)}.")
        self.n = n

    def merged(self, merge: Callable[..., Any], method: str, *args: Any) -> Any:
        """Call `method(*args)` on each block, and return the results combined by `merge`."""
        return functools.reduce(merge, self._results(method, args))


def fit(
    model: Any, source: Any, sample_weight: Any, settings: Settings, observer: Observer
) -> tuple[Run, float]:
    """Return the best run for the draft of a `KMeans`, and the inertia of the zero rows."""
    if isinstance(source, Iterator):
        raise ValueError(ONE_SHOT)
    refuse_dask("A source of chunks", sample_weight)
    check_options(model, "a source of chunks")
    blocks = _Blocks(model, source, sample_weight)
    # The first read, for the rows' count, mean, spread and range. `whole` is what the driver needs.
    summary = blocks.merged(merge_summaries, "summary")
    check_blocks(summary, settings.k)
    dtype = np.result_type(*blocks.dtypes)
    metric = METRICS[model.metric]
    whole = summarize(summary, blocks.n, dtype, metric, Team(model.n_threads))
    best = fit_blocks(blocks, whole, settings, observer)
    # If an earlier restart was the best, the blocks have other labels by now.
    if not all(block.has_labels(best.centers) for block in blocks.blocks):
        # "finish" labels each block's rows by these centers. Its summed results are not needed.
        blocks.merged(add, "finish", best.centers)
    labels = np.concatenate([block.labels for block in blocks.blocks])
    return best._replace(labels=labels), whole.idle_inertia
