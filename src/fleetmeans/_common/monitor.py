"""What users see of a running fit: printed lines, progress bars and their callback."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from scipy import sparse

from fleetmeans._common.estimator import public
from fleetmeans.engine.data.matrices import Matrix, as_dense
from fleetmeans.engine.data.metric import METRICS
from fleetmeans.engine.fit.lloyd import Iteration
from fleetmeans.engine.observer import Observer
from fleetmeans.engine.runtime.lazy import lazy
from fleetmeans_kernels.runtime.jit import Array


@public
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


class Monitor(Observer):
    """One fit's reporting. As a context manager, it closes its bar however the fit ends."""

    def __init__(self, model: Any) -> None:
        self._model, self._bar, self._in_run = model, None, False
        self.watches = bool(model.verbose or model.progress or model.callback is not None)
        if model.progress:
            from tqdm.auto import tqdm  # the "progress" extra

            self._bar = tqdm()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._bar is not None:
            if error is None:  # a stage that has converged is complete
                self._bar.total = self._bar.n
            self._bar.close()

    def stage(self, name: str, total: int) -> None:
        if self._bar is not None:
            self._bar.set_description(name, refresh=False)
            self._bar.reset(total)

    def advance(self, steps: int = 1) -> None:
        if self._bar is not None:
            self._bar.update(steps)

    def say(self, line: str) -> None:
        if self._model.verbose:
            (print if self._bar is None else self._bar.write)(line)

    def run_started(self) -> None:
        self._in_run = True
        self.say("Initialization complete")
        self.stage("Iterations", self._model.max_iter)

    def _call_back(
        self, index: int, inertia: float, shift: float, centers: Callable[[], Any]
    ) -> None:
        if (callback := self._model.callback) is not None:
            inertia = METRICS[self._model.metric].reported(inertia)
            self.stopped = bool(callback(FitState(index, inertia, shift, centers())))

    def iterated(self, index: int, iteration: Iteration, centers: Callable[[], Any]) -> None:
        if self._model.verbose:
            end = "" if self._model.algorithm == "elkan" else "."
            inertia = METRICS[self._model.metric].reported(iteration.inertia)
            self.say(f"Iteration {index}, inertia {inertia}{end}")
        if self._in_run:
            self.advance()
        self._call_back(index, iteration.inertia, iteration.shift, centers)

    def run_ended(self, history: list[Iteration], reason: str, limit: Callable[[], float]) -> None:
        self._in_run = False
        if self._model.verbose and reason in ("labels", "tolerance"):
            how = "strict convergence"
            if reason == "tolerance":
                how = f"center shift {history[-1].shift} within tolerance {limit()}"
            self.say(f"Converged at iteration {len(history) - 1}: {how}.")

    def stepped(self, index: int, inertia: float, shift: float, centers: Callable[[], Any]) -> None:
        self.advance()
        self._call_back(index, inertia, shift, centers)
