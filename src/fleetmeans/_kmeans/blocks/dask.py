"""KMeans on a Dask array: the plumbing between the engine's blocks and dask.distributed."""

import contextlib
import functools
import itertools
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import dask.array as da
import distributed
import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from fleetmeans._kmeans.blocks.checks import check_blocks, check_options
from fleetmeans._kmeans.blocks.dask_arrays import row_weights
from fleetmeans._kmeans.blocks.dask_bundles import Placed, bundle_blocks
from fleetmeans._kmeans.blocks.dask_tasks import (
    Call,
    Fit,
    call_after,
    call_bundle,
    carry,
    forget,
    join_rows,
)
from fleetmeans.engine.data.metric import METRICS
from fleetmeans.engine.distributed.coordinator import merge_summaries, summarize
from fleetmeans.engine.distributed.fit import fit_blocks
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.lloyd import Run
from fleetmeans.engine.observer import Observer
from fleetmeans.engine.runtime.team import Team

#: The most results that one task merges.
FAN_IN = 16
#: The most tasks that exchange their arguments and results with the client one by one. For more,
#: the workers pass on the arguments and merge the results.
DIRECT_TASKS = 4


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


class _Started(NamedTuple):
    """A call on all bundles. Merging the results of its futures gives the call's result."""

    client: distributed.Client
    merge: Callable[..., Any]
    futures: list[distributed.Future]

    def result(self) -> Any:
        """Wait for the results, and return them merged."""
        # Large sums come sooner straight from the workers. Those of a cluster elsewhere may be out
        # of reach, so there the client's own setting decides.
        is_local = isinstance(self.client.cluster, distributed.LocalCluster)
        return self.merge(*self.client.gather(self.futures, direct=is_local or None))


