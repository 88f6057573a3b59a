"""A fit as the tree of tasks that scikit-learn's callbacks see: stages, and their iterations."""

from collections.abc import Callable
from typing import Any

#: The depths in the tree of tasks.
FIT = 0
STAGE = 1
ITERATION = 2


class Tasks:
    """The open tasks of one fit. They speak of the user's `model`, and not of its draft."""

    def __init__(self, model: Any, X: Any, y: Any, sample_weight: Any) -> None:
        """Begin the root task, at the depth `FIT`. Every callback is given the fit's arguments."""
        metadata = {} if sample_weight is None else {"sample_weight": sample_weight}
        self._facts = {"estimator": model, "X": X, "y": y, "metadata": metadata}
        #: The open task at each depth.
        self._open = [model._init_callback_context(max_subtasks=None)]
        self._open[FIT].call_on_fit_task_begin(**self._facts)

    def begin(self, depth: int, name: str, subtasks: int = 0) -> None:
        """End the open task at a `depth`, `STAGE` or `ITERATION`, and begin the next one there.

        `subtasks` is the most tasks that the new one will have below it.
        """
        self.end(depth)
        self._open.append(self._open[-1].subcontext(name, max_subtasks=subtasks))
        self._open[-1].call_on_fit_task_begin(**self._facts)

    def end(self, depth: int, attributes: Callable[[], dict[str, Any]] | None = None) -> bool:
        """End the open tasks at `depth` and below it. Tell whether a callback asks the fit to stop.

        `attributes` returns the fitted attributes as they are after the task at `depth`. From them
        scikit-learn builds a fitted model for the callbacks that want one.
        """
        stops = False
        while len(self._open) > depth:
            task = self._open.pop()
            known = attributes if len(self._open) == depth else None
            stops = task.call_on_fit_task_end(**self._facts, reconstruction_attributes=known)
        return stops


def has_callbacks(model: Any) -> bool:
    """Tell whether a model has callbacks, or is being fitted within one that has."""
    # scikit-learn sets both attributes: this one on a step of a pipeline or the like.
    parent = vars(model).get("_parent_callback_ctx")
    return "_skl_callbacks" in vars(model) or bool(getattr(parent, "_callbacks", ()))


def with_tasks(
    model: Any,
    fit: Callable[[Tasks], None],
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    **_: Any,
) -> None:
    """Set a model's callbacks up, run `fit`, and tear them down however that ends.

    The arguments from X on are those of the user's call, and are only shown to the callbacks. Tasks
    that `fit` leaves open are ended when it returns.
    """
    from sklearn.callback import with_callbacks  # since scikit-learn 1.9

    @with_callbacks
    def run(model: Any) -> None:
        tasks = Tasks(model, X, y, sample_weight)
        fit(tasks)
        tasks.end(FIT, attributes=dict)  # the model has all its attributes by now

    run(model)
