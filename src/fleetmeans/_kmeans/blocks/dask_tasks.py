"""What runs on a Dask worker during a fit: one call on a bundle of blocks, which is then kept."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import distributed
from scipy import sparse

from fleetmeans._common.inputs import as_dataset, as_matrix, as_weights
from fleetmeans._kmeans.blocks.dask_bundles import Bundle, kept_bytes
from fleetmeans.engine import tuning
from fleetmeans.engine.data.matrices import Matrix, stack_rows
from fleetmeans.engine.distributed.coordinator import MIXED_BLOCKS
from fleetmeans.engine.distributed.worker import Block, RowNumbers

#: The bundles of each running fit that this worker keeps ready, by the fit's token and the index of
#: the bundle's first block, each with the bytes that it holds.
KEPT: dict[tuple[str, int], tuple[Block, int]] = {}
#: The last fits that have ended. After an error, some of their tasks may still run.
_ENDED: deque[str] = deque(maxlen=256)


class Fit(NamedTuple):
    """What every task of one fit must know."""

    token: str  # tells the fit from all others
    metric: str
    algorithm: str
    n_threads: int


class Call(NamedTuple):
    """A method of the engine's `Block`, and its arguments."""

    method: str
    args: tuple[Any, ...]


def _this_worker() -> distributed.Worker | None:
    """Return the worker that runs this task, or None outside of Dask."""
    try:
        return distributed.get_worker()
    except ValueError:
        return None


def _has_room(size: int) -> bool:
    """Tell whether this worker may keep `size` more bytes, which Dask can then no longer spill."""
    worker = _this_worker()
    limit = worker and worker.memory_manager.memory_limit
    kept = sum(held for _, held in list(KEPT.values()))
    return not limit or kept + size <= tuning.WORKER_SHARE * limit


def join_rows(blocks: Sequence[Any]) -> Matrix:
    """Return some blocks of rows as one matrix."""
    matrices = [as_matrix(block) for block in blocks]
    if len(set(map(sparse.issparse, matrices))) > 1:
        raise ValueError(MIXED_BLOCKS)
    return stack_rows(matrices)


def _new_block(fit: Fit, bundle: Bundle, rows: Any, weights: Any) -> tuple[Block, int]:
    """Return a bundle's rows as a `Block`, and the bytes that it would take to keep that."""
    matrix = as_matrix(rows)
    weights = as_weights(weights, matrix.shape[0], whole=False)
    data = as_dataset(matrix, weights, fit.n_threads, fit.metric, budget=0)
    sizes = bundle.sizes
    if data.n != sum(sizes.values()):  # Dask does not check the sizes that an array declares
        sizes = {min(sizes): data.n}
    size = kept_bytes(data.layout.nbytes, data.n, bundle.budget)
    if not _has_room(size):  # it then gains nothing from packed rows or from bounds
        return Block(data, RowNumbers(sizes), "lloyd"), size
    data.budget = bundle.budget
    # Another worker than the bundle's own has set no room aside for its replica.
    worker = _this_worker()
    replica_bytes = bundle.replica_bytes if worker and worker.address == bundle.worker else 0
    return Block(data, RowNumbers(sizes), fit.algorithm, replica_bytes), size


def call_bundle(fit: Fit, bundle: Bundle, call: Call, rows: Any, weights: Any) -> Any:
    """Return the result of a call on a bundle, which has these rows and weights.

    Its `Block`, which labels and sums the rows, is made unless it was kept. It is kept if there is
    room.
    """
    key = fit.token, min(bundle.sizes)
    # Taken out while in use, so that a repeat of this task never shares it.
    kept = KEPT.pop(key, None)
    block, size = kept or _new_block(fit, bundle, rows, weights)
    result = getattr(block, call.method)(*call.args)
    if _has_room(size):
        KEPT[key] = block, size
    if fit.token in _ENDED:
        KEPT.pop(key, None)
    return result


def call_after(
    fit: Fit, bundle: Bundle, method: str, merge: Callable[..., Any], *inputs: Any
) -> Any:
    """Call a method with the merged results of another call.

    `inputs` are the bundle's rows and weights, and then those results.
    """
    rows, weights, *results = inputs
    return call_bundle(fit, bundle, Call(method, (merge(*results),)), rows, weights)


def forget(token: str) -> None:
    """Free the bundles of a fit that has ended."""
    _ENDED.append(token)
    for key in list(KEPT):
        if key[0] == token:
            KEPT.pop(key, None)


def carry(value: Any) -> Any:
    """Return `value`. As a task, this brings it to the workers."""
    return value
