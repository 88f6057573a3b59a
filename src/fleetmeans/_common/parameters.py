"""What each parameter may be, and its plain value. A name means the same everywhere."""

import inspect
import math
import sys
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, get_args

import numpy as np
from sklearn.utils import check_random_state

from fleetmeans._common.options import Algorithm, Criterion, InitName, KMeansMetric, Strategy
from fleetmeans.engine.seed.random import seeded
from fleetmeans_kernels.runtime.pool import MAX_THREADS


class Rule(NamedTuple):
    """A test for a parameter's value, and the words for what passes it."""

    passes: Callable[[Any], object]
    text: str

    def __or__(self, other: "Rule") -> "Rule":
        """Return the rule that passes whatever either of the two passes."""
        return Rule(
            lambda value: self.passes(value) or other.passes(value), f"{self.text} or {other.text}"
        )


def one_of(*words: str) -> Rule:
    """Return the rule for a choice of strings."""
    return Rule(
        lambda value: isinstance(value, str) and value in words, ", ".join(map(repr, words))
    )


def word_of(literal: Any) -> Rule:
    """Return the rule for the strings of a `Literal`."""
    return one_of(*get_args(literal))


def integer(least: int, most: float = math.inf) -> Rule:
    """Return the rule for a whole number from `least` to `most`, both included."""
    text = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
    return Rule(lambda value: isinstance(value, int) and least <= value <= most, f"an int {text}")


NONE = Rule(lambda value: value is None, "None")
BOOLEAN = Rule(lambda value: isinstance(value, bool), "a bool")
CALLABLE = Rule(callable, "a callable")
NON_NEGATIVE = Rule(
    lambda value: isinstance(value, int | float) and 0 <= value <= sys.float_info.max,
    "a finite number of at least 0",
)
ARRAY = Rule(
    lambda value: (
        not np.isscalar(value) and (hasattr(value, "__len__") or hasattr(value, "__array__"))
    ),
    "an array of centers",
)

#: For a parameter that has no effect, or that only the fit can check, since it depends on X.
ANYTHING = Rule(lambda _: True, "anything")

#: Each name that scikit-learn and SciPy have for a metric, with the one that is used here.
SYNONYMS: dict[str, Any] = {
    "euclidean": "euclidean",
    "l2": "euclidean",
    "manhattan": "manhattan",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "cosine": "cosine",
}

#: The rule for each name, unless an estimator gives `rules_of` its own.
RULES: dict[str, Rule] = {
    "algorithm": word_of(Algorithm),
    "batch_size": integer(1),
    "bisecting_strategy": word_of(Strategy),
    "callback": CALLABLE | NONE,
    "compute_labels": BOOLEAN,
    "copy_x": BOOLEAN,
    "criterion": word_of(Criterion),
    "init_size": integer(1) | NONE,
    "max_memory": integer(0) | NONE,
    "max_points": integer(1),
    "max_samples": integer(1) | NONE,
    "max_no_improvement": integer(0) | NONE,
    "metric": word_of(KMeansMetric),
    "progress": BOOLEAN,
    "reassignment_ratio": NON_NEGATIVE,
    "init": word_of(InitName) | CALLABLE | ARRAY,
    "labels": BOOLEAN,
    "m": integer(1),
    "max_features": integer(1),
    "max_iter": integer(1),
    "n_clusters": integer(1),
    "n_init": one_of("auto") | integer(1),
    "n_local_trials": integer(1) | NONE,
    "n_samples": integer(1),
    "n_subspaces": integer(1),
    "n_terms": integer(1),
    "n_typical": integer(0),
    "n_threads": integer(1, MAX_THREADS) | NONE,
    "n_jobs": integer(-MAX_THREADS, MAX_THREADS) | NONE,
    "random_state": integer(0)
    | Rule(lambda value: isinstance(value, np.random.RandomState), "a RandomState")
    | NONE,
    "refine": BOOLEAN,
    "return_n_iter": BOOLEAN,
    "sample_size": integer(1) | NONE,
    "tol": NON_NEGATIVE,
    "verbose": integer(0) | BOOLEAN,
}


#: The types that `plain` has nothing to convert in.
_PLAIN = {int, float, bool, str, type(None)}


def plain(value: Any) -> Any:
    """Return a number or a string as Python's own type, and anything else as it is.

    NumPy's small integers would overflow in sums.
    """
    if type(value) in _PLAIN:
        return value
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    return str.__str__(value) if isinstance(value, str) else value


def checked(owner: str, name: str, value: Any, rules: Mapping[str, Rule] = RULES) -> Any:
    """Return `plain(value)`, or refuse it if it breaks the rule for the parameter `name`.

    `owner` is the class or the function that the message names.
    """
    result = plain(value)
    if not rules[name].passes(result):
        raise ValueError(
            f"The {name!r} parameter of {owner} must be {rules[name].text}. Got {value!r}."
        )
    return result


def rules_of(constructor: Callable[..., None], **own: Rule) -> dict[str, Rule]:
    """Return a rule for every parameter of an estimator's `__init__`: its `own`, or from `RULES`.

    A parameter without a rule, or an own rule without a parameter, raises `TypeError` when the
    class is defined. Parameters that a user's subclass adds are the user's to check.
    """
    _self, *names = inspect.signature(constructor).parameters
    rules = RULES | own
    if missing := [name for name in names if name not in rules]:
        raise TypeError(f"{constructor.__qualname__} has parameters without a rule: {missing}.")
    if unused := [name for name in own if name not in names]:
        raise TypeError(f"{constructor.__qualname__} has rules without a parameter: {unused}.")
    return {name: rules[name] for name in names}


def as_random_state(value: Any) -> np.random.RandomState:
    """Return the generator for a plain `random_state`: NumPy's global one for None.

    `seeded(value)` equals `RandomState(value)`, and is quicker to make.
    """
    return seeded(value) if type(value) is int else check_random_state(value)


def threads_for_jobs(n_jobs: int | None) -> int | None:
    """Return `n_threads` for scikit-learn's `n_jobs`: itself if positive, else None, for all."""
    return n_jobs if n_jobs is not None and n_jobs > 0 else None
