"""What every estimator has: plain parameters, fits that are whole or nothing, and its pickle."""

import copy
import functools
from collections.abc import Callable, Mapping
from contextvars import Context, ContextVar
from typing import Annotated, Any, ClassVar, Self, TypeVar, cast

from scipy import sparse

from fleetmeans._common import released
from fleetmeans._common.bases import BaseEstimator, CallbackSupportMixin
from fleetmeans._common.callbacks import Tasks, has_callbacks, with_tasks
from fleetmeans._common.fitted import Fitted, fitted_fields
from fleetmeans._common.parameters import Rule, checked
from fleetmeans._common.public import Public, public
from fleetmeans_kernels.runtime.jit import Array

#: The version of the state in a pickle. One without a version is from before there were any.
STATE_VERSION = 1

#: While this holds a function, `copy.deepcopy` of an estimator returns that function's result.
#: `to_sklearn` uses it to reach the estimators inside any other object.
converter: ContextVar[Callable[[Any], Any] | None] = ContextVar("converter", default=None)

Fit = TypeVar("Fit", bound=Callable[..., Any])


def stands_for(theirs: Any) -> Callable[[Public], Public]:
    """Return a decorator that makes a class the public drop-in for scikit-learn's class `theirs`.

    It then counts as a subclass of `theirs`, without inheriting its code. `public` makes its
    pickles name it as `fleetmeans.<name>`.
    """

    def decorate(kind: Public) -> Public:
        kind._counterpart = theirs  # type: ignore[attr-defined]
        return theirs.register(public(kind))

    return decorate


class _Shown:
    """A sparse parameter as text, since scikit-learn's display cannot compare it to a default."""

    def __init__(self, value: Any) -> None:
        self._text = repr(value)

    def __repr__(self) -> str:
        return self._text


