"""A fit over blocks in this process, for tests of what runs on Dask's workers."""

import pickle
from types import SimpleNamespace

import numpy as np

from fleetmeans import KMeans
from fleetmeans._common.inputs import as_dataset, as_matrix
from fleetmeans.engine.data.metric import METRICS
from fleetmeans.engine.distributed.coordinator import merge_summaries, summarize
from fleetmeans.engine.distributed.fit import fit_blocks
from fleetmeans.engine.distributed.worker import Block, RowNumbers
from fleetmeans.engine.observer import SILENT
from fleetmeans.engine.runtime.team import Team


def as_sent(value):
    """Return a copy whose arrays are unaligned and read-only, as those from a network may be."""
    buffers = []
    pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
    return pickle.loads(pickled, buffers=[memoryview(b"0" + one.raw())[1:] for one in buffers])


class LocalBlocks:
    """Some blocks of X. `calls` has the names of the methods that they have been asked for."""

    def __init__(self, X, metric="euclidean", weights=None, replica_bytes=np.inf, count=3):
        self.X = X
        self.metric = metric
        self.weights = weights
        self.replica_bytes = replica_bytes
        self.count = count
        self.blocks = [self.new_block(index) for index in range(count)]
        self.calls = []

    def new_block(self, index):
        rows = np.array_split(np.arange(self.X.shape[0]), self.count)[index]
        weights = None if self.weights is None else self.weights[rows]
        data = as_dataset(as_matrix(self.X[rows]), weights, 1, self.metric)
        return Block(data, RowNumbers({index: data.n}), "auto", self.replica_bytes)

    def merged(self, merge, method, *args):
        self.calls.append(method)
        return merge(*(as_sent(getattr(block, method)(*as_sent(args))) for block in self.blocks))

    def start(self, merge, method, *args):
        result = self.merged(merge, method, *args)
        return SimpleNamespace(result=lambda: result)

    def start_after(self, last, merge, method):
        return self.start(merge, method, last.result())

    def fit(self, k, **options):
        """Return the best run."""
        summary = self.merged(merge_summaries, "summary")
        whole = summarize(summary, self.X.shape[0], self.X.dtype, METRICS[self.metric], Team(1))
        return fit_blocks(self, whole, KMeans(k, **options)._settings(), SILENT)
