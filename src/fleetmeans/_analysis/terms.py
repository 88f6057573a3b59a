"""Naming clusters of documents."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import rel_entr
from sklearn.utils import column_or_1d
from sklearn.utils.validation import check_is_fitted

from fleetmeans._analysis.clustering import labels_of, split_pipeline
from fleetmeans._common.bases import ClassNamePrefixFeaturesOutMixin
from fleetmeans._common.inputs import read_rows
from fleetmeans._common.parameters import checked
from fleetmeans._common.sources import refuse_source
from fleetmeans._common.tables import unmasked_array
from fleetmeans.engine.data.matrices import Matrix, scale_rows
from fleetmeans.engine.update.means import PlainMeans
from fleetmeans_kernels.runtime.jit import Array

#: Added to each cluster's size, so that the terms of an empty cluster have a share in the corpus.
LEAST_SIZE = 1e-9


def hashed_names(hasher: Any, texts: Iterable[str]) -> Array:
    """Return a name for each column of a `HashingVectorizer`, or None, from a sample of texts.

    Of the words and n-grams that share a column, the one in the most texts names it.

    Parameters
    ----------
    hasher : HashingVectorizer
        The one that has made the columns.
    texts : iterable of str
        A sample of the documents. A few thousand name all the common terms.
    """
    from sklearn.feature_extraction import FeatureHasher  # slow to import

    if isinstance(texts, str):
        raise ValueError("texts must be several texts, not one string.")
    analyze = hasher.build_analyzer()
    names = np.full(hasher.n_features, None)
    counts = Counter(term for text in texts for term in dict.fromkeys(analyze(text)))
    terms = [term for term, _ in counts.most_common()]
    if terms:
        hashed = FeatureHasher(hasher.n_features, input_type="string").transform(
            [term] for term in terms
        )
        columns, first = np.unique(hashed.indices, return_index=True)
        names[columns] = np.array(terms, object)[first]
    return names


def _names(steps: list[Any], texts: Any) -> Any:
    """Return the names of the columns that `steps` make. A sample of `texts` names hashed ones."""
    from sklearn.feature_extraction.text import HashingVectorizer  # slow to import

    names = None
    for step in steps:
        if isinstance(step, HashingVectorizer) and texts is not None:
            names = hashed_names(step, texts)
        elif _mixes_columns(step):
            raise ValueError(
                f"The columns of {type(step).__name__} are no terms. Pass the steps before it."
            )
        elif not hasattr(step, "get_feature_names_out"):
            raise ValueError(
                f"{type(step).__name__} has no names for its columns. For hashed ones, pass a "
                "sample of the documents as `texts`; otherwise pass a list of names as `terms`."
            )
        else:
            names = step.get_feature_names_out(names)
    return names


def _as_names(terms: Any, texts: Any, d: int) -> Array:
    """Return the d columns' names, from `terms` in any of the forms that `top_terms` takes."""
    if hasattr(terms, "fit"):
        before, last = split_pipeline(terms)
        terms = _names([*before, last], texts)
    elif isinstance(terms, Mapping):
        terms = sorted(terms, key=terms.__getitem__)  # a vectorizer's `vocabulary_`
    names = np.asarray(terms, dtype=object)
    if names.shape != (d,):
        raise ValueError(f"The centers have {d} features, but there are {names.size} terms.")
    return names


def _profiles(labels: Any, X: Any) -> tuple[Matrix, Array]:
    """Return the mean of each cluster's rows of the term matrix X, and the clusters' sizes."""
    labels = column_or_1d(unmasked_array(labels, "labels"))
    if labels.dtype.kind not in "iu" or labels.max() < 0:
        raise ValueError("The labels must be the clusters' numbers, with -1 for rows in none.")
    if X is None:
        raise ValueError("Without centers of terms, top_terms needs the term matrix as X.")
    refuse_source(X)
    n = np.shape(X)[0]
    if len(labels) != n:
        raise ValueError(f"X has {n} rows, but there are {len(labels)} labels.")
    data = read_rows("top_terms", X, sample_weight=labels >= 0)
    numbers = np.maximum(labels, 0).astype(np.int32)
    sizes = np.bincount(numbers, data.weights)
    means, _ = PlainMeans(data, len(sizes)).of(numbers)
    return scale_rows(means, np.sign(sizes)), sizes  # an empty cluster's row is multiplied by zero


def _centers(model: Any) -> tuple[Matrix, Array]:
    """Return a model's centers as CSR, and the clusters' sizes, which are all one if unknown."""
    centers = model.sparse_centers_
    sizes = getattr(model, "_sizes", None)  # of a fit on Dask
    k = centers.shape[0]
    if hasattr(model, "_tally"):  # the labels of a stream are only those of its last batch
        sizes = model._tally["counts"]  # the weight that mini-batch has given each center so far
    elif sizes is None and hasattr(model, "labels_"):
        sizes = np.bincount(np.asarray(model.labels_), minlength=k)
    if sizes is None or len(sizes) != k:
        sizes = np.ones(k)
    return centers, sizes


