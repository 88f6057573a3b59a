"""The splits of bisecting K-Means, several at once where that is likely to pay.

The result must be that of splitting one leaf at a time. Two things about a later split are unknown
until the earlier ones are done: whether its leaf is still the largest, and how many random numbers
have been drawn before it. So splits that run at once are *speculative*. Each assumes that the
earlier ones add no larger leaf and draw the usual count of numbers. A split whose assumptions prove
wrong is dropped, and its leaf is split again later.
"""

from typing import Any, NamedTuple

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.lloyd import Run, run_restarts
from fleetmeans.engine.fit.shard import Parts, Shard
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.observer import Observer
from fleetmeans.engine.plan.paths import left_out
from fleetmeans.engine.runtime.tasks import each_on_a_thread
from fleetmeans.engine.seed.random import RecordedUniforms, UniformsReader
from fleetmeans.engine.seed.start import Starts
from fleetmeans_kernels.runtime.jit import Array

#: The random numbers that a start at two random rows draws, unless it hits one row twice.
RANDOM_START_DRAWS = 2
#: The random numbers that k-means++ draws for two centers: one for the first, two for the second.
PLUSPLUS_START_DRAWS = 3


class Split(NamedTuple):
    """One leaf's split, and the stretch of the random stream that its starts have used."""

    run: Run | None  # None if the leaf has fewer than two rows of positive weight
    draws_before: int  # the random numbers that it assumed to have been drawn before it
    draws_after: int  # `draws_before` plus the numbers that it has drawn


class Splitter:
    """Splits leaves in two. Its caller must `accept` splits in order, and `close` it at the end."""

    def __init__(
        self, data: Dataset, settings: Settings, tolerance: Tolerance, observer: Observer
    ) -> None:
        self._data = data
        self._settings = settings
        self._tolerance = tolerance
        self._observer = observer
        #: The random stream for speculative splits, or None if leaves are split one at a time. They
        #: are if a function gives the starts, each iteration is watched, or a test asks for it.
        self._uniforms: RecordedUniforms | None = None
        if not (callable(settings.init) or observer.watches or "parallel_splits" in left_out()):
            self._uniforms = RecordedUniforms(settings.random_state)
        #: The numbers of that stream that the accepted splits have drawn.
        self._draws = 0
        #: Parts that no split is using. They hold a table of centers, which is slow to lay out.
        self._spare_parts: list[Parts] = []

    def count_at_once(self, leaf_rows: int) -> int:
        """Return how many leaves to split at once, if each has about `leaf_rows` rows."""
        data = self._data
        # `width` is the number of values in an average row.
        if self._uniforms is None or leaf_rows * data.width < tuning.SPLIT_LEAST_VALUES:
            return 1
        return data.space.splits_at_once()

    def split_at_once(self, leaves: list[Array | None]) -> list[Split]:
        """Split each leaf on a thread of its own. A leaf is its rows' numbers, or None for all."""
        settings = self._settings
        start_draws = RANDOM_START_DRAWS if settings.init == "random" else PLUSPLUS_START_DRAWS
        split_draws = settings.restarts * start_draws
        count = len(leaves)

        def split_leaf(index: int) -> Split:
            rows = leaves[index]
            # `share` gives the rows 1 / `count` of the threads and of the budget.
            part = self._data if rows is None else self._data.share(rows, count)
            return self._split(part, self._draws + index * split_draws)

        return each_on_a_thread(split_leaf, range(count), count)

    def _split(self, part: Dataset, draws_before: int) -> Split:
        """Split a leaf's rows, as if `draws_before` random numbers had been drawn already."""
        if part.members < 2:
            return Split(None, draws_before, draws_before)
        if self._uniforms is None:  # nothing is speculative, so the draws need no counting
            run = self._best_run(part, self._settings.random_state)
            return Split(run, draws_before, draws_before)
        # It serves as a random state that reads the stream from that `position` on.
        reader = UniformsReader(self._uniforms, draws_before)
        run = self._best_run(part, reader)
        return Split(run, draws_before, reader.position)

    def _best_run(self, part: Dataset, random_state: Any) -> Run:
        """Return the best of the restarts of K-Means with two centers on a leaf's rows."""
        settings = self._settings
        try:
            # Threads share the list, so it may be emptied between a test and the `pop`.
            parts = self._spare_parts.pop()
        except IndexError:
            # A placer lays out a run's centers and plans its passes, the final labeling included.
            parts = Parts(Placer(settings.algorithm, settings.max_iter + 1, splits=True))
        starts = Starts(part, 2, settings.init)
        run = run_restarts(
            lambda: Shard(part, starts.choose(random_state), parts),
            settings.restarts,
            settings.max_iter,
            self._tolerance,
            self._observer,
            announces=False,
        )
        self._spare_parts.append(parts)
        return run

    def accept(self, split: Split) -> bool:
        """Count a split's draws if they follow on those of the accepted ones. Tell if they do."""
        if split.draws_before != self._draws:
            return False
        self._draws = split.draws_after
        return True

    def close(self) -> None:
        """Leave the fit's random state as if only the accepted splits had drawn from it."""
        if self._uniforms is not None:
            self._uniforms.rewind_to(self._draws)
