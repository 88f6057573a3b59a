"""KMeans on a Dask array: the plumbing between the engine's blocks and dask.distributed."""

import copy
import functools
import uuid
from collections import deque
from typing import Any, NamedTuple, Self

import dask
import dask.array as da
import distributed
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from fleetmeans._common.inputs import (
    ARRAY_CHECKS,
    as_dataset,
    as_start,
    check_heaviest,
    check_range,
)
from fleetmeans._common.monitor import Monitor
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, squared_gaps, stack_rows
from fleetmeans.engine.data.placing import place
from fleetmeans.engine.distributed.coordinator import MergedCandidates, MergedShards, add
from fleetmeans.engine.distributed.worker import Block
from fleetmeans.engine.fit.lloyd import Run, Tolerance, best_run
from fleetmeans.engine.seed.parallel import ROUNDS, kmeans_parallel
from fleetmeans_kernels.runtime.jit import Array

#: Results that one task adds, and that the client takes at most.
FAN_IN = 16

#: On a worker: what each block of each running fit remembers.
_MEMORY: dict[tuple[str, int], Block] = {}
#: On a worker: the last fits that have ended. After an error, some of their tasks may still run.
_ENDED: deque[str] = deque(maxlen=256)


class _Job(NamedTuple):
    token: str
    metric: str
    algorithm: str
    n_threads: int
    budget_share: float | None  # bytes for each row, if the user has set `max_memory`


def _call(
    job: _Job, index: int, rows: Any, weights: Any, method: str, args: tuple[Any, ...]
) -> Any:
    # Taken out while in use, so that a repeat of this task never shares it.
    block = _MEMORY.pop((job.token, index), None)
    if block is None:
        rows = check_array(rows, input_name="X", **ARRAY_CHECKS)
        data = as_dataset(rows, weights, job.n_threads, job.metric, whole=False)
        size = sum(array.nbytes for array in data.rows)
        data.budget = size // 2 if job.budget_share is None else int(job.budget_share * data.n)
        block = Block(data, index, job.algorithm)
    result = getattr(block, method)(*args)
    _MEMORY[job.token, index] = block
    if job.token in _ENDED:
        _MEMORY.pop((job.token, index), None)
    return result


def _forget(token: str) -> None:
    _ENDED.append(token)
    for key in list(_MEMORY):
        if key[0] == token:
            _MEMORY.pop(key, None)


def _carry(value: Any) -> Any:
    return value


def row_blocks(X: Any) -> da.Array:
    """Return a Dask array in blocks of whole rows, of known sizes."""
    if not isinstance(X, da.Array):
        raise ValueError(
            "Pass a Dask array, such as the result of `frame.to_dask_array(lengths=True)`."
        )
    if X.ndim != 2:
        raise ValueError(f"Expected 2D array, got {X.ndim}D array instead.")
    X = X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X
    if 0 in X.shape:
        raise ValueError(f"Found array of shape {X.shape}, while a row and a feature are required.")
    return X.rechunk({0: tuple(filter(None, X.chunks[0])), 1: -1})


def _row_weights(X: da.Array, sample_weight: Any) -> da.Array:
    weights = (
        sample_weight
        if isinstance(sample_weight, da.Array)
        else da.asarray(np.broadcast_to(sample_weight, np.shape(sample_weight) or len(X)))
    )
    if weights.shape != X.shape[:1]:
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {X.shape[:1]}.")
    return weights.rechunk(X.chunks[:1])


class _Blocks:
    """The blocks of one fit, held by the workers. As a context manager, it frees them."""

    def __init__(self, model: Any, X: da.Array, sample_weight: Any) -> None:
        try:
            self._client = distributed.get_client()
        except ValueError:
            raise ValueError(
                "Fitting a Dask array needs a running `dask.distributed.Client`."
            ) from None
        share = None if model.max_memory is None else model.max_memory / len(X)
        self._job = _Job(
            uuid.uuid4().hex, model.metric, model.algorithm, model.n_threads or 1, share
        )
        self._rows = self._client.compute(X.to_delayed(optimize_graph=False).ravel().tolist())
        self._weights = [None] * len(self._rows)
        if sample_weight is not None:
            self._weights = self._client.compute(
                _row_weights(X, sample_weight).to_delayed().tolist()
            )
        distributed.wait(self._rows)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.run(_forget, self._job.token, on_error="ignore")

    def _submit(self, method: str, args: tuple[Any, ...]) -> list[Any]:
        # As a task's result, and unlike scattered data, the arguments outlive a worker.
        carried, homes = (
            self._client.submit(functools.partial(_carry, args), pure=False),
            self._client.who_has(self._rows),
        )
        submit = functools.partial(self._client.submit, _call, self._job, pure=False)
        return [
            submit(
                index,
                rows,
                weights,
                method,
                carried,
                workers=sorted(homes[rows.key])[:1] or None,
                allow_other_workers=bool(homes[rows.key]),
            )
            for index, (rows, weights) in enumerate(zip(self._rows, self._weights, strict=True))
        ]

    def each(self, method: str, *args: Any) -> list[Any]:
        return self._client.gather(self._submit(method, args))

    def total(self, method: str, *args: Any) -> Any:
        futures = self._submit(method, args)
        while len(futures) > FAN_IN:
            futures = [
                self._client.submit(add, *futures[at : at + FAN_IN], pure=False)
                for at in range(0, len(futures), FAN_IN)
            ]
        return add(*self._client.gather(futures))


