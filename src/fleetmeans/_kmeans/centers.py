"""A model's centers: the matrix that users see and edit, and the layouts that are made from it."""

import weakref
from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.serving import ReadyCenters
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, compress, expand, fingerprint, nonzero_counts
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.update.running_sums import RunningSums
from fleetmeans_kernels.runtime.jit import Array

#: The most non-zeros, as a share of all values, with which centers are made sparse again.
SPARSE_SHARE = 0.25


def _as_matrix(source: Any) -> Matrix:
    """Return a matrix as it is, and the `RunningSums` of a sparse stream as their CSR centers."""
    return source.export() if isinstance(source, RunningSums) else source


def _take_back(owner: "weakref.ref[FittedCenters]", team: Team) -> None:
    """Make centers sparse again, with any edits, once the user's last view of them is freed.

    They stay dense if more than `SPARSE_SHARE` of their values are not zero.
    """
    centers = owner()
    if centers is None:
        return
    array = centers.source
    view = centers._view
    if not isinstance(array, np.ndarray):
        return
    counts = nonzero_counts(array, team)
    if counts.sum() > SPARSE_SHARE * array.size:  # edits have made it dense
        return
    matrix = compress(array, team, counts)
    if centers._view is view and (view is None or view() is None):  # unless it is lent again
        centers._view = None
        centers._fingerprint = None
        centers._ready = {}
        centers.source = matrix