class _Blocks:
    """The blocks of one fit, held by the workers. As a context manager, it frees them."""

    def __init__(
        self, client: distributed.Client, model: Any, X: da.Array, sample_weight: Any
    ) -> None:
        self._client = client
        self._fit = Fit(uuid.uuid4().hex, model.metric, model.algorithm, model.n_threads or 1)
        #: The futures of the last call, kept until the next has been sent. Freeing them sends a
        #: message, and Dask holds back for 10 ms any message that closely follows another.
        self._last = list[distributed.Future]()
        arrays = [X] if sample_weight is None else [X, row_weights(X, sample_weight)]
        # Together, since they may share steps such as a mask.
        blocks = [array.to_delayed(optimize_graph=False).ravel().tolist() for array in arrays]
        futures = client.compute([*itertools.chain(*blocks)], optimize_graph=False)
        distributed.wait(futures)
        rows = futures[: X.numblocks[0]]
        weights = futures[X.numblocks[0] :]
        placed = self._placed(rows, X.chunks[0])
        workers = client.scheduler_info(n_workers=-1)["workers"]
        self._bundles = bundle_blocks(placed, workers, model.max_memory)
        #: For each bundle, the futures of its rows and of its weights, if there are any.
        self._rows = self._joined(join_rows, rows, placed)
        self._weights = [None] * len(self._bundles)
        if weights:
            self._weights = self._joined(np.concatenate, weights, placed)

    def _placed(self, rows: Sequence[distributed.Future], sizes: Sequence[int]) -> list[Placed]:
        """Return where each block is, given its future and the number of its rows."""
        keys = [future.key for future in rows]
        holders = self._client.who_has(rows)
        nbytes = self._client.nbytes(keys, summary=False)
        return [
            Placed(size, nbytes[key], min(holders[key], default=None))
            for key, size in zip(keys, sizes, strict=True)
        ]

    def _submit(self, tasks: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        """Start tasks for some bundles, by their positions, and return the futures.

        A task is a function and its arguments. It runs on its bundle's worker for as long as that
        lives. All go in one message, since Dask would hold a second one back.
        """
        if not tasks:
            return []
        name = f"fleetmeans-{uuid.uuid4().hex}"
        graph = {(name, at): task for at, task in tasks.items()}
        homes = {(name, at): self._bundles[at].worker for at in tasks}
        placement = {"workers": homes.get, "allow_other_workers": True}
        layer = MaterializedLayer(graph, annotations=placement)
        return self._client.get(HighLevelGraph({name: layer}, {name: set()}), [*graph], sync=False)

    def _joined(
        self, join: Callable[..., Any], blocks: Sequence[Any], placed: Sequence[Placed]
    ) -> list[Any]:
        """Return each bundle's own ones of the futures `blocks`, made one by `join` on its worker.

        A single block that is there already is used as it is, or Dask would count its memory twice.
        """
        futures = [blocks[min(bundle.sizes)] for bundle in self._bundles]
        tasks = {}
        for at, bundle in enumerate(self._bundles):
            first, *others = bundle.sizes
            if others or bundle.worker not in (None, placed[first].worker):
                tasks[at] = join, [blocks[index] for index in bundle.sizes]
        for at, future in zip(tasks, self._submit(tasks), strict=True):
            futures[at] = future
        return futures

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The scheduler hears that these are free before it gets the user's next graph.
        self._rows = []
        self._weights = []
        self._last = []
        self._client.run(forget, self._fit.token, on_error="ignore")

    def _merging(self, merge: Callable[..., Any], tasks: list[tuple[Any, ...]]) -> _Started:
        """Start a task for each bundle, and have the workers merge the results down to a few."""
        futures = self._submit(dict(enumerate(tasks)))
        while len(futures) > DIRECT_TASKS:
            futures = [
                self._client.submit(merge, *futures[at : at + FAN_IN], pure=False)
                for at in range(0, len(futures), FAN_IN)
            ]
        self._last = futures
        return _Started(self._client, merge, futures)

    def start(self, merge: Callable[..., Any], method: str, *args: Any) -> _Started:
        """Start `method(*args)` on each bundle. The results are to be combined by `merge`."""
        call = Call(method, args)
        carried = None
        if len(self._bundles) > DIRECT_TASKS:
            # As a task's result, and unlike scattered data, the call outlives a worker.
            carried = self._client.submit(functools.partial(carry, call), pure=False)
        tasks = []
        for bundle, *inputs in zip(self._bundles, self._rows, self._weights, strict=True):
            # Within a partial, Dask does not search the arguments for futures.
            task = functools.partial(call_bundle, self._fit, bundle)
            if carried is None:
                tasks.append((functools.partial(task, call), *inputs))
            else:
                tasks.append((task, carried, *inputs))
        return self._merging(merge, tasks)

    def start_after(self, last: _Started, merge: Callable[..., Any], method: str) -> _Started:
        """Have each bundle call a method with the result of the `last` call, once there is that."""
        tasks = []
        for bundle, *inputs in zip(self._bundles, self._rows, self._weights, strict=True):
            task = functools.partial(call_after, self._fit, bundle, method, last.merge)
            tasks.append((task, *inputs, *last.futures))
        return self._merging(merge, tasks)

    def merged(self, merge: Callable[..., Any], method: str, *args: Any) -> Any:
        """Call `method(*args)` on each bundle, and return the results combined by `merge`."""
        return self.start(merge, method, *args).result()


def fit(
    model: Any, X: da.Array, sample_weight: Any, settings: Settings, observer: Observer
) -> tuple[Run, float]:
    """Return the best run for the draft of a `KMeans`, and the inertia of the zero rows.

    The run has no labels. That inertia is zero except under the cosine metric.
    """
    check_options(model, "Dask arrays")
    with _client() as client, _Blocks(client, model, X, sample_weight) as blocks:
        # One pass for the rows' count, mean, spread and range. `whole` is what the driver needs.
        summary = blocks.merged(merge_summaries, "summary")
        check_blocks(summary, settings.k)
        dtype = np.float32 if X.dtype == np.float32 else np.float64
        whole = summarize(summary, len(X), dtype, METRICS[model.metric], Team(model.n_threads))
        return fit_blocks(blocks, whole, settings, observer), whole.idle_inertia
