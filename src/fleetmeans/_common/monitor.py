"""What users see of a running fit: printed lines, a progress bar and their callbacks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from scipy import sparse

from fleetmeans._common.callbacks import ITERATION, STAGE
from fleetmeans._common.progress import Bar
from fleetmeans._common.public import public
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
        """The centers as a CSR array, which for sparse input costs only their non-zeros."""
        return sparse.csr_array(self._centers)


class Monitor(Observer):
    """Reports one fit of a draft `model`, as the engine calls these methods.

    It serves the model's `verbose`, `progress` and `callback`, and scikit-learn's callbacks. The
    engine ends the fit once `stopped` is set. As a context manager, it closes its bar however the
    fit ends.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        #: The tree of tasks (fit, stage, iteration) whose beginnings and ends scikit-learn's
        #: callbacks are told of. None if the model has no such callbacks.
        self._tasks = model._tasks
        self._bar = Bar(model.progress)
        #: Whether the iterations are the stage's own steps, and not those of a split or a
        #: refinement.
        self._in_run = False
        #: Whether the engine must report every iteration, and so cannot run many in one kernel.
        self.watches = bool(
            model.verbose or model.progress or self._tasks or model.callback is not None
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.__exit__(*error)

    def stage(self, name: str, total: int) -> None:
        """Begin a stage of up to `total` steps, such as "Seeding" or "Splits".

        Its task is ended when the next stage begins, or else together with the fit's own task.
        """
        self._bar.stage(name, total)
        if self._tasks:
            self._tasks.begin(STAGE, name.lower(), subtasks=total if self._in_run else 0)

    def advance(self, steps: int = 1) -> None:
        """Count some more steps of the stage as done."""
        self._bar.advance(steps)

    def say(self, line: str) -> None:
        """Print a line, if the model is verbose."""
        if self._model.verbose:
            self._bar.write(line)

    def run_started(self) -> None:
        """Begin the stage of a run from one start. Splits and refinements do not call this."""
        self._in_run = True
        self.say("Initialization complete")
        self.stage("Iterations", self._model.max_iter)

    def steps_started(self, most: int) -> None:
        """Begin the stage of a mini-batch fit, of up to `most` steps."""
        self._in_run = True
        self.stage("Steps", most)

    def step_begins(self) -> None:
        """Begin the task of an iteration or a mini-batch step, which `stepped` ends."""
        if self._tasks and self._in_run:
            self._tasks.begin(ITERATION, "iteration")

    def _attributes(self, centers: Matrix) -> dict[str, Any]:
        """Return the fitted attributes with which the user's model predicts by `centers`."""
        attributes = {"n_features_in_": centers.shape[1], "cluster_centers_": centers}
        if "feature_names_in_" in vars(self._model):
            attributes["feature_names_in_"] = self._model.feature_names_in_
        return attributes

    def iterated(self, index: int, iteration: Iteration, centers: Callable[[], Any]) -> None:
        """Print a finished iteration if the model is verbose, and report it as a step."""
        if self._model.verbose:
            end = "" if self._model.algorithm == "elkan" else "."  # as scikit-learn prints it
            inertia = METRICS[self._model.metric].reported(iteration.inertia)
            self.say(f"Iteration {index}, inertia {inertia}{end}")
        self.stepped(index, iteration.inertia, iteration.shift, centers)

    def run_ended(self, history: list[Iteration], reason: str, limit: Callable[[], float]) -> None:
        """Note the end of a run. If the model is verbose and the run has converged, print how.

        The `reason` is "labels" if none changed, "tolerance" if the shift was at most `limit()`,
        "max_iter", or "observer" if a callback stopped it.
        """
        self._in_run = False
        if self._model.verbose and reason in ("labels", "tolerance"):
            how = "strict convergence"
            if reason == "tolerance":
                how = f"center shift {history[-1].shift} within tolerance {limit()}"
            self.say(f"Converged at iteration {len(history) - 1}: {how}.")

    def stepped(self, index: int, inertia: float, shift: float, centers: Callable[[], Any]) -> None:
        """Give a finished step or iteration to the callbacks. Set `stopped` if one returns True.

        `inertia` is in the engine's squared distances, which `reported` halves under the cosine
        metric. `centers()` copies the centers, so it is called only if someone wants them.
        """
        callback = self._model.callback
        if callback is not None:
            inertia = METRICS[self._model.metric].reported(inertia)
            self.stopped = bool(callback(FitState(index, inertia, shift, centers())))
        if self._in_run:
            self.advance()
            if self._tasks:
                self.stopped |= self._tasks.end(ITERATION, lambda: self._attributes(centers()))
