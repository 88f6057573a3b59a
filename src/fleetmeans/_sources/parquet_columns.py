"""The columns of Parquet files that make up the rows: their types, and batches as matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from fleetmeans._common.vectors import arrow_value_type, unpack_vectors
from fleetmeans._sources.parquet_files import ParquetFile
from fleetmeans_kernels.runtime.jit import Array

#: The most names of columns that a message lists.
LISTED_COLUMNS = 20


def column_type(file: ParquetFile, name: str) -> Any:
    """Return the Arrow type of a column, or refuse a file that has not exactly one of that name."""
    names = file.schema.names
    if name not in names:
        raise ValueError(f"{file.path} has no column {name!r}. It has {names[:LISTED_COLUMNS]}.")
    if names.count(name) > 1:
        raise ValueError(f"{file.path} has several columns that are called {name!r}.")
    return file.schema.field(name).type


def _numpy_type(arrow_type: Any) -> np.dtype[Any] | None:
    """Return the NumPy type that numbers of an Arrow type are read as, or None for no numbers."""
    if pa.types.is_decimal(arrow_type):
        return np.dtype(np.float64)
    if pa.types.is_floating(arrow_type):
        return np.dtype(np.float64 if pa.types.is_float64(arrow_type) else np.float32)
    if pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type):
        return np.asarray(pa.array([], arrow_type)).dtype
    return None


class RowColumns:
    """One column of vectors, or some columns of numbers, which all of some files must have."""

    def __init__(self, names: Sequence[str], files: Sequence[ParquetFile]) -> None:
        self.names = list(names)
        #: Whether it is a column of vectors. The first file decides.
        self.are_vectors = (
            len(names) == 1
            and bool(files)
            and arrow_value_type(column_type(files[0], names[0])) is not None
        )
        dtypes = {self._checked_type(file, name) for file in files for name in names}
        #: The type that holds the values of all files.
        self.dtype = np.result_type(bool, *dtypes)

    def _checked_type(self, file: ParquetFile, name: str) -> np.dtype[Any]:
        """Return the NumPy type of a column's values, or refuse a column of the wrong kind."""
        stored = column_type(file, name)
        values = arrow_value_type(stored) if self.are_vectors else stored
        dtype = None if values is None else _numpy_type(values)
        if dtype is None:
            wanted = "lists of numbers" if self.are_vectors else "numbers"
            raise ValueError(
                f"Column {name!r} of {file.path} must be {wanted}, but its type is {stored}. The "
                "columns must be one column of vectors or some of numbers, alike in all files."
            )
        return dtype

    @property
    def header(self) -> Any:
        """A table without rows that has the features' names, or None if they have no names."""
        return None if self.are_vectors else pa.table(dict.fromkeys(self.names, pa.nulls(0)))

    def matrix(self, batch: Any, path: str, first_row: int) -> Array:
        """Return the rows of a record batch, which begins at `first_row` of the file `path`."""
        if self.are_vectors:
            vectors = unpack_vectors(batch.column(self.names[0]), path, first_row)
            return vectors.astype(self.dtype, copy=False)
        by_column = np.empty((len(self.names), batch.num_rows), self.dtype)
        for at, name in enumerate(self.names):
            column = batch.column(name)
            if column.null_count:
                row = first_row + pyarrow.compute.index(column.is_null(), True).as_py()
                raise ValueError(f"Row {row} of {path} is null in column {name!r}.")
            by_column[at] = np.asarray(column)
        return np.ascontiguousarray(by_column.T)