def _mixes_columns(step: Any) -> bool:
    """Tell whether a step's output columns mix its input columns, as in SVD, NMF or projections."""
    # scikit-learn gives this mixin to steps whose columns get new names, such as "pca0".
    return isinstance(step, ClassNamePrefixFeaturesOutMixin)


def _transformed(rows: Any, steps: list[Any]) -> Any:
    """Return `rows` after each of the fitted `steps` in turn."""
    for step in steps:
        rows = step.transform(rows)
    return rows


def _read(model: Any, terms: Any, X: Any, texts: Any) -> tuple[Matrix, Array, Any]:
    """Return each cluster's weights of the terms, the clusters' sizes, and what names the terms.

    The arguments are those of `top_terms`.
    """
    if not hasattr(model, "fit"):  # it is the labels
        if X is None and texts is not None and hasattr(terms, "fit"):
            X = terms.transform(texts)
        if terms is None:
            terms = getattr(X, "columns", None)
        return *_profiles(model, X), terms
    steps, last = split_pipeline(model)  # its transformers, if any, and the final estimator
    check_is_fitted(last)
    # The first steps, after which the columns still are terms.
    on_terms = list(itertools.takewhile(lambda step: not _mixes_columns(step), steps))
    if terms is None and steps:
        terms = _names(on_terms, texts)
    elif terms is None:
        terms = getattr(X, "columns", getattr(last, "feature_names_in_", None))
    if X is not None:
        if not hasattr(last, "labels_"):
            raise ValueError("The model has kept no labels_. Pass the labels of X in its place.")
        return *_profiles(last.labels_, X), terms
    if len(on_terms) == len(steps) and hasattr(type(last), "sparse_centers_"):
        return *_centers(last), terms
    if texts is None or not steps:
        raise ValueError(
            "The model has no centers of terms. Pass the term matrix as X or, for a Pipeline, some "
            "documents as `texts`."
        )
    X = _transformed(texts, on_terms)
    rows = _transformed(X, steps[len(on_terms) :])
    return *_profiles(labels_of(last, rows), X), terms


def top_terms(
    model: Any,
    terms: Any = None,
    n_terms: int = 10,
    *,
    X: Any = None,
    texts: Iterable[str] | None = None,
) -> list[list[str]]:
    """Return for each cluster the words that set it apart from the corpus, the strongest first.

    A term that has the share p of a cluster's weight, and the share q of the corpus's, scores
    p * log(p / q): its part in the Kullback-Leibler divergence between the two. Words common to all
    clusters score about zero, and are left out if they score no more than that. A single cluster
    gets its heaviest terms.

    Parameters
    ----------
    model : a fitted estimator, a Pipeline that ends in one, or labels
        Labels are the clusters' numbers, with -1 for a row in none, and need X.
    terms : fitted vectorizer or pipeline, or sequence of str, optional
        The columns' names. A name of None leaves its column out. A Pipeline brings its own.
    n_terms : int, default=10
        The most terms for a cluster.
    X : dense or sparse matrix, optional
        The term matrix of the labeled rows. It gives words to clusters that were found in another
        space, such as that of embeddings.
    texts : iterable of str, optional
        A sample of the documents. It names hashed columns, and it is used in place of X if a
        Pipeline reduces its terms to other features, as LSA does.

    Examples
    --------
    >>> top_terms([0, 1], ["moon", "the", "bat"], X=[[2, 1, 0], [0, 1, 2]])
    [['moon'], ['bat']]
    """
    n_terms = checked("top_terms", "n_terms", n_terms)
    if texts is not None and not isinstance(texts, Sized):
        texts = list(texts)  # they may be read twice
    profiles, sizes, terms = _read(model, terms, X, texts)
    if terms is None:
        raise ValueError("top_terms needs the columns' names as `terms`.")
    centers: Matrix = abs(sparse.csr_array(profiles, dtype=np.float64))  # hashing gives signs
    names = _as_names(terms, texts, centers.shape[1])
    k = centers.shape[0]
    corpus = (sizes + LEAST_SIZE) @ centers  # each term's weight in all clusters together
    corpus /= corpus.sum() or 1
    is_named = np.array([name is not None for name in names])
    result = []
    for first, last in itertools.pairwise(centers.indptr):
        columns = centers.indices[first:last]
        shares = centers.data[first:last]
        shares = shares / (shares.sum() or 1)
        # With a single cluster there is nothing to be apart from, so its heaviest terms name it.
        scores = shares if k == 1 else rel_entr(shares, corpus[columns])
        scores = np.where(is_named[columns], scores, 0)
        best = np.argsort(-scores, kind="stable")[:n_terms]
        best = best[scores[best] > 0]
        result.append([str(name) for name in names[columns[best]]])
    return result
