"""A fit as the tree of tasks that scikit-learn's callbacks see: stages, and their iterations."""

from collections.abc import Callable
from typing import Any


class Tasks:
    """The open tasks of one fit. They speak of the user's `model`, and not of its draft."""

    def __init__(self, model: Any, X: Any, y: Any, sample_weight: Any) -> None:
        metadata = {} if sample_weight is None else {"sample_weight": sample_weight}
        self._facts = {"estimator": model, "X": X, "y": y, "metadata": metadata}
        self._open = [model._init_callback_context(max_subtasks=None)]
        self._open[0].call_on_fit_task_begin(**self._facts)

    def begin(self, depth: int, name: str, subtasks: int = 0) -> None:
        """Begin a stage, at depth one, or an iteration of a stage, at depth two."""
        self.end(depth)
        self._open.append(self._open[-1].subcontext(name, max_subtasks=subtasks))
        self._open[-1].call_on_fit_task_begin(**self._facts)

    def end(self, depth: int, attributes: Callable[[], dict[str, Any]] | None = None) -> bool:
        """End the tasks from a depth on, and tell whether a callback asks for the fit to end.

        With the `attributes`, the model would be fitted as far as that task has come.
        """
        stops = False
        while len(self._open) > depth:
            task = self._open.pop()
            known = attributes if len(self._open) == depth else None
            stops = task.call_on_fit_task_end(**self._facts, reconstruction_attributes=known)
        return stops


def has_callbacks(model: Any) -> bool:
    """Tell whether a model has callbacks, or is being fitted within one that has."""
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
    """Set a model's callbacks up, run its fit, and tear them down however that ends."""
    from sklearn.callback import with_callbacks  # since scikit-learn 1.9

    @with_callbacks
    def run(model: Any) -> None:
        fit(tasks := Tasks(model, X, y, sample_weight))
        tasks.end(0, dict)

    run(model)
