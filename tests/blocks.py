"""A fit over blocks in this process, for tests of what runs on Dask's workers."""

import numpy as np

from fleetmeans import KMeans
from fleetmeans._common.inputs import as_dataset, as_matrix
from fleetmeans.engine.data.metric import METRICS
from fleetmeans.engine.distributed.coordinator import merge_summaries, summarize
from fleetmeans.engine.distributed.fit import fit_blocks
from fleetmeans.engine.distributed.worker import Block, Pieces
from fleetmeans.engine.observer import SILENT
from fleetmeans.engine.runtime.team import Team


class LocalBlocks:
    """Three blocks of X. `calls` has the names of the methods that they have been asked for."""

    def __init__(self, X, metric="euclidean", weights=None, replica_bytes=np.inf):
        self.X = X
        self.metric = metric
        self.weights = weights
        self.replica_bytes = replica_bytes
        self.blocks = [self.new_block(index) for index in range(3)]
        self.calls = []

    def new_block(self, index):
        rows = np.array_split(np.arange(self.X.shape[0]), 3)[index]
        weights = None if self.weights is None else self.weights[rows]
        data = as_dataset(as_matrix(self.X[rows]), weights, 1, self.metric)
        return Block(data, Pieces({index: data.n}), "auto", self.replica_bytes)

    def merged(self, merge, method, *args):
        self.calls.append(method)
        return merge(*(getattr(block, method)(*args) for block in self.blocks))

    def fit(self, k, **options):
        """Return the best run, with the labels of all blocks."""
        summary = self.merged(merge_summaries, "summary")
        whole = summarize(summary, self.X.shape[0], self.X.dtype, METRICS[self.metric], Team(1))
        run = fit_blocks(self, whole, KMeans(k, **options)._settings(), SILENT)
        return run._replace(labels=np.concatenate([block.labels for block in self.blocks]))
