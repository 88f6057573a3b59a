"""KMeans on a Dask array: the plumbing between the engine's blocks and dask.distributed."""

import contextlib
import functools
import itertools
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import dask.array as da
import distributed
import numpy as np

from fleetmeans._common.inputs import as_dataset, as_matrix, as_weights
from fleetmeans._kmeans.blocks.checks import check_blocks, check_options
from fleetmeans._kmeans.blocks.dask_arrays import row_weights
from fleetmeans.engine import tuning
from fleetmeans.engine.data.metric import METRICS
from fleetmeans.engine.distributed.coordinator import fit_blocks, merge_summaries, summarize
from fleetmeans.engine.distributed.worker import Block
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.lloyd import Run
from fleetmeans.engine.observer import Observer
from fleetmeans.engine.runtime.team import Team

#: The most results that one task merges, or that the client gathers.
FAN_IN = 16
#: Bytes that a block holds for each row, besides the row and its budget.
ROW_BYTES = 32

#: On a worker: the blocks of each running fit that it keeps ready, by the fit's token and the
#: block's index, each with the bytes that it holds.
_MEMORY: dict[tuple[str, int], tuple[Block, int]] = {}
#: On a worker: the last fits that have ended. After an error, some of their tasks may still run.
_ENDED: deque[str] = deque(maxlen=256)


class _Job(NamedTuple):
    """What every task of one fit must know."""

    token: str  # tells the fit from all others
    metric: str
    algorithm: str
    n_threads: int
    row_budget: float | None  # bytes for each row, if the user has set `max_memory`


def _has_room(size: int) -> bool:
    """Tell whether this worker may keep `size` more bytes, which Dask can then no longer spill."""
    try:
        limit = distributed.get_worker().memory_manager.memory_limit
    except ValueError:  # not on a worker
        return True
    kept = sum(held for _, held in list(_MEMORY.values()))
    return not limit or kept + size <= tuning.WORKER_SHARE * limit


def _call(
    job: _Job, index: int, rows: Any, weights: Any, method: str, args: tuple[Any, ...]
) -> Any:
    """On a worker, return `method(*args)` of the block with this `index`.

    The `Block`, which labels and sums its rows, is made of `rows` and `weights` unless it was kept.
    It is kept if there is room.
    """
    # Taken out while in use, so that a repeat of this task never shares it.
    block, size = _MEMORY.pop((job.token, index), (None, 0))
    if block is None:
        matrix = as_matrix(rows)
        weights = as_weights(weights, matrix.shape[0], whole=False)
        data = as_dataset(matrix, weights, job.n_threads, job.metric, budget=0)
        # For packed rows and bounds: by default, half of the rows' own bytes.
        budget = data.layout.nbytes // 2 if job.row_budget is None else int(job.row_budget * data.n)
        size = data.layout.nbytes + budget + ROW_BYTES * data.n
        if _has_room(size):
            data.budget = budget
            block = Block(data, index, job.algorithm)
        else:  # a block that cannot be kept gains nothing from packed rows or from bounds
            block = Block(data, index, "lloyd")
    result = getattr(block, method)(*args)
    if _has_room(size):
        _MEMORY[job.token, index] = block, size
    if job.token in _ENDED:
        _MEMORY.pop((job.token, index), None)
    return result


def _forget(token: str) -> None:
    """On a worker, free the blocks of a fit that has ended."""
    _ENDED.append(token)
    for key in list(_MEMORY):
        if key[0] == token:
            _MEMORY.pop(key, None)


def _carry(value: Any) -> Any:
    """Return `value`. As a task, this brings it to the workers."""
    return value


@contextlib.contextmanager
def _client() -> Iterator[distributed.Client]:
    """Yield the running client. A task that fits gives up its thread, which the blocks may need."""
    try:
        in_task = distributed.get_worker().get_current_task() is not None
    except (ValueError, AttributeError):
        in_task = False
    if in_task:
        with distributed.worker_client() as client:
            yield client
        return
    try:
        client = distributed.get_client()
    except ValueError:
        raise ValueError(
            "Fitting a Dask array needs a running `dask.distributed.Client`."
        ) from None
    yield client


class _Blocks:
    """The blocks of one fit, held by the workers. As a context manager, it frees them."""

    def __init__(
        self, client: distributed.Client, job: _Job, X: da.Array, sample_weight: Any
    ) -> None:
        self._client = client
        self._job = job
        arrays = [X] if sample_weight is None else [X, row_weights(X, sample_weight)]
        # Together, since they may share steps such as a mask.
        blocks = [array.to_delayed(optimize_graph=False).ravel().tolist() for array in arrays]
        futures = client.compute([*itertools.chain(*blocks)], optimize_graph=False)
        count = X.numblocks[0]
        self._rows = futures[:count]
        self._weights = futures[count:] or [None] * count
        distributed.wait(futures)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The scheduler hears that these are free before it gets the user's next graph.
        self._rows = []
        self._weights = []
        self._client.run(_forget, self._job.token, on_error="ignore")

    def _submit(self, method: str, args: tuple[Any, ...]) -> list[Any]:
        """Start `method(*args)` on each block, where its rows are, and return the futures."""
        # As a task's result, and unlike scattered data, the arguments outlive a worker.
        carried = self._client.submit(functools.partial(_carry, args), pure=False)
        homes = self._client.who_has(self._rows)
        submit = functools.partial(self._client.submit, _call, self._job, pure=False)
        futures = []
        for index, (rows, weights) in enumerate(zip(self._rows, self._weights, strict=True)):
            # Always the same one of the workers that have the rows, since it keeps the block.
            home = sorted(homes[rows.key])[:1]
            placement = {"workers": home or None, "allow_other_workers": bool(home)}
            futures.append(submit(index, rows, weights, method, carried, **placement))
        return futures

    def merged(self, merge: Callable[..., Any], method: str, *args: Any) -> Any:
        """Call `method(*args)` on each block, and return the results combined by `merge`."""
        futures = self._submit(method, args)
        while len(futures) > FAN_IN:
            futures = [
                self._client.submit(merge, *futures[at : at + FAN_IN], pure=False)
                for at in range(0, len(futures), FAN_IN)
            ]
        return merge(*self._client.gather(futures))


def fit(
    model: Any, X: da.Array, sample_weight: Any, settings: Settings, observer: Observer
) -> tuple[Run, float]:
    """Return the best run for the draft of a `KMeans`, and the inertia of the zero rows.

    The run has no labels. That inertia is zero except under the cosine metric.
    """
    check_options(model, "Dask arrays")
    row_budget = None if model.max_memory is None else model.max_memory / len(X)
    job = _Job(uuid.uuid4().hex, model.metric, model.algorithm, model.n_threads or 1, row_budget)
    with _client() as client, _Blocks(client, job, X, sample_weight) as blocks:
        # One pass for the rows' count, mean, spread and range. `whole` is what the driver needs.
        summary = blocks.merged(merge_summaries, "summary")
        check_blocks(summary, settings.k)
        dtype = np.float32 if X.dtype == np.float32 else np.float64
        whole = summarize(summary, len(X), dtype, METRICS[model.metric], Team(model.n_threads))
        return fit_blocks(blocks, whole, settings, observer), whole.idle_inertia
