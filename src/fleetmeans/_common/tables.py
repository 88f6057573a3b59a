"""The one reading of users' tables and arrays: their numbers, times and categories.

A *gap* is a missing value: None, NaN, NaT, pandas' NA, or one that a mask hides.

A frame with `iloc` is of pandas, and others are read through the library Narwhals. Of NumPy's
`dtype.kind`, "b" is bool, "iuf" are real numbers, "c" is complex, "m" a duration and "M" a date.
"""

import datetime
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

import narwhals as nw
import numpy as np
from scipy import sparse

from fleetmeans._common.vectors import holds_vectors, unpack_vectors
from fleetmeans_kernels.runtime.jit import Array

#: Values that NumPy or a library of frames would turn into a count of seconds or the like.
_TIMES = datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64
#: The types of columns that are NumPy's own numbers.
_PLAIN_TYPES = {
    *(nw.Boolean, nw.Float32, nw.Float64),
    *(nw.Int8, nw.Int16, nw.Int32, nw.Int64),
    *(nw.UInt8, nw.UInt16, nw.UInt32, nw.UInt64),
}


class MisreadError(ValueError):
    """Input that other libraries would quietly take for numbers, though it is none."""


def is_missing(value: Any) -> bool:
    """Tell whether a value is None, or unequal to itself as NaN, NaT and pandas' NA are."""
    if value is None:
        return True
    same = value == value  # for pandas' NA, this is NA again
    return not (isinstance(same, bool | np.bool_) and same)


def _holds_times(values: Array) -> bool:
    """Tell whether any of the values is a date, a time or a duration."""
    if values.dtype == object:
        return any(issubclass(kind, _TIMES) for kind in set(map(type, values.flat)))
    return values.dtype.kind in "mM"


def _as_float64(values: Array) -> Array:
    """Return numbers, or text that spells them, as float64 with NaN for a gap."""
    try:
        return values.astype(np.float64, copy=False)
    except TypeError:  # pandas' NA is no float
        gaps = np.asarray(np.frompyfunc(is_missing, 1, 1)(values), bool)
        return np.where(gaps, np.nan, values).astype(np.float64)


class Column(NamedTuple):
    """One column. A "flag" is a bool. Times are in microseconds, and local if they have a zone."""

    kind: Literal["number", "flag", "time", "category"]
    values: Array
    name: Any = None
    #: For times, returns the values as the user has them: dates as dates, and with their zones.
    given: Callable[[], list[Any]] | None = None

    def as_category(self) -> "Column":
        """Return the column with each of its values as a category."""
        values = np.fromiter(self.given(), object) if self.given else self.values
        return Column("category", values, self.name)

    def numbers(self) -> Array:
        """Return the values as float64, with NaN for a gap. Dates count microseconds from 1970."""
        if self.kind == "time":
            return np.where(np.isnat(self.values), np.nan, self.values.view(np.int64))
        return _as_float64(self.values)

    def plain_numbers(self) -> Array:
        """Return `numbers()` for real numbers, or raise `ValueError` with what else it holds."""
        if _holds_times(self.values):
            raise MisreadError("it holds dates or times")
        if self.values.dtype.kind == "c":
            raise ValueError("it holds complex numbers")
        try:
            return self.numbers()
        except (TypeError, ValueError):
            kinds = {type(value).__name__ for value in self.values} - {"NoneType", "float"}
            raise ValueError(f"it holds values of the type {' and '.join(sorted(kinds))}") from None

    def categories(self) -> tuple[Array, list[Any]]:
        """Return each row's code, and the list of the column's different values.

        A code is the index of the row's value in that list, or -1 for a gap.
        """
        if self.values.dtype != object:
            levels, codes = np.unique(self.values, return_inverse=True)
            known = np.count_nonzero(levels == levels)  # a NaN or NaT comes last
            return np.where(codes < known, codes, -1), levels[:known].tolist()
        values = self.values.tolist()
        try:
            code_of = dict.fromkeys(values, -1)
        except TypeError as error:
            raise TypeError(
                f"A category argument must be a string, a number or a date, but column "
                f"{self.name!r} has an {error}. Leave it out."
            ) from None
        present = sorted((value for value in code_of if not is_missing(value)), key=str)
        code_of.update(zip(present, range(len(present)), strict=True))
        return np.fromiter(map(code_of.__getitem__, values), np.int64, len(values)), present


