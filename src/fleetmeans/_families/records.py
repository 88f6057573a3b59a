"""From a user's table to the engine's records of codes and numbers, and back.

A *code* is the index of a category among the different values of its column. A *gap* is a missing
value, and has the last code. `Records` holds `codes`, of shape (n, categorical columns); `numbers`,
a float matrix of n rows with NaN for a gap; and `numeric`, the columns of `numbers` that count.
"""

import datetime
from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fleetmeans._common.inputs import refuse_dask
from fleetmeans._common.parameters import plain
from fleetmeans._common.sources import refuse_source
from fleetmeans._common.tables import Column, as_table, columns_of
from fleetmeans.engine.runtime.buffers import c_ordered
from fleetmeans_kernels.families.modes import Records
from fleetmeans_kernels.runtime.jit import Array

#: The largest magnitude of a number. It keeps sums of squared differences finite.
LARGEST = 1e100
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
#: The codes that fit in a byte.
BYTE_CODES = 256


class Coded(NamedTuple):
    """A table as records."""

    records: Records
    categorical: Array  # the indices of the categorical columns
    values: list[list[Any]]  # for each categorical column, the value of each code. None is a gap


def read_table(owner: str, X: Any) -> Any:
    """Return X as a data frame or a 2-D array. Refuse it if it is sparse, lazy or empty.

    `owner` is the estimator that messages name.
    """
    refuse_dask(owner, X)
    refuse_source(X)
    if sparse.issparse(X):
        raise TypeError(f"{owner} takes the categories themselves, and no sparse matrix.")
    table = as_table(X)
    n, d = table.shape
    if not n or not d:
        what = "feature" if n else "sample"
        raise ValueError(
            f"Found array with 0 {what}(s) (shape={(n, d)}) while a minimum of 1 is required."
        )
    return table


def column_numbers(given: Any, names: list[Any]) -> Array:
    """Return the sorted indices of the columns that are `given` by name or by index."""
    numbers = set()
    for one in [given] if np.ndim(given) == 0 else given:
        is_number = (
            isinstance(one, Integral) and not isinstance(one, bool) and 0 <= int(one) < len(names)
        )
        if not is_number and (not isinstance(one, str) or one not in names):
            raise ValueError(
                f"categorical has {one!r}, which is no name or position of a column of X."
            )
        numbers.add(int(one) if is_number else names.index(one))
    return np.array(sorted(numbers), np.int64)


def _checked_numbers(column: Column) -> Array:
    """Return a column as floats, with NaN for a gap. Refuse other values, and huge ones."""
    try:
        numbers = column.values if column.values.dtype == np.float32 else column.plain_numbers()
        if (np.abs(numbers) > np.float64(LARGEST)).any():
            raise ValueError(f"it contains infinity, or a value beyond {LARGEST:g}")
    except ValueError as error:
        raise ValueError(
            f"Column {column.name!r} must be numbers or be among the categorical ones, but {error}."
        ) from None
    return numbers


def _codes_of(column: Column) -> tuple[Array, list[Any]]:
    """Return a column's codes, as uint8 if they fit, and the values that they stand for."""
    codes, levels = column.as_category().categories()
    codes[codes < 0] = len(levels)  # `categories` gives a gap the code -1
    dtype = np.uint8 if len(levels) < BYTE_CODES else np.int32
    return codes.astype(dtype), [*map(plain, levels), None]


def _side_by_side(columns: list[Array], n: int, dtype: Any) -> Array:
    """Return columns of n values as one C-ordered array."""
    return np.stack(columns, axis=1) if columns else np.empty((n, 0), dtype)


def _as_own_codes(table: Any) -> Coded | None:
    """Return an ndarray of bools or of integers from 0 to 255 as its own codes, and else None.

    A C-ordered array of bytes is not copied.
    """
    if type(table) is not np.ndarray or table.dtype.kind not in "biu" or table.min() < 0:
        return None
    codes = table.view(np.uint8) if table.itemsize == 1 else table
    most = int(codes.max())
    limit = 2 if table.dtype == bool else BYTE_CODES
    if most >= limit:
        return None
    n, d = table.shape
    levels = np.arange(most + 1).astype(table.dtype).tolist()
    codes = np.ascontiguousarray(codes, np.uint8)
    records = Records(codes, np.empty((n, 0)), np.empty(0, np.int64))
    return Coded(records, np.arange(d), [[*levels, None]] * d)


