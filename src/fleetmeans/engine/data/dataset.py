"""The rows to cluster: some or all of a checked matrix, with their weights and their metric."""

import copy
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.checks import SMALLEST
from fleetmeans.engine.data.layout import Layout, row_lengths_of, term_frequencies
from fleetmeans.engine.data.matrices import ALL_ONES, Matrix, scale_rows, slab_rows
from fleetmeans.engine.data.metric import EUCLIDEAN, Metric
from fleetmeans.engine.plan.plans import Shape
from fleetmeans.engine.runtime.buffers import aligned_zeros, c_ordered
from fleetmeans.engine.runtime.lazy import lazy
from fleetmeans.engine.runtime.memory import default_budget
from fleetmeans.engine.runtime.team import Team
from fleetmeans_kernels.data.hashes import hash_rows
from fleetmeans_kernels.data.rows import Rows
from fleetmeans_kernels.distance.margins import TINY
from fleetmeans_kernels.runtime.jit import Array

if TYPE_CHECKING:
    from fleetmeans.engine.parts.space import Space

#: The screens' unit makes the largest value about 2^20: float32 then has room on both sides.
SCALED_BITS = 20
#: Rows whose mean is the origin of the dense screens.
ORIGIN_SAMPLE = 256
#: Of fewer rows the sample takes only one in this many, as long as that leaves this many.
_SMALL_SAMPLE = 32
#: The sample loses one in this many rows: those with the largest values.
_ROWS_PER_OUTLIER = 10
#: The share of the budget that a copy of selected rows may take.
_GATHERED_SHARE = 1 / 4


def screen_scale(largest: float) -> float:
    """Return the power of two that brings values up to `largest` into the screens' range."""
    _, exponent = math.frexp(max(largest, SMALLEST))
    return math.ldexp(1, SCALED_BITS - exponent)


