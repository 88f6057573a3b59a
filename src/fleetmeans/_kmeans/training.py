"""Which rows a K-Means estimator is trained on: all of a matrix, all of a source, or a sample.

Each function takes the draft of an estimator as `model`.
"""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from fleetmeans._common import inputs
from fleetmeans._common.parameters import as_random_state
from fleetmeans._common.sources import is_source
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._sources.keeping import keep_rows
from fleetmeans._sources.pieces import (
    CheckedPieces,
    Piece,
    as_row_weights,
    weights_of_rows,
    with_progress,
)
from fleetmeans._sources.sample import Sample
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.layout import INPUT
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.seed.parallel import SEED_LIMIT
from fleetmeans_kernels.runtime.free_memory import resident_room
from fleetmeans_kernels.runtime.jit import Array

#: The bytes of a source's rows beyond which k-means|| takes the place of k-means++.
LARGE_SOURCE_BYTES = 2**31
#: The clusters from which it does so for a sample. It is then quicker, at the same inertia.
MANY_CLUSTERS = 500


def _with_quick_start(model: BaseKMeans, settings: Settings) -> Settings:
    """Return settings with k-means|| in place of a k-means++ that reads all rows k times."""
    if model._seeds_from_all_rows and settings.init == "k-means++":
        return settings._replace(init="k-means||")
    return settings


def pieces_for_fit(model: BaseKMeans, source: Any) -> CheckedPieces:
    """Return the pieces of a source, whose first read writes their columns to the model."""
    return CheckedPieces(model, source, reset=True, start_names=model._start_names())


def all_rows(model: BaseKMeans, X: Any, sample_weight: Any) -> tuple[Dataset, Settings]:
    """Return all rows of X as one dataset, and the settings for a fit to them.

    A source is read once, and kept. If there is no room for that, this raises `NoRoomError`.
    """
    if not is_source(X):
        return model._training_data(X, sample_weight), model._settings()
    pieces = pieces_for_fit(model, X)
    reading = with_progress(pieces, "Reading", pieces.rows, model.progress)
    kept = keep_rows(reading, pieces.rows, model.max_memory)
    data = model._checked_for_fit(Piece(kept.matrix, INPUT), sample_weight)
    if model.max_memory is not None and not kept.in_file:
        data.budget -= kept.nbytes
    settings = model._settings()
    if kept.nbytes > LARGE_SOURCE_BYTES:
        settings = _with_quick_start(model, settings)
    if kept.in_file and kept.nbytes + data.budget > resident_room():
        # The other algorithms give the same bits, but they would read the disk out of order.
        settings = settings._replace(algorithm="lloyd")
    return data, settings


def new_sample(model: BaseKMeans) -> Sample:
    """Return what draws the model's `max_samples` rows, by its `random_state`."""
    size = model.max_samples
    assert size is not None
    if size < model.n_clusters:
        raise ValueError(f"max_samples={size} should be >= n_clusters={model.n_clusters}.")
    return Sample(size, as_random_state(model.random_state).randint(SEED_LIMIT))


def fit_drawn(model: BaseKMeans, matrix: Matrix, weights: Array | None, n: int) -> None:
    """Fit to the rows that have been drawn from n rows, which may be all of them."""
    drawn = matrix.shape[0]
    try:
        data = model._checked_for_fit(Piece(matrix, INPUT), weights)
    except ValueError as error:
        if drawn == n:
            raise
        raise ValueError(f"In the sample of {drawn:,} of the {n:,} rows: {error}") from None
    settings = model._settings()
    if drawn < n and settings.k >= MANY_CLUSTERS:
        settings = _with_quick_start(model, settings)
    model._fit_rows(data, settings)


def _label_pieces(model: BaseKMeans, pieces: Iterable[Piece], sample_weight: Any) -> None:
    """Set `labels_` and `inertia_` to those of all rows."""
    label = functools.partial(model._label, with_distances=True)
    results = list(map(label, map(model._as_dataset, pieces)))
    labels, squares = map(np.concatenate, zip(*results, strict=True))
    del results
    model.labels_ = labels
    model.inertia_ = model._inertia_of(squares, sample_weight)


def _fit_sample(model: BaseKMeans, X: Any, sample_weight: Any) -> None:
    """Fit to a sample of X, and label all its rows. A source is read once for each of the two."""
    sample = new_sample(model)
    pieces: Iterable[Piece]
    if is_source(X):
        pieces = pieces_for_fit(model, X)
        rows = pieces.rows
    else:
        whole = model._whole_piece(X)
        rows = whole.matrix.shape[0]
        if rows <= sample.size:
            model._fit_rows(model._checked_for_fit(whole, sample_weight), model._settings())
            return
        inputs.check_values(whole.matrix, model.n_threads, whole.origin)
        pieces = [whole]
    given_weights = as_row_weights(sample_weight)
    for piece in with_progress(pieces, "Sampling", rows, model.progress):
        n = piece.matrix.shape[0]
        sample.offer(piece.matrix, weights_of_rows(given_weights, sample.seen, n))
        del piece
    matrix, numbers, _ = sample.drawn()
    rows = sample.seen
    weights = inputs.as_weights(given_weights, rows)
    drawn_weights = None if weights is None else weights[numbers]
    fit_drawn(model, matrix, drawn_weights, rows)
    del sample, matrix
    if len(numbers) == rows:
        return
    if hasattr(model, "labels_"):  # it has none with `compute_labels=False`
        _label_pieces(model, with_progress(pieces, "Labeling", rows, model.progress), weights)
    elif hasattr(model, "inertia_"):  # which mini-batch has estimated for the sample
        share = len(numbers) / rows if weights is None else weights[numbers].sum() / weights.sum()
        model.inertia_ /= share


def fit_model(model: BaseKMeans, X: Any, sample_weight: Any) -> None:
    """Fit to a matrix or a source: to all its rows, or with `max_samples` to a sample of them."""
    if model.max_samples is None:
        model._fit_rows(*all_rows(model, X, sample_weight))
    else:
        _fit_sample(model, X, sample_weight)