def encode(table: Any, categorical: Array | None) -> Coded:
    """Return a table as records, in which the columns with the indices `categorical` are coded.

    With None, those are the columns of the kinds "category", such as text, and "flag", which are
    bools. The numbers of a C-ordered float32 or float64 array are not copied.
    """
    n, d = table.shape
    if categorical is not None and len(categorical) == d:
        coded = _as_own_codes(table)
        if coded:
            return coded
    in_place = type(table) is np.ndarray and table.dtype in (np.float32, np.float64)
    codes = []
    values = []
    numbers = []
    is_coded = np.zeros(d, bool)
    for at, column in enumerate(columns_of(table)):
        is_coded[at] = (
            column.kind in ("category", "flag") if categorical is None else at in categorical
        )
        if is_coded[at]:
            column_codes, levels = _codes_of(column)
            codes.append(column_codes)
            values.append(levels)
        elif in_place:
            _checked_numbers(column)
        else:
            numbers.append(_checked_numbers(column))
    if in_place and not is_coded.all():
        matrix = c_ordered(table)
        numeric = np.flatnonzero(~is_coded)
    else:
        matrix = _side_by_side(numbers, n, np.float64)
        numeric = np.arange(len(numbers))
    records = Records(_side_by_side(codes, n, np.uint8), matrix, numeric)
    return Coded(records, np.flatnonzero(is_coded), values)


def _kind_of(value: Any) -> str:
    """Return words for a kind of category. Values of two kinds are never equal."""
    if isinstance(value, datetime.date | np.datetime64):
        return "times with a zone" if getattr(value, "tzinfo", None) else "dates or times"
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return "durations"
    if isinstance(value, Real | Decimal):
        return "numbers"
    return "text" if isinstance(value, str) else f"values of the type {type(value).__name__}"


def _kinds_in(values: Iterable[Any]) -> str:
    """Return the kinds of some values, joined by "and". One value of each type is looked at."""
    samples = {(type(one), getattr(one, "tzinfo", None) is None): one for one in values}
    return " and ".join(sorted({_kind_of(one) for one in samples.values() if one is not None}))


def kinds_of(columns: Iterable[Iterable[Any]]) -> Array:
    """Return for each column the kinds of its values, such as "numbers and text"."""
    return np.fromiter(map(_kinds_in, columns), object)


def check_kinds(name: str, columns: list[Any], values: list[list[Any]], fitted: Array) -> None:
    """Refuse a column of the argument `name` whose values can equal none of those in the fit.

    For each categorical column, `columns` has its name, `values` its values in the argument, and
    `fitted` the result of `kinds_of` in the fit.
    """
    for column, own, kinds in zip(columns, kinds_of(values), fitted, strict=True):
        if own and kinds and set(own.split(" and ")).isdisjoint(kinds.split(" and ")):
            raise ValueError(
                f"Column {column!r} of {name} holds {own}, but the rows of the fit hold {kinds} "
                "there, so no category can match. Convert the column."
            )


def _key(value: Any) -> Any:
    """Make a date equal to its midnight, since libraries turn one into the other."""
    is_date = type(value) is datetime.date
    return datetime.datetime.combine(value, datetime.time()) if is_date else value


def _as_float32(value: Any) -> Any:
    """Return a float as float32 would hold it, and None for a larger one or for anything else."""
    fits = isinstance(value, float) and abs(value) < LARGEST_FLOAT32
    return float(np.float32(value)) if fits else None


def _codes_in_other_width(unknown: set[Any], known: dict[Any, int], unused: int) -> dict[Any, int]:
    """Return a code for each `unknown` value: that of a float which differs only in its width.

    `known` maps a column's values to their codes. Two floats match if one is the other rounded to
    float32. A value without a match gets the code `unused`.
    """
    if all(_as_float32(value) is None for value in unknown):
        return dict.fromkeys(unknown, unused)
    floats = {level: code for level, code in known.items() if _as_float32(level) is not None}
    narrowed = {_as_float32(level): code for level, code in floats.items()}
    return {value: floats.get(_as_float32(value), narrowed.get(value, unused)) for value in unknown}


def known_codes(rows: Sequence[Sequence[Any]], values: list[list[Any]]) -> Array:
    """Return `rows` of categories as codes into `values`, which has a list for each column.

    A value that is not in its list gets the *unused* code, which is that list's length.
    """
    codes = np.empty((len(rows), len(values)), np.int32)
    for at, levels in enumerate(values):
        known = {_key(value): code for code, value in enumerate(levels)}
        keys = [_key(row[at]) for row in rows]
        known |= _codes_in_other_width(set(keys) - known.keys(), known, len(levels))
        codes[:, at] = [known[key] for key in keys]
    return codes


def values_of(codes: Array, values: list[list[Any]]) -> Array:
    """Return the objects in `values` that `codes` stand for. An unused code gives None."""
    out = np.full(codes.shape, None)
    for (row, at), code in np.ndenumerate(codes):
        out[row, at] = values[at][min(code, len(values[at]) - 1)]
    return out


def objects_of(table: Any) -> Array:
    """Return a table's values as an array of objects, with None for a gap."""
    coded = encode(table, np.arange(table.shape[1]))
    return values_of(coded.records.codes, coded.values)
