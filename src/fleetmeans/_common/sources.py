"""Rows that arrive in chunks, and how to tell them from a matrix."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

from fleetmeans._common.public import public

#: The message for an X that cannot be read twice.
ONE_SHOT = (
    "X is an iterator, which can be read only once. Feed its chunks to "
    "MiniBatchKMeans.partial_fit, or give KMeans a source that can be read again, such as "
    "fleetmeans.Chunks(files, load)."
)


@public
class Chunks:
    """Rows in pieces that are loaded one at a time, as often as a fit reads them.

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


def is_source(X: Any) -> bool:
    """Tell whether X is a source of chunks: an iterable that is no matrix itself.

    A sequence is one only if its first item has a shape of two axes. Others are not looked into.
    """
    if hasattr(X, "shape") or hasattr(X, "__array__") or isinstance(X, str | bytes | Mapping):
        return False
    if isinstance(X, Sized) and hasattr(X, "__getitem__"):  # a list may hold rows or chunks
        return len(X) > 0 and len(getattr(next(iter(X)), "shape", ())) == 2  # type: ignore[call-overload]
    return isinstance(X, Iterable)


def has_rows(chunk: Any) -> bool:
    """Tell whether a chunk is not empty. One without a shape is left to the checks of input."""
    return getattr(chunk, "shape", ())[:1] != (0,)


def refuse_source(X: Any) -> None:
    """Refuse a source of chunks, or a lazy Polars query, where a matrix is needed."""
    if type(X).__name__ == "LazyFrame":
        raise ValueError("X is a LazyFrame. Call its `collect()` first.")
    if isinstance(X, Iterator):
        raise ValueError(ONE_SHOT)
    if is_source(X):
        raise ValueError(
            "X is a source of chunks, which only KMeans.fit and predict take. "
            "Pass one chunk at a time."
        )
