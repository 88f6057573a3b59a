"""KMeans on a Dask array: the plumbing between the engine's blocks and dask.distributed."""

import contextlib
import functools
import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import dask.array as da
import distributed
import numpy as np

from fleetmeans._kmeans.blocks.checks import check_blocks, check_options
from fleetmeans._kmeans.blocks.dask_arrays import row_weights
from fleetmeans._kmeans.blocks.dask_bundles import Bundle, Placed, bundle_blocks
from fleetmeans._kmeans.blocks.dask_tasks import Call, Fit, call_bundle, carry, forget
from fleetmeans.engine.data.metric import METRICS
from fleetmeans.engine.distributed.coordinator import merge_summaries, summarize
from fleetmeans.engine.distributed.fit import fit_blocks
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.lloyd import Run
from fleetmeans.engine.observer import Observer
from fleetmeans.engine.runtime.team import Team

#: The most results that one task merges, or that the client gathers.
FAN_IN = 16
#: The most tasks that each bring the centers with them. For more, the workers pass them on.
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


class _Blocks:
    """The blocks of one fit, held by the workers. As a context manager, it frees them."""

    def __init__(
        self, client: distributed.Client, model: Any, X: da.Array, sample_weight: Any
    ) -> None:
        self._client = client
        self._fit = Fit(uuid.uuid4().hex, model.metric, model.algorithm, model.n_threads or 1)
        arrays = [X] if sample_weight is None else [X, row_weights(X, sample_weight)]
        # Together, since they may share steps such as a mask.
        blocks = [array.to_delayed(optimize_graph=False).ravel().tolist() for array in arrays]
        futures = client.compute([*itertools.chain(*blocks)], optimize_graph=False)
        count = X.numblocks[0]
        self._rows = futures[:count]
        self._weights = futures[count:]
        distributed.wait(futures)
        workers = client.scheduler_info(n_workers=-1)["workers"]
        self._bundles = bundle_blocks(self._placed(X.chunks[0]), workers, model.max_memory)

    def _placed(self, sizes: Sequence[int]) -> list[Placed]:
        """Return where each block is, given the number of its rows."""
        keys = [future.key for future in self._rows]
        holders = self._client.who_has(self._rows)
        nbytes = self._client.nbytes(keys, summary=False)
        return [
            Placed(rows, nbytes[key], min(holders[key], default=None))
            for key, rows in zip(keys, sizes, strict=True)
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The scheduler hears that these are free before it gets the user's next graph.
        self._rows = []
        self._weights = []
        self._client.run(forget, self._fit.token, on_error="ignore")

    def _submit(self, bundle: Bundle, call: Call, carried: distributed.Future | None) -> Any:
        """Start a call on a bundle, and return its future. The call is sent, unless `carried`."""
        inputs = [self._rows[index] for index in bundle.indices]
        if self._weights:
            inputs += [self._weights[index] for index in bundle.indices]
        # Within a partial, Dask does not search the arguments for futures.
        if carried is None:
            task = functools.partial(call_bundle, self._fit, bundle, call)
        else:
            task = functools.partial(call_bundle, self._fit, bundle)
            inputs.insert(0, carried)
        # Always the same worker while it lives, since it keeps the bundle ready.
        placement = {"workers": bundle.worker, "allow_other_workers": bool(bundle.worker)}
        return self._client.submit(task, *inputs, pure=False, **placement)

    def merged(self, merge: Callable[..., Any], method: str, *args: Any) -> Any:
        """Call `method(*args)` on each bundle, and return the results combined by `merge`."""
        call = Call(method, args)
        carried = None
        if len(self._bundles) > DIRECT_TASKS:
            # As a task's result, and unlike scattered data, the call outlives a worker.
            carried = self._client.submit(functools.partial(carry, call), pure=False)
        futures = [self._submit(bundle, call, carried) for bundle in self._bundles]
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
    with _client() as client, _Blocks(client, model, X, sample_weight) as blocks:
        # One pass for the rows' count, mean, spread and range. `whole` is what the driver needs.
        summary = blocks.merged(merge_summaries, "summary")
        check_blocks(summary, settings.k)
        dtype = np.float32 if X.dtype == np.float32 else np.float64
        whole = summarize(summary, len(X), dtype, METRICS[model.metric], Team(model.n_threads))
        return fit_blocks(blocks, whole, settings, observer), whole.idle_inertia
