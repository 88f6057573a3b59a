"""Centers as the running means of the batches that they have been given."""

import numpy as np
from scipy import sparse

from fleetmeans.engine.data.centers import DenseCenters, SparseCenters, center_counts, compress
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, replace_rows
from fleetmeans.engine.data.placing import check_centers
from fleetmeans.engine.runtime.team import Scratches
from fleetmeans.engine.update.sparse import new_entries, term_parts
from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.term_table import merge_squares
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update import minibatch
from fleetmeans_kernels.update.dense import NO_DIRECTION

#: Ranges of terms in the sparse update. Fixed, since a center's squares are summed range by range.
TERM_PARTS = 2


class RunningMeans:
    """Float64 centers, each times its `mass` the weighted sum of its rows so far.

    The mass is the rows' weight or, under the cosine metric, the length of their sum.
    """

    def __init__(self, data: Dataset, matrix: Matrix, masses: Array) -> None:
        """Make room for the entries of `data`, which has a row as often as it will come."""
        if data.sparse and not sparse.issparse(matrix):
            matrix = compress(matrix, data.team)
        self.masses, self._start = masses, matrix
        matrix, scale = check_centers(data, matrix.astype(np.float64, copy=not data.sparse))
        self.centers: DenseCenters | SparseCenters
        if data.sparse:
            needs = data.term_counts + center_counts(matrix, data.team)
            self.centers = SparseCenters(matrix, scale, data, needs)
            self._parts = term_parts(self.centers.terms, data.term_counts, TERM_PARTS)
        else:
            self.centers = DenseCenters(np.ascontiguousarray(matrix), scale, data)
        form = self.centers.form
        self._scratch = Scratches(
            lambda _: (
                new_entries(data, form) if isinstance(form, TermTable) else np.zeros(data.d),
            )
        )

    @property
    def measures(self) -> bool:
        """Whether `pull` gives the rows' distances for free."""
        centers = self.centers
        return isinstance(centers, DenseCenters) and not centers.cosine and bool(self.masses.all())

    def pull(self, batch: Dataset, labels: Array) -> Array:
        """Add a batch's rows, all of positive weight, to the centers that the labels name.

        Returns their squared distances from before, which mean something if it `measures`.
        """
        squares = np.empty(batch.n)
        weights = np.ones(batch.n) if batch.weights is None else batch.weights
        gained = np.bincount(labels, weights, self.centers.k)
        fresh, totals = (self.masses == 0) & (gained > 0), self.masses + gained
        if isinstance(self.centers, SparseCenters):
            lengths = self._pull_table(self.centers, batch, labels, weights, fresh, totals)
        else:
            lengths = self._pull_array(
                self.centers, batch, labels, weights / totals[labels], fresh, squares
            )
        self.masses = totals * lengths
        self.centers.record_move(gained)  # marks them for packing; no bounds rely on how far
        return squares

    def _pull_array(
        self,
        centers: DenseCenters,
        batch: Dataset,
        labels: Array,
        shares: Array,
        fresh: Array,
        squares: Array,
    ) -> Array | float:
        keys = labels.astype(np.min_scalar_type(centers.k))  # short ones are sorted by radix
        order, means = keys.argsort(kind="stable"), centers.values
        starts = labels[order].searchsorted(np.arange(centers.k + 1, dtype=labels.dtype))
        old = means.copy() if centers.cosine else means
        batch.team.run(
            minibatch.pull_dense,
            centers.k,
            batch.rows,
            order,
            starts,
            shares,
            fresh,
            means,
            squares,
            work=batch.n * (20 + batch.d / 2),
            scratch=self._scratch.__getitem__,
        )
        if not centers.cosine:
            return 1.0
        lengths = np.sqrt(centers.squares())
        lost = lengths < NO_DIRECTION
        means[lost] = old[lost]
        means /= np.where(lost, 1, lengths)[:, None]
        centers.hold(means)
        return np.where(lost, 0, lengths)

    def _pull_table(
        self,
        centers: SparseCenters,
        batch: Dataset,
        labels: Array,
        weights: Array,
        fresh: Array,
        totals: Array,
    ) -> Array | float:
        """Add the rows to the stored values, and let the factors shrink the centers as a whole."""
        form, k, centers.factored = centers.form, centers.k, True
        if fresh.any():
            args = form, centers.terms, fresh, np.flatnonzero(fresh)
            batch.team.run(minibatch.zero_centers, len(centers.terms), *args, work=centers.work)
            form.square[:, :k][:, fresh] = 0
        # What one stored unit is worth in a center's sum.
        worth = np.where(fresh, totals, form.factor[:k] * self.masses)
        changes = np.zeros((TERM_PARTS + 1, *form.square.shape))
        changes[-1] = form.square
        batch.team.run(
            minibatch.pull_sparse,
            TERM_PARTS,
            batch.rows,
            form,
            labels,
            weights / worth[labels],
            self._parts,
            changes,
            work=10 * batch.n * batch.width,
            step=1,
            scratch=self._scratch.__getitem__,
        )
        merge_squares(changes, np.ones(k, bool), form.square)
        np.divide(worth, totals, out=form.factor[:k], where=totals > 0)
        if not centers.cosine:
            return 1.0
        lengths = np.sqrt(np.maximum(centers.squares(), 0))
        lost = lengths < NO_DIRECTION
        form.factor[:k] /= np.where(lost, 1, lengths)
        return np.where(lost, 0, lengths)

    def export(self) -> Matrix:
        """Return the centers in float64. Sparse ones that have lost their direction start over."""
        if not isinstance(self.centers, SparseCenters):
            return self.centers.export()
        matrix = self.centers.export()
        if self.centers.cosine and len(lost := np.flatnonzero(self.centers.squares() < 0.5)):
            return replace_rows(matrix, lost, self._start[lost])
        return matrix
