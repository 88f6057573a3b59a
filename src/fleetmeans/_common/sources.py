"""Rows that arrive in chunks, and how to tell them from a matrix."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

from fleetmeans._common.public import public
from fleetmeans._common.vectors import holds_vectors

#: The message for an X that cannot be read twice.
ONE_SHOT = (
    "X is an iterator, which can be read only once. Feed its chunks to "
    "MiniBatchKMeans.partial_fit, or give KMeans a source that can be read again, such as "
    "fleetmeans.Chunks(files, load)."
)
#: The libraries whose frames lie on a cluster, by their packages.
_CLUSTER_PACKAGES = {"pyspark": "Spark", "ray": "Ray"}


@public
class Chunks:
    """A source of rows in pieces, which are loaded one at a time.

    Parameters
    ----------
    items : iterable
        Anything that stands for a chunk, such as the paths of files.
    load : callable
        Turns an item into its rows: an array, a data frame or a sparse matrix. It must give the
        same rows each time.

    Examples
    --------
    >>> from fleetmeans import KMeans
    >>> source = Chunks([0, 10], lambda at: [[at], [at + 1]])
    >>> KMeans(2, init=[[0], [10]]).fit(source).labels_
    array([0, 0, 1, 1], dtype=int32)
    """

    def __init__(self, items: Iterable[Any], load: Callable[[Any], Any]) -> None:
        if isinstance(items, str | bytes):
            raise ValueError("items must be several items, not one string.")
        self.items = list(items)
        self.load = load

    def __iter__(self) -> Iterator[Any]:
        for item in self.items:  # `map` would take a loader's StopIteration for the end
            yield self.load(item)


def _cluster_library(X: Any) -> str | None:
    """Return "Spark" or "Ray" if X is a frame that lies on such a cluster, and else None."""
    return _CLUSTER_PACKAGES.get(type(X).__module__.partition(".")[0])


def is_source(X: Any) -> bool:
    """Tell whether X is a source of chunks: an iterable that is no matrix itself.

    A sequence is one only if its first item has a shape of two axes, or is a column of vectors.
    Other iterables are not looked into.
    """
    if hasattr(X, "shape") or hasattr(X, "__array__") or isinstance(X, str | bytes | Mapping):
        return False
    if _cluster_library(X):
        return False
    if not (isinstance(X, Sized) and hasattr(X, "__getitem__")):
        return isinstance(X, Iterable)
    first = next(iter(X), None)  # type: ignore[call-overload]
    if isinstance(first, list) or first is None:  # a list may hold rows or chunks
        return False
    axes = len(getattr(first, "shape", ()))
    is_tensor = hasattr(first, "detach")  # which is a row if it has one axis
    return axes == 2 or (not is_tensor and holds_vectors(first))


def has_rows(chunk: Any) -> bool:
    """Tell whether a chunk is not empty. One without a length is left to the checks of input."""
    if hasattr(chunk, "shape"):
        return chunk.shape[:1] != (0,)
    return not isinstance(chunk, Sized) or len(chunk) > 0


def refuse_source(X: Any) -> None:
    """Refuse a source of chunks, a path, or a frame that is no matrix, where one is needed."""
    if type(X).__name__ == "LazyFrame":
        raise ValueError("X is a LazyFrame. Call its `collect()` first.")
    if isinstance(X, os.PathLike | str) or type(X).__name__ == "FileSystemDataset":
        raise ValueError("X must be rows. To read files, pass fleetmeans.Parquet(paths, columns).")
    if type(X).__module__.startswith("datasets.") and getattr(X, "num_columns", 1) > 1:
        raise ValueError("X is a dataset of several columns. Pass its column of vectors alone.")
    library = _cluster_library(X)
    if library:
        method = "mapInArrow" if library == "Spark" else "map_batches"
        raise ValueError(
            f"X lies on {library}. Fit a sample of its rows, and label all of them in `{method}`. "
            f'The recipe is under "{library}" in docs/files.md.'
        )
    if isinstance(X, Iterator):
        raise ValueError(ONE_SHOT)
    if is_source(X):
        raise ValueError(
            "X is a source of chunks, which only the K-Means estimators and describe_clusters "
            "take, and not partial_fit. Pass one chunk at a time."
        )
