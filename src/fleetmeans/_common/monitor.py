"""What users see of a running fit: printed lines, progress bars and their callback."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from scipy import sparse

from fleetmeans.engine.data.matrices import Matrix, as_dense
from fleetmeans.engine.fit.lloyd import Iteration, Run, Shards, Tolerance, iterate
from fleetmeans.engine.runtime.lazy import lazy
from fleetmeans_kernels.runtime.jit import Array


@dataclass(frozen=True)
class FitState:
    """What `callback` is given after each iteration or mini-batch step. It may be kept.

    Attributes
    ----------
    iteration : int
        Counted from zero, anew for each restart or bisection.
    inertia : float
        As in the estimator's `history_`.
    shift : float
        The summed squared distance that the centers moved.
    """

    iteration: int
    inertia: float
    shift: float
    _centers: Matrix = field(repr=False)

    @lazy
    def centers(self) -> Array:
        """The centers after this iteration, as a dense array."""
        return as_dense(self._centers)

    @lazy
    def sparse_centers(self) -> Matrix:
        """The same as a CSR array, which for sparse input costs only their non-zeros."""
        return sparse.csr_array(self._centers)


class Monitor:
    """One fit's reporting. As a context manager, it closes its bar however the fit ends."""

    def __init__(self, model: Any) -> None:
        self._model, self._bar = model, None
        self.stopped = False
        if model.progress:
            from tqdm.auto import tqdm  # the "progress" extra

            self._bar = tqdm()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def say(self, line: str) -> None:
        """Print a line if the estimator is verbose."""
        if self._model.verbose:
            (print if self._bar is None else self._bar.write)(line)

    def stage(self, name: str, total: int) -> Callable[[], object]:
        """Start the bar over, and return what advances it."""
        if self._bar is None:
            return lambda: None
        self._bar.set_description(name, refresh=False)
        self._bar.reset(total)
        return self._bar.update

    def wants_stop(
        self, iteration: int, inertia: float, shift: float, centers: Callable[[], Matrix]
    ) -> bool:
        """Show the callback an iteration, and return whether it asks to stop."""
        if self._model.callback is not None:
            self.stopped = bool(
                self._model.callback(FitState(iteration, inertia, shift, centers()))
            )
        return self.stopped

    def run(self, shards: Shards, tolerance: Tolerance, announce: bool = True) -> Run:
        """Iterate from one start, in view of the user. A part of a larger job is not announced."""
        model, end = self._model, "" if self._model.algorithm == "elkan" else "."
        if announce:
            self.say("Initialization complete")
        advance = self.stage("Iterations", model.max_iter) if announce else lambda: None

        def observe(index: int, iteration: Iteration, centers: Callable[[], Matrix]) -> bool:
            inertia = model._reported(iteration.inertia)
            if model.verbose:
                self.say(f"Iteration {index}, inertia {inertia}{end}")
            advance()
            return self.wants_stop(index, inertia, iteration.shift, centers)

        watched = model.verbose or model.progress or model.callback is not None
        run = iterate(shards, model.max_iter, tolerance, observe if watched else None)
        if not model.verbose:
            return run
        start = f"Converged at iteration {len(run.history) - 1}:"
        if run.reason == "labels":
            self.say(f"{start} strict convergence.")
        elif run.reason == "tolerance":
            self.say(
                f"{start} center shift {run.history[-1].shift} within tolerance {tolerance.value}."
            )
        return run