class FittedCenters:
    """A model's centers, with the layouts that predictions have made of them.

    A *layout* is a `ReadyCenters`: the centers, checked and arranged for one kind of rows.

    The layouts are kept for as long as the matrix stays as it is. `cluster_centers_` *lends* the
    user a view of the array. While the user has that, or has set the array itself, each use
    compares a fingerprint of it to notice edits. A large array that was made of sparse centers is
    freed with the last view of it.
    """

    def __init__(self, source: "Matrix | RunningSums", held: bool = False) -> None:
        """If the array is `held`, it is the user's own, and may change at any time."""
        #: The centers: an array, CSR, or a sparse stream's values with a factor for each center.
        self.source: Any = source
        self.shape = source.shape
        self.dtype = source.dtype
        self._held = held
        #: Whether the array has ever been lent.
        self._lent = False
        #: The layouts, by the kind of rows that each serves.
        self._ready = dict[tuple[Any, ...], ReadyCenters]()
        #: The view that was lent last. Once it is freed, the array is checked one more time.
        self._view: weakref.ref[Array] | None = None
        #: The array's fingerprint when the layouts were last known to be right.
        self._fingerprint: tuple[Any, ...] | None = None
        #: What a stream goes on from: the running means of float32 rows in float64, since small
        #: steps would vanish in rounding, or the `RunningSums` of sparse rows.
        self.unrounded: Any = None
        #: The buffers of the last `partial_fit`, for the next. It is a list of one at most, since
        #: `pop` gives them to only one thread.
        self.steppers: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """Have copies and pickles keep only the centers, and `unrounded` if it still holds."""
        return FittedCenters, (self.matrix,), {"unrounded": self.exact}

    @property
    def matrix(self) -> Matrix:
        """The centers as an array or as CSR."""
        return _as_matrix(self.source)

    @property
    def exact(self) -> "Matrix | RunningSums | None":
        """`unrounded`, or None if the user has edited the centers since."""
        exact = self.unrounded
        if exact is None or self.is_untouched:
            return exact
        rounded = _as_matrix(exact).astype(self.dtype)
        return None if (rounded != self.matrix).sum() else exact

    def lend(self, team: Team) -> Array:
        """Return the centers as a dense array, in which the user's edits change the model."""
        if self._held:
            return self.source
        view = self._view() if self._view else None
        if view is not None:
            return view
        matrix = self.matrix
        array = expand(matrix, team)
        self.source = array
        self._lent = True
        if self._ready and self._fingerprint is None:
            self._fingerprint = fingerprint(array, team)
        # Through a buffer, so that views of the view keep it alive, and not the array.
        view = np.asarray(array.data)
        self._view = weakref.ref(view)
        was_sparse = array is not matrix
        if was_sparse and array.nbytes > tuning.KEPT_DENSE_BYTES and array.dtype.char in "fd":
            finalizer = weakref.finalize(view, _take_back, weakref.ref(self), team)
            finalizer.atexit = False
        return view

    def check(self, data: Dataset) -> None:
        """Refuse centers whose shape or type, as a user has set it, does not suit `data`."""
        if len(self.shape) != 2 or self.shape[0] == 0 or self.shape[1] != data.d:
            raise ValueError(
                f"X has {data.d} features, but cluster_centers_ has shape {self.shape}."
            )
        if self.dtype.kind not in "biuf" or self.dtype.itemsize > 8:
            raise ValueError(f"cluster_centers_ must hold real numbers, not {self.dtype}.")

    def ready(self, data: Dataset, float16: bool = True) -> ReadyCenters:
        """Return the centers as they are now, laid out for rows like those of `data`.

        `float16` says whether the layout for sparse rows may screen in float16.
        """
        self.check(data)
        source = self.source
        view = self._view
        if (self._held or view) and isinstance(source, np.ndarray):
            is_freed = view is not None and view() is None
            current = fingerprint(source, data.team)
            if current != self._fingerprint:
                self._ready = {}
            self._fingerprint = current
            if is_freed and self._view is view:  # no further edit can come
                self._view = None
                self._fingerprint = None
        ready = self._ready
        key = (data.space_type, data.dtype, data.metric, float16)
        if key not in ready:
            ready[key] = ReadyCenters.of(self.matrix, data, float16)
        return ready[key]

    @property
    def is_untouched(self) -> bool:
        """Whether no user has ever had the array, and so none can have edited it."""
        return not self._held and not self._lent

    def for_step(self) -> Any:
        """Return the centers for a mini-batch step: unrounded, unless a user has made edits."""
        exact = self.exact
        return self.matrix if exact is None else exact

    def take_stepper(self) -> Any:
        """Return the buffers of the last `partial_fit`, to one caller only.

        Returns None if there are none, or if a user may have edited the centers since.
        """
        try:
            stepper = self.steppers.pop()
        except IndexError:
            return None
        return stepper if self.is_untouched else None

    def placed(self, data: Dataset) -> Centers:
        """Return the centers laid out for distances to the rows of `data`, and check those rows."""
        _ = data.reach  # asking for it checks the values
        return self.ready(data).centers

    def label(self, data: Dataset, with_distances: bool = False) -> tuple[Array, Array]:
        """Return the rows' labels, and their squared distances to the centers of those labels.

        Without `with_distances` the second array may be empty.
        """
        if found := self.ready(data).label(data, with_distances):
            return found
        # The kept layout does not suit these rows, so one is made for them alone.
        centers = data.space.place(self.matrix)
        labels = data.space.nearest_centers(centers)
        squares = data.space.own_distances(centers, labels) if with_distances else np.empty(0)
        return labels, squares

    def nearest(self, data: Dataset, m: int) -> tuple[Array, Array]:
        """Return the (n, m) indices of the rows' nearest centers, and their squared distances."""
        if m == 1:
            labels, squares = self.label(data, with_distances=True)
            return labels[:, None], squares[:, None]
        # A sparse layout in float16 serves only labeling. Dense rows ignore the flag, so True lets
        # them share the layout of `label`.
        ready = self.ready(data, float16=not data.space.labels_by_float16)
        # It suits unless the rows' values are too large for its scale. `ready.like` is the centers
        # as a dataset, and gives the origin about which they are packed.
        if ready.suits(data):
            return data.space.nearest(ready.centers, m, ready.like)
        return data.space.nearest(data.space.place(self.matrix), m)