def _unmasked(values: Array) -> Array:
    """Return an array in which what a mask has hidden is a gap."""
    bare = np.asarray(values)
    if not np.ma.is_masked(values):
        return bare
    gap = np.array(None, bare.dtype if bare.dtype.kind in "fmM" else object)
    return np.where(np.ma.getmaskarray(values), gap, bare)


def _of_values(values: Array) -> Column:
    """Return a column whose kind follows from what it holds."""
    values = _unmasked(values)
    if values.dtype.kind in "mM":
        return Column("time", values.astype(f"{values.dtype.kind}8[us]"))
    if values.dtype.kind == "b":
        return Column("flag", values)
    if values.dtype.kind in "iuf":
        return Column("number", values)
    if values.dtype != object:
        return Column("category", values)
    return _of_objects(values)


def _of_objects(values: Array) -> Column:
    """Return a column of objects. It is of categories unless all are dates, bools or numbers."""
    # The first value that is no gap rules most columns out, without a pass over all rows.
    present = (one for one in values if not isinstance(one, Hashable) or not is_missing(one))
    first = next(present, "")
    if isinstance(first, np.timedelta64):  # which counts as an integer
        return Column("category", values)
    if not isinstance(first, Real | Decimal | np.bool_ | datetime.date):
        return Column("category", values)
    codes, levels = Column("category", values).categories()
    if all(type(value) is datetime.date for value in levels):
        return Column("time", np.array([*levels, "NaT"], "M8[us]")[codes], given=values.tolist)
    if all(isinstance(value, bool | np.bool_) for value in levels):
        return Column("flag", values)
    if all(isinstance(value, Real | Decimal) for value in levels):
        return Column("number", values)
    return Column("category", values)


def _of_series(series: nw.Series[Any]) -> Column:
    """Return a column for a series of Narwhals, which wraps those of pandas, Polars and Arrow."""
    kind = series.dtype
    if kind in (nw.Datetime, nw.Date, nw.Duration):
        local = series.dt.replace_time_zone(None) if getattr(kind, "time_zone", None) else series
        return _of_values(local.to_numpy())._replace(given=series.to_list)
    if kind.is_float() or (kind.base_type() in _PLAIN_TYPES and not series.null_count()):
        return _of_values(series.to_numpy())
    values = np.fromiter(series.to_list(), object, len(series))
    return Column("category", values) if kind in (nw.Categorical, nw.Enum) else _of_values(values)


def _of_pandas(series: Any) -> Column:
    """Return a column for a series of pandas, which may be sparse."""
    dense = series.sparse.to_dense() if hasattr(series, "sparse") else series
    return _of_series(nw.from_native(dense, series_only=True))


def batch_as_table(X: Any) -> Any:
    """Return an Arrow record batch as a table, which more libraries know, and all else as it is."""
    arrow = sys.modules.get("pyarrow")
    return arrow.table(X) if arrow and isinstance(X, arrow.RecordBatch) else X


def is_frame(X: Any) -> bool:
    """Tell whether something is a data frame in memory, as of pandas, Polars or Arrow.

    One whose only column holds vectors is not, since its features have no names.
    """
    if not hasattr(X, "columns") or not nw.dependencies.is_into_dataframe(batch_as_table(X)):
        return False
    return X.shape[1] != 1 or not holds_vectors(X)


def _narwhals(frame: Any) -> nw.DataFrame[Any]:
    """Return a data frame of any library in the wrapper of Narwhals."""
    return nw.from_native(batch_as_table(frame), eager_only=True)


def names_of(X: Any) -> list[Any]:
    """Return a frame's column names."""
    return list(X.columns if hasattr(X, "iloc") else _narwhals(X).columns)


def _as_array(X: Any, dtype: Any = None) -> Array:
    """Return an array that keeps the mask of a masked one, or of a list of masked rows."""
    if isinstance(X, Sequence) and np.ma.MaskedArray in set(map(type, X)):
        return np.ma.array(list(X), dtype)
    return np.asanyarray(X, dtype)


def as_table(X: Any, name: str = "X") -> Any:
    """Return a data frame as it is, and other rows as an array that keeps their values' types."""
    if is_frame(X):
        return X
    X = unpack_vectors(X, name)
    table = _as_array(X, object if isinstance(X, list | tuple) else None)
    if table.ndim != 2:
        raise ValueError(
            f"Expected 2D array for {name}, got {table.ndim}D array instead. Reshape your data."
        )
    if table.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    return table if np.ma.isMaskedArray(table) else np.asarray(table)


