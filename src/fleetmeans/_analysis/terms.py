"""Naming clusters of documents."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import rel_entr
from sklearn.utils.validation import check_is_fitted

from fleetmeans._common.parameters import check_parameters
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans_kernels.runtime.jit import Array


def _names(terms: Any, d: int) -> Array:
    if hasattr(terms, "get_feature_names_out"):
        terms = terms.get_feature_names_out()
    elif hasattr(terms, "transform"):
        raise ValueError(
            f"{type(terms).__name__} has no names for its columns. Pass a list of them."
        )
    elif isinstance(terms, Mapping):
        terms = sorted(terms, key=terms.__getitem__)  # a vectorizer's `vocabulary_`
    names = np.asarray(terms, dtype=object)
    if names.shape != (d,):
        raise ValueError(f"The centers have {d} features, but there are {names.size} terms.")
    return names


def top_terms(model: Any, terms: Any, n_terms: int = 10) -> list[list[str]]:
    """Return for each cluster the words that set it apart from the corpus, the strongest first.

    A term that has the share p of a center's weight, and the share q of the average center's,
    scores p * log(p / q): its part in the Kullback-Leibler divergence between the two. Words common
    to all clusters score about zero, and are left out if they score no more than that.

    Parameters
    ----------
    model : a fitted fleetmeans estimator
        The average is weighted by the clusters' sizes if it has `labels_`.
    terms : fitted vectorizer or pipeline, or sequence of str
        The columns' names. A name of None leaves its column out.
    n_terms : int, default=10
        The most terms for a cluster.
    """
    check_is_fitted(model)
    check_parameters("top_terms", {"n_terms": n_terms})
    centers: Matrix = abs(
        sparse.csr_array(model.sparse_centers_, dtype=np.float64)
    )  # hashing gives signs
    (k, d), labels = centers.shape, getattr(model, "labels_", None)
    names = _names(terms, d)
    sizes = np.ones(k) if labels is None else np.bincount(labels, minlength=k)[:k] + 1e-9
    corpus, named, result = sizes @ centers, np.array([name is not None for name in names]), []
    corpus /= corpus.sum() or 1
    for first, last in itertools.pairwise(centers.indptr):
        columns, shares = centers.indices[first:last], centers.data[first:last]
        shares = shares / (shares.sum() or 1)
        # With a single cluster there is nothing to be apart from, so its heaviest terms name it.
        scores = (shares if k == 1 else rel_entr(shares, corpus[columns])) * named[columns]
        best = np.argsort(-scores, kind="stable")[:n_terms]
        result.append([str(name) for name in names[columns[best[scores[best] > 0]]]])
    return result