def fit(
    model: Any,
    X: da.Array,
    sample_weight: Any,
    restarts: int,
    random_state: np.random.RandomState,
    monitor: Monitor,
) -> tuple[Run, float, Array]:
    """Return the best run, the inertia of the zero rows, and the clusters' sizes."""
    k, cosine = int(model.n_clusters), model.metric == "cosine"
    if callable(model.init):
        raise ValueError(
            "A callable init needs the rows in one place. With a Dask array, pass centers."
        )

    def as_data(rows: Matrix, weights: Array | None) -> Dataset:
        return as_dataset(rows, weights, model.n_threads, model.metric)

    with _Blocks(model, X, sample_weight) as blocks:
        members, means, scatters, largest, heaviest, idle = zip(
            *blocks.each("summary"), strict=True
        )
        if len({sparse.issparse(mean) for mean in means}) > 1:
            raise ValueError("The blocks of X must be all dense or all sparse.")
        check_heaviest(max(heaviest))
        if sum(members) < k:
            raise ValueError(
                f"n_samples={sum(members)}, of positive weight, should be >= n_clusters={k}."
            )
        check_range(max(largest))
        shares, stacked = np.array(members) / sum(members), stack_rows(list(means))
        mean = sparse.csr_array(shares[None]) @ stacked
        scatter = sum(scatters) + np.array(members) @ squared_gaps(
            stacked, mean[np.zeros(len(means), int)]
        )
        tolerance = Tolerance(model.tol * scatter / (sum(members) * X.shape[1]))
        sizes: list[tuple[Run, Array]] = []

        def start() -> Matrix:
            cover = MergedCandidates(blocks)
            if not isinstance(model.init, str):
                like = as_data(mean.astype(np.float32 if X.dtype == np.float32 else float), None)
                return place(like, as_start(model.init, like, k)).export()
            if model.init == "random":
                return cover.draw(k, random_state.randint(2**31 - 1))[0]
            return kmeans_parallel(
                cover, k, random_state, as_data, monitor.stage("Seeding", ROUNDS + 1)
            )

        def run() -> Run:
            shards = MergedShards(blocks, start(), len(X), cosine, sum(idle))
            result = monitor.run(shards, tolerance)
            sizes.append((result, shards.sizes))
            return result

        best = best_run((run() for _ in range(restarts)), k)
    return best, sum(idle), next(counts for result, counts in sizes if result is best)


def lazily(model: Any, method: str, X: Any, sample_weight: Any = None) -> Any:
    """Return the lazy result of "predict", "transform" or "score"."""
    X, light = row_blocks(X), copy.copy(model)
    if X.shape[1] != model._centers.shape[1]:
        raise ValueError(
            f"X has {X.shape[1]} features, but the centers have {model._centers.shape[1]}."
        )
    for heavy in "labels_", "feature_names_in_", "_sklearn_output_config":
        vars(light).pop(heavy, None)
    light._centers, light.n_threads, light.callback, light.init = (
        model._centers.copy(),
        model.n_threads or 1,
        None,
        "random",
    )
    carried = dask.delayed(light, name=f"model-{uuid.uuid4().hex}", traverse=False)
    if method == "score":
        weights = (
            [None] * X.numblocks[0]
            if sample_weight is None
            else _row_weights(X, sample_weight).to_delayed()
        )
        return dask.delayed(sum)(
            [
                dask.delayed(_score)(carried, *pair)
                for pair in zip(X.to_delayed().ravel(), weights, strict=True)
            ]
        )
    if method == "predict":
        return X.map_blocks(_apply, carried, method, drop_axis=1, meta=np.empty(0, np.int32))
    dtype = np.promote_types(model._centers.dtype, np.float32 if X.dtype == np.float32 else float)
    return X.map_blocks(
        _apply,
        carried,
        method,
        chunks=(X.chunks[0], model._centers.shape[:1]),
        meta=np.empty((0, 0), dtype),
    )


def _apply(rows: Any, model: Any, method: str) -> Array:
    return getattr(model, method)(rows)


def _score(model: Any, rows: Any, weights: Array | None) -> float:
    if weights is None:
        return model.score(rows)
    weights = np.asarray(weights, np.float64)
    unit = min(np.abs(weights).max(), 1)  # a block's weights may all be too light for `score`
    return unit * model.score(rows, sample_weight=weights / unit) if unit else 0.0
