"""The columns of a user's table as they are: numbers, times and categories, with gaps."""

import datetime
from collections.abc import Callable, Hashable, Iterator
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

import narwhals as nw
import numpy as np

from fleetmeans_kernels.runtime.jit import Array


def is_missing(value: Any) -> bool:
    """Tell whether a value is None, or unequal to itself as NaN, NaT and pandas' NA are."""
    return value is None or not (isinstance(same := value == value, bool | np.bool_) and same)


class Column(NamedTuple):
    """One column. Times are in microseconds, and those with a zone are as its clocks show them."""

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
        """Return the values as float64, with NaN for a gap."""
        if self.kind == "time":
            return np.where(np.isnat(self.values), np.nan, self.values.view(np.int64))
        if self.values.dtype != object:
            return self.values.astype(np.float64, copy=False)
        codes, levels = self.categories()
        return np.array([*levels, np.nan], np.float64)[codes]

    def categories(self) -> tuple[Array, list[Any]]:
        """Return each row's place among the different values, or -1 for a gap; and those values."""
        if self.values.dtype != object:
            levels, codes = np.unique(self.values, return_inverse=True)
            known = np.count_nonzero(levels == levels)  # a NaN or NaT comes last
            return np.where(codes < known, codes, -1), levels[:known].tolist()
        values = self.values.tolist()
        try:
            places = dict.fromkeys(values, -1)
        except TypeError as error:
            raise TypeError(
                f"A category argument must be a string, a number or a date, but column "
                f"{self.name!r} has an {error}. Leave it out."
            ) from None
        present = sorted((value for value in places if not is_missing(value)), key=str)
        places.update(zip(present, range(len(present)), strict=True))
        return np.fromiter(map(places.__getitem__, values), np.int64, len(values)), present


def _of_values(values: Array) -> Column:
    """Return a column whose kind follows from what it holds."""
    if values.dtype.kind in "mM":
        return Column("time", values.astype(f"{values.dtype.kind}8[us]"))
    if values.dtype != object:
        kind = values.dtype.kind
        return Column("flag" if kind == "b" else "number" if kind in "iuf" else "category", values)
    first = next(
        (one for one in values if not isinstance(one, Hashable) or not is_missing(one)), ""
    )
    if not isinstance(first, Real | Decimal | np.bool_ | datetime.date):
        return Column("category", values)
    codes, levels = Column("category", values).categories()
    if all(type(value) is datetime.date for value in levels):
        return Column("time", np.array([*levels, "NaT"], "M8[us]")[codes], given=values.tolist)
    if all(isinstance(value, bool | np.bool_) for value in levels):
        return Column("flag", values)
    return Column(
        "number" if all(isinstance(value, Real | Decimal) for value in levels) else "category",
        values,
    )


def _of_series(series: nw.Series[Any]) -> Column:
    kind = series.dtype
    if kind in (nw.Datetime, nw.Date, nw.Duration):
        local = series.dt.replace_time_zone(None) if getattr(kind, "time_zone", None) else series
        return _of_values(local.to_numpy())._replace(given=series.to_list)
    if kind.is_numeric():
        exact = not kind.is_integer() or not series.null_count()
        return _of_values(series.to_numpy() if exact else np.array(series.to_list(), object))
    values = np.fromiter(series.to_list(), object, len(series))
    return Column("category", values) if kind in (nw.Categorical, nw.Enum) else _of_values(values)


def is_frame(X: Any) -> bool:
    """Tell whether something is a data frame in memory, as of pandas, Polars or Arrow."""
    return nw.dependencies.is_into_dataframe(X)


def names_of(X: Any) -> list[Any]:
    """Return a frame's column names."""
    return list(X.columns if hasattr(X, "iloc") else nw.from_native(X, eager_only=True).columns)


def as_table(X: Any, name: str = "X") -> Any:
    """Return a data frame as it is, and other rows as an array that keeps their values' types."""
    if is_frame(X):
        return X
    table = np.array(X, object) if isinstance(X, list | tuple) else np.asarray(X)
    if table.ndim != 2:
        raise ValueError(
            f"Expected 2D array for {name}, got {table.ndim}D array instead. Reshape your data."
        )
    if table.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    return table


def columns_of(table: Any) -> Iterator[Column]:
    """Yield the columns of the result of `as_table`."""
    if isinstance(table, np.ndarray):
        return (_of_values(values)._replace(name=at) for at, values in enumerate(table.T))
    series: Any = (
        (nw.from_native(one, series_only=True) for _, one in table.items())  # names may repeat
        if hasattr(table, "iloc")
        else nw.from_native(table, eager_only=True).iter_columns()
    )
    return (_of_series(one)._replace(name=one.name) for one in series)
