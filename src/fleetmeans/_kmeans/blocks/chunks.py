"""KMeans on a source that there is no room to keep: each pass reads the source again."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fleetmeans._common.inputs import as_dataset
from fleetmeans._kmeans.blocks.checks import check_blocks, check_options
from fleetmeans._kmeans.training import pieces_for_fit
from fleetmeans._sources.pieces import as_row_weights, weights_of_rows
from fleetmeans.engine.data.metric import METRICS
from fleetmeans.engine.distributed.coordinator import add, merge_summaries, summarize
from fleetmeans.engine.distributed.fit import fit_blocks
from fleetmeans.engine.distributed.worker import Block, RowNumbers
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.lloyd import Run
from fleetmeans.engine.observer import Observer
from fleetmeans.engine.runtime.team import Team


class _Blocks:
    """The engine's `Block` for each piece, which labels and sums its rows, and keeps their labels.

    A block has its rows only while a method of it runs.
    """

    def __init__(self, model: Any, source: Any, sample_weight: Any) -> None:
        self._model = model
        self._pieces = pieces_for_fit(model, source)
        self._weights = as_row_weights(sample_weight)
        self.blocks = list[Block]()
        #: The rows of all pieces.
        self.n = 0
        #: The types of centers that the pieces call for.
        self.dtypes = set[np.dtype[Any]]()

    def _results(self, method: str, args: tuple[Any, ...]) -> Iterator[Any]:
        """Read the source, and yield `method(*args)` of each block, made on the first read."""
        model = self._model
        index = 0
        n = 0
        for matrix, origin in self._pieces:  # `enumerate` would hold one while the next is loaded
            weights = weights_of_rows(self._weights, n, matrix.shape[0])
            # It gets no budget, since nothing packed is kept.
            data = as_dataset(matrix, weights, model.n_threads, model.metric, 0, origin)
            if index == len(self.blocks):
                # "lloyd" scans without bounds, which would not outlast this read.
                self.blocks.append(Block(data, RowNumbers({index: data.n}), "lloyd"))
                self.dtypes.add(data.dtype)
            with self.blocks[index].holding(data) as block:
                result = getattr(block, method)(*args)
            index += 1  # noqa: SIM113
            n += data.n
            del matrix, origin, data
            yield result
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
    check_options(model, "a source that there is no room to keep")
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
