"""From a user's table to the engine's records of codes and numbers, and back."""

import datetime
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from fleetmeans._common.inputs import refuse_dask
from fleetmeans._common.parameters import plain
from fleetmeans._common.sources import refuse_source
from fleetmeans._common.tables import Column, as_table, columns_of, is_frame, names_of
from fleetmeans_kernels.runtime.jit import Array

#: Keeps sums of squared gaps finite.
LARGEST = 1e100


def read_columns(owner: str, X: Any) -> tuple[list[Column], list[Any]]:
    """Return the columns of a table that has rows, and their names or numbers."""
    refuse_dask(owner, X)
    refuse_source(X)
    if sparse.issparse(X):
        raise TypeError(f"{owner} takes the categories themselves, and no sparse matrix.")
    n, d = (table := as_table(X)).shape
    if not n or not d:
        what = "feature" if n else "sample"
        raise ValueError(
            f"Found array with 0 {what}(s) (shape={(n, d)}) while a minimum of 1 is required."
        )
    return list(columns_of(table)), names_of(table) if is_frame(table) else list(range(d))


def categorical_places(given: Any, columns: list[Column], names: list[Any]) -> Array:
    """Return the places of the categorical columns: the given ones, or those of such types."""
    if given is None:
        return np.flatnonzero([column.kind in ("category", "flag") for column in columns])
    places = set()
    for one in [given] if np.ndim(given) == 0 else given:
        is_place = (
            isinstance(one, Integral) and not isinstance(one, bool) and 0 <= int(one) < len(names)
        )
        if not is_place and (not isinstance(one, str) or one not in names):
            raise ValueError(
                f"categorical has {one!r}, which is no name or place of a column of X."
            )
        places.add(int(one) if is_place else names.index(one))
    return np.array(sorted(places), np.int64)


def numbers_of(columns: list[Column], names: list[Any], categorical: Array) -> Array:
    """Return all columns but the categorical ones as float64, with NaN for a gap."""
    places = np.setdiff1d(np.arange(len(columns)), categorical)
    numbers = np.empty((len(columns[0].values), len(places)))
    for at, place in enumerate(places):
        try:
            if columns[place].kind == "time":
                raise ValueError("it holds times")
            numbers[:, at] = values = columns[place].numbers()
            if (np.abs(values) > LARGEST).any():
                raise ValueError(f"it contains infinity, or a value beyond {LARGEST:g}")
        except ValueError as error:
            raise ValueError(
                f"Column {names[place]!r} must be numbers or be among the categorical ones, "
                f"but {error}."
            ) from None
    return numbers


def new_codes(columns: Sequence[Column], n: int) -> tuple[Array, list[list[Any]]]:
    """Return the rows' codes, and for each column what they stand for. A gap is the value None."""
    codes, values = np.empty((n, len(columns)), np.int32), []
    for at, column in enumerate(columns):
        places, levels = column.as_category().categories()
        codes[:, at] = np.where(places < 0, len(levels), places)
        values.append([*map(plain, levels), None])
    return codes, values


def _key(value: Any) -> Any:
    """Make a date equal to its midnight, since libraries turn one into the other."""
    is_date = type(value) is datetime.date
    return datetime.datetime.combine(value, datetime.time()) if is_date else value


def known_codes(rows: Sequence[Sequence[Any]], values: list[list[Any]]) -> Array:
    """Return the codes of some rows' values. One that a column lacks gets an unused code."""
    codes = np.empty((len(rows), len(values)), np.int32)
    for at, levels in enumerate(values):
        places = {_key(value): place for place, value in enumerate(levels)}
        codes[:, at] = [places.get(_key(row[at]), len(levels)) for row in rows]
    return codes


def values_of(codes: Array, values: list[list[Any]]) -> Array:
    """Return an array of the objects that codes stand for."""
    out = np.full(codes.shape, None)
    for (row, at), code in np.ndenumerate(codes):
        out[row, at] = values[at][min(code, len(values[at]) - 1)]
    return out
