"""What each parameter may be. A name means the same in every estimator and function."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np


class Rule(NamedTuple):
    """A test for a parameter's value, and the words for what passes it."""

    passes: Callable[[Any], object]
    text: str

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            lambda value: self.passes(value) or other.passes(value), f"{self.text} or {other.text}"
        )


def one_of(*words: str) -> Rule:
    """Return the rule for a choice of strings."""
    return Rule(
        lambda value: isinstance(value, str) and value in words, ", ".join(map(repr, words))
    )


def integer(least: int) -> Rule:
    """Return the rule for a whole number."""
    return Rule(
        lambda value: isinstance(value, Integral) and int(value) >= least,
        f"an int of at least {least}",
    )


NONE = Rule(lambda value: value is None, "None")
BOOLEAN = Rule(lambda value: isinstance(value, bool | np.bool_), "a bool")
CALLABLE = Rule(callable, "a callable")
NON_NEGATIVE = Rule(
    lambda value: isinstance(value, Real) and 0 <= float(value) < np.inf,
    "a finite number of at least 0",
)
ARRAY = Rule(
    lambda value: (
        not np.isscalar(value) and (hasattr(value, "__len__") or hasattr(value, "__array__"))
    ),
    "an array of centers",
)

#: The names that scikit-learn and SciPy have for each metric.
SYNONYMS = {
    "euclidean": "euclidean",
    "l2": "euclidean",
    "manhattan": "manhattan",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "cosine": "cosine",
}

RULES: dict[str, Rule] = {
    "algorithm": one_of("auto", "lloyd", "elkan"),
    "batch_size": integer(1),
    "bisecting_strategy": one_of("biggest_inertia", "largest_cluster"),
    "callback": CALLABLE | NONE,
    "compute_labels": BOOLEAN,
    "copy_x": BOOLEAN,
    "criterion": one_of("silhouette", "bic", "aic"),
    "init_size": integer(1) | NONE,
    "max_memory": integer(0) | NONE,
    "max_no_improvement": integer(0) | NONE,
    "metric": one_of("euclidean", "cosine"),
    "progress": BOOLEAN,
    "reassignment_ratio": NON_NEGATIVE,
    "init": one_of("k-means++", "k-means||", "random") | CALLABLE | ARRAY,
    "m": integer(1),
    "max_iter": integer(1),
    "n_clusters": integer(1),
    "n_init": one_of("auto") | integer(1),
    "n_local_trials": integer(1) | NONE,
    "n_terms": integer(1),
    "n_typical": integer(0),
    "n_threads": integer(1) | NONE,
    "random_state": integer(0)
    | Rule(lambda value: isinstance(value, np.random.RandomState), "a RandomState")
    | NONE,
    "refine": BOOLEAN,
    "return_n_iter": BOOLEAN,
    "sample_size": integer(1) | NONE,
    "tol": NON_NEGATIVE,
    "verbose": integer(0) | BOOLEAN,
}


def check_parameters(
    owner: str, values: Mapping[str, Any], rules: Mapping[str, Rule] = RULES
) -> None:
    """Refuse the first value that breaks its rule. Names without a rule are passed over."""
    for name, value in values.items():
        if name in rules and not rules[name].passes(value):
            raise ValueError(
                f"The {name!r} parameter of {owner} must be {rules[name].text}. Got {value!r}."
            )
