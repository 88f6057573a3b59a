"""Columns of vectors and tensors, as the NumPy arrays that they hold.

A *column of vectors* has a list of numbers in each row, as a column of embeddings does. No library
is imported here, since a value of one can exist only if the user has imported it.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fleetmeans_kernels.runtime.jit import Array

#: Stands for a missing row among the lengths of rows.
_NULL = -1

#: Returns the matrix for a column, given the column, its name and the number of its first row.
_Reader = Callable[[Any, str, int], Array]


def _is_a(value: Any, module: str, *classes: str) -> bool:
    """Tell whether a value is of one of the named classes of a module that may not be imported."""
    library = sys.modules.get(module)
    return any(isinstance(value, getattr(library, name, ())) for name in classes)


def _common_length(lengths: Array, name: str, first_row: int) -> int:
    """Return the length of all rows, or refuse the first that is missing or of another length."""
    if not len(lengths):
        return 0
    is_odd = (lengths != lengths[0]) | (lengths == _NULL)
    if not is_odd.any():
        return int(lengths[0])
    row = int(is_odd.argmax())
    if lengths[row] == _NULL:
        raise ValueError(f"Row {first_row + row} of {name} is null. Leave such rows out.")
    raise ValueError(
        f"Row {first_row + row} of {name} has {lengths[row]} values, but row {first_row} has "
        f"{lengths[0]}."
    )


def _null_value(row: int, name: str) -> ValueError:
    """Return the error for a row that lacks one of its values."""
    return ValueError(f"Row {row} of {name} contains a null or NaN. Leave such rows out.")


def arrow_value_type(column_type: Any) -> Any:
    """Return the Arrow type of the values in a column of lists, or None for another column."""
    stored = getattr(column_type, "storage_type", column_type)  # as of a tensor of fixed shape
    is_dictionary = hasattr(stored, "index_type")
    return None if is_dictionary else getattr(stored, "value_type", None)


def _of_arrow(column: Any, name: str, first_row: int) -> Array:
    """Return an Arrow array of lists as a matrix, without a copy if it is in one piece."""
    import pyarrow.compute as compute

    if hasattr(column.type, "storage_type"):
        column = column.cast(column.type.storage_type)
    lengths = compute.list_value_length(column).fill_null(_NULL)
    width = _common_length(np.asarray(lengths), name, first_row)
    values = compute.list_flatten(column)
    if values.null_count:
        position = compute.index(values.is_null(), True).as_py()
        raise _null_value(first_row + position // width, name)
    return np.asarray(values).reshape(len(column), width)


def _of_polars(series: Any, name: str, first_row: int) -> Array:
    """Return a Polars series of lists as a matrix, without a copy if it is in one piece."""
    lists = series.arr if _is_a(series.dtype, "polars", "Array") else series.list
    lengths = lists.len().cast(int).fill_null(_NULL)
    width = _common_length(lengths.to_numpy(), name, first_row)
    if not width:
        return np.empty((len(series), 0))
    values = lists.explode()
    if values.null_count():
        raise _null_value(first_row + values.is_null().arg_max() // width, name)
    return values.to_numpy().reshape(len(series), width)


def _is_vector(value: Any) -> bool:
    """Tell whether a Python object is a list, or an array of one axis."""
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim == 1)


def _of_objects(column: Any, name: str, first_row: int) -> Array:
    """Return a copy, as a matrix, of an array or a pandas series that holds lists or arrays."""
    rows = np.asarray(column).tolist()
    lengths = [len(row) if isinstance(row, list | tuple | np.ndarray) else _NULL for row in rows]
    _common_length(np.array(lengths), name, first_row)
    matrix = np.array(rows)
    has_null = (matrix != matrix).any(axis=1)  # pandas reads a null in a list as NaN
    if matrix.dtype == object:
        has_null |= np.equal(matrix, np.array(None)).any(axis=1)
    if has_null.any():
        raise _null_value(first_row + int(has_null.argmax()), name)
    return matrix


def _of_tensor(tensor: Any, name: str, first_row: int) -> Array:
    """Return a PyTorch tensor's own memory as an array, or a float32 copy of 16-bit floats."""
    if tensor.device.type != "cpu":
        raise ValueError(f"{name} is a tensor on {tensor.device}. Call its `cpu()` first.")
    tensor = tensor.detach()
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if is_narrow else tensor).numpy()


def _only_column(X: Any) -> Any:
    """Return the column of a table that has only one, and anything else as it is.

    A column of pandas that Arrow stores, or one of a Hugging Face dataset, comes as Arrow's.
    """
    if _is_a(X, "datasets", "Dataset") and X.num_columns == 1:
        X = X[X.column_names[0]]
    elif _is_a(X, "pyarrow", "Table", "RecordBatch") and X.num_columns == 1:
        X = X.column(0)
    elif _is_a(X, "polars", "DataFrame") and X.width == 1:
        X = X.to_series()
    elif _is_a(X, "pandas", "DataFrame") and X.shape[1] == 1:
        X = X.iloc[:, 0]
    if _is_a(X, "pandas", "Series") and _is_a(X.dtype, "pandas", "ArrowDtype"):
        return sys.modules["pyarrow"].chunked_array(X.array.__arrow_array__())
    if _is_a(X, "datasets", "Column") and _is_a(X.source, "datasets", "Dataset"):
        has_transform = X.source.format["type"] == "custom"  # which Arrow's values would bypass
        return X if has_transform else X.source.with_format("arrow")[X.column_name]
    return X


def _reader_of(column: Any) -> _Reader | None:
    """Return the function that reads a column of vectors or a tensor, or None for all else."""
    if _is_a(column, "pyarrow", "Array", "ChunkedArray"):
        return None if arrow_value_type(column.type) is None else _of_arrow
    if _is_a(column, "polars", "Series"):
        return _of_polars if _is_a(column.dtype, "polars", "List", "Array") else None
    if isinstance(column, np.ndarray) or _is_a(column, "pandas", "Series"):
        if column.dtype != object or column.ndim != 1:
            return None
        present = (one for one in column if one is not None and not isinstance(one, float))
        return _of_objects if _is_vector(next(present, None)) else None
    return _of_tensor if _is_a(column, "torch", "Tensor") else None


def holds_vectors(X: Any) -> bool:
    """Tell whether X is a column of vectors, a table of one such column, or a tensor."""
    return _reader_of(_only_column(X)) is not None


def unpack_vectors(X: Any, name: str = "X", first_row: int = 0) -> Any:
    """Return the array in a column of vectors, a table of one, or a tensor; and all else as it is.

    16-bit floats come as a float32 copy. Messages call X `name`, and count rows from `first_row`.
    """
    column = _only_column(X)
    read = _reader_of(column)
    if read is None:
        return X
    matrix = read(column, name, first_row)
    return matrix.astype(np.float32) if matrix.dtype == np.float16 else matrix