def columns_of(table: Any) -> Iterator[Column]:
    """Yield the columns of the result of `as_table`."""
    if isinstance(table, np.ndarray):
        return (_of_values(values)._replace(name=at) for at, values in enumerate(table.T))
    if hasattr(table, "iloc"):  # its names may repeat
        return (_of_pandas(one)._replace(name=name) for name, one in table.items())
    return (_of_series(one)._replace(name=one.name) for one in _narwhals(table).iter_columns())


def _plain_matrix(frame: Any, keeps_sparse: bool) -> Any:
    """Return a frame as a matrix if the types of all its columns are plain numbers, else None.

    If it `keeps_sparse`, a frame of sparse columns gives a sparse matrix.
    """
    if not hasattr(frame, "iloc"):
        frame = _narwhals(frame)
        is_plain = {kind.base_type() for kind in frame.schema.values()} <= _PLAIN_TYPES
        return frame.to_numpy() if is_plain else None
    kinds = set(frame.dtypes)
    if not all(kind.kind in "biuf" for kind in kinds):
        return None
    if all(isinstance(kind, np.dtype) for kind in kinds):
        return frame.to_numpy(np.result_type(*kinds, bool))
    is_sparse = all(getattr(kind, "fill_value", None) == 0 for kind in kinds)
    return frame.sparse.to_coo() if is_sparse and keeps_sparse else None


def _frame_numbers(frame: Any, name: str, keeps_sparse: bool) -> Any:
    """Return a frame as a matrix of numbers, or refuse it by its first column that has others."""
    matrix = _plain_matrix(frame, keeps_sparse)
    if matrix is not None:
        return matrix
    matrix = np.empty(frame.shape, order="F")
    for at, column in enumerate(columns_of(frame)):
        try:
            matrix[:, at] = column.plain_numbers()
        except ValueError as error:
            advice = "Encode it or leave it out"
            if holds_vectors(column.values):
                advice = "Pass a column of vectors alone, without the others"
            raise type(error)(
                f"Column {column.name!r} of {name} must be numbers, but {error}. {advice}."
            ) from None
    return matrix


def unmasked_array(values: Any, name: str) -> Array:
    """Return an array that has no mask, or refuse one in which a mask hides values."""
    array = _as_array(values)
    if np.ma.is_masked(array):
        raise MisreadError(
            f"Input {name} contains masked values, which are gaps as NaN is. Fill them in or "
            "leave their rows out."
        )
    return np.asarray(array)


def as_numbers(X: Any, name: str, keeps_sparse: bool = True) -> Any:
    """Return a table or an array of any shape as numbers, with NaN for a gap; or refuse it.

    Masked values are refused, and so are times. An array of strings or complex numbers is returned
    as it is, for the caller to check. An array of numbers is not copied. A sparse matrix stays
    sparse, and so does a frame of sparse columns if it `keeps_sparse`. Messages call X `name`.
    """
    if is_frame(X):
        numbers = _frame_numbers(X, name, keeps_sparse)
    else:
        X = unpack_vectors(X, name)
        numbers = X
    if sparse.issparse(numbers):
        return numbers if numbers is X else numbers.astype(np.float64, copy=False)
    array = unmasked_array(numbers, name)
    if array.dtype == np.float32 and not (hasattr(X, "dtype") or hasattr(X, "iloc")):
        return array.astype(np.float64)  # as scikit-learn reads lists and other frames
    if _holds_times(array):
        raise MisreadError(
            f"Input {name} must be numbers, but it holds dates or times. Encode them."
        )
    return _as_float64(array) if array.dtype == object else array


def frame_names(X: Any) -> list[Any] | None:
    """Return the column names of X if it is a data frame, and else None."""
    return names_of(X) if is_frame(X) else None


def check_column_order(start_names: Any, names: list[Any] | None) -> None:
    """Refuse `names` of the columns of X that are those of `init` in another order.

    Either may be None, for columns without names.
    """
    if start_names is None or names is None:
        return
    start = list(start_names)
    if start != names and set(start) == set(names):
        raise ValueError(
            f"X has the columns of init in another order: {names} for {start}. Reorder them."
        )
