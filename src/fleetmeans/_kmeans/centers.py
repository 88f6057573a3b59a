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
    return source.export() if isinstance(source, RunningSums) else source


def _take_back(owner: "weakref.ref[FittedCenters]", team: Team) -> None:
    """Make centers sparse again, with any edits, now that no user holds their array."""
    if (centers := owner()) is None:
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
        centers._view = centers._fingerprint = None
        centers._ready = {}
        centers.source = matrix


class FittedCenters:
    """Keeps the layouts for as long as the matrix stays as it is.

    While a user holds the array, or a view of it, each use checks it for edits. A large array
    that was made of sparse centers is freed with the last reference to it.
    """

    def __init__(self, source: "Matrix | RunningSums", held: bool = False) -> None:
        """If the array is `held`, it is the user's own, and may change at any time."""
        self.source: Any = source
        self.shape = source.shape
        self.dtype = source.dtype
        self._held = held
        self._lent = False
        self._ready = dict[tuple[Any, ...], ReadyCenters]()
        self._view: weakref.ref[Array] | None = None
        self._fingerprint: tuple[Any, ...] | None = None
        #: What a stream goes on from: the running means of float32 rows in float64, since small
        #: steps would vanish in rounding, or the `RunningSums` of sparse rows.
        self.unrounded: Any = None
        #: The buffers of the last `partial_fit`, for the next.
        self.steppers: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return FittedCenters, (self.matrix,), {"unrounded": self.exact}

    @property
    def matrix(self) -> Matrix:
        """The centers as an array or as CSR."""
        return _as_matrix(self.source)

    @property
    def exact(self) -> "Matrix | RunningSums | None":
        """The unrounded centers, if there are such and no user has made edits."""
        exact = self.unrounded
        if exact is None or self.is_untouched:
            return exact
        rounded = _as_matrix(exact).astype(self.dtype)
        return None if (rounded != self.matrix).sum() else exact

    def lend(self, team: Team) -> Array:
        """Return the array for a user."""
        if self._held:
            return self.source
        if (view := self._view() if self._view else None) is None:
            matrix = self.matrix
            self.source = array = expand(matrix, team)
            self._lent = True
            if self._ready and self._fingerprint is None:
                self._fingerprint = fingerprint(array, team)
            # Through a buffer, so that views of the view keep it alive, and not the array.
            self._view = weakref.ref(view := np.asarray(array.data))
            if (
                array is not matrix
                and array.nbytes > tuning.KEPT_DENSE_BYTES
                and array.dtype.char in "fd"
            ):
                weakref.finalize(view, _take_back, weakref.ref(self), team).atexit = False
        return view

    def check(self, data: Dataset) -> None:
        """Refuse centers that a user has made unfit for some rows."""
        if len(self.shape) != 2 or self.shape[0] == 0 or self.shape[1] != data.d:
            raise ValueError(
                f"X has {data.d} features, but cluster_centers_ has shape {self.shape}."
            )
        if self.dtype.kind not in "biuf" or self.dtype.itemsize > 8:
            raise ValueError(f"cluster_centers_ must hold real numbers, not {self.dtype}.")

    def ready(self, data: Dataset, float16: bool = True) -> ReadyCenters:
        """Return the centers as they are now, laid out for rows like some."""
        self.check(data)
        source = self.source
        view = self._view
        if (self._held or view) and isinstance(source, np.ndarray):
            returned = view is not None and view() is None
            if (now := fingerprint(source, data.team)) != self._fingerprint:
                self._ready = {}
            self._fingerprint = now
            if returned and self._view is view:
                self._view = self._fingerprint = None
        ready = self._ready
        key = (data.space_type, data.dtype, data.metric, float16)
        if key not in ready:
            ready[key] = ReadyCenters.of(self.matrix, data, float16)
        return ready[key]

    @property
    def is_untouched(self) -> bool:
        """Whether no user can have edited the centers since they were checked."""
        return not self._held and not self._lent

    def start(self) -> Any:
        """Return the centers for a mini-batch step: unrounded, unless a user has made edits."""
        exact = self.exact
        return self.matrix if exact is None else exact

    def take_stepper(self) -> Any:
        """Return the buffers of the last `partial_fit`, or None. Only one caller gets them."""
        try:
            stepper = self.steppers.pop()
        except IndexError:
            return None
        return stepper if self.is_untouched else None

    def placed(self, data: Dataset) -> Centers:
        """Return them for the distances to some rows, which are checked."""
        _ = data.reach
        return self.ready(data).centers

    def label(self, data: Dataset, measures: bool = False) -> tuple[Array, Array]:
        """Return the rows' labels and, if it `measures`, their squared distances."""
        if found := self.ready(data).label(data, measures):
            return found
        labels = data.space.nearest_centers(centers := data.space.place(self.matrix))
        return labels, data.space.own_distances(centers, labels) if measures else np.empty(0)

    def nearest(self, data: Dataset, m: int) -> tuple[Array, Array]:
        """Return the rows' m nearest centers, and their squared distances."""
        if m == 1:
            labels, squares = self.label(data, measures=True)
            return labels[:, None], squares[:, None]
        ready = self.ready(data, float16=not data.space.labels_by_float16)
        if ready.suits(data):
            return data.space.nearest(ready.centers, m, ready.like)
        return data.space.nearest(data.space.place(self.matrix), m)
