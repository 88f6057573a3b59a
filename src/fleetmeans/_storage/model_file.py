"""The model file: nested values as JSON and arrays in one .npz. docs/models.md has the format."""

import datetime
import hashlib
import importlib
import json
import math
import os
import shutil
import stat
import sys
import uuid
import zipfile
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import sparse

from fleetmeans._common.inputs import checked_csr
from fleetmeans._common.parameters import plain
from fleetmeans._common.tables import is_frame
from fleetmeans._common.vectors import unpack_vectors
from fleetmeans._families.records import objects_of
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans_kernels.runtime.jit import Array

#: NumPy's bit generators, which are the only classes that a file's random state may name.
_GENERATORS = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"
#: The integers in the state of the Mersenne Twister.
_TWISTER_WORDS = 624
#: The integers in the buffer of Philox.
_PHILOX_WORDS = 4


def _encode_category(value: Any) -> Any:
    """Return one of a user's values as JSON, or refuse it if it would not come back the same."""
    result: Any = None
    value = plain(value)
    if value is None or isinstance(value, str | bool | int | float):
        return value
    pandas = sys.modules.get("pandas")
    if isinstance(value, datetime.date):
        result = {"time" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    elif isinstance(value, Decimal):
        result = {"decimal": str(value)}
    elif pandas and isinstance(value, pandas.Interval):
        result = {"interval": list(map(_encode_category, (value.left, value.right, value.closed)))}
    if result is None or _decode_category(result) != value:
        raise ValueError(f"a file cannot hold the category {value!r}; convert such ones to text")
    return result


def _decode_category(value: Any) -> Any:
    """Return the value that `_encode_category` has turned into this JSON."""
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "interval":
        pandas = importlib.import_module("pandas")  # which any rows with intervals need too
        left, right, closed = map(_decode_category, content)
        if isinstance(left, datetime.date):
            left = pandas.Timestamp(left)
            right = pandas.Timestamp(right)
        return pandas.Interval(left, right, closed)
    readers: dict[str, Callable[[str], Any]] = {
        "date": datetime.date.fromisoformat,
        "time": datetime.datetime.fromisoformat,
        "decimal": Decimal,
    }
    return readers[kind](content)


def _has_parts(value: Any) -> bool:
    """Tell whether a value is two sequences, which cannot always be made one array.

    An `init` of `KPrototypes` may be such a pair: the centers' numbers, and their categories.
    """
    is_two = isinstance(value, list | tuple) and len(value) == 2
    return is_two and all(np.ndim(part) for part in value)


def _as_array(value: Any) -> Array:
    """Return an array that keeps each value's type, where NumPy would make all text or floats."""
    if is_frame(value):
        return objects_of(value)  # with None for a missing value
    if np.ma.is_masked(value):
        return np.array(value.tolist(), object)
    if not isinstance(value, list | tuple):
        return np.asarray(value)
    objects = np.array(value, object)
    is_mixed = len(set(map(type, objects.flat))) > 1
    return objects if is_mixed else np.asarray(value)


def encode(value: Any, key: str, arrays: dict[str, Array]) -> Any:
    """Return a value as JSON. Its arrays go into `arrays`, by names that begin with `key`.

    None, a number or a string stays as it is. All else becomes a dict whose one key names its kind.
    An array of any objects is written out, as "strings" if it has one axis and else as "table".
    """

    def fields(parts: dict[Any, Any]) -> dict[str, Any]:
        return {str(name): encode(part, f"{key}.{name}", arrays) for name, part in parts.items()}

    value = plain(unpack_vectors(value, key))
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if isinstance(value, dict):
        return {"fields": fields(value)}
    if isinstance(value, np.random.RandomState):
        return {"random": fields(dict(value.get_state(legacy=False)))}
    if sparse.issparse(value):
        csr = value.tocsr()
        parts = {"data": csr.data, "indices": csr.indices, "indptr": csr.indptr}
        return {"csr": fields(parts | {"columns": csr.shape[1]})}
    if _has_parts(value):
        # A list of values must not come back as an array, which would be taken for a column.
        are_lists = all(isinstance(part, list | tuple) for part in value)
        return {"lists" if are_lists else "list": fields(dict(enumerate(value)))}
    array = _as_array(value)
    if array.dtype == object and array.ndim == 1:
        return {"strings": list(map(_encode_category, array))}
    if array.dtype == object:
        return {"table": [[_encode_category(one) for one in row] for row in array]}
    arrays[key] = array
    return {"array": key}


def _as_list(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value


def _as_csr(parts: dict[str, Any]) -> Matrix:
    """Return the CSR matrix that a file holds as `parts`, or refuse them if they disagree."""
    values = parts["data"]
    columns = parts["indices"]
    starts = parts["indptr"]
    are_integers = columns.dtype.kind == starts.dtype.kind == "i"
    if not (are_integers and values.shape == columns.shape == (starts[-1],)):
        raise ValueError("the values and the indices of a sparse matrix disagree")
    matrix = sparse.csr_array((values, columns, starts), (len(starts) - 1, parts["columns"]))
    return checked_csr(matrix)


def _as_random_state(parts: dict[str, Any]) -> np.random.RandomState:
    """Return the generator whose state a file holds as `parts`, or refuse that state.

    NumPy trusts the positions in a state, and would read wherever they point.
    """
    name = parts["bit_generator"]
    state = parts["state"]
    if name == "MT19937":
        key = state["key"]
        sound = 0 <= state["pos"] <= _TWISTER_WORDS and key.shape == (_TWISTER_WORDS,) and key.any()
    else:
        sound = name in _GENERATORS and 0 <= parts.get("buffer_pos", 0) <= _PHILOX_WORDS
    if not sound:
        raise ValueError("its random state is none that NumPy makes")
    random_state = np.random.RandomState(getattr(np.random, name)(0))
    random_state.set_state(parts)
    return random_state


def decode(value: Any, arrays: dict[str, Array]) -> Any:
    """Return the value that `encode` has turned into this JSON and these `arrays`."""
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return arrays[content]
    if kind == "strings":
        return np.fromiter(map(_decode_category, content), object)
    if kind == "table":
        return np.array([[_decode_category(one) for one in row] for row in content], object)
    parts = {name: decode(part, arrays) for name, part in content.items()}
    if kind == "list":
        return list(parts.values())
    if kind == "lists":
        return [_as_list(part) for part in parts.values()]
    builders: dict[str, Callable[[dict[str, Any]], Any]] = {
        "csr": _as_csr,
        "random": _as_random_state,
        "fields": dict,
    }
    return builders[kind](parts)


def digest(header: dict[str, Any], arrays: dict[str, Array]) -> str:
    """Return the SHA-256 of a file's contents, without the header's own entry for it."""
    shapes = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    facts = {name: value for name, value in header.items() if name != "sha256"}
    result = hashlib.sha256(json.dumps([facts, shapes], sort_keys=True).encode())
    for name in sorted(arrays):
        result.update(np.ascontiguousarray(arrays[name]).data)
    return result.hexdigest()


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Array:
    """Return one array of an archive. Its shape is checked before memory is taken for it."""
    with archive.open(entry) as file:
        formats = np.lib.format
        if formats.read_magic(file) == (1, 0):
            shape, _, dtype = formats.read_array_header_1_0(file)
        else:
            shape, _, dtype = formats.read_array_header_2_0(file)
        size = file.tell() + math.prod(shape) * dtype.itemsize
        if not dtype.hasobject and size != entry.file_size:  # `read_array` refuses objects
            raise ValueError(f"the shape of {entry.filename} is not that of its data")
        file.seek(0)
        return formats.read_array(file, allow_pickle=False)


def read(file: IO[bytes]) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the header and the arrays of a file whose checksums all hold."""
    with zipfile.ZipFile(file) as archive:
        damaged = archive.testzip()
        if damaged is not None:
            raise ValueError(f"the checksum of {damaged} is wrong")
        arrays = {
            one.filename.removesuffix(".npy"): _read_array(archive, one)
            for one in archive.infolist()
        }
    return json.loads(arrays.pop("header").tobytes()), arrays


def write(path: str | os.PathLike[str], header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Write a file under another name, and then rename it to `path` in one step.

    A file that it replaces passes on its owner and its permissions.
    """
    target = Path(path).resolve()
    old = target.stat() if os.path.exists(path) and target.exists() else None
    if os.path.exists(path) and not (old and stat.S_ISREG(old.st_mode)):
        raise ValueError(f"{path} is not a regular file, and is left as it is.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    mode = 0o600 if old else 0o666  # private until it has the old file's permissions
    text = json.dumps(header | {"sha256": digest(header, arrays)})
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old:
                new = draft.stat()
                if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
                    os.chown(draft, old.st_uid, old.st_gid)
                shutil.copystat(target, draft)
            np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