class Dataset:
    """Rows of a layout. `of` makes one of all rows; the methods make others from that.

    `rows` is what the kernels take, and `width` is the number of values in an average row. Under
    the cosine metric a zero row is *idle* and gets no weight. `idle_inertia` is what those rows add
    to the inertia: a squared distance of 2 each, times the weight that they were given.

    `layout` holds the whole matrix. `rows.subset` numbers these rows in it, and is empty for all.
    `rows.weights` has one for each of these rows, and `rows.units` one for each row of the matrix.
    Either is empty (`ALL_ONES`) if all are one. "As the kernels see them" means times the units.
    `picks` are always numbers among these rows, and `dtype` is the float type of centers.
    """

    def __init__(
        self,
        layout: Layout,
        metric: Metric,
        space_type: "type[Space]",
        rows: Rows,
        budget: int,
        idle_inertia: float = 0.0,
    ) -> None:
        self.layout = layout
        self.metric = metric
        self.space_type = space_type
        self.rows = rows
        self.idle_inertia = idle_inertia
        self.team = layout.team
        self.d = layout.d
        self.dtype = layout.dtype
        self.width = layout.width
        self.n: int = rows.subset.size or layout.n
        self.weights: Array | None = rows.weights if rows.weights.size else None
        #: The bytes that packed rows and bounds may take.
        self.budget = budget

    @classmethod
    def of(
        cls,
        layout: Layout,
        space_type: "type[Space]",
        weights: Array | None = None,
        metric: Metric = EUCLIDEAN,
        budget: int | None = None,
        eager: bool = True,
    ) -> "Dataset":
        """Check a layout's matrix, and return all its rows.

        If not `eager`, dense values are checked when `reach` is first asked for. The flat scan
        needs no such pass, since it gives up on values that are out of range. Cosine rows are
        always checked at once.
        """
        idle_inertia = 0.0
        if eager or metric.scales_rows:
            _ = layout.value_range  # asking checks the values
        units = metric.units(layout.matrix, layout.team)
        if units.size and not units.all():
            idle = units == 0
            weights = np.ones(layout.n) if weights is None else weights.copy()
            idle_inertia = 2 * weights[idle].sum()
            weights[idle] = 0
        rows = layout.rows._replace(units=units, weights=ALL_ONES if weights is None else weights)
        budget = default_budget(layout.nbytes) if budget is None else budget
        return cls(layout, metric, space_type, rows, budget, idle_inertia)

    @property
    def space(self) -> "Space":
        """What measures these rows, and makes the parts of a run on them."""
        return self.space_type(self)

    def _with(self, layout: Layout, rows: Rows, idle_inertia: float = 0.0) -> "Dataset":
        """Return other rows with the same metric, space and budget."""
        return Dataset(layout, self.metric, self.space_type, rows, self.budget, idle_inertia)

    def alike(
        self, matrix: Matrix, weights: Array | None = None, metric: Metric | None = None
    ) -> "Dataset":
        """Return the rows of another matrix that is stored like this one, in the same space.

        They get the default budget, and this metric unless another is given.
        """
        layout = type(self.layout)(matrix, self.team)
        return Dataset.of(layout, self.space_type, weights, metric or self.metric)

    def shape(self, k: int) -> Shape:
        """Return what the planner needs to know of one pass over these rows with k centers."""
        return Shape(
            self.layout.name,
            self.n,
            self.d,
            k,
            self.width,
            threads=lambda: self.team.size,
            directions=lambda: self.directions_of_spread,
        )

    @lazy
    def directions_of_spread(self) -> float:
        """In how many directions dense rows spread, as estimated from a few. NaN if in none.

        It is the participation ratio: the squared sum of the principal variances over the sum of
        their squares.
        """
        size = tuning.DIRECTION_SAMPLE
        with np.errstate(all="ignore"):  # the rows may not have been checked yet
            sample = self.take(np.arange(size) * self.n // size).astype(np.float64)
            sample -= sample.mean(axis=0)
            sample /= np.abs(sample).max()
            sample = sample.astype(np.float32)
            # einsum, because a BLAS call would leave its threads spinning beside ours.
            dots = np.einsum("if,jf->ij", sample, sample)
            variance = np.trace(dots) / size
            np.fill_diagonal(dots, 0)
            return float(variance**2 / np.square(dots).sum() * size * (size - 1))

    @property
    def reach(self) -> float:
        """The largest magnitude in the whole matrix, or one under the cosine metric."""
        return self.metric.reach(self.layout.largest)

    @property
    def noise(self) -> float:
        """How far the reference distance may be from a true one, unscaled. Zero if Euclidean."""
        return self.metric.noise(self.layout.longest)

    def screen_noise(self, scale: float) -> float:
        """Return `noise` in the units of a screen with this scale, plus what underflow can add."""
        return TINY + self.noise * scale

    @lazy
    def members(self) -> int:
        """How many rows have a positive weight."""
        return self.n if self.weights is None else int(np.count_nonzero(self.weights))

    @lazy
    def total_weight(self) -> float:
        """The sum of the weights."""
        return float(self.n if self.weights is None else self.weights.sum())

    @lazy
    def usual_weight(self) -> float:
        """sum(w^2) / sum(w), for the rows' weights w.

        `total_weight` over this is Kish's effective number of rows.
        """
        if self.weights is None:
            return 1.0
        return float((self.weights * (self.weights / self.total_weight)).sum())

    def _sources(self, picks: Array) -> Array:
        """Return the numbers in the whole matrix of some of these rows."""
        return self.rows.subset[picks] if self.rows.subset.size else picks

    def reweighted(self, weights: Array | None) -> "Dataset":
        """Return the same rows with other weights."""
        rows = self.rows._replace(weights=ALL_ONES if weights is None else weights)
        return self._with(self.layout, rows, self.idle_inertia)

    def select(self, picks: Array, weights: Array | None = None) -> "Dataset":
        """Return some of the rows, at least one, with these weights and without copying them."""
        subset = np.ascontiguousarray(self._sources(picks), np.int64)
        rows = self.rows._replace(subset=subset, weights=ALL_ONES if weights is None else weights)
        return self._with(self.layout, rows)

    def on(self, team: Team) -> "Dataset":
        """Return the same rows for other threads."""
        layout = copy.copy(self.layout)
        layout.team = team
        return self._with(layout, self.rows, self.idle_inertia)

    def among(self, term_counts: Array, largest: float, signed: bool) -> "Dataset":
        """Return these rows, with any term counts and the range of a larger set of rows.

        Centers that are placed for the result have room for the means of any rows of that set.
        """
        data = self.on(self.team)
        data.layout.value_range = max(largest, self.layout.largest), signed or self.layout.signed
        data.term_counts = c_ordered(term_counts)
        return data

    def sample_for_buffers(self, n: int, longest: int) -> "Dataset":
        """Return n of these rows, for one thread, to make buffers with that other rows will use.

        If they are sparse, they claim to have up to `longest` entries. They have no weights.
        """
        some = self.on(Team(1)).select(np.arange(n) * self.n // n)
        some.layout.expect_rows_of(longest)
        return some

    def share(self, picks: Array, ways: int) -> "Dataset":
        """Return the rows `picks`, with a share of 1 / `ways` of the threads and of the budget.

        Short rows are `gathered`. Long ones are read as quickly where they lie.
        """
        whole = self.on(Team(max(self.team.size // ways, 1))) if ways > 1 else self
        part = whole.part(picks)
        part.budget //= ways
        is_long = self.width * self.rows.values.itemsize > tuning.GATHERED_ROW_BYTES
        return part if is_long else part.gathered()

    def part(self, picks: Array) -> "Dataset":
        """Return some of the rows with the weights that they have here."""
        return self.select(picks, None if self.weights is None else self.weights[picks])

    def gathered(self, always: bool = False) -> "Dataset":
        """Return selected rows as a copy, if the layout would read that faster; else these rows.

        The copy must fit in a share of the budget, unless it is `always` wanted. Even then, the
        layout copies only dense rows, and only up to `tuning.GATHERED_BYTES`.
        """
        subset = self.rows.subset
        units = self.rows.units
        size = self.n * self.width * self.rows.values.itemsize
        fits = always or 0 < size <= _GATHERED_SHARE * self.budget
        layout = self.layout.gathered(subset) if subset.size and fits else None
        if layout is None:
            return self
        rows = layout.rows._replace(
            weights=self.rows.weights, units=units[subset] if units.size else units
        )
        return self._with(layout, rows)

    def directions(self) -> "Dataset":
        """Return a copy of these cosine rows at length one: Euclidean, and without weights."""
        return self.alike(self.take(np.arange(self.n)), metric=EUCLIDEAN)

    def unweighted(self) -> "Dataset":
        """Return the rows with every positive weight set to one."""
        if self.weights is None:
            return self
        return self.reweighted(None if self.members == self.n else np.sign(self.weights))

    def positive(self) -> "Dataset":
        """Return the rows of positive weight."""
        if self.weights is None or self.members == self.n:
            return self
        return self.part(np.flatnonzero(self.weights))

    def weighted(self, values: Array) -> Array:
        """Multiply a value for each row by the row's weight, in place."""
        return values if self.weights is None else np.multiply(values, self.weights, out=values)

    def take(self, picks: Array) -> Matrix:
        """Return a copy of some rows in the centers' type, scaled to length one under cosine."""
        sources = self._sources(picks)
        units = self.rows.units
        rows = self.layout.matrix[sources].astype(self.dtype, copy=False)
        return scale_rows(rows, units[sources], copy=False) if units.size else rows

    def slabs(self) -> Iterator[Array]:
        """Yield the numbers of all rows, a few at a time."""
        size = slab_rows(self.width)
        for first in range(0, self.n, size):
            yield np.arange(first, min(first + size, self.n))

    @lazy
    def origin(self) -> Array:
        """A point amid dense rows: the mean of a sample, without its rows of largest values."""
        step = max(1 + self.n // ORIGIN_SAMPLE, min(_SMALL_SAMPLE, self.n // _SMALL_SAMPLE))
        sample = self.take(np.arange(0, self.n, step))
        sizes = np.abs(sample).max(axis=1)
        kept = len(sample) - len(sample) // _ROWS_PER_OUTLIER
        usual = sizes.argsort()[:kept]
        origin = aligned_zeros(self.d, np.float64)
        return np.divide(sample[usual].sum(axis=0, dtype=np.float64), len(usual), out=origin)

    def hashes(self) -> Array:
        """Return an int64 for each of these rows, which is the same for equal ones."""
        out = np.empty(self.n, np.int64)
        hash_rows(self.rows, out)
        return out

    def own_squares(self) -> Array:
        """Return the squared length of each of these rows, as it is stored."""
        return row_lengths_of(self.rows, self.n, self.width, self.team, inverse=False)

    @lazy
    def squares(self) -> Array:
        """Squared lengths by row number in the whole matrix. Only these rows' entries are set."""
        if not self.rows.subset.size:
            return self.layout.squares
        spread = np.empty(self.layout.n)
        spread[self.rows.subset] = self.own_squares()
        return spread

    def idle(self) -> Array:
        """Flag the zero rows, under the cosine metric."""
        subset = self.rows.subset
        units = self.rows.units
        return (units[subset] if subset.size else units) == 0

    def lengths(self) -> Array:
        """Return how many entries each sparse row has."""
        starts = self.layout.matrix.indptr
        subset = self.rows.subset
        return starts[subset + 1] - starts[subset] if subset.size else np.diff(starts)

    @lazy
    def term_counts(self) -> Array:
        """For sparse rows, how many have each term."""
        return term_frequencies(self.rows, self.n, self.d, self.width, self.team)
