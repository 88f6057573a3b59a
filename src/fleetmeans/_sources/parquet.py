"""Parquet files as a source. pyarrow is imported only when one is made."""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from fleetmeans._common.public import public
from fleetmeans._sources.read_ahead import read_ahead
from fleetmeans.engine import tuning
from fleetmeans.engine.runtime.memory import available_bytes
from fleetmeans.engine.runtime.team import Team
from fleetmeans_kernels.runtime.jit import Array

if TYPE_CHECKING:
    from fleetmeans._sources.parquet_files import ParquetFile, RowGroups

Path = str | os.PathLike[str]


class Batch(NamedTuple):
    """Consecutive rows of one file."""

    matrix: Array
    path: str
    others: Any  # an Arrow record batch of the other columns that were asked for


def _reading_threads(n_threads: int | None) -> int:
    """Return how many threads decode at once: those of the call, as far as memory allows."""
    thread_bytes = tuning.PIECES_AHEAD * tuning.PIECE_BYTES
    affordable = int(tuning.READ_AHEAD_SHARE * available_bytes() / thread_bytes)
    return max(min(Team(n_threads).size, tuning.READING_THREADS, affordable), 1)


@public
class Parquet:
    """A source of the rows in Parquet files. It needs the `parquet` extra.

    The files are listed, and their footers are checked, when the source is made. Files that come
    later are not seen, and one that changes is refused. Empty files are skipped. A loop over the
    source gives its rows in order, as arrays of about 16 MB.

    Parameters
    ----------
    paths : str, path, or several of them
        Files or folders, which may be given as URIs such as "s3://bucket/folder". A folder stands
        for all files in it and below it, in the order of their paths, except those whose names
        begin with "." or "_".
    columns : str or list of str
        One column of vectors, or some columns of numbers. The files may differ in their kind of
        list and their type of number. All are read in the widest type, and float16 as float32.
    filesystem : filesystem of pyarrow or fsspec, optional
        Where the paths are.

    Attributes
    ----------
    files : list of str
        The paths of the files that have rows, in the order in which they are read.
    n_rows : int
        The rows in all files.
    """

    def __init__(
        self, paths: Path | Iterable[Path], columns: str | Sequence[str], filesystem: Any = None
    ) -> None:
        from fleetmeans._sources.parquet_columns import RowColumns  # the "parquet" extra
        from fleetmeans._sources.parquet_files import find_files, locate

        names = [columns] if isinstance(columns, str) else list(columns)
        are_names = all(isinstance(name, str) for name in names)
        if not names or not are_names or len(set(names)) < len(names):
            raise ValueError(f"columns must be a name or some different names. Got {columns!r}.")
        listed = [paths] if isinstance(paths, str | os.PathLike) else paths
        self._places = [locate(path, filesystem) for path in listed]
        self._files = find_files(self._places, names)
        self._columns = RowColumns(names, self._files)
        self.files = [file.path for file in self._files]
        self.n_rows = sum(file.rows for file in self._files)

    def __repr__(self) -> str:
        return (
            f"Parquet({self.n_rows:,} rows of {self._columns.names} in {len(self.files):,} files)"
        )

    def __iter__(self) -> Iterator[Array]:
        for batch in self._batches(self._files):
            yield batch.matrix

    def _decoded(
        self, file: "ParquetFile", run: "RowGroups", others: Sequence[str]
    ) -> Iterator[Batch]:
        """Yield the rows of some row groups, with those of the columns `others` that a file has."""
        present = [name for name in others if name in file.schema.names]
        wanted = list(dict.fromkeys([*self._columns.names, *present]))
        first_row = run.first_row
        for batch in file.batches(run, wanted):
            if batch.num_rows:
                matrix = self._columns.matrix(batch, file.path, first_row)
                first_row += batch.num_rows
                yield Batch(matrix, file.path, batch.select(present))

    def _batches(
        self,
        files: Sequence["ParquetFile"],
        others: Sequence[str] = (),
        n_threads: int | None = None,
    ) -> Generator[Batch, None, None]:
        """Yield the rows of some of the files, which threads decode ahead. All have one width."""
        runs = (self._decoded(file, run, others) for file in files for run in file.runs())
        width = None
        for batch in read_ahead(runs, _reading_threads(n_threads), tuning.PIECES_AHEAD):
            if width is None:
                width = batch.matrix.shape[1]
            if batch.matrix.shape[1] != width:
                raise ValueError(
                    f"{batch.path} has vectors of {batch.matrix.shape[1]} values, but the first in "
                    f"{files[0].path} has {width}."
                )
            yield batch
            del batch
