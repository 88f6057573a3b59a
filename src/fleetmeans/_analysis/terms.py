"""Naming clusters of documents."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import rel_entr
from sklearn.utils.validation import check_is_fitted

from fleetmeans._common.parameters import checked
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans_kernels.runtime.jit import Array


def hashed_names(hasher: Any, texts: Iterable[str]) -> Array:
    """Return a name for each column of a `HashingVectorizer`, or None, from a sample of texts.

    Of the words and n-grams that share a column, the one in the most texts names it.
    """
    from sklearn.feature_extraction import FeatureHasher  # slow to import

    if isinstance(texts, str):
        raise ValueError("texts must be several texts, not one string.")
    analyze, names = hasher.build_analyzer(), np.full(hasher.n_features, None)
    counts = Counter(term for text in texts for term in dict.fromkeys(analyze(text)))
    if terms := [term for term, _ in counts.most_common()]:
        hashed = FeatureHasher(hasher.n_features, input_type="string").transform(
            [term] for term in terms
        )
        columns, first = np.unique(hashed.indices, return_index=True)
        names[columns] = np.array(terms, object)[first]
    return names


def _names(terms: Any, d: int) -> Array:
    if hasattr(terms, "get_feature_names_out"):
        terms = terms.get_feature_names_out()
    elif hasattr(terms, "transform"):
        raise ValueError(
            f"{type(terms).__name__} has no names for its columns. Pass a list of them, "
            "such as `hashed_names` makes."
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
    n_terms = checked("top_terms", "n_terms", n_terms)
    centers: Matrix = abs(
        sparse.csr_array(model.sparse_centers_, dtype=np.float64)
    )  # hashing gives signs
    (k, d), sizes = centers.shape, getattr(model, "_sizes", None)  # a fit on Dask keeps those
    if sizes is None and hasattr(model, "labels_"):
        sizes = np.bincount(np.asarray(model.labels_), minlength=k)
    names, sizes = (
        _names(terms, d),
        sizes + 1e-9 if sizes is not None and len(sizes) == k else np.ones(k),
    )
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
