"""What every estimator has: plain parameters, fits that are whole or nothing, and its pickle."""

import copy
import functools
from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import Any, ClassVar, Self, TypeVar, cast

from scipy import sparse

from fleetmeans._common import released
from fleetmeans._common.bases import BaseEstimator, CallbackSupportMixin
from fleetmeans._common.callbacks import Tasks, has_callbacks, with_tasks
from fleetmeans._common.parameters import Rule, checked
from fleetmeans._common.public import Public, public

#: The version of the state in a pickle. One without a version is from before there were any.
STATE_VERSION = 1

#: While this is set, it makes the deep copies of estimators.
converter: ContextVar[Callable[[Any], Any] | None] = ContextVar("converter", default=None)

Fit = TypeVar("Fit", bound=Callable[..., Any])


def stands_for(theirs: Any) -> Callable[[Public], Public]:
    """Make a class public, and count as one of scikit-learn's without inheriting its code."""
    return lambda kind: theirs.register(public(kind))


class _Shown:
    """Stands in a display for a parameter that scikit-learn cannot compare with its default."""

    def __init__(self, value: Any) -> None:
        self._text = repr(value)

    def __repr__(self) -> str:
        return self._text


class Estimator(CallbackSupportMixin, BaseEstimator):
    """The base of all estimators. Their state is plain data: arrays, numbers and dictionaries."""

    _rules: ClassVar[dict[str, Rule]]
    #: In a draft that is being fitted with scikit-learn's callbacks, their tasks.
    _tasks: Tasks | None = None

    def _with(self, **changes: Any) -> Self:
        """Return a shallow copy with some attributes replaced."""
        other = object.__new__(type(self))
        other.__dict__ = vars(self) | changes
        return other

    __copy__ = _with

    def __deepcopy__(self, memo: dict[Any, Any]) -> Any:
        if convert := converter.get():
            return Context().run(convert, self)  # in which it is not set
        other = memo[id(self)] = object.__new__(type(self))
        other.__dict__ = copy.deepcopy(self.__dict__, memo)
        return other

    def _plain(self, name: str) -> Any:
        """Return a parameter's plain value, or refuse it."""
        return checked(type(self).__name__, name, getattr(self, name), self._rules)

    def _draft(self) -> Self:
        """Return a shallow copy whose parameters are checked and plain."""
        return self._with(**{name: self._plain(name) for name in self._rules if name in vars(self)})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_version": STATE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.get("_version", 0)) > STATE_VERSION:
            raise ValueError(
                f"This pickle has state version {version}; this fleetmeans reads {STATE_VERSION}. "
                "Upgrade fleetmeans."
            )
        state = state if version else released.migrate(state)
        self.__dict__.update({name: value for name, value in state.items() if name != "_version"})

    def _get_params_html(self, *args: Any, **options: Any) -> Any:
        shown = {
            name: _Shown(value)
            for name in self._rules
            if sparse.issparse(value := vars(self).get(name))
        }
        return super(Estimator, self._with(**shown))._get_params_html(*args, **options)


def all_or_nothing(fit: Fit) -> Fit:
    """Run a method that fits on a draft of the estimator, whose parameters are checked and plain.

    The estimator takes over the draft's state in one last step. If the fit is refused or
    interrupted, it is as it was.
    """

    @functools.wraps(fit)
    def fit_draft(self: Estimator, /, *args: Any, **options: Any) -> Estimator:
        def run(tasks: Tasks | None) -> None:
            (draft := self._draft())._tasks = tasks
            fit(draft, *args, **options)
            del draft._tasks
            given = {name: value for name, value in vars(self).items() if name in self._rules}
            self.__dict__ = vars(draft) | given

        if has_callbacks(self):
            with_tasks(self, run, *args, **options)
        else:
            run(None)
        return self

    return cast(Fit, fit_draft)