class Estimator(CallbackSupportMixin, BaseEstimator):
    """The base of all estimators. Their state is plain data: arrays, numbers and dictionaries.

    A subclass declares its parameters in the signature of `__init__`, followed by
    `_rules = rules_of(__init__)`, and its fitted attributes with `Fitted`. A fit works on a
    *draft*: a shallow copy whose parameters are checked, and have Python's own types.
    """

    n_features_in_: Annotated[int, Fitted(file="n_features", of_input=True)]
    feature_names_in_: Annotated[Array, Fitted(file="feature_names", of_input=True)]

    #: The rule for each parameter.
    _rules: ClassVar[dict[str, Rule]]
    #: The class of scikit-learn that this one is converted to, if there is one.
    _counterpart: ClassVar[Any] = None
    #: Private attributes that a fit of that class sets, and that are wrong after one of ours.
    _stale_in_sklearn: ClassVar[tuple[str, ...]] = ()
    #: In a draft that is being fitted with scikit-learn's callbacks, what tells them when a stage
    #: or an iteration begins and ends.
    _tasks: Tasks | None = None

    @classmethod
    def _from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Return an estimator made of those of a function's `locals()` that are its parameters."""
        return cls(**{name: arguments[name] for name in cls._rules if name in arguments})

    def _with(self, **changes: Any) -> Self:
        """Return a shallow copy with some attributes replaced."""
        other = object.__new__(type(self))
        other.__dict__ = vars(self) | changes
        return other

    __copy__ = _with

    def __deepcopy__(self, memo: dict[Any, Any]) -> Any:
        if convert := converter.get():
            return Context().run(convert, self)  # in an empty context, deep copies are plain ones
        other = object.__new__(type(self))
        memo[id(self)] = other
        other.__dict__ = copy.deepcopy(self.__dict__, memo)
        return other

    def _plain(self, name: str) -> Any:
        """Return a parameter's value in Python's own type, or refuse it if it breaks its rule."""
        return checked(type(self).__name__, name, getattr(self, name), self._rules)

    def _draft(self) -> Self:
        """Return a shallow copy whose parameters are checked and plain."""
        return self._with(**{name: self._plain(name) for name in self._rules if name in vars(self)})

    def _keep(self, **results: Any) -> None:
        """Make `results` the fitted attributes, and delete what an earlier fit has left.

        Those that describe X (`of_input`) stay, since this fit has set them when it read X.
        """
        fields = fitted_fields(type(self))
        if not results.keys() <= fields.keys():
            raise AttributeError(f"Not declared as `Fitted`: {results.keys() - fields.keys()}.")
        state = vars(self)
        for name in fields.keys() & state.keys():
            if not fields[name].of_input:
                del state[name]
        for name, value in results.items():
            setattr(self, name, value)

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes and `STATE_VERSION`, less those that are declared not `pickled`."""
        state = vars(self) | {"_version": STATE_VERSION}
        for name, field in fitted_fields(type(self)).items():
            if not field.pickled:
                state.pop(name, None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Take over a pickled state. One without a version is converted, and a newer refused."""
        version = state.get("_version", 0)
        if version > STATE_VERSION:
            raise ValueError(
                f"This pickle has state version {version}; this fleetmeans reads {STATE_VERSION}. "
                "Upgrade fleetmeans."
            )
        if not version:
            state = released.migrate(state)
        self.__dict__.update({name: value for name, value in state.items() if name != "_version"})

    def _get_params_html(self, *args: Any, **options: Any) -> Any:
        """Return scikit-learn's table of parameters, in which sparse ones are shown as text."""
        state = vars(self)
        shown = {
            name: _Shown(state[name]) for name in self._rules if sparse.issparse(state.get(name))
        }
        return super(Estimator, self._with(**shown))._get_params_html(*args, **options)

    # Parameters and fitted attributes cross to and from scikit-learn under their own names (see
    # `counterparts.py`). A subclass overrides the next methods for whatever differs there.

    def _adapt_parameters_for_sklearn(self, parameters: dict[str, Any]) -> None:
        """In `parameters`, replace each value that scikit-learn does not know."""

    def _adapt_state_for_sklearn(self, state: dict[str, Any], kind: Any) -> None:
        """Turn `state`, the shared fitted attributes, into all that their class `kind` needs."""

    def _adapt_from_sklearn(self, theirs: Any) -> None:
        """Complete this copy of scikit-learn's model `theirs`, so that it acts as that does."""

    def _origin_for_copy(self) -> Array | None:
        """Return what a copy in scikit-learn must subtract from its rows, or None for nothing.

        Its distances lose digits if the rows are far from zero for their spread. Raises
        `ValueError` if no origin leaves it enough digits to give this model's labels.
        """
        return None

    def _subtract_origin(self, origin: Array) -> None:
        """Turn this fitted model into the one for rows from which `origin` is subtracted."""
        raise NotImplementedError


def _take_state(model: Any, state: dict[str, Any]) -> None:
    """Replace all attributes of a model in one step."""
    if vars(model).keys() <= state.keys():
        # A free-threaded Python frees a replaced dictionary late, and the old centers with it.
        vars(model).update(state)
    else:
        model.__dict__ = state


def all_or_nothing(fit: Fit) -> Fit:
    """Run a method that fits on a draft of the estimator, whose parameters are checked and plain.

    The estimator takes over the draft's state in one last step. If the fit is refused or
    interrupted, it is as it was.
    """

    @functools.wraps(fit)
    def fit_draft(self: Estimator, /, *args: Any, **options: Any) -> Estimator:
        def run(tasks: Tasks | None) -> None:
            draft = self._draft()
            draft._tasks = tasks
            fit(draft, *args, **options)
            del draft._tasks
            # The parameters stay the objects that the user gave.
            given = {name: value for name, value in vars(self).items() if name in self._rules}
            _take_state(self, vars(draft) | given)

        # scikit-learn's callbacks, not the parameter `callback`. `with_tasks` calls `run(tasks)`.
        if has_callbacks(self):
            with_tasks(self, run, *args, **options)
        else:
            run(None)
        return self

    return cast(Fit, fit_draft)
