"""How an estimator declares what it learns.

Each fitted attribute is declared once, in the body of its class:

    labels_: Annotated[Array, Fitted(file="labels")]

`Estimator._keep`, pickles, model files and the copies to and from scikit-learn all read that.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def _cached(function: Function) -> Function:
    """Return `functools.cache(function)` with the function's own signature, for type checkers."""
    return cast(Function, functools.cache(function))


class Fitted(NamedTuple):
    """What is to be done with one fitted attribute."""

    #: Its name in a model file. Without one, `save` leaves it out.
    file: str | None = None
    #: For an attribute that `__getstate__` takes apart: from each part's name in a pickle to its
    #: name in a file.
    parts: Mapping[str, str] | None = None
    #: False if it is left out of pickles, and `__setstate__` builds it again.
    pickled: bool = True
    #: Whether scikit-learn's class has it too. By default it has, if the name ends in "_".
    sklearn: bool | None = None
    #: True if it describes X. It is then set when X is read, and `_keep` leaves it as it is.
    of_input: bool = False
    #: True if it grows with the rows or the iterations. A copy that only predicts leaves it out.
    large: bool = False


@_cached
def fitted_fields(kind: type) -> dict[str, Fitted]:
    """Return the fitted attributes that an estimator's class and its bases declare, by name."""
    fields = {}
    for base in reversed(kind.__mro__):
        if not base.__module__.startswith("fleetmeans."):  # others' annotations may not evaluate
            continue
        for name, annotation in inspect.get_annotations(base).items():
            for note in getattr(annotation, "__metadata__", ()):
                if isinstance(note, Fitted):
                    fields[name] = note
    return fields


def file_entries(kind: type) -> dict[str, str]:
    """Map each name in the state of a class's model file to the name in its pickled state."""
    entries = {}
    for name, field in fitted_fields(kind).items():
        if field.file:
            entries[field.file] = name
        for pickled_name, file_name in (field.parts or {}).items():
            entries[file_name] = pickled_name
    return entries


@_cached
def shared_with_sklearn(kind: type) -> dict[str, bool]:
    """Tell for each fitted attribute of a class whether scikit-learn's class has it too."""
    return {
        name: name.endswith("_") if field.sklearn is None else field.sklearn
        for name, field in fitted_fields(kind).items()
    }
